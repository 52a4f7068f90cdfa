//! `Resize` and its forerunner `Upsample`.

use crate::families::common::is_empty;
use crate::table::op;
use crate::{Node, Operator};
use std::rc::Rc;
use weft_graph::{
    Builder, Coordinates, DType, Interpolation, Prim, Resize, Result, Rounding, Target, Tensor, Value, bail,
};

pub const OPERATORS: &[Operator] = &[
    op("Upsample", 1, |node, b| {
        upsample_by(node, b, &[1.0, 1.0, node.required("height_scale")?, node.required("width_scale")?])
    }),
    op("Upsample", 7, |node, b| upsample_by(node, b, node.required("scales")?)),
    op("Upsample", 9, |node, b| upsample(node, b, node.input(1)?)),
    op("Resize", 10, |node, b| upsample(node, b, node.input(1)?)),
    op("Resize", 11, resize),
];

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Floor),
    ("ceil", Rounding::Ceil),
];

const COORDINATES: [(&str, Coordinates); 7] = [
    ("half_pixel", Coordinates::HalfPixel),
    ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
    ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
    ("align_corners", Coordinates::AlignCorners),
    ("asymmetric", Coordinates::Asymmetric),
    ("tf_half_pixel_for_nn", Coordinates::TfHalfPixelForNearest),
    ("tf_crop_and_resize", Coordinates::TfCropAndResize),
];

const POLICIES: [(&str, Target); 3] =
    [("stretch", Target::Sizes), ("not_larger", Target::SizesNotLarger), ("not_smaller", Target::SizesNotSmaller)];

fn upsample_by(node: &Node, b: &mut Builder, scales: &[f32]) -> Result<Value> {
    let scales = b.constant(Tensor::from_slice(DType::F32, &[scales.len()], scales)?);
    upsample(node, b, scales)
}

fn upsample(node: &Node, b: &mut Builder, scales: Value) -> Result<Value> {
    let (nearest, linear) = (Interpolation::Nearest(Rounding::Simple), Interpolation::Linear);
    let resize = Resize {
        interpolation: node.choice("mode", &[("nearest", nearest), ("linear", linear), ("bilinear", linear)])?,
        coordinates: Coordinates::Asymmetric,
        target: Target::Scales,
        axes: None,
        antialias: false,
        exclude_outside: false,
        extrapolation: 0.0,
    };
    b.add(Prim::Resize(Rc::new(resize)), &[node.input(0)?, scales])
}

fn resize(node: &Node, b: &mut Builder) -> Result<Value> {
    // Opset 11 has no way to leave an input out but to make it empty.
    let given = |index| node.optional(index).filter(|&input| !is_empty(b, input));
    let is_filled = |input: Value| b.fact(input).count().value().is_some();
    let policy = node.choice("keep_aspect_ratio_policy", &POLICIES)?;
    let (target, targets) = match (given(2), given(3)) {
        (None, None) => bail!("it needs scales or sizes"),
        (Some(scales), Some(sizes)) if is_filled(scales) && is_filled(sizes) => bail!("it has both scales and sizes"),
        (Some(scales), sizes) if is_filled(scales) || sizes.is_none() => (Target::Scales, Some(scales)),
        (_, sizes) => (policy, sizes),
    };
    let interpolations = [
        ("nearest", Interpolation::Nearest(node.choice("nearest_mode", &ROUNDINGS)?)),
        ("linear", Interpolation::Linear),
        ("cubic", Interpolation::Cubic { coefficient: node.get("cubic_coeff_a", -0.75)? }),
    ];
    let resize = Resize {
        interpolation: node.choice("mode", &interpolations)?,
        coordinates: node.choice("coordinate_transformation_mode", &COORDINATES)?,
        target,
        axes: node.maybe::<&[i64]>("axes")?.filter(|axes| !axes.is_empty()).map(<[i64]>::to_vec),
        antialias: node.get("antialias", false)?,
        exclude_outside: node.get("exclude_outside", false)?,
        extrapolation: node.get("extrapolation_value", 0.0)?,
    };
    let roi = given(1).filter(|_| resize.coordinates == Coordinates::TfCropAndResize);
    let inputs: Vec<Value> = [node.input(0)?].into_iter().chain(targets).chain(roi).collect();
    b.add(Prim::Resize(Rc::new(resize)), &inputs)
}
