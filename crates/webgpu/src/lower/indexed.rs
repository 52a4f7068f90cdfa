//! Gathers and scatters. A scatter writes where its gather would read.

use super::views::along;
use super::{Lowering, extent};
use crate::job::{Job, Kernel};
use crate::layout::{Axis, single_stride};
use crate::lazy::Lazy;
use crate::scalar::{binary, cast, stored_as};
use weft_graph::{Attempt, Binary, DType, Result, Tensor, Value, ensure, error};

/// Up to this many updates that could meet are made one after another, so that the last one wins as on the CPU. ONNX
/// leaves that case open, and more of them are made at once.
const MAX_IN_ORDER: usize = 32;

/// How indices pick from the data.
#[derive(Clone, Copy)]
pub enum Picking {
    /// Along this axis.
    Slices(usize),
    Elements(usize),
    /// After this many batch axes.
    Tuples(usize),
}

/// What is checked of indices.
#[derive(Clone, Copy, PartialEq)]
pub enum Bounds {
    /// Nothing: they are within their axes.
    Known,
    Checked,
    /// Also that none along `axis` is before `start`, where a cache's past lies.
    From {
        axis: usize,
        start: usize,
    },
}

/// Constant indices as positions from the front.
fn positions(indices: &Tensor, size: usize) -> Result<Tensor> {
    let (mut positions, size) = (indices.to_ints()?, size as i64);
    for index in &mut positions {
        ensure!((-size..size).contains(index), "index {index} is out of range for an axis of size {size}");
        *index = index.rem_euclid(size);
    }
    Tensor::from_ints(DType::U32, indices.shape(), &positions)
}

