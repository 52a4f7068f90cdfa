//! Convolutions and pools. WebNN's have two spatial axes, so a signal is an image of one row.

use super::Site;
use super::layout::Order;
use crate::recipe::{Arg, Bounds, MAX_TERMS, Named, Operand, Recipe, count};
use weft_graph::{Binary, DType, Pooling, Prim, Reduction, Result, Sweep, Window, bail, ensure};

const ONE_ROW: Sweep = Sweep { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };

/// The rows and the columns of an image.
#[derive(Clone, Copy)]
struct Plane([Sweep; 2]);

impl Plane {
    fn new(sweeps: &[Sweep]) -> Result<Plane> {
        match *sweeps {
            [columns] => Ok(Plane([ONE_ROW, columns])),
            [rows, columns] => Ok(Plane([rows, columns])),
            _ => bail!("WebNN's convolutions have at most two spatial axes, not {}", sweeps.len()),
        }
    }

    fn each(self, of: fn(&Sweep) -> usize) -> Vec<usize> {
        self.0.iter().map(of).collect()
    }

    fn options(self) -> Vec<Named> {
        let padding = self.0.iter().flat_map(|sweep| [sweep.before as usize, sweep.after as usize]).collect();
        vec![
            ("padding", Arg::Sizes(padding)),
            ("strides", Arg::Sizes(self.each(|sweep| sweep.stride))),
            ("dilations", Arg::Sizes(self.each(|sweep| sweep.dilation))),
        ]
    }

    /// Applies `op` to `x` as an image in the preferred layout, and gives `channels` channels in ONNX's.
    fn apply(
        self,
        r: &mut Recipe,
        op: &'static str,
        x: Operand,
        args: &[Named],
        options: &[Named],
        channels: usize,
    ) -> Operand {
        let shape = r.shape(x);
        let (order, image_order) = (Order::preferred(r, shape.len()), Order::preferred(r, 4));
        let image = |channels, sizes: Vec<usize>| image_order.arrange([vec![shape[0], channels], sizes].concat());
        let stored = order.store(r, x);
        let stored = r.reshape(stored, &image(shape[1], self.each(|sweep| sweep.input)));
        let sizes = self.each(|sweep| sweep.output);
        let result = r.apply(op, stored, args, options, &image(channels, sizes.clone()));
        let result = r.reshape(result, &order.arrange([&[shape[0], channels], &sizes[4 - shape.len()..]].concat()));
        order.restore(r, result)
    }

