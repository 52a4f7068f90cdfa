//! Reads and writes elements of any numeric type as `f64` or `i64`, so that plain code is written once for all types.

use crate::{DType, Result, Tensor, bail, ensure, try_collect};
use half::{bf16, f16};

impl Tensor {
    /// Element `index` as a float. Strings and containers read as NaN.
    pub fn float_at(&self, index: usize) -> f64 {
        match self.dtype() {
            DType::F32 => self.view::<f32>()[index].into(),
            DType::F64 => self.view::<f64>()[index],
            DType::F16 => f16::from_bits(self.view()[index]).to_f64(),
            DType::BF16 => bf16::from_bits(self.view()[index]).to_f64(),
            DType::U64 => self.view::<u64>()[index] as f64,
            dtype if dtype.is_integer() || dtype == DType::Bool => self.int_at(index) as f64,
            _ => f64::NAN,
        }
    }

    /// Element `index` as an integer. Floats truncate, and `uint64` keeps its bits.
    pub fn int_at(&self, index: usize) -> i64 {
        match self.dtype() {
            DType::I64 | DType::U64 => self.view::<i64>()[index],
            DType::I32 => self.view::<i32>()[index].into(),
            DType::U32 => self.view::<u32>()[index].into(),
            DType::I16 => self.view::<i16>()[index].into(),
            DType::U16 => self.view::<u16>()[index].into(),
            DType::I8 | DType::I4 | DType::I2 => self.view::<i8>()[index].into(),
            DType::U8 | DType::U4 | DType::U2 => self.bytes()[index].into(),
            DType::Bool => (self.bytes()[index] != 0).into(),
            _ => self.float_at(index) as i64,
        }
    }

    pub fn to_floats(&self) -> Result<Vec<f64>> {
        ensure!(self.dtype().is_plain(), "expected numbers, not a {}", self.dtype());
        try_collect((0..self.count()).map(|index| self.float_at(index)))
    }

    pub fn to_ints(&self) -> Result<Vec<i64>> {
        ensure!(self.dtype().is_plain(), "expected numbers, not a {}", self.dtype());
        try_collect((0..self.count()).map(|index| self.int_at(index)))
    }

    /// Rounds `values` to a float type, or truncates them to an integer type.
    pub fn from_floats(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Tensor> {
        let mut tensor = sized(dtype, shape, values.len())?;
        match dtype {
            DType::F32 => fill(tensor.view_mut(), values, |value| value as f32),
            DType::F64 => tensor.view_mut().copy_from_slice(values),
            DType::F16 => fill(tensor.view_mut(), values, |value| f16::from_f64(value).to_bits()),
            DType::BF16 => fill(tensor.view_mut(), values, |value| bf16::from_f64(value).to_bits()),
            DType::U64 => fill(tensor.view_mut(), values, |value| value as u64),
            DType::Bool => fill(tensor.view_mut(), values, |value| u8::from(value != 0.0)),
            _ if dtype.is_integer() => {
                return Tensor::from_ints(dtype, shape, &try_collect(values.iter().map(|&value| value as i64))?);
            }
            _ => bail!("cannot make {dtype} from numbers"),
        }
        Ok(tensor)
    }

    /// Wraps `values` into an integer type, or rounds them to a float type.
    pub fn from_ints(dtype: DType, shape: &[usize], values: &[i64]) -> Result<Tensor> {
        if dtype.is_float() {
            return Tensor::from_floats(dtype, shape, &try_collect(values.iter().map(|&value| value as f64))?);
        }
        let mut tensor = sized(dtype, shape, values.len())?;
        match dtype.bits() {
            _ if dtype == DType::Bool => fill(tensor.view_mut(), values, |value| u8::from(value != 0)),
            64 => tensor.view_mut().copy_from_slice(values),
            32 => fill(tensor.view_mut(), values, |value| value as u32),
            16 => fill(tensor.view_mut(), values, |value| value as u16),
            bits if dtype.is_signed_integer() => {
                fill(tensor.view_mut(), values, |value| (value as i8) << (8 - bits) >> (8 - bits));
            }
            bits => fill(tensor.view_mut(), values, |value| (value as u8) << (8 - bits) >> (8 - bits)),
        }
        Ok(tensor)
    }
}

fn sized(dtype: DType, shape: &[usize], count: usize) -> Result<Tensor> {
    ensure!(dtype.is_plain(), "cannot make a {dtype} from numbers");
    let tensor = Tensor::zeros(dtype, shape)?;
    ensure!(tensor.count() == count, "shape {shape:?} holds {} elements, not {count}", tensor.count());
    Ok(tensor)
}

fn fill<From: Copy, To>(elements: &mut [To], values: &[From], convert: impl Fn(From) -> To) {
    for (element, &value) in elements.iter_mut().zip(values) {
        *element = convert(value);
    }
}
