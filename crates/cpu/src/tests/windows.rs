use super::products::{for_small_weights, learnt_codes};
use super::{Case, check, property, with_each_byte_dot};
use weft_graph::{Coordinates, DType, Interpolation, Padding, Pooling, Prim, Resize, Rounding, Target, Tensor, Window};
use weft_graph::{Result, Value};

/// A window, its kernel's sizes, and input sizes that it fits.
fn window(case: &mut Case) -> (Window, Vec<usize>, Vec<usize>) {
    let rank = case.pick(&[1, 2, 2, 3]);
    let (kernel, strides, dilations) = (case.sizes(rank, 3), case.sizes(rank, 2), case.sizes(rank, 2));
    let pads = (0..rank).map(|axis| [(); 2].map(|()| case.random.usize(..kernel[axis]))).collect();
    let padding = match case.random.usize(..5) {
        0 => Padding::SameLower,
        1 => Padding::default(),
        _ => Padding::Explicit(pads),
    };
    let input = (0..rank).map(|axis| (kernel[axis] - 1) * dilations[axis] + case.size([0, 170, 15, 4][rank])).collect();
    (Window { strides, dilations, padding }, kernel, input)
}

fn with_front(front: [usize; 2], rest: &[usize]) -> Vec<usize> {
    [&front, rest].concat()
}

#[property]
fn convolutions() {
    check(150, &["conv", "depthwise conv"], 1e-5, |case| {
        let (window, kernel, input) = window(case);
        let (groups, channels, features) = match case.random.usize(..4) {
            0 => (case.size(19), 1, 1),
            1 => (case.size(3), case.size(3), case.size(5)),
            _ => (1, case.size(8), case.size(18)),
        };
        let images = case.size(2);
        let mut inputs = vec![
            case.input(DType::F32, &with_front([images, groups * channels], &input))?,
            case.weights(DType::F32, &with_front([groups * features, channels], &kernel))?,
        ];
        if case.random.bool() {
            inputs.push(case.weights(DType::F32, &[groups * features])?);
        }
        case.add(Prim::Conv { window, groups, winograd: false }, &inputs)
    });
}

/// A convolution of what `input` makes.
fn winograd(case: &mut Case, input: fn(&mut Case, &[usize]) -> Result<Value>) -> Result<Vec<Value>> {
    let (images, channels, features) = (case.size(2), 7 + case.size(6), 7 + case.size(6));
    let pads = (0..2).map(|_| [case.random.usize(..3), case.random.usize(..3)]).collect();
    let shape = [images, channels, 7 + case.size(9), 7 + case.size(19)];
    let mut inputs = vec![input(case, &shape)?, case.weights(DType::F32, &[features, channels, 3, 3])?];
    if case.random.bool() {
        inputs.push(case.weights(DType::F32, &[features])?);
    }
    let window = Window { padding: Padding::Explicit(pads), ..Window::default() };
    case.add(Prim::Conv { window, groups: 1, winograd: true }, &inputs)
}

#[property]
fn winograd_convolutions() {
    check(24, &["Winograd conv"], 1e-4, |case| winograd(case, |case, shape| case.input(DType::F32, shape)));
}

#[property]
fn winograd_keeps_infinities_and_nans_to_their_windows() {
    check(24, &["Winograd conv"], 1e-4, |case| winograd(case, with_specials));
    check(12, &["Winograd conv 1-D"], 1e-4, |case| winograd_line(case, with_specials));
}

fn with_specials(case: &mut Case, shape: &[usize]) -> Result<Value> {
    let mut x = case.tensor(DType::F32, shape)?;
    for special in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY].repeat(2) {
        let at = case.random.usize(..x.count());
        x.view_mut()[at] = special;
    }
    Ok(case.feed(x))
}

fn winograd_line(case: &mut Case, input: fn(&mut Case, &[usize]) -> Result<Value>) -> Result<Vec<Value>> {
    let (channels, features, taps, dilation) = (4 * case.size(2), 4 * case.size(7), 2 + case.size(6), case.size(7));
    let shape = [case.size(2), channels, taps * dilation + 96 + case.size(200)];
    let mut inputs = vec![input(case, &shape)?, case.weights(DType::F32, &[features, channels, taps])?];
    if case.random.bool() {
        inputs.push(case.weights(DType::F32, &[features])?);
    }
    let pads = [(); 2].map(|()| case.pick(&[0, 0, 1, taps / 2 * dilation]));
    let window = Window { dilations: vec![dilation], padding: Padding::Explicit(vec![pads]), ..Window::default() };
    case.add(Prim::Conv { window, groups: 1, winograd: true }, &inputs)
}

#[property]
fn winograd_convolutions_along_one_axis() {
    check(24, &["Winograd conv 1-D"], 1e-4, |case| winograd_line(case, |case, shape| case.input(DType::F32, shape)));
}

