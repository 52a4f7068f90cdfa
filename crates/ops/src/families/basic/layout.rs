//! Operators that move elements by position.

use crate::families::common::{gather, is_empty, list, positions, required_list, with_ranks, zero_like};
use crate::table::{multi, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, PadMode, Prim, Result, Unary, Value, ensure, geometry};

pub const OPERATORS: &[Operator] = &[
    op("CenterCropPad", 18, center_crop_pad),
    op("Concat", 1, concat),
    op("DepthToSpace", 1, depth_to_space),
    op("Expand", 8, |node, b| b.add(Prim::Expand, &node.inputs::<2>()?)),
    op("Pad", 2, pad),
    op("Slice", 1, slice),
    op("SpaceToDepth", 1, space_to_depth),
    multi("Split", 1, split),
    op("Tile", 6, tile),
    op("Transpose", 1, |node, b| b.add(Prim::Transpose { permutation: node.maybe("perm")? }, &[node.input(0)?])),
];

fn concat(node: &Node, b: &mut Builder) -> Result<Value> {
    let axis = if node.opset < 4 { node.get("axis", 1)? } else { node.required("axis")? };
    let parts = node.variadic(0)?;
    // PyTorch lets a tensor of shape [0] join any other, and exports it so.
    let filled: Vec<Value> = parts.iter().copied().filter(|&part| b.fact(part).sizes() != Some(vec![0])).collect();
    b.concat(if filled.is_empty() { &parts } else { &filled }, axis)
}

fn slice(node: &Node, b: &mut Builder) -> Result<Value> {
    let starts = required_list(node, b, "starts", 1)?;
    let mut inputs = vec![node.input(0)?, starts, required_list(node, b, "ends", 2)?];
    let given = [list(node, b, "axes", 3)?, node.optional(4)];
    match given.map(|list| list.filter(|&list| !is_empty(b, list))) {
        [None, Some(steps)] => inputs.extend([positions(b, starts, 0)?, steps]),
        [axes, steps] => inputs.extend(axes.into_iter().chain(steps)),
    }
    b.add(Prim::Slice, &inputs)
}

fn split(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    let (mut x, axis, parts) = (node.input(0)?, node.get("axis", 0)?, node.output_count());
    let declared = node.get("num_outputs", parts)?;
    ensure!(parts > 0 && declared == parts, "it has {parts} outputs, and \"num_outputs\" is {declared}");
    if let Some(rank) = b.fact(x).rank() {
        geometry::axis(axis, rank)?;
    }
    let given = list(node, b, "split", 1)?.filter(|&sizes| !is_empty(b, sizes));
    let mut cuts = vec![b.ints(&[0])?];
    for size in part_sizes(b, x, axis, given, parts)? {
        cuts.push(b.binary(Binary::Add, cuts[cuts.len() - 1], size)?);
    }
    // From opset 18, the last of the equal parts may be short.
    if given.is_some() || node.opset < 18 {
        x = with_size(b, x, axis, cuts[parts])
            .map_err(|error| error.within(&"the parts do not add up to the input"))?;
    }
    let axes = b.ints(&[axis])?;
    cuts.windows(2).map(|ends| b.add(Prim::Slice, &[x, ends[0], ends[1], axes])).collect()
}

fn part_sizes(b: &mut Builder, x: Value, axis: i64, given: Option<Value>, parts: usize) -> Result<Vec<Value>> {
    let Some(given) = given else {
        let total = b.dim(x, axis)?;
        let rounded_up = b.binary_scalar(Binary::Add, total, parts as f64 - 1.0)?;
        return Ok(vec![b.binary_scalar(Binary::Div, rounded_up, parts as f64)?; parts]);
    };
    if let Some(tensor) = &b.fact(given).constant {
        let sizes = tensor.to_ints()?;
        ensure!(sizes.len() == parts, "it has {parts} outputs and {} sizes", sizes.len());
        ensure!(sizes.iter().all(|&size| i32::try_from(size).is_ok_and(|size| size >= 0)), "{sizes:?} are not sizes");
        return sizes.iter().map(|&size| b.ints(&[size])).collect();
    }
    let given = b.reshape_to(given, &[parts as i64])?;
    let given = b.binary_scalar(Binary::Max, given, 0.0)?;
    (0..parts as i64).map(|part| b.slice(given, 0, part, part + 1)).collect()
}

