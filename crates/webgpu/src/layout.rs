//! Where each element of a tensor lies, as a function of its row-major number. A reshape leaves a layout as it is;
//! transposing, slicing, broadcasting and sliding a window only change it.

/// Some neighbouring positions. Strides wrap, so that they can be negative.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub size: u64,
    pub stride: u32,
}

/// Runs go from the outermost to the innermost. None has one element, and no two could be merged.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub offset: u32,
    pub runs: Vec<Run>,
}

/// One axis of a view, in terms of the source's axes. A source axis that nothing names stays at index 0.
#[derive(Clone, Copy)]
pub enum Axis {
    Keep(usize),
    /// `length` indices from `start`, which may lie outside the axis. Two walks of one axis add up.
    Walk {
        axis: usize,
        start: i64,
        step: i64,
        length: usize,
    },
    Repeat(usize),
}

impl Axis {
    pub fn span(axis: usize, start: i64, length: usize) -> Axis {
        Axis::Walk { axis, start, step: 1, length }
    }

    pub fn length(self, source: &[usize]) -> usize {
        match self {
            Axis::Keep(axis) => source[axis],
            Axis::Walk { length, .. } | Axis::Repeat(length) => length,
        }
    }
}

pub fn count_of(shape: &[usize]) -> u64 {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size as u64))
}

impl Layout {
    fn at(offset: u32) -> Layout {
        Layout { offset, runs: Vec::new() }
    }

    pub fn dense(count: u64) -> Layout {
        let mut layout = Layout::at(0);
        layout.push(Run { size: count, stride: 1 });
        layout
    }

    pub fn strided(offset: i64, shape: &[usize], strides: &[i64]) -> Layout {
        let mut layout = Layout::at(offset as u32);
        for (&size, &stride) in shape.iter().zip(strides) {
            layout.push(Run { size: size as u64, stride: stride as u32 });
        }
        layout
    }

    /// Without gaps, and with the axes in `order` from the outermost in memory.
    pub fn ordered(shape: &[usize], order: &[usize]) -> Layout {
        let (mut strides, mut stride) = (vec![0; shape.len()], 1i64);
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride = stride.wrapping_mul(shape[axis] as i64);
        }
        Layout::strided(0, shape, &strides)
    }

    fn push(&mut self, run: Run) {
        match self.runs.last_mut() {
            _ if run.size <= 1 => {}
            Some(outer) if outer.stride == run.stride.wrapping_mul(run.size as u32) => {
                *outer = Run { size: outer.size.saturating_mul(run.size), ..run };
            }
            _ => self.runs.push(run),
        }
    }

    /// The runs of each axis of `shape`, innermost first, unless an axis ends in the middle of a run's element.
    pub fn split(&self, shape: &[usize]) -> Option<Vec<Vec<Run>>> {
        let mut groups = vec![Vec::new(); shape.len()];
        let mut runs = self.runs.iter().rev();
        let mut rest = Run { size: 1, stride: 0 };
        for (group, &size) in groups.iter_mut().zip(shape).rev() {
            let mut needed = size as u64;
            while needed > 1 {
                if rest.size == 1 {
                    rest = *runs.next()?;
                }
                let taken = needed.min(rest.size);
                if !needed.is_multiple_of(taken) || !rest.size.is_multiple_of(taken) {
                    return None;
                }
                group.push(Run { size: taken, ..rest });
                rest = Run { size: rest.size / taken, stride: rest.stride.wrapping_mul(taken as u32) };
                needed /= taken;
            }
        }
        Some(groups)
    }

    pub fn viewed(&self, shape: &[usize], axes: &[Axis]) -> Option<Layout> {
        let groups = self.split(shape)?;
        let mut layout = Layout::at(self.offset);
        for &axis in axes {
            match axis {
                Axis::Keep(axis) => groups[axis].iter().rev().for_each(|&run| layout.push(run)),
                Axis::Repeat(length) => layout.push(Run { size: length as u64, stride: 0 }),
                Axis::Walk { axis, start, step, length } => {
                    let stride = single_stride(&groups[axis])?;
                    layout.offset = layout.offset.wrapping_add(stride.wrapping_mul(start as u32));
                    layout.push(Run { size: length as u64, stride: stride.wrapping_mul(step as u32) });
                }
            }
        }
        Some(layout)
    }

    /// The runs as a shape, and the view of it that goes through memory in order.
    pub fn sorted(&self) -> (Vec<usize>, Vec<Axis>) {
        let order = by_stride(&self.runs.iter().map(|run| run.stride).collect::<Vec<_>>());
        (self.runs.iter().map(|run| run.size as usize).collect(), order.into_iter().map(Axis::Keep).collect())
    }
}

pub fn single_stride(runs: &[Run]) -> Option<u32> {
    (runs.len() < 2).then(|| runs.first().map_or(0, |run| run.stride))
}

/// Indices of `sizes`, from the largest to the smallest.
pub fn descending(sizes: &[u32]) -> Vec<usize> {
    let mut order: Vec<usize> = Vec::new();
    for (index, &size) in sizes.iter().enumerate() {
        order.insert(order.partition_point(|&other| sizes[other] >= size), index);
    }
    order
}

/// Indices of `strides`, from the longest to the shortest.
pub fn by_stride(strides: &[u32]) -> Vec<usize> {
    descending(&strides.iter().map(|&stride| (stride as i32).unsigned_abs()).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(layout: &Layout) -> Vec<u32> {
        let along = |places: Vec<u32>, run: &Run| {
            let steps = |at: u32| (0..run.size as u32).map(move |step| at.wrapping_add(step.wrapping_mul(run.stride)));
            places.into_iter().flat_map(steps).collect()
        };
        layout.runs.iter().fold(vec![layout.offset], along)
    }

    #[test]
    fn a_transposed_tensor_can_be_reshaped_and_transposed_again() {
        let transposed = Layout::dense(12).viewed(&[2, 3, 2], &[Axis::Keep(1), Axis::Keep(0), Axis::Keep(2)]).unwrap();
        assert_eq!(places(&transposed), [0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11]);
        let again = transposed.viewed(&[3, 4], &[Axis::Keep(1), Axis::Keep(0)]).unwrap();
        assert_eq!(places(&again), [0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11]);
        assert_eq!(transposed.viewed(&[3, 4], &[Axis::Keep(0), Axis::span(1, 1, 2)]), None);
        assert_eq!(transposed.split(&[4, 3]), None);
    }

    #[test]
    fn two_walks_of_one_axis_slide_a_window() {
        let walks = [Axis::Walk { axis: 0, start: 4, step: -2, length: 3 }, Axis::span(0, 0, 2)];
        assert_eq!(places(&Layout::dense(6).viewed(&[6], &walks).unwrap()), [4, 5, 2, 3, 0, 1]);
    }
}
