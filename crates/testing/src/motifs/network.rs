//! Convolutions, pools, resizing, norms, recurrent layers, experts and linear attention.

use crate::drafts::{ONE, Size, fixed, steady};
use crate::grower::{Grower, Kind, Kind::*, Motif};
use crate::motifs::products::{byte_type, finished, from_sums};
use std::rc::Rc;
use weft_graph::{Binary, Cell, Coordinates, DType, Interpolation, PadMode, Padding, Pooling, Prim, Resize, Rounding};
use weft_graph::{BlockFormat, Target, Tensor, Unary, Value, Window};

pub const MOTIFS: &[(Kind, Motif)] = &[
    (Smooth, conv),
    (Smooth, conv),
    (Smooth, conv),
    (Smooth, conv),
    (Smooth, conv_transpose),
    (Smooth, int_conv),
    (Smooth, pool),
    (Smooth, resize),
    (Smooth, norm),
    (Smooth, softmax),
    (Smooth, recurrent),
    (Smooth, experts),
    (Smooth, linear_attention),
];

fn image_sizes(g: &Grower) -> Vec<Size> {
    let spatial = g.pick(&[1, 1, 2, 2, 2, 3]);
    let longest = [40, 12, 4][spatial - 1];
    [g.size(1..=2), fixed(g.length().min(36))].into_iter().chain((0..spatial).map(|_| g.size(1..=longest))).collect()
}

/// `x` if it can pass for a batch of images, and otherwise a new one; and its channels and number of spatial axes.
fn image(g: &Grower, x: Value) -> Option<(Value, usize, usize)> {
    let fits = (3..=5).contains(&g.sizes(x).len()) && steady(g.sizes(x)[1]).is_some_and(|channels| channels > 0);
    let x = if fits { x } else { g.operand(&image_sizes(g))? };
    Some((x, g.sizes(x)[1][0], g.sizes(x).len() - 2))
}

/// A kernel's sizes and its window. Half are the usual squares.
fn window(g: &Grower, spatial: usize) -> (Vec<usize>, Window) {
    if g.one_in(2) {
        let (size, stride) = (g.pick(&[1, 1, 3, 3, 3, 5]), g.pick(&[1, 1, 2]));
        let padding = Padding::Explicit(vec![[size / 2; 2]; spatial]);
        return (vec![size; spatial], Window { strides: vec![stride; spatial], dilations: Vec::new(), padding });
    }
    let each = |choices: &[usize]| (0..spatial).map(|_| g.pick(choices)).collect::<Vec<_>>();
    let explicit = Padding::Explicit(each(&[0, 1, 2]).into_iter().zip(each(&[0, 1, 3])).map(Into::into).collect());
    let padding = g.pick(&[explicit.clone(), explicit, Padding::default(), Padding::SameUpper, Padding::SameLower]);
    (each(&[1, 2, 3, 4]), Window { strides: each(&[1, 1, 2, 3]), dilations: each(&[1, 1, 2]), padding })
}

/// The number of groups, and of output channels in each.
fn groups(g: &Grower, channels: usize) -> (usize, usize) {
    let divisors: Vec<usize> = (1..=channels).filter(|&divisor| channels.is_multiple_of(divisor)).collect();
    match g.between(0..=3) {
        0 => (channels, g.pick(&[1, 1, 1, 2])),
        1 => (g.pick(&divisors), g.between(1..=5)),
        _ => (1, g.length().min(30)),
    }
}

/// A convolution's bias, and perhaps a batch norm and more after it.
fn biased(g: &Grower, prim: Prim, inputs: [Value; 2], features: usize) -> Option<Value> {
    let bias = g.one_in(2).then(|| g.damped(&[features], 1)).flatten();
    let mut y = g.add(prim, &inputs.into_iter().chain(bias).collect::<Vec<_>>())?;
    if g.one_in(3) {
        let shape = [vec![features], vec![1; g.sizes(y).len() - 2]].concat();
        y = g.plus(g.times(y, g.weights(&shape))?, g.weights(&shape))?;
    }
    finished(g, y)
}

fn conv(g: &Grower, x: Value) -> Option<Value> {
    let (mut x, channels, spatial) = image(g, x)?;
    if g.one_in(8) {
        let pads: Vec<i64> =
            (0..2 * spatial + 4).map(|at| if at % (spatial + 2) < 2 { 0 } else { g.pick(&[0, 1, 2]) }).collect();
        x = g.add(Prim::Pad(PadMode::Constant), &[x, g.ints(&pads), g.number(0.0)])?;
    }
    let ((kernel, window), (groups, each)) = (window(g, spatial), groups(g, channels));
    let shape = [vec![groups * each, channels / groups], kernel].concat();
    biased(
        g,
        Prim::Conv { window, groups, winograd: false },
        [x, g.damped(&shape, shape[1..].iter().product())?],
        groups * each,
    )
}