/// `x`, checked to have `size` elements along `axis`. The reshape costs nothing, and fails where the size differs.
fn with_size(b: &mut Builder, x: Value, axis: i64, size: Value) -> Result<Value> {
    if b.fact(size).dims().is_some_and(|size| size[0].same(b.fact(x).dim(axis))) {
        return Ok(x);
    }
    let shape = b.shape(x)?;
    let after = if axis == -1 { i64::MAX } else { axis.saturating_add(1) };
    let parts = [b.slice(shape, 0, 0, axis)?, size, b.slice(shape, 0, after, i64::MAX)?];
    let shape = b.concat(&parts, 0)?;
    b.reshape(x, shape)
}

pub fn pad(node: &Node, b: &mut Builder) -> Result<Value> {
    use PadMode::*;
    let mode = node.choice("mode", &[("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)])?;
    let x = node.input(0)?;
    let value = match (node.maybe::<f32>("value")?, node.optional(2).filter(|&value| !is_empty(b, value))) {
        (_, Some(value)) => value,
        (Some(value), None) => b.scalar_like(x, value.into())?,
        (None, None) => zero_like(b, x)?,
    };
    let (mut pads, axes) = (required_list(node, b, "pads", 1)?, node.optional(3));
    let only_grows = b.fact(pads).dims().is_some_and(|pads| pads.iter().all(|pad| pad.is_size()));
    if mode == Constant && !only_grows {
        let sizes = sizes_of(b, x, axes)?;
        pads = without_overcrop(b, pads, sizes).map_err(|error| error.within(&"it needs two pads for each axis"))?;
    }
    let inputs: Vec<Value> = [x, pads, value].into_iter().chain(axes).collect();
    b.add(Prim::Pad(mode), &inputs)
}

fn sizes_of(b: &mut Builder, x: Value, axes: Option<Value>) -> Result<Value> {
    let shape = b.shape(x)?;
    axes.map_or(Ok(shape), |axes| gather(b, shape, axes, 0))
}

/// A crop that is longer than its axis goes on into the padding of the other end.
fn without_overcrop(b: &mut Builder, pads: Value, sizes: Value) -> Result<Value> {
    let (ends, longest) = (b.reshape_to(pads, &[2, -1])?, b.unary(Unary::Neg, sizes)?);
    let ends = b.cast(ends, DType::I64)?;
    let bounded = b.binary(Binary::Max, ends, longest)?;
    let (excess, other_end) = (b.binary(Binary::Sub, ends, bounded)?, b.ints(&[1, 0])?);
    let excess = gather(b, excess, other_end, 0)?;
    let (ends, shape) = (b.binary(Binary::Add, bounded, excess)?, b.shape(pads)?);
    b.reshape(ends, shape)
}

/// A negative pad crops, and halving towards zero centres both cases as ONNX asks.
fn center_crop_pad(node: &Node, b: &mut Builder) -> Result<Value> {
    let [x, target] = node.inputs()?;
    let axes = node.maybe("axes")?.map(|axes| b.ints(axes)).transpose()?;
    let (sizes, target) = (sizes_of(b, x, axes)?, b.cast(target, DType::I64)?);
    let growth = b.binary(Binary::Sub, target, sizes)?;
    let before = b.binary_scalar(Binary::Div, growth, 2.0)?;
    let after = b.binary(Binary::Sub, growth, before)?;
    let mut inputs = vec![x, b.concat(&[before, after], 0)?, zero_like(b, x)?];
    inputs.extend(axes);
    b.add(Prim::Pad(PadMode::Constant), &inputs)
}

/// Broadcasts along a new axis in front of each repeated one, then merges the pairs.
fn tile(node: &Node, b: &mut Builder) -> Result<Value> {
    let inputs = node.inputs::<2>()?;
    with_ranks(b, &inputs, b.dtype(inputs[0]), |b, inputs, ranks| {
        let (x, rank) = (inputs[0], ranks[0] as i64);
        let repeats = b.cast(inputs[1], DType::I64)?;
        let repeats =
            b.reshape_to(repeats, &[rank]).map_err(|error| error.within(&"it needs a repeat for each axis"))?;
        let known = b.fact(repeats).dims().unwrap_or_default();
        let (mut added, mut picks) = (Vec::new(), Vec::new());
        for axis in 0..rank {
            if known.get(axis as usize).and_then(|count| count.value()) != Some(1) {
                added.push(picks.len() as i64);
                picks.push(axis);
            }
            picks.push(rank);
        }
        let (one, picks) = (b.ints(&[1])?, b.ints(&picks)?);
        let counts = b.concat(&[repeats, one], 0)?;
        let spread = [b.unsqueeze(x, &added)?, gather(b, counts, picks, 0)?];
        let (repeated, sizes) = (b.add(Prim::Expand, &spread)?, b.shape(x)?);
        let sizes = b.binary(Binary::Mul, sizes, repeats)?;
        b.reshape(repeated, sizes)
    })
}

/// An image, its sizes, and the side of the blocks that move between its channels and its pixels.
struct Blocks {
    x: Value,
    sizes: [Value; 4],
    side: Value,
    /// Whether the block's position is the slower part of a channel's index.
    block_first: bool,
}

impl Blocks {
    fn new(node: &Node, b: &mut Builder) -> Result<Blocks> {
        let (x, side) = (node.input(0)?, node.required::<usize>("blocksize")?);
        ensure!(side > 0, "\"blocksize\" is zero");
        ensure!(b.fact(x).rank().is_none_or(|rank| rank == 4), "it takes a tensor of rank 4");
        let sizes = [b.dim(x, 0)?, b.dim(x, 1)?, b.dim(x, 2)?, b.dim(x, 3)?];
        let block_first = node.choice("mode", &[("DCR", true), ("CRD", false)])?;
        Ok(Blocks { x, sizes, side: b.ints(&[side as i64])?, block_first })
    }

    fn shuffle(&self, b: &mut Builder, split: [Value; 6], order: [usize; 6], merged: [Value; 4]) -> Result<Value> {
        let (split, merged) = (b.concat(&split, 0)?, b.concat(&merged, 0)?);
        let x = b.reshape(self.x, split)?;
        let x = b.transpose(x, &order)?;
        b.reshape(x, merged)
    }
}

fn depth_to_space(node: &Node, b: &mut Builder) -> Result<Value> {
    let blocks = Blocks::new(node, b)?;
    let Blocks { sizes: [batch, depth, height, width], side, .. } = blocks;
    let area = b.binary(Binary::Mul, side, side)?;
    let depth = b.binary(Binary::Div, depth, area)?;
    let merged = [batch, depth, b.binary(Binary::Mul, height, side)?, b.binary(Binary::Mul, width, side)?];
    match blocks.block_first {
        true => blocks.shuffle(b, [batch, side, side, depth, height, width], [0, 3, 4, 1, 5, 2], merged),
        false => blocks.shuffle(b, [batch, depth, side, side, height, width], [0, 1, 4, 2, 5, 3], merged),
    }
}

fn space_to_depth(node: &Node, b: &mut Builder) -> Result<Value> {
    let blocks = Blocks::new(node, b)?;
    let Blocks { sizes: [batch, depth, height, width], side, .. } = blocks;
    let area = b.binary(Binary::Mul, side, side)?;
    let (height, width) = (b.binary(Binary::Div, height, side)?, b.binary(Binary::Div, width, side)?);
    let merged = [batch, b.binary(Binary::Mul, depth, area)?, height, width];
    let order = if blocks.block_first { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    blocks.shuffle(b, [batch, depth, height, side, width, side], order, merged)
}