    /// `inputs` are `x, filter, bias?`. `filter` names a layout, and gives the transposition to it.
    fn convolve(
        self,
        r: &mut Recipe,
        op: &'static str,
        inputs: &[Operand],
        filter: (&'static str, [usize; 4]),
        mut options: Vec<Named>,
        channels: usize,
    ) -> Operand {
        let (carried, _) = r.carried(op, "input", inputs);
        let weights = r.reshape(carried[1], &[&r.shape(inputs[1])[..2], &self.each(|sweep| sweep.kernel)].concat());
        let weights = r.transpose(weights, &filter.1);
        options.extend(self.options());
        options.extend([("inputLayout", Order::preferred(r, 4).name()), ("filterLayout", Arg::Word(filter.0))]);
        options.extend(carried.get(2).map(|&bias| ("bias", Arg::Operand(bias))));
        let result = self.apply(r, op, carried[0], &[("filter", Arg::Operand(weights))], &options, channels);
        r.cast(result, r.dtype(inputs[0]))
    }
}

pub fn conv(r: &mut Recipe, inputs: &[Operand], window: &Window, groups: usize) -> Result<Operand> {
    let (shape, filter) = (r.shape(inputs[0]), r.shape(inputs[1]));
    let plane = Plane::new(&window.sweeps(&shape[2..], &filter[2..], false)?)?;
    let layout = match r.limits.prefers_channels_last {
        true if groups > 1 && groups == shape[1] => ("ihwo", [1, 2, 3, 0]),
        true => ("ohwi", [0, 2, 3, 1]),
        false => ("oihw", [0, 1, 2, 3]),
    };
    Ok(plane.convolve(r, "conv2d", inputs, layout, vec![("groups", Arg::size(groups))], filter[0]))
}

pub fn conv_transpose(r: &mut Recipe, site: &Site, prim: &Prim) -> Result<Operand> {
    let Prim::ConvTranspose { window, groups, output_padding, output_sizes } = prim else {
        bail!("not a transposed convolution")
    };
    let (shape, filter) = (r.shape(site.inputs[0]), r.shape(site.inputs[1]));
    let sweep =
        |axis: usize| window.transposed_sweep(axis - 2, shape[axis], filter[axis], output_padding, output_sizes);
    let mut plane = Plane::new(&(2..shape.len()).map(sweep).collect::<Result<Vec<_>>>()?)?;
    let mut extra = Vec::new();
    for sweep in &mut plane.0 {
        let reach = sweep.position(sweep.input - 1, sweep.kernel - 1) + 1;
        sweep.after = (reach - sweep.output as i64).max(0);
        extra.push((sweep.output as i64 - reach).max(0) as usize);
    }
    let layout = if r.limits.prefers_channels_last { ("ohwi", [1, 2, 3, 0]) } else { ("iohw", [0, 1, 2, 3]) };
    let options = vec![("groups", Arg::size(*groups)), ("outputPadding", Arg::Sizes(extra))];
    Ok(plane.convolve(r, "convTranspose2d", &site.inputs, layout, options, site.shape[1]))
}

pub fn pool(r: &mut Recipe, x: Operand, op: Pooling, sweeps: &[Sweep]) -> Result<Operand> {
    let mut shape = r.shape(x).to_vec();
    let has_long_sums =
        op != Pooling::Max && sweeps.iter().map(|sweep| sweep.kernel as f64).product::<f64>() > MAX_TERMS as f64;
    let is_whole =
        |sweep: &Sweep| sweep.output == 1 && sweep.before == 0 && sweep.kernel == sweep.input && sweep.dilation == 1;
    if has_long_sums && sweeps.iter().all(is_whole) && r.dtype(x).is_float() {
        let reduction = if op == Pooling::Sum { Reduction::Sum } else { Reduction::Mean };
        return Ok(r.reduce(reduction, x, &Vec::from_iter(2..shape.len()), r.dtype(x)));
    }
    if sweeps.len() <= 2 && !has_long_sums {
        return pool_plane(r, x, op, sweeps);
    }
    // Every pool is separable, which also shortens its sums.
    let mut x = x;
    for (axis, &sweep) in (2..).zip(sweeps) {
        let (before, after) = (count(&shape[..axis]), count(&shape[axis + 1..]));
        let lines = r.reshape(x, &[before, sweep.input, after]);
        let signals = r.swapped(lines);
        let pooled = pool_plane(r, signals, op, &[sweep])?;
        (x, shape[axis]) = (r.swapped(pooled), sweep.output);
    }
    Ok(x)
}

fn pool_plane(r: &mut Recipe, x: Operand, op: Pooling, sweeps: &[Sweep]) -> Result<Operand> {
    let (shape, is_max) = (r.shape(x), op == Pooling::Max);
    let name = if is_max { "maxPool2d" } else { "averagePool2d" };
    ensure!(is_max || r.dtype(x).is_float(), "WebNN averages only floats");
    let (carried, bounds) = r.carried(name, "input", &[x]);
    let (mut input, order) = (carried[0], Order::preferred(r, shape.len()));
    // With just the padding that the last window needs, rounding down gives ONNX's size in either rounding mode.
    let needed = |sweep: &Sweep| (sweep.position(sweep.output - 1, sweep.kernel - 1) + 1 - sweep.input as i64).max(0);
    let mut plain: Vec<Sweep> = sweeps.iter().map(|sweep| Sweep { after: needed(sweep), ..*sweep }).collect();
    if is_max {
        let is_filled = |sweep: &Sweep| (0..sweep.output).all(|window| !sweep.taps(window).is_empty());
        ensure!(
            sweeps.iter().all(is_filled),
            "a window lies wholly in the padding, where WebNN's result is not defined"
        );
    } else {
        // Whether Chromium counts padding depends on its amount, so here it is data, and a factor corrects the divisor.
        let pads =
            [[0; 2]; 2].into_iter().chain(plain.iter().map(|sweep| [sweep.before as usize, sweep.after as usize]));
        let stored = order.store(r, input);
        let padded = r.pad(stored, &order.arrange(pads.collect()), ("value", Arg::Number(0.0)));
        input = order.restore(r, padded);
        for (sweep, &size) in plain.iter_mut().zip(&r.shape(input)[2..]) {
            *sweep = Sweep { input: size, before: 0, after: 0, ..*sweep };
        }
    }
    let plane = Plane::new(&plain)?;
    let mut options = plane.options();
    options.extend([("windowDimensions", Arg::Sizes(plane.each(|sweep| sweep.kernel))), ("layout", order.name())]);
    let result = plane.apply(r, name, input, &[], &options, shape[1]);
    if is_max {
        return Ok(r.landed(result, x, bounds));
    }
    let sizes: Vec<usize> = [1, 1].into_iter().chain(sweeps.iter().map(|sweep| sweep.output)).collect();
    let factors = r.table(DType::F32, &order.arrange(sizes), &|window| correction(op, sweeps, window));
    let mut stored = order.store(r, result);
    if r.bounds(factors) != Bounds(1.0, 1.0) {
        let factors = r.cast(factors, r.dtype(stored));
        stored = r.binary(Binary::Mul, stored, factors);
    }
    let result = order.restore(r, stored);
    Ok(r.cast(result, r.dtype(x)))
}

/// What turns the mean of all the taps of `window` into `op`'s result.
fn correction(op: Pooling, sweeps: &[Sweep], mut window: usize) -> f64 {
    let mut factor = 1.0;
    for sweep in sweeps.iter().rev() {
        let counted = match op {
            Pooling::Average { count_padding: true } => sweep.padded_taps(window % sweep.output).len(),
            Pooling::Average { count_padding: false } => sweep.taps(window % sweep.output).len(),
            _ => 1,
        };
        factor *= sweep.kernel as f64 / counted.max(1) as f64;
        window /= sweep.output;
    }
    factor
}
