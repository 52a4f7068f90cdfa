//! `DeformConv`: each window's taps are sampled into one column, which an ordinary convolution then reduces.

use super::conv::conv_settings;
use super::interpolation::{interpolate, linear_taps, sampling};
use super::tools::{Size, cast_like, combine, expand, of_rank, pick, reshape, sizes, trailing};
use crate::families::common::{along, count_to, expand_like, in_floats};
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Padding, Prim, Reduction, Result, Value, Window, bail, ensure};

pub const OPERATORS: &[Operator] = &[op("DeformConv", 19, deform_conv)];

fn deform_conv(node: &Node, b: &mut Builder) -> Result<Value> {
    let [x, weights, offsets] = node.inputs()?;
    let ((window, groups), offset_groups) = (conv_settings(node, b, weights)?, node.get("offset_group", 1usize)?);
    ensure!(groups > 0 && offset_groups > 0, "group and offset_group must be positive");
    let (bias, mask) = (node.optional(3), node.optional(4));
    let inputs = Vec::from_iter([x, weights, offsets].into_iter().chain(bias).chain(mask));
    sampling(b, &inputs, move |b, inputs| {
        let (x, mask) = (inputs[0], mask.and(inputs.last().copied()));
        let rank = b.fact(x).rank().unwrap_or(0);
        let is_uneven = b.fact(x).dim(1).size().is_some_and(|channels| channels % offset_groups != 0);
        ensure!(rank > 2 && !is_uneven, "the input does not suit the weights and offset_group");
        let weights = of_rank(b, inputs[1], rank, "the weights")?;
        let deformation = Deformation::new(b, [x, weights], &window, offset_groups)?;
        let columns = in_floats(b, x, &|b, x| deformation.sample(b, x, inputs[2], mask))?;
        let filters = [Size::Of(weights, 0), Size::Of(weights, 1), deformation.taps, Size::Is(1)];
        let operands =
            Vec::from_iter([columns, reshape(b, weights, &filters)?].into_iter().chain(bias.map(|_| inputs[3])));
        let y = b.add(Prim::Conv { window: Window::default(), groups, winograd: false }, &operands)?;
        reshape(b, y, &[Size::Of(x, 0), Size::Of(weights, 0), Size::List(deformation.outputs)])
    })
}

/// A convolution's windows before their offsets.
struct Deformation {
    groups: i64,
    /// The spatial sizes of the result.
    outputs: Value,
    /// How many there are in all.
    windows: Size,
    taps: Size,
    /// For each spatial axis, the position of each tap as `[taps, windows]`.
    places: Vec<Value>,
}

impl Deformation {
    fn new(b: &mut Builder, [x, weights]: [Value; 2], window: &Window, groups: usize) -> Result<Deformation> {
        let axes = b.fact(x).rank().unwrap_or(2) - 2;
        window.check(axes)?;
        let Padding::Explicit(pads) = &window.padding else { bail!("it takes pads, and no auto_pad") };
        let (mut outputs, mut starts, mut steps) = (Vec::new(), Vec::new(), Vec::new());
        for axis in 0..axes {
            let [stride, dilation] =
                [&window.strides, &window.dilations].map(|list| *list.get(axis).unwrap_or(&1) as f64);
            let [before, after] = pads.get(axis).unwrap_or(&[0; 2]).map(|pad| pad as f64);
            let (size, kernel) = (b.dim(x, 2 + axis as i64)?, b.dim(weights, 2 + axis as i64)?);
            let reach = b.binary_scalar(Binary::Mul, kernel, dilation)?;
            let room = b.binary_scalar(Binary::Add, size, before + after + dilation - 1.0 + stride)?;
            let room = b.binary(Binary::Sub, room, reach)?;
            let output = b.binary_scalar(Binary::Div, room, stride)?;
            outputs.push(output);
            starts.push(progression(b, output, [-before, stride], axes - 1 - axis)?);
            steps.push(progression(b, kernel, [0.0, dilation], axes - 1 - axis)?);
        }
        let (outputs, kernel) = (b.concat(&outputs, 0)?, trailing(b, weights, 2)?);
        let windows = Size::List(b.reduce(Reduction::Product, outputs, &[0], true)?);
        let taps = Size::List(b.reduce(Reduction::Product, kernel, &[0], true)?);
        let mut places = Vec::new();
        for (start, step) in starts.into_iter().zip(steps) {
            let (start, step) = (expand(b, start, &[Size::List(outputs)])?, expand(b, step, &[Size::List(kernel)])?);
            let (start, step) = (reshape(b, start, &[windows])?, reshape(b, step, &[taps, Size::Is(1)])?);
            places.push(b.binary(Binary::Add, start, step)?);
        }
        Ok(Deformation { groups: groups as i64, outputs, windows, taps, places })
    }