#[property]
fn convolutions_that_are_mostly_on_padding() {
    check(30, &["tapwise conv"], 1e-5, |case| {
        let (rank, channels, features) = (case.size(2), 9 + case.size(4), 9 + case.size(17));
        let (sizes, strides, dilations) = (case.sizes(rank, 17), case.sizes(rank, 2), case.sizes(rank, 12));
        let shape = with_front([case.size(2), channels], &sizes);
        let mut inputs = vec![
            case.input(DType::F32, &shape)?,
            case.weights(DType::F32, &with_front([features, channels], &vec![3; rank]))?,
        ];
        if case.random.bool() {
            inputs.push(case.weights(DType::F32, &[features])?);
        }
        let window = Window { strides, dilations, padding: Padding::SameLower };
        case.add(Prim::Conv { window, groups: 1, winograd: false }, &inputs)
    });
}

#[property]
fn byte_convolutions_are_exact() {
    with_each_byte_dot(|| {
        check(50, &["int8 conv", "int8 depthwise conv"], 0.0, |case| {
            let (window, kernel, input) = window(case);
            let (images, groups, channels, features) = match case.random.usize(..3) {
                0 => (case.size(2), case.size(19), 1, 1),
                _ => (case.size(2), case.size(2), case.size(5), case.size(7)),
            };
            let [x_type, w_type] = [(); 2].map(|()| case.pick(&[DType::U8, DType::I8]));
            let zeros = case.pick(&[1, groups * features]);
            let inputs = [
                case.input(x_type, &with_front([images, groups * channels], &input))?,
                case.weights(w_type, &with_front([groups * features, channels], &kernel))?,
                case.input(x_type, &[])?,
                case.weights(w_type, &[zeros])?,
            ];
            case.add(Prim::IntConv { window, groups }, &inputs)
        });
    });
}

#[property]
fn convolutions_with_learnt_bytes_are_exact() {
    with_each_byte_dot(|| {
        check(16, &for_small_weights(["int8 conv", "int8 conv, short sums"]), 0.0, |case| {
            let (window, kernel, input) = window(case);
            let (groups, channels, features) = (case.size(2), case.pick(&[3, 4, 7, 8, 16]), case.size(14));
            let x_type = case.pick(&[DType::U8, DType::I8]);
            let x = case.input(x_type, &with_front([1, groups * channels], &input))?;
            let [weights, zero] = learnt_codes(case, &with_front([groups * features, channels], &kernel))?;
            let inputs = [x, weights, case.input(x_type, &[])?, zero];
            case.add(Prim::IntConv { window, groups }, &inputs)
        });
    });
}

#[property]
fn pools_of_bytes() {
    check(30, &["int8 pool"], 0.0, |case| {
        let (window, kernel, input) = window(case);
        let (front, dtype) = ([case.size(2), case.pick(&[1, 5, 8, 19])], case.pick(&[DType::U8, DType::I8]));
        let (x, ceil) = (case.input(dtype, &with_front(front, &input))?, case.random.bool());
        case.add(Prim::Pool { op: Pooling::Max, kernel, window, ceil }, &[x])
    });
}

#[property]
fn transposed_convolutions() {
    check(80, &["transposed conv"], 1e-5, |case| {
        let (window, kernel, input) = window(case);
        let (images, groups, channels, features) = (case.size(2), case.size(2), case.size(4), case.size(5));
        let mut inputs = vec![
            case.input(DType::F32, &with_front([images, groups * channels], &input))?,
            case.weights(DType::F32, &with_front([groups * channels, features], &kernel))?,
        ];
        if case.random.bool() {
            inputs.push(case.weights(DType::F32, &[groups * features])?);
        }
        let output_padding = window.strides.iter().map(|&stride| case.random.usize(..stride)).collect();
        case.add(Prim::ConvTranspose { window, groups, output_padding, output_sizes: Vec::new() }, &inputs)
    });
}

#[property]
fn pools() {
    check(120, &["pool"], 1e-6, |case| {
        let (window, kernel, input) = window(case);
        let count_padding = case.random.bool();
        let op = case.pick(&[Pooling::Max, Pooling::Sum, Pooling::Average { count_padding }]);
        let front = [case.size(2), case.pick(&[1, 5, 8, 11])];
        let (x, ceil) = (case.input(DType::F32, &with_front(front, &input))?, case.random.bool());
        case.add(Prim::Pool { op, kernel, window, ceil }, &[x])
    });
}

#[property]
fn resizes() {
    check(90, &["resize", "gather"], 1e-5, |case| {
        let shape = case.sizes(4, 6);
        let resize = Resize {
            interpolation: case.pick(&[
                Interpolation::Nearest(Rounding::HalfDown),
                Interpolation::Linear,
                Interpolation::Cubic { coefficient: -0.75 },
            ]),
            coordinates: case.pick(&[Coordinates::HalfPixel, Coordinates::AlignCorners, Coordinates::Asymmetric]),
            target: Target::Sizes,
            axes: Some(vec![2, 3]),
            antialias: case.random.bool(),
            exclude_outside: case.random.bool(),
            extrapolation: 0.0,
        };
        let sizes = Tensor::from_ints(DType::I64, &[2], &[case.size(13) as i64, case.size(13) as i64])?;
        let inputs = [case.input(DType::F32, &shape)?, case.builder.constant(sizes)];
        case.add(Prim::Resize(resize.into()), &inputs)
    });
}