fn conv_transpose(g: &Grower, x: Value) -> Option<Value> {
    let (x, channels, spatial) = image(g, x)?;
    let ((kernel, window), (groups, each)) = (window(g, spatial), groups(g, channels));
    let output_padding = window.strides.iter().map(|&stride| g.between(0..=stride - 1)).collect();
    let weights =
        g.damped(&[&[channels, each], &kernel[..]].concat(), channels / groups * kernel.iter().product::<usize>())?;
    let prim = Prim::ConvTranspose { window, groups, output_padding, output_sizes: Vec::new() };
    biased(g, prim, [x, weights], groups * each)
}

fn int_conv(g: &Grower, _: Value) -> Option<Value> {
    let (sizes, x_type, weight_type) = (image_sizes(g), byte_type(g), byte_type(g));
    let ((kernel, window), (groups, each)) = (window(g, sizes.len() - 2), groups(g, sizes[1][0]));
    let shape = [vec![groups * each, sizes[1][0] / groups], kernel].concat();
    let weights = g.operand_of(weight_type, &shape.iter().copied().map(fixed).collect::<Vec<_>>())?;
    let zeros = [g.operand_of(x_type, &[])?, g.codes(weight_type, &shape[..g.between(0..=1)])];
    let sums =
        g.add(Prim::IntConv { window, groups }, &[g.operand_of(x_type, &sizes)?, weights, zeros[0], zeros[1]])?;
    from_sums(g, sums, shape[1..].iter().product())
}

fn pool(g: &Grower, x: Value) -> Option<Value> {
    let (x, _, spatial) = image(g, x)?;
    let (kernel, window) = window(g, spatial);
    let op = g.pick(&[Pooling::Max, Pooling::Max, Pooling::Average { count_padding: g.one_in(2) }, Pooling::Sum]);
    g.add(Prim::Pool { op, kernel, window, ceil: g.one_in(3) }, &[x])
}

fn resize(g: &Grower, x: Value) -> Option<Value> {
    let (x, _, spatial) = image(g, x)?;
    let nearest = Interpolation::Nearest(g.pick(&[Rounding::Floor, Rounding::HalfDown, Rounding::Ceil]));
    let resize = Resize {
        interpolation: g.pick(&[nearest, nearest, Interpolation::Linear, Interpolation::Cubic { coefficient: -0.75 }]),
        coordinates: g.pick(&[Coordinates::Asymmetric, Coordinates::HalfPixel, Coordinates::AlignCorners]),
        target: Target::Scales,
        axes: None,
        antialias: false,
        exclude_outside: g.one_in(4),
        extrapolation: 0.0,
    };
    let scales: Vec<f64> =
        [1.0; 2].into_iter().chain((0..spatial).map(|_| g.pick(&[1.0, 2.0, 2.0, 3.0, 1.5, 0.7]))).collect();
    let scales = g.constant(Tensor::from_floats(DType::F32, &[scales.len()], &scales).ok()?);
    g.add(Prim::Resize(Rc::new(resize)), &[x, scales])
}

/// Usually the last.
fn row_axis(g: &Grower, x: Value) -> Option<i64> {
    if g.one_in(2) { Some(-1) } else { Some(g.written(x, g.any_axis(x)?)) }
}

fn norm(g: &Grower, x: Value) -> Option<Value> {
    let y = g.add(Prim::Norm { axis: row_axis(g, x)?, epsilon: 0.25, center: g.one_in(2) }, &[x])?;
    let last = [*g.sizes(y).last()?];
    if g.one_in(2) { g.plus(g.times(y, g.operand(&last)?)?, g.operand(&last)?) } else { finished(g, y) }
}

fn softmax(g: &Grower, x: Value) -> Option<Value> {
    g.add(Prim::Softmax { axis: row_axis(g, x)?, log: g.one_in(3) }, &[x])
}