    /// `x` under every tap of every window: `[batch, channels, taps, windows]`.
    fn sample(&self, b: &mut Builder, x: Value, offsets: Value, mask: Option<Value>) -> Result<Value> {
        let offsets = self.per_tap(b, x, offsets, self.places.len(), "the offsets")?;
        let mask = mask.map(|mask| self.per_tap(b, x, mask, 1, "the mask")).transpose()?;
        let mut axes = Vec::new();
        for (offset, &place) in offsets.into_iter().zip(&self.places) {
            let position = combine(b, Binary::Add, offset, place)?;
            axes.push(linear_taps(b, position)?.to_vec());
        }
        for tap in &mut axes[0] {
            tap.weight = combine(b, Binary::Mul, tap.weight, mask.as_ref().map(|mask| mask[0]))?;
        }
        // Each group of channels is an image of its own.
        let (channels, spatial) = (b.dim(x, 1)?, Size::List(trailing(b, x, 2)?));
        let members = Size::List(b.binary_scalar(Binary::Div, channels, self.groups as f64)?);
        let count = self.images(b, x)?;
        let images = reshape(b, x, &[count, members, spatial])?;
        let columns = interpolate(b, images, &axes)?;
        reshape(b, columns, &[Size::Of(x, 0), Size::List(channels), self.taps, self.windows])
    }

    fn images(&self, b: &mut Builder, x: Value) -> Result<Size> {
        let batch = b.dim(x, 0)?;
        b.binary_scalar(Binary::Mul, batch, self.groups as f64).map(Size::List)
    }

    /// Splits an input that has `count` numbers for each tap into that many, each `[images, taps, windows]`.
    fn per_tap(&self, b: &mut Builder, x: Value, input: Value, count: usize, what: &str) -> Result<Vec<Value>> {
        let taps = sizes(b, &[self.taps])?;
        let channels = b.binary_scalar(Binary::Mul, taps, self.groups as f64 * count as f64)?;
        let shape = sizes(b, &[Size::Of(x, 0), Size::List(channels), Size::List(self.outputs)])?;
        let (given, due) = (b.fact(input).shape.clone().unwrap_or_default(), b.fact(shape).dims().unwrap_or_default());
        let fits = given.len() == due.len() && !given.iter().zip(&due).any(|(&given, &due)| given.differs(due));
        ensure!(fits, "the shape of {what} is {given:?}, but should be {due:?}");
        // Together these check the sizes that only a run brings.
        let checked = b.reshape(input, shape)?;
        let checked = expand_like(b, checked, input)?;
        let (images, wide) = (self.images(b, x)?, cast_like(b, checked, x)?);
        let split = reshape(b, wide, &[images, self.taps, Size::Is(count as i64), self.windows])?;
        (0..count as i64).map(|at| pick(b, split, 2, at)).collect()
    }
}

/// `count` integers from `first` by `step`, along the axis that has `trailing` axes after it.
fn progression(b: &mut Builder, count: Value, [first, step]: [f64; 2], trailing: usize) -> Result<Value> {
    let numbers = count_to(b, count)?;
    let numbers = b.binary_scalar(Binary::Mul, numbers, step)?;
    let numbers = b.binary_scalar(Binary::Add, numbers, first)?;
    along(b, numbers, trailing)
}
