//! Constants. Weights are put in the form that WebNN wants only as they are handed over, one at a time, since wasm's
//! memory never shrinks.

use super::{Bounds, Operand, Recipe, Source, count};
use crate::limits::natural;
use weft_graph::{DType, Expr, Prim, Result, Tensor, Term, reference, try_collect};

/// Constants up to this size are converted on the host, and have their bounds measured.
pub const SMALL: usize = 1 << 16;

#[derive(Clone, PartialEq)]
pub enum Form {
    Plain,
    Transposed(Vec<usize>),
    /// Four-bit elements, two to a byte.
    Packed,
    /// Bytes of two unsigned four-bit codes, which become signed by losing 8.
    SignedNibbles,
}

#[derive(Clone)]
pub struct Constant {
    pub tensor: Tensor,
    pub form: Form,
}

impl Constant {
    /// A tensor with the bytes that WebNN is to get for a step of `dtype`, which may be wider than the weights.
    pub fn handed_over(&self, dtype: DType) -> Result<Tensor> {
        if self.tensor.dtype() == DType::F16 { Constant::converted(&self.formed()?, dtype) } else { self.formed() }
    }

    fn formed(&self) -> Result<Tensor> {
        let bytes = self.tensor.bytes();
        let from_bytes = |bytes: Vec<u8>| Tensor::from_slice(DType::U8, &[bytes.len()], &bytes);
        match &self.form {
            Form::Plain => Ok(self.tensor.clone()),
            Form::Transposed(order) => {
                evaluate(&Prim::Transpose { permutation: Some(order.clone()) }, vec![self.tensor.clone()])
            }
            Form::Packed => from_bytes(self.tensor.pack()?),
            Form::SignedNibbles => from_bytes(try_collect(bytes.iter().map(|byte| byte ^ 0x88))?),
        }
    }

    /// `tensor` in another type.
    pub fn converted(tensor: &Tensor, to: DType) -> Result<Tensor> {
        if tensor.dtype() == to {
            return Ok(tensor.clone());
        }
        evaluate(&Prim::Map(Expr::single(Term::Cast { of: 0, to, saturate: true })), vec![tensor.clone()])
    }
}

pub fn evaluate(prim: &Prim, inputs: Vec<Tensor>) -> Result<Tensor> {
    Ok(reference::evaluate(prim, inputs)?.remove(0))
}

impl Recipe {
    pub fn formed(&mut self, tensor: &Tensor, form: Form, dtype: DType, shape: &[usize]) -> Operand {
        self.push(Source::Constant(Constant { tensor: tensor.clone(), form }), dtype, shape)
    }

    pub fn constant(&mut self, tensor: &Tensor) -> Operand {
        let dtype = tensor.dtype();
        let is_measured = dtype.is_plain() && (tensor.count() <= SMALL || dtype.is_integer() && dtype.bits() > 8);
        let bounds = if is_measured { Bounds::of_elements(tensor) } else { Bounds::of(dtype) };
        let stored = match dtype.bits() {
            2 | 4 if dtype.is_integer() => [DType::U8, DType::I8][usize::from(dtype.is_signed_integer())],
            _ => natural(dtype),
        };
        if dtype.is_integer()
            && !self.limits.takes("constant", "", stored)
            && stored != DType::I32
            && bounds.fit(DType::I32)
        {
            return self.computed(Constant::converted(tensor, DType::I32), DType::I32, tensor.shape());
        }
        let constant = self.formed(tensor, Form::Plain, stored, tensor.shape());
        self.bounded(constant, bounds)
    }

    /// A constant that there may have been no memory for.
    pub fn computed(&mut self, tensor: Result<Tensor>, dtype: DType, shape: &[usize]) -> Operand {
        match tensor {
            Ok(tensor) => self.constant(&tensor),
            Err(error) => self.refuse(error, &[], dtype, shape),
        }
    }

    /// A constant whose elements `at` gives, by their position.
    pub fn table(&mut self, dtype: DType, shape: &[usize], at: &dyn Fn(usize) -> f64) -> Operand {
        let values = try_collect((0..count(shape)).map(at));
        self.computed(values.and_then(|values| Tensor::from_floats(dtype, shape, &values)), dtype, shape)
    }

    pub fn scalar_like(&mut self, like: Operand, value: f64) -> Operand {
        self.table(self.dtype(like), &[], &|_| value)
    }

    /// The elements of `x`, if it is a constant of whole bytes. They may be float16 where `x` is float32.
    pub fn tensor(&self, x: Operand) -> Option<Tensor> {
        match &self.step(x).source {
            Source::Constant(constant @ Constant { form: Form::Plain | Form::Transposed(_), .. }) => {
                constant.formed().ok()?.reshaped(&self.step(x).shape).ok()
            }
            _ => None,
        }
    }

    pub fn is_constant(&self, x: Operand) -> bool {
        matches!(self.step(x).source, Source::Constant(_))
    }

    /// The value of a constant whose elements are all one number.
    pub fn number(&self, x: Operand) -> Option<f64> {
        let Bounds(low, high) = self.bounds(x);
        (self.is_constant(x) && self.count(x) == 1 && low == high).then_some(low)
    }
}