fn experts(g: &Grower, x: Value) -> Option<Value> {
    let fits = matches!(g.sizes(x)[..], [_, _, depth] if steady(depth).is_some());
    let x = if fits { x } else { g.operand(&[g.size(1..=14), g.pick(&[ONE, fixed(2)]), fixed(g.length())])? };
    let (sizes, count, width) = (g.sizes(x), g.between(1..=5), g.length());
    let (slots, depth) = (if sizes[1] == ONE { fixed(g.between(1..=3)) } else { sizes[1] }, sizes[2][0]);
    let ids = g.indices(&[sizes[0], slots], fixed(count))?;
    if g.one_in(3) {
        return finished(g, g.add(Prim::GroupedMatMul(None), &[x, g.damped(&[count, width, depth], depth)?, ids])?);
    }
    let (bits, block) = (g.pick(&[2, 4, 4, 8]), g.pick(&[16, 32, 32, depth.max(1).next_multiple_of(4)]));
    let (table, top) = ([count, width, depth.div_ceil(block)], f64::from(1 << bits));
    let (codes, unit) =
        (g.codes(DType::U8, &[count, width, table[2], block * bits / 8]), 2.0 / top / (depth.max(1) as f64).sqrt());
    let mut inputs = vec![x, codes, ids, g.floats(&table, -unit, unit)];
    inputs.extend(g.one_in(2).then(|| g.floats(&table, 0.0, top)));
    finished(g, g.add(Prim::GroupedMatMul(Some(BlockFormat { bits, block, may_round: false })), &inputs)?)
}

fn linear_attention(g: &Grower, x: Value) -> Option<Value> {
    let fits = matches!(g.sizes(x)[..], [_, _, heads, _] if steady(heads).is_some_and(|heads| heads > 0));
    let v = if fits {
        x
    } else {
        g.operand(&[g.pick(&[ONE, g.axis()]), g.size(1..=5), fixed(g.between(1..=4)), fixed(g.length())])?
    };
    let [batch, length, heads, width] = g.sizes(v)[..] else { return None };
    let depth = g.length().clamp(1, 20);
    // Within these bounds the state does not grow.
    let bounded = |function, sizes: &[Size]| g.unary(function, g.operand(&[&[batch, length], sizes].concat())?);
    let vectors = |heads| g.scaled(bounded(Unary::Tanh, &[heads, fixed(depth)])?, 1.0 / (depth as f64).sqrt());
    let (q, k) = (vectors(g.pick(&[ONE, heads, fixed(2 * heads[0])]))?, vectors(g.pick(&[ONE, heads]))?);
    let decay = bounded(Unary::Sigmoid, &[heads, g.pick(&[ONE, fixed(depth)])])?;
    let mut inputs = vec![q, k, v, g.operand(&[batch, heads, fixed(depth), width])?, decay];
    if !g.one_in(3) {
        inputs.push(bounded(Unary::Sigmoid, &[heads])?);
    }
    Some(g.pick(&g.add_many(Prim::LinearAttention { history: g.one_in(5) }, &inputs)?))
}

fn recurrent(g: &Grower, x: Value) -> Option<Value> {
    let fits = matches!(g.sizes(x)[..], [_, _, width] if steady(width).is_some());
    let x = if fits { x } else { g.operand(&[g.size(1..=5), g.pick(&[ONE, g.axis()]), fixed(g.length())])? };
    let (batch, width, hidden) = (g.sizes(x)[1], g.sizes(x)[2][0], g.length().min(20));
    let cell =
        g.pick(&[Cell::Rnn, Cell::Gru { linear_before_reset: g.one_in(2) }, Cell::Lstm { input_forget: g.one_in(5) }]);
    let rows = cell.gates() * hidden;
    let steps = g.binary(Binary::Sub, g.dim(x, 0)?, g.ints(&[g.pick(&[0, 0, 1])]))?;
    let lengths = g.add(Prim::Expand, &[g.cast(steps, DType::I32)?, g.dim(x, 1)?])?;
    let state = || g.operand(&[batch, fixed(hidden)]);
    let weights = [g.damped(&[rows, width], width)?, g.damped(&[rows, hidden], 2 * hidden)?, g.weights(&[2 * rows])];
    let mut inputs = [&[x], &weights[..], &[lengths, state()?]].concat();
    let mut activations = vec![Unary::Sigmoid, Unary::Tanh, Unary::Tanh];
    activations.truncate(cell.gates().max(2) - 1);
    if matches!(cell, Cell::Lstm { .. }) {
        inputs.push(state()?);
        inputs.extend(g.one_in(3).then(|| g.weights(&[3 * hidden])));
    }
    let prim = Prim::Recurrent { cell, activations, clip: g.one_in(5).then_some(0.8), reverse: g.one_in(2) };
    Some(g.pick(&g.add_many(prim, &inputs)?))
}
