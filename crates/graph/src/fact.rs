//! What is known about a value before it is computed.

use crate::buffer::too_large;
use crate::{DType, Dim, MAX_RANK, Result, Tensor, bail, checked_count, error};
use std::rc::Rc;

/// Integer tensors up to this long are followed element by element: a pad has two entries an axis.
pub(crate) const MAX_TRACKED: usize = 2 * MAX_RANK;

#[derive(Clone, Debug, PartialEq)]
pub struct Fact {
    pub dtype: DType,
    /// `None` when even the rank is unknown.
    pub shape: Option<Vec<Dim>>,
    pub constant: Option<Tensor>,
    /// The elements of a small integer tensor that is computed from shapes.
    pub elements: Option<Vec<Dim>>,
    /// For a sequence or an optional: what holds for each item.
    pub item: Option<Rc<Fact>>,
}

impl Fact {
    pub fn new(dtype: DType, shape: Option<Vec<Dim>>) -> Fact {
        Fact { dtype, shape, constant: None, elements: None, item: None }
    }

    /// A tensor of which only the rank is known.
    pub fn ranked(dtype: DType, rank: usize) -> Fact {
        Fact::new(dtype, Some(vec![Dim::UNKNOWN; rank]))
    }

    pub fn fixed(dtype: DType, shape: &[usize]) -> Fact {
        Fact::new(dtype, Some(shape.iter().map(|&size| size.into()).collect()))
    }

    /// A sequence or an optional of unknown length.
    pub fn container(dtype: DType, item: Fact) -> Fact {
        Fact { item: Some(Rc::new(item.loosened())), ..Fact::ranked(dtype, 1) }
    }

    /// Everything about `tensor`, its elements included.
    pub fn of(tensor: Tensor) -> Fact {
        let fact = Fact::fixed(tensor.dtype(), tensor.shape());
        Fact { constant: Some(tensor), ..fact }
    }

    /// The same shape with another type, and nothing about the elements.
    pub fn with_dtype(&self, dtype: DType) -> Fact {
        Fact::new(dtype, self.shape.clone())
    }

    /// Only the type, the rank and the fixed sizes: what stays true from one turn of a loop to the next.
    pub fn loosened(&self) -> Fact {
        let loosen = |dim: &Dim| dim.value().map_or(Dim::UNKNOWN, Dim::fixed);
        let shape = self.shape.as_ref().map(|shape| shape.iter().map(loosen).collect());
        Fact { item: self.item.clone(), ..Fact::new(self.dtype, shape) }
    }

    /// What holds for a value that is one or the other.
    pub fn either(&self, other: &Fact) -> Result<Fact> {
        if self.dtype != other.dtype {
            bail!("a value is {} on one path and {} on another", self.dtype, other.dtype);
        }
        let shape = match (&self.shape, &other.shape) {
            (Some(a), Some(b)) if a.len() == b.len() => {
                Some(a.iter().zip(b).map(|(&a, &b)| if a == b { a } else { Dim::UNKNOWN }).collect())
            }
            _ => None,
        };
        let item = match (&self.item, &other.item) {
            (Some(a), Some(b)) => Some(Rc::new(a.either(b)?)),
            (a, b) => a.clone().or(b.clone()),
        };
        Ok(Fact { item, ..Fact::new(self.dtype, shape) })
    }

    pub fn rank(&self) -> Option<usize> {
        self.shape.as_ref().map(Vec::len)
    }

    /// The size of an axis, counted from the end if negative; unknown if there is no such axis.
    pub fn dim(&self, axis: i64) -> Dim {
        let dim = |shape: &Vec<Dim>| Some(shape[crate::geometry::axis(axis, shape.len()).ok()?]);
        self.shape.as_ref().and_then(dim).unwrap_or(Dim::UNKNOWN)
    }

    /// The number of elements.
    pub fn count(&self) -> Dim {
        self.shape.as_deref().map_or(Dim::UNKNOWN, Dim::product)
    }

    /// The shape, if every size is fixed.
    pub fn sizes(&self) -> Option<Vec<usize>> {
        self.shape.as_ref()?.iter().map(|dim| dim.size()).collect()
    }

    /// The shape of a tensor that is about to be made. With real inputs only overflow leaves a size unknown.
    pub fn checked_sizes(&self) -> Result<Vec<usize>> {
        let shape = self.shape.as_ref().ok_or_else(|| error!("the result's rank is past the limit of {MAX_RANK}"))?;
        let sizes = self.sizes().ok_or_else(|| too_large(shape))?;
        checked_count(&sizes, self.dtype.width())?;
        Ok(sizes)
    }

    /// The value of a constant with one element.
    pub fn scalar(&self) -> Option<f64> {
        let tensor = self.constant.as_ref().filter(|tensor| tensor.count() == 1 && tensor.dtype().is_plain())?;
        Some(tensor.float_at(0))
    }

    /// What is known of each element of a short integer or boolean tensor.
    pub fn dims(&self) -> Option<Vec<Dim>> {
        let count = self.count().size().filter(|&count| count <= MAX_TRACKED)?;
        if !self.dtype.is_integer() && self.dtype != DType::Bool {
            return None;
        }
        Some(match (&self.constant, &self.elements) {
            (Some(tensor), _) => (0..count).map(|index| Dim::fixed(tensor.int_at(index))).collect(),
            (None, Some(elements)) => elements.clone(),
            (None, None) => vec![Dim::UNKNOWN; count],
        })
    }

    /// The elements of a short integer tensor, if all are known.
    pub fn ints(&self) -> Option<Vec<i64>> {
        self.dims()?.iter().map(|dim| dim.value()).collect()
    }
}
