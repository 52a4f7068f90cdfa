//! Support vector machines, in LIBSVM's form: a kernel against each vector, and a contest between each pair of classes.

use super::scores::{Transform, best_label, dots, labels, matrix, samples, square_norms};
use crate::families::common::{gather, host};
use crate::table::{ML, multi, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Fact, Reduction, Result, Tensor, Unary, Value, bail, ensure, try_filled};

pub const OPERATORS: &[Operator] =
    &[multi("SVMClassifier", 1, classifier).of(ML), op("SVMRegressor", 1, regressor).of(ML)];

#[derive(Clone, Copy)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

const KERNELS: [(&str, Kernel); 4] =
    [("LINEAR", Kernel::Linear), ("POLY", Kernel::Polynomial), ("RBF", Kernel::Radial), ("SIGMOID", Kernel::Sigmoid)];

/// The radial kernel's exponent is a difference of terms. Up to this size, float32 keeps it right to five places.
const MAX_SINGLE_EXPONENT: f64 = 32.0;

/// The kernel of each sample with each of `count` support vectors. With no vectors, the samples themselves.
fn kernels(node: &Node, b: &mut Builder, count: usize) -> Result<Value> {
    let (x, kernel) = (samples(b, node.input(0)?, DType::F32)?, node.choice("kernel_type", &KERNELS)?);
    let [gamma, offset, degree] = match *node.get::<&[f32]>("kernel_params", &[])? {
        [] => [0.0; 3],
        [gamma, offset, degree] => [gamma, offset, degree],
        _ => bail!("\"kernel_params\" must hold gamma, coef0 and degree"),
    };
    if count == 0 {
        node.ignore(&["support_vectors"]);
        return Ok(x);
    }
    let vectors = matrix(node, b, "support_vectors", count)?;
    // Taken for every kernel, since it checks the number of features.
    let products = dots(b, x, vectors)?;
    let scaled = b.unary(Unary::Affine(gamma, offset), products)?;
    match kernel {
        Kernel::Linear => Ok(products),
        Kernel::Polynomial => b.binary_scalar(Binary::Pow, scaled, degree.into()),
        Kernel::Sigmoid => b.unary(Unary::Tanh, scaled),
        Kernel::Radial => radial(b, x, node.required("support_vectors")?, count, gamma.into()),
    }
}

/// `exp(-gamma |x - v|²)`, by way of the product `x·v`. Both sides are first moved to the vectors' mean, so that less
/// cancels.
fn radial(b: &mut Builder, x: Value, vectors: &[f32], count: usize, gamma: f64) -> Result<Value> {
    let width = vectors.len() / count;
    let (mut mean, mut moved, mut norms) =
        (try_filled(0.0, width)?, try_filled(0.0, vectors.len())?, try_filled(0.0, count)?);
    vectors.iter().enumerate().for_each(|(at, &value)| mean[at % width] += value / count as f32);
    for (at, &value) in vectors.iter().enumerate() {
        let offset = f64::from(value) - f64::from(mean[at % width]);
        moved[at] = 2.0 * gamma * offset;
        norms[at / width] += gamma * offset * offset;
    }
    let dtype = if norms.iter().all(|norm| norm.abs() <= MAX_SINGLE_EXPONENT) { DType::F32 } else { DType::F64 };
    let mean = b.constant(Tensor::from_slice(DType::F32, &[width], &mean)?);
    let (x, mean) = (b.cast(x, dtype)?, b.cast(mean, dtype)?);
    let (x, moved) =
        (b.binary(Binary::Sub, x, mean)?, b.constant(Tensor::from_floats(dtype, &[count, width], &moved)?));
    let (products, own) = (dots(b, x, moved)?, square_norms(b, x)?);
    let (own, norms) =
        (b.binary_scalar(Binary::Mul, own, gamma)?, b.constant(Tensor::from_floats(dtype, &[count], &norms)?));
    let exponents = b.binary(Binary::Sub, products, own)?;
    let exponents = b.binary(Binary::Sub, exponents, norms)?;
    let exponents = b.cast(exponents, DType::F32)?;
    b.unary(Unary::Exp, exponents)
}

/// The first `count` numbers of an attribute.
fn leading(node: &Node, b: &mut Builder, name: &str, count: usize) -> Result<Value> {
    let numbers: &[f32] = node.required(name)?;
    ensure!(numbers.len() >= count, "\"{name}\" has {} numbers, and needs {count}", numbers.len());
    Ok(b.constant(Tensor::from_slice(DType::F32, &[count], &numbers[..count])?))
}

/// A score for each of the `rows` of the coefficients.
fn weighed(node: &Node, b: &mut Builder, kernels: Value, rows: usize) -> Result<Value> {
    let (coefficients, rho) = (matrix(node, b, "coefficients", rows)?, leading(node, b, "rho", 1)?);
    let sums = dots(b, kernels, coefficients)?;
    b.binary(Binary::Add, sums, rho)
}

fn regressor(node: &Node, b: &mut Builder) -> Result<Value> {
    let kernels = kernels(node, b, node.get("n_supports", 0)?)?;
    let (scores, transform) = (weighed(node, b, kernels, 1)?, Transform::of(node)?);
    if !node.get("one_class", false)? {
        return transform.apply_to_targets(b, scores, 1);
    }
    let [zero, inlier, outlier] =
        [b.scalar_like(scores, 0.0)?, b.scalar_like(scores, 1.0)?, b.scalar_like(scores, -1.0)?];
    let is_inlier = b.binary(Binary::Less, zero, scores)?;
    b.select(is_inlier, inlier, outlier)
}

/// Each pair of classes, in the order of their contests.
fn pairs(classes: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| [first, second]))
}

