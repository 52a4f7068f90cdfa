//! The primitives that place elements by position alone. A read outside a buffer is harmless in WebGPU, so padding and
//! joining read a moved view everywhere, and select.

use super::Lowering;
use crate::layout::Axis;
use crate::lazy::Lazy;
use crate::scalar::{self, below, binary, select};
use weft_graph::{Attempt, Binary, DType, PadMode, Value, geometry};

/// More parts than this are each written to their place.
const MAX_SELECTED: usize = 3;

/// Every axis as it is, but for one.
pub fn along(rank: usize, axis: usize, replacement: Axis) -> Vec<Axis> {
    (0..rank).map(|other| if other == axis { replacement } else { Axis::Keep(other) }).collect()
}

/// `x` where all of `conditions` hold.
pub fn masked(x: Lazy, conditions: Vec<Lazy>, otherwise: &Lazy) -> Lazy {
    match conditions.into_iter().reduce(|a, b| binary(Binary::And, &a, &b, 0)) {
        Some(condition) => select(&condition, &x, otherwise),
        None => x,
    }
}

impl Lowering<'_> {
    pub fn slice(&mut self, x: Lazy, parameters: &[Value]) -> Attempt<Lazy> {
        let lists = parameters.iter().map(|&list| Ok(self.parameter(list)?.to_ints()?)).collect::<Attempt<Vec<_>>>()?;
        let axis = |(axis, span): (usize, geometry::Span)| match span.length == x.shape[axis] && span.step == 1 {
            true => Axis::Keep(axis),
            false => Axis::Walk { axis, start: span.start as i64, step: span.step, length: span.length },
        };
        let axes: Vec<Axis> = geometry::slice_spans(&x.shape, &lists)?.into_iter().enumerate().map(axis).collect();
        self.view(x, &axes)
    }

    pub fn range(&mut self, inputs: &[Value], shape: &[usize]) -> Attempt<Lazy> {
        let (start, delta) = (scalar::literal(self.parameter(inputs[0])?), scalar::literal(self.parameter(inputs[2])?));
        let index = scalar::cast(&Lazy::ramp(shape, 0, &[(0, 1)]), scalar::register(start.dtype()));
        Ok(binary(Binary::Add, &binary(Binary::Mul, &index, &delta, 0), &start, 0))
    }

    pub fn concat(&mut self, mut parts: Vec<Lazy>, axis: usize, shape: &[usize]) -> Attempt<Lazy> {
        parts.retain(|part| part.count() > 0);
        let (rank, mut start) = (shape.len(), 0);
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let dtype = self.joint_type(&parts.iter().collect::<Vec<_>>());
        if parts.len() > MAX_SELECTED {
            let whole = self.allocate(dtype, shape, &parts[0].memory_order())?;
            for part in parts {
                let place = self.view(whole.clone(), &along(rank, axis, Axis::span(axis, start, part.shape[axis])))?;
                self.write(&place, &part)?;
                start += part.shape[axis] as i64;
            }
            return Ok(whole);
        }
        let lengths: Vec<usize> = parts.iter().map(|part| part.shape[axis]).collect();
        let all = Vec::from_iter(0..parts.len());
        self.make_room(&mut parts, &all)?;
        let (position, mut whole) = (Lazy::ramp(shape, 0, &[(axis, 1)]), None);
        for (part, length) in parts.into_iter().zip(lengths) {
            let part = self.streamed(part)?;
            let part = self.unchecked(part)?;
            let moved = self.view(part, &along(rank, axis, Axis::span(axis, -start, shape[axis])))?;
            whole = Some(match whole {
                Some(earlier) => select(&below(&position, start as usize), &earlier, &moved),
                None => moved,
            });
            start += length as i64;
        }
        Ok(scalar::stored_as(whole.unwrap_or_default(), dtype))
    }

    pub fn pad(&mut self, x: Lazy, mode: PadMode, inputs: &[Value], shape: &[usize]) -> Attempt<Lazy> {
        let (pads, listed) = (self.parameter(inputs[1])?.to_ints()?, self.list(inputs.get(3))?);
        let pads = geometry::pads(x.rank(), &pads, listed.as_deref(), 0)?;
        let padded: Vec<usize> = (0..x.rank()).filter(|&axis| pads[axis].iter().any(|&pad| pad > 0)).collect();
        let kept = |axis: usize| (x.shape[axis] as i64 + pads[axis][0].min(0) + pads[axis][1].min(0)) as usize;
        let kept: Vec<usize> = (0..x.rank()).map(kept).collect();
        let position = |axis: usize| Lazy::ramp(shape, -pads[axis][0].max(0), &[(axis, 1)]);
        let code = match mode {
            PadMode::Edge => "u32(clamp(i32($0), 0, i32($1) - 1))",
            PadMode::Wrap => "u32(int_mod(i32($0), i32($1)))",
            PadMode::Reflect => "reflected(i32($0), i32($1))",
            PadMode::Constant => {
                let moved = |axis: usize| match pads[axis] {
                    [0, 0] => Axis::Keep(axis),
                    [before, _] => Axis::span(axis, -before, shape[axis]),
                };
                let x = self.unchecked(x)?;
                let x = self.view(x, &(0..shape.len()).map(moved).collect::<Vec<_>>())?;
                let inside = padded.iter().map(|&axis| below(&position(axis), kept[axis])).collect();
                return Ok(masked(x, inside, &scalar::literal(self.parameter(inputs[2])?)));
            }
        };
        let cropped: Vec<Axis> =
            (0..x.rank()).map(|axis| Axis::span(axis, -pads[axis][0].min(0), kept[axis])).collect();
        let x = self.view(x, &cropped)?;
        let index = |&axis: &usize| (axis, Lazy::apply(code, DType::U32, &[&position(axis), &Lazy::word(kept[axis])]));
        let axis = |axis| if padded.contains(&axis) { Axis::Repeat(shape[axis]) } else { Axis::Keep(axis) };
        self.pick(x, &(0..shape.len()).map(axis).collect::<Vec<_>>(), padded.iter().map(index).collect())
    }
}
