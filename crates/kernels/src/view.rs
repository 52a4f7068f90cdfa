//! Strided views. Transposing, slicing, broadcasting and most reshaping only change a view, and move no data.

use weft_graph::DType;

/// Memory that a plan reads or writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Input(usize),
    Constant(usize),
    /// The result of the step with this index.
    Step(usize),
}

/// Offsets and strides count elements.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub place: Place,
    pub dtype: DType,
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

impl View {
    pub fn dense(place: Place, dtype: DType, shape: &[usize]) -> View {
        View { place, dtype, offset: 0, shape: shape.to_vec(), strides: weft_graph::geometry::strides(shape) }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The floats of this view's buffer, from its first element on.
    pub fn floats<'a>(&self, buffer: &'a [u8]) -> &'a [f32] {
        &crate::bytes::typed(buffer)[self.offset..]
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_dense(&self) -> bool {
        self.is_dense_from(0)
    }

    /// The same, for the axes from `first` on.
    pub fn is_dense_from(&self, first: usize) -> bool {
        let mut expected = 1;
        self.shape[first..].iter().zip(&self.strides[first..]).rev().all(|(&size, &stride)| {
            let fits = size == 1 || stride == expected;
            expected *= size;
            fits
        })
    }

    pub fn permuted(&self, order: &[usize]) -> View {
        View { shape: pick(&self.shape, order), strides: pick(&self.strides, order), ..*self }
    }

    /// Undoes [`View::permuted`].
    pub fn unpermuted(&self, order: &[usize]) -> View {
        let mut view = self.clone();
        for (index, &axis) in order.iter().enumerate() {
            (view.shape[axis], view.strides[axis]) = (self.shape[index], self.strides[index]);
        }
        view
    }

    /// The axes from the outermost in memory to the innermost. Those that say nothing about the layout, because they
    /// have one element or are broadcast, keep their places.
    pub fn memory_order(&self) -> Vec<usize> {
        let is_telling = |axis: &usize| self.shape[*axis] > 1 && self.strides[*axis] > 0;
        let mut telling: Vec<usize> = Vec::new();
        for axis in (0..self.rank()).filter(is_telling) {
            telling.insert(telling.partition_point(|&outer| self.strides[outer] >= self.strides[axis]), axis);
        }
        let mut telling = telling.into_iter();
        (0..self.rank()).filter_map(|axis| if is_telling(&axis) { telling.next() } else { Some(axis) }).collect()
    }

    pub fn broadcast(&self, shape: &[usize]) -> View {
        let mut strides = vec![0; shape.len()];
        for ((stride, &size), &own) in
            strides.iter_mut().rev().zip(self.shape.iter().rev()).zip(self.strides.iter().rev())
        {
            *stride = if size == 1 { 0 } else { own };
        }
        View { shape: shape.to_vec(), strides, ..*self }
    }

    /// Keeps `length` elements of an axis.
    pub fn narrowed(mut self, axis: usize, start: usize, length: usize) -> View {
        self.offset += start * self.strides[axis];
        self.shape[axis] = length;
        self
    }

    /// The same elements in row-major order under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<View> {
        let mut runs = self.axes(0..self.rank()).0;
        let mut strides = vec![0; shape.len()];
        // What is left of the innermost run that is not used up.
        let (mut left, mut step) = (1, 1);
        for (&size, stride) in shape.iter().zip(&mut strides).rev() {
            if left == 1 && size > 1 {
                (left, step) = runs.pop()?;
            }
            if size == 0 || left % size != 0 {
                return None;
            }
            *stride = step;
            (left, step) = (left / size, step.wrapping_mul(size));
        }
        Some(View { shape: shape.to_vec(), strides, ..*self })
    }

    /// Adds or drops axes of one element, or splits axes, none of which needs a copy.
    pub fn regrouped(&self, shape: &[usize]) -> View {
        self.reshaped(shape).unwrap_or_else(|| {
            assert!(self.count() == 0);
            View::dense(self.place, self.dtype, shape)
        })
    }

    /// Some of the axes, as a way to number positions.
    pub fn axes(&self, range: std::ops::Range<usize>) -> Axes {
        Axes::new(self.shape[range.clone()].iter().copied().zip(self.strides[range].iter().copied()))
    }
}

pub fn pick(values: &[usize], order: &[usize]) -> Vec<usize> {
    order.iter().map(|&axis| values[axis]).collect()
}

/// The order that moves one axis to the end.
pub fn with_last(axis: usize, rank: usize) -> Vec<usize> {
    (0..rank).filter(|&other| other != axis).chain([axis]).collect()
}

/// The order that puts channels last.
pub fn channels_last(rank: usize) -> Vec<usize> {
    with_last(1, rank)
}

/// Sizes and strides, outermost first, with neighbours merged where they are one run in memory.
#[derive(Clone, Debug, Default)]
pub struct Axes(pub Vec<(usize, usize)>);

impl Axes {
    pub fn new(axes: impl IntoIterator<Item = (usize, usize)>) -> Axes {
        let mut merged: Vec<(usize, usize)> = Vec::new();
        for (size, stride) in axes.into_iter().filter(|axis| axis.0 != 1) {
            match merged.last_mut() {
                Some(outer) if outer.1 == stride.wrapping_mul(size) => *outer = (outer.0 * size, stride),
                _ => merged.push((size, stride)),
            }
        }
        Axes(merged)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|axis| axis.0).product()
    }

    /// The offset of the position with this row-major number.
    pub fn offset(&self, mut index: usize) -> usize {
        let Some((outermost, inner)) = self.0.split_first() else { return 0 };
        let mut offset = 0;
        for &(size, stride) in inner.iter().rev() {
            offset += index % size * stride;
            index /= size;
        }
        offset + index * outermost.1
    }

    /// Writes `base` plus the offsets of consecutive positions, from position `first`.
    pub fn fill_offsets(&self, base: usize, mut first: usize, mut offsets: &mut [usize]) {
        let (size, stride) = self.0.last().copied().unwrap_or((1, 0));
        while !offsets.is_empty() {
            let (run, rest) = offsets.split_at_mut((size - first % size).min(offsets.len()));
            let start = base + self.offset(first);
            run.iter_mut().enumerate().for_each(|(index, offset)| *offset = start + index * stride);
            first += run.len();
            offsets = rest;
        }
    }
}