fn classifier(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    let (labels, transform) = (labels(node, "classlabels_ints")?, Transform::of(node)?);
    let (classes, counts) = (labels.count(), node.get("vectors_per_class", Vec::new())?);
    let kernels = kernels(node, b, counts.iter().fold(0, |total: usize, &count| total.saturating_add(count)))?;
    let has_probabilities = !node.get::<&[f32]>("prob_a", &[])?.is_empty();
    node.ignore(&["prob_b"]);
    if counts.iter().all(|&count| count == 0) {
        let scores = weighed(node, b, kernels, classes)?;
        return Ok(vec![best_label(b, labels, scores)?, transform.apply(b, scores)?]);
    }
    ensure!(
        classes > 1 && counts.len() == classes,
        "it has vectors for {} classes, and {classes} labels",
        counts.len()
    );
    let contests = classes.saturating_mul(classes - 1) / 2;
    let (rho, coefficients) = (leading(node, b, "rho", contests)?, matrix(node, b, "coefficients", classes - 1)?);
    let (needed, given) = (b.fact(kernels).dim(1), b.fact(coefficients).dim(1));
    ensure!(!needed.differs(given), "it has coefficients for {given:?} of its {needed:?} vectors");

    // What each class's vectors bring to its contest with each other class.
    let (mut shares, mut start) = (Vec::new(), 0);
    for count in counts {
        let end = start + count as i64;
        let (kernels, coefficients) = (b.slice(kernels, 1, start, end)?, b.slice(coefficients, 1, start, end)?);
        shares.push(dots(b, kernels, coefficients)?);
        start = end;
    }
    let shares = b.concat(&shares, 1)?;
    let (mut sides, mut entered) = ([Vec::new(), Vec::new()], try_filled(0, 2 * contests)?);
    for (contest, [first, second]) in pairs(classes).enumerate() {
        for (side, share) in
            [first * (classes - 1) + second - 1, second * (classes - 1) + first].into_iter().enumerate()
        {
            sides[side].push(share as i64);
            entered[share] = (side * contests + contest) as i64;
        }
    }
    let mut margins = rho;
    for side in sides {
        let side = b.ints(&side)?;
        let share = gather(b, shares, side, 1)?;
        margins = b.binary(Binary::Add, share, margins)?;
    }

    let zero = b.scalar_like(margins, 0.0)?;
    let first_wins = b.binary(Binary::Less, zero, margins)?;
    let first_wins = b.cast(first_wins, DType::F32)?;
    let wins = [first_wins, b.unary(Unary::Affine(-1.0, 1.0), first_wins)?];
    let (wins, entered) =
        (b.concat(&wins, 1)?, b.constant(Tensor::from_slice(DType::I64, &[classes, classes - 1], &entered)?));
    let wins = gather(b, wins, entered, 1)?;
    let votes = b.reduce(Reduction::Sum, wins, &[2], false)?;
    let scores = if has_probabilities {
        let probabilities = probabilities(node, b, margins, classes, contests)?;
        transform.apply(b, probabilities)?
    } else if classes == 2 {
        transform.apply_to_pair(b, margins, transform != Transform::None)?
    } else {
        transform.apply(b, margins)?
    };
    Ok(vec![best_label(b, labels, votes)?, scores])
}

/// Each class's probability, from Platt's estimate of each contest.
fn probabilities(node: &Node, b: &mut Builder, margins: Value, classes: usize, contests: usize) -> Result<Value> {
    let (slopes, offsets) = (leading(node, b, "prob_a", contests)?, leading(node, b, "prob_b", contests)?);
    let against = b.binary(Binary::Mul, margins, slopes)?;
    let against = b.binary(Binary::Add, against, offsets)?;
    let output = Fact::new(DType::F32, Some(vec![b.fact(margins).dim(0), classes.into()]));
    host(b, &[against], output, move |inputs| {
        let mut result = Tensor::zeros(DType::F32, &[inputs[0].shape()[0], classes])?;
        let mut form = try_filled(0.0, classes * classes)?;
        for (against, p) in inputs[0].view::<f32>().chunks(contests).zip(result.view_mut().chunks_mut(classes)) {
            form.fill(0.0);
            for ([first, second], &against) in pairs(classes).zip(against) {
                let wins = (1.0 / (1.0 + libm::expf(against))).clamp(1e-7, 1.0 - 1e-7);
                let loses = 1.0 - wins;
                form[first * classes + first] += loses * loses;
                form[second * classes + second] += wins * wins;
                form[first * classes + second] = -wins * loses;
                form[second * classes + first] = -wins * loses;
            }
            couple(&form, p);
        }
        Ok(result)
    })
}

/// The distribution that minimises a quadratic form, by the second method of Wu, Lin and Weng. It stops as early as
/// LIBSVM does, since that shows in the third digit.
fn couple(form: &[f32], p: &mut [f32]) {
    let classes = p.len();
    let slope = |p: &[f32], class: usize| form[class * classes..].iter().zip(p).map(|(q, p)| q * p).sum::<f32>();
    p.fill(1.0 / classes as f32);
    for _ in 0..100 {
        let mut value: f32 = (0..classes).map(|class| p[class] * slope(p, class)).sum();
        if (0..classes).all(|class| (slope(p, class) - value).abs() < 0.005 / classes as f32) {
            break;
        }
        for class in 0..classes {
            let (own, curvature) = (slope(p, class), form[class * classes + class]);
            let step = (value - own) / curvature;
            p[class] += step;
            p.iter_mut().for_each(|p| *p /= 1.0 + step);
            value = (value + step * (step * curvature + 2.0 * own)) / ((1.0 + step) * (1.0 + step));
        }
    }
}
