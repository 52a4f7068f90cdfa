//! Slices, joins and pads, and the choice of layout that keeps transpositions out of a run of convolutions.

use super::Site;
use crate::recipe::{Arg, Operand, Recipe, channels_first, channels_last};
use weft_graph::geometry::{self, Span};
use weft_graph::{DType, PadMode, Result, ensure};

/// The order in which operands are stored: ONNX's, or with the channels last.
#[derive(Clone, Copy)]
pub struct Order {
    rank: usize,
    pub has_channels_last: bool,
}

impl Order {
    /// The order that the context wants windows in.
    pub fn preferred(r: &Recipe, rank: usize) -> Order {
        Order { rank, has_channels_last: r.limits.prefers_channels_last }
    }

    /// Where one of ONNX's axes is.
    pub fn axis(self, axis: usize) -> usize {
        if self.has_channels_last { channels_first(self.rank)[axis] } else { axis }
    }

    /// Puts a list with an entry for each of ONNX's axes in this order.
    pub fn arrange<T>(self, mut list: Vec<T>) -> Vec<T> {
        if self.has_channels_last {
            let channels = list.remove(1);
            list.push(channels);
        }
        list
    }

    pub fn store(self, r: &mut Recipe, x: Operand) -> Operand {
        self.turn(r, x, channels_last)
    }

    pub fn restore(self, r: &mut Recipe, x: Operand) -> Operand {
        self.turn(r, x, channels_first)
    }

    fn turn(self, r: &mut Recipe, x: Operand, order: fn(usize) -> Vec<usize>) -> Operand {
        if !self.has_channels_last || r.shape(x).is_empty() {
            return x;
        }
        let x = r.ranked(x, self.rank);
        r.transpose(x, &order(self.rank))
    }

    pub fn name(self) -> Arg {
        Arg::Word(if self.has_channels_last { "nhwc" } else { "nchw" })
    }
}

/// `operands` in the order that most of their elements are already in.
pub fn as_stored(r: &mut Recipe, operands: &[Operand], rank: usize) -> (Vec<Operand>, Order) {
    let vote = |&x: &Operand| match r.shape(x).len() == rank && r.has_channels_last(x) {
        true => r.count(x) as i64 + 1,
        false if r.is_constant(x) => 0,
        false => -(r.count(x) as i64),
    };
    let order = Order { rank, has_channels_last: operands.iter().map(vote).sum::<i64>() > 0 };
    (operands.iter().map(|&x| order.store(r, x)).collect(), order)
}

pub fn slice(r: &mut Recipe, site: &Site) -> Result<Operand> {
    let parameters = (1..site.inputs.len()).map(|position| Ok(site.ints(position)?.unwrap_or_default()));
    let spans = geometry::slice_spans(&r.shape(site.inputs[0]), &parameters.collect::<Result<Vec<_>>>()?)?;
    let (x, order) = as_stored(r, &site.inputs[..1], spans.len());
    let sliced = r.slice(x[0], &order.arrange(spans));
    Ok(order.restore(r, sliced))
}

pub fn concat(r: &mut Recipe, site: &Site, axis: i64) -> Result<Operand> {
    let parts: Vec<Operand> = site.inputs.iter().copied().filter(|&part| r.count(part) > 0).collect();
    let (parts, order) = as_stored(r, &parts, site.shape.len());
    let joined = r.concat(&parts, order.axis(geometry::axis(axis, site.shape.len())?));
    Ok(order.restore(r, joined))
}

pub fn pad(r: &mut Recipe, site: &Site, mode: PadMode) -> Result<Operand> {
    let rank = site.shape.len();
    let pads = geometry::pads(rank, &site.ints(1)?.unwrap_or_default(), site.ints(3)?.as_deref(), 0)?;
    let (x, order) = as_stored(r, &site.inputs[..1], rank);
    let pads = order.arrange(pads);
    let crop = |(&size, &[before, after]): (&usize, &[i64; 2])| Span {
        start: -before.min(0) as usize,
        step: 1,
        length: (size as i64 + before.min(0) + after.min(0)).max(0) as usize,
    };
    let spans: Vec<Span> = r.shape(x[0]).iter().zip(&pads).map(crop).collect();
    ensure!(spans.iter().all(|span| span.length > 0), "WebNN has no empty tensors");
    let mut x = r.slice(x[0], &spans);
    let pads: Vec<[usize; 2]> = pads.iter().map(|sides| sides.map(|side| side.max(0) as usize)).collect();
    let reflects_once = pads.iter().zip(&spans).all(|(sides, span)| sides[0].max(sides[1]) < span.length);
    match mode {
        PadMode::Constant => {
            let value = site.constant(2, "the padding's value")?.float_at(0);
            ensure!(
                site.dtype.is_float() || value.abs() < 9e15,
                "a padding value of {value} is too large to pass exactly"
            );
            x = r.pad(x, &pads, ("value", Arg::Number(value)));
        }
        PadMode::Reflect if reflects_once => x = r.pad(x, &pads, ("mode", Arg::Word("reflection"))),
        // WebNN cannot wrap, and Chromium has no edge mode.
        _ => {
            for (axis, &[before, after]) in pads.iter().enumerate().filter(|(_, sides)| **sides != [0, 0]) {
                let size = spans[axis].length;
                let at = |index: usize| source(index as i64 - before as i64, size as i64, mode) as f64;
                let indices = r.table(DType::I32, &[before + size + after], &at);
                x = r.gather(x, axis, indices);
            }
        }
    }
    Ok(order.restore(r, x))
}

/// Which of `size` elements appears at `position`.
fn source(position: i64, size: i64, mode: PadMode) -> i64 {
    match mode {
        PadMode::Wrap => position.rem_euclid(size),
        PadMode::Reflect => size - 1 - (position.rem_euclid((2 * size - 2).max(1)) - (size - 1)).abs(),
        _ => position.clamp(0, size - 1),
    }
}