impl Lowering<'_> {
    /// The view `axes` of `x`, which is also moved along some of `x`'s axes by indices of the view's shape.
    pub fn pick(&mut self, mut x: Lazy, axes: &[Axis], indices: Vec<(usize, Lazy)>) -> Attempt<Lazy> {
        if x.count() == 0 {
            return Err(error!("an index is out of range for an axis of size 0").into());
        } else if x.plain().is_none() {
            x = self.copied(&x, &x.memory_order())?;
        }
        let picked = |x: &Lazy| {
            let groups = x.plain()?.layout.split(&x.shape)?;
            let strided = |(axis, index): &(usize, Lazy)| Some((index.clone(), single_stride(&groups[*axis])?));
            Some(x.viewed(axes)?.picking(&indices.iter().map(strided).collect::<Option<Vec<_>>>()?))
        };
        match picked(&x) {
            Some(picked) => Ok(picked),
            None => Ok(picked(&self.dense(x)?).ok_or_else(|| error!("a view does not fit its tensor"))?),
        }
    }

    fn picked(&mut self, picking: Picking, x: Lazy, indices: Lazy, bounds: Bounds) -> Attempt<Lazy> {
        let indices = if indices.loads().count() > 2 { self.computed(indices)? } else { indices };
        let (rank, sizes) = (x.rank(), indices.shape.clone());
        let repeats = |sizes: &[usize]| sizes.iter().map(|&size| Axis::Repeat(size)).collect::<Vec<_>>();
        let keeps = |axes: std::ops::Range<usize>| axes.map(Axis::Keep).collect::<Vec<_>>();
        // The view, how many of its axes come after those of the indices, and the indices of each picked axis.
        let (axes, trailing, lists) = match picking {
            Picking::Slices(axis) => (
                [keeps(0..axis), repeats(&sizes), keeps(axis + 1..rank)].concat(),
                rank - axis - 1,
                vec![(axis, indices)],
            ),
            Picking::Elements(picked) => {
                let axis = |(axis, &size): (usize, &usize)| match axis {
                    _ if axis == picked => Axis::Repeat(size),
                    _ if size == x.shape[axis] => Axis::Keep(axis),
                    _ => Axis::span(axis, 0, size),
                };
                (sizes.iter().enumerate().map(axis).collect(), 0, vec![(picked, indices)])
            }
            Picking::Tuples(batch) => {
                let (last, indices) = (sizes.len() - 1, self.shared(indices)?);
                let mut lists = Vec::new();
                for level in 0..sizes[last] {
                    let list = self.view(indices.clone(), &along(last + 1, last, Axis::span(last, level as i64, 1)))?;
                    lists.push((batch + level, list.reshaped(&sizes[..last])));
                }
                let rest = batch + sizes[last]..rank;
                ([keeps(0..batch), repeats(&sizes[batch..last]), keeps(rest.clone())].concat(), rest.len(), lists)
            }
        };
        let shape: Vec<usize> = axes.iter().map(|axis| axis.length(&x.shape)).collect();
        let mut indices = Vec::new();
        for (axis, list) in lists {
            let aligned = [&list.shape[..], &vec![1; trailing]].concat();
            let mut index = self.spread(list.reshaped(&aligned), &shape)?;
            if bounds != Bounds::Known {
                let operands = [&cast(&index, DType::I64), &Lazy::word(x.shape[axis]), &Lazy::word(self.origin)];
                index = Lazy::apply("checked_index($0, $1, $2)", DType::U32, &operands);
            }
            if let Bounds::From { axis: growing, start } = bounds
                && growing == axis
            {
                index = Lazy::apply("checked_append($0, $1)", DType::U32, &[&index, &Lazy::word(start)]);
            }
            indices.push((axis, index));
        }
        self.pick(x, &axes, indices)
    }

    pub fn gather(&mut self, picking: Picking, mut operands: Vec<Lazy>, indices: Value) -> Attempt<Lazy> {
        let x = operands.remove(0);
        let (Picking::Slices(axis) | Picking::Elements(axis), Some(known)) = (picking, self.known(indices)) else {
            return self.picked(picking, x, operands.remove(0), Bounds::Checked);
        };
        let positions = positions(known, x.shape[axis])?;
        if let (Picking::Slices(_), 1) = (picking, positions.count()) {
            let axes = along(x.rank(), axis, Axis::span(axis, positions.int_at(0), 1));
            return self.view(x, &axes);
        }
        let positions = self.constant(positions)?;
        self.picked(picking, x, positions, Bounds::Known)
    }

    pub fn gather_positions(&mut self, x: Lazy, axis: usize, positions: Lazy) -> Attempt<Lazy> {
        self.picked(Picking::Elements(axis), x, positions, Bounds::Known)
    }

    pub fn scatter(&mut self, picking: Picking, combine: Option<Binary>, operands: Vec<Lazy>) -> Attempt<Lazy> {
        let [x, indices, updates] = operands.try_into().map_err(|_| error!("a scatter takes three inputs"))?;
        if updates.count() == 0 {
            return Ok(x);
        }
        let is_sum = combine.is_some() && x.dtype().is_float();
        let dtype = if is_sum { DType::F32 } else { self.joint_type(&[&x, &updates]) };
        let x = stored_as(x, dtype);
        let result = self.copied(&x, &Vec::from_iter(0..x.rank()))?;
        self.update(&result, picking, combine, [indices, updates], Bounds::Checked)?;
        Ok(result)
    }

    /// Scatters into the buffer that `whole` reads.
    pub fn update(
        &mut self,
        whole: &Lazy,
        picking: Picking,
        combine: Option<Binary>,
        [indices, updates]: [Lazy; 2],
        bounds: Bounds,
    ) -> Attempt<()> {
        // Updates can meet only if they differ along these axes.
        let meeting = match picking {
            Picking::Tuples(_) => 0..indices.rank() - 1,
            Picking::Elements(axis) | Picking::Slices(axis) => axis..axis + 1,
        };
        let indices = self.computed(indices)?;
        let target = self.picked(picking, whole.clone(), indices, bounds)?;
        let updates = if updates.loads().count() > 4 { self.computed(updates)? } else { updates };
        let updates = updates.reshaped(&target.shape);
        let turns = extent(&target.shape[meeting.clone()])?;
        if combine.is_none() && !(2..=MAX_IN_ORDER).contains(&turns) {
            return self.write(&target, &updates);
        }
        let order: Vec<usize> =
            (0..target.rank()).filter(|axis| !meeting.contains(axis)).chain(meeting.clone()).collect();
        let (target, updates) = (self.permuted(target, &order)?, self.permuted(updates, &order)?);
        let value = combine.map_or_else(|| updates.clone(), |op| binary(op, &target, &updates, self.origin));
        let lines = extent(&target.shape)? / turns;
        let job = Job::across(Kernel::Serial, DType::U32, lines as u64).with(&[("turns", turns)]);
        self.submit(job.calling("put", target.storing(&value).reshaped(&[lines, turns]), None));
        Ok(())
    }
}
