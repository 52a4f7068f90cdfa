//! Turns a primitive's parameters into positions, once, for inference and for every backend.

use crate::{Result, bail, ensure};

/// An axis that may count from the end, as an index.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), "axis {axis} is out of range for rank {rank}");
    Ok(if axis < 0 { axis + rank } else { axis } as usize)
}

/// A gather's index, which may count from the end, as a position.
pub fn index(index: i64, size: usize) -> Result<usize> {
    let size = size as i64;
    ensure!((-size..size).contains(&index), "index {index} is out of range for an axis of size {size}");
    Ok(if index < 0 { index + size } else { index } as usize)
}

/// Distinct axes as indices. With none given, the first `count`.
pub fn axes(given: Option<&[i64]>, count: usize, rank: usize) -> Result<Vec<usize>> {
    ensure!(given.is_none_or(|given| given.len() == count), "{count} entries do not match the axes {given:?}");
    let mut axes = Vec::new();
    for index in 0..count {
        let axis = axis(given.map_or(index as i64, |given| given[index]), rank)?;
        ensure!(!axes.contains(&axis), "axis {axis} is listed twice");
        axes.push(axis);
    }
    Ok(axes)
}

/// For each axis, whether it is listed. With no list, all are.
pub fn axis_mask(listed: Option<&[i64]>, rank: usize) -> Result<Vec<bool>> {
    let mut mask = vec![listed.is_none(); rank];
    for &entry in listed.unwrap_or_default() {
        mask[axis(entry, rank)?] = true;
    }
    Ok(mask)
}

/// The source axis of each output axis of a `Transpose`.
pub fn permutation(given: &Option<Vec<usize>>, rank: usize) -> Result<Vec<usize>> {
    let Some(given) = given else { return Ok((0..rank).rev().collect()) };
    let valid = given.len() == rank && (0..rank).all(|axis| given.contains(&axis));
    ensure!(valid, "{given:?} is not a permutation of {rank} axes");
    Ok(given.clone())
}

/// Row-major strides, in elements.
pub fn strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// What a `Slice` keeps of one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: usize,
    /// 1 where the length is below 2.
    pub step: i64,
    pub length: usize,
}

impl Span {
    pub fn new(size: usize, start: i64, end: i64, step: i64) -> Result<Span> {
        ensure!(step != 0, "a slice's step is zero");
        let size = size as i64;
        let from_front = |index: i64| if index < 0 { index + size } else { index };
        let (start, distance) = if step > 0 {
            let start = from_front(start).clamp(0, size);
            (start, from_front(end).clamp(0, size) - start)
        } else {
            let start = from_front(start).max(0).min(size - 1);
            (start, start - from_front(end).clamp(-1, size - 1))
        };
        let length = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
        Ok(Span {
            start: if length == 0 { 0 } else { start as usize },
            step: if length < 2 { 1 } else { step },
            length,
        })
    }
}

/// The span of every axis, from the elements of a `Slice`'s parameters.
pub fn slice_spans(shape: &[usize], parameters: &[Vec<i64>]) -> Result<Vec<Span>> {
    let [starts, ends, rest @ ..] = parameters else { bail!("a slice needs starts and ends") };
    ensure!(parameters.iter().all(|list| list.len() == starts.len()), "a slice's lists differ in length");
    let mut spans: Vec<Span> = shape.iter().map(|&length| Span { start: 0, step: 1, length }).collect();
    for (index, axis) in axes(rest.first().map(Vec::as_slice), starts.len(), shape.len())?.into_iter().enumerate() {
        spans[axis] = Span::new(shape[axis], starts[index], ends[index], rest.get(1).map_or(1, |steps| steps[index]))?;
    }
    Ok(spans)
}

/// The padding before and after every axis, from the elements of a `Pad`'s parameters.
pub fn pads<T: Copy>(rank: usize, pads: &[T], listed: Option<&[i64]>, none: T) -> Result<Vec<[T; 2]>> {
    let count = listed.map_or(rank, <[i64]>::len);
    ensure!(pads.len() == 2 * count, "{count} axes need {} pads, not {}", 2 * count, pads.len());
    let mut all = vec![[none; 2]; rank];
    for (index, axis) in axes(listed, count, rank)?.into_iter().enumerate() {
        all[axis] = [pads[index], pads[count + index]];
    }
    Ok(all)
}

#[test]
fn spans_clamp_as_onnx_says() {
    let span = |start, end, step| Span::new(5, start, end, step).map(|span| (span.start, span.length)).unwrap();
    assert_eq!(span(1, i64::MAX, 2), (1, 2));
    assert_eq!(span(-1, i64::MIN, -1), (4, 5));
    assert_eq!(span(i64::MAX, 0, i64::MIN), (4, 1));
    assert_eq!(span(3, 1, 1), (0, 0));
    assert_eq!(Span::new(0, -1, i64::MIN, -1).unwrap().length, 0);
}
