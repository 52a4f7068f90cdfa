//! TreeEnsemble, the form that `ai.onnx.ml` 5 gives to forests of decision trees. It runs on the host.

use crate::families::common::host;
use crate::table::{ML, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Dim, Fact, Prim, Result, Tensor, Unary, Value};
use weft_graph::{bail, checked_count, ensure, error, try_filled};

pub const OPERATORS: &[Operator] = &[op("TreeEnsemble", 5, tree_ensemble).of(ML)];

/// Whether a feature takes the true branch, given the split's threshold, or its set.
type Test = fn(f64, &[f64]) -> bool;

/// By `nodes_modes`.
const TESTS: [Test; 7] = [
    |x, split| x <= split[0],
    |x, split| x < split[0],
    |x, split| x >= split[0],
    |x, split| x > split[0],
    |x, split| x == split[0],
    |x, split| x != split[0],
    |x, members| members.contains(&x),
];
const MEMBERSHIP: usize = 6;

#[derive(Clone, Copy)]
enum Branch {
    Split(usize),
    Leaf { target: usize, weight: f64 },
}

struct Split {
    feature: usize,
    test: Test,
    operands: Vec<f64>,
    takes_missing: bool,
    /// The false branch, then the true one.
    branches: [Branch; 2],
}

fn numbers(node: &Node, name: &str) -> Result<Vec<f64>> {
    node.tensor(name)?.map_or(Ok(Vec::new()), |tensor| tensor.to_floats())
}

fn entry<T: Copy>(list: &[T], index: usize) -> Result<T> {
    list.get(index).copied().ok_or_else(|| error!("a tree refers to entry {index} of a list of {}", list.len()))
}

fn splits(node: &Node, targets: usize) -> Result<Vec<Split>> {
    node.ignore(&["nodes_hitrates"]);
    let list = |name: &str| node.required::<Vec<usize>>(name);
    let (leaf_targets, weights) = (list("leaf_targetids")?, numbers(node, "leaf_weights")?);
    ensure!(leaf_targets.iter().all(|&target| target < targets), "a leaf's target is past \"n_targets\"");
    let sides = [
        (list("nodes_falseleafs")?, list("nodes_falsenodeids")?),
        (list("nodes_trueleafs")?, list("nodes_truenodeids")?),
    ];
    let (modes, thresholds) = (numbers(node, "nodes_modes")?, numbers(node, "nodes_splits")?);
    let (members, missing) =
        (numbers(node, "membership_values")?, node.get::<&[i64]>("nodes_missing_value_tracks_true", &[])?);
    let mut sets = members.split(|member| member.is_nan());
    let mut splits = Vec::new();
    for (index, feature) in list("nodes_featureids")?.into_iter().enumerate() {
        let branch =
            |(is_leaf, places): &(Vec<usize>, Vec<usize>)| match (entry(is_leaf, index)?, entry(places, index)?) {
                (0, place) => Ok(Branch::Split(place)),
                (_, place) => {
                    Ok(Branch::Leaf { target: entry(&leaf_targets, place)?, weight: entry(&weights, place)? })
                }
            };
        let mode = entry(&modes, index)? as usize;
        let operands = match mode {
            MEMBERSHIP => sets.next().ok_or_else(|| error!("\"membership_values\" has too few sets"))?.to_vec(),
            _ => vec![entry(&thresholds, index)?],
        };
        let takes_missing = missing.get(index).is_some_and(|&flag| flag != 0);
        let branches = [branch(&sides[0])?, branch(&sides[1])?];
        splits.push(Split { feature, test: entry(&TESTS, mode)?, operands, takes_missing, branches });
    }
    Ok(splits)
}

/// The target and weight of the leaf that `features` lead to.
fn descend(splits: &[Split], root: usize, features: &[f64]) -> Result<(usize, f64)> {
    let mut place = root;
    for _ in 0..splits.len() {
        let Some(split) = splits.get(place) else { break };
        let x = entry(features, split.feature)?;
        let holds = (split.test)(x, &split.operands) || x.is_nan() && split.takes_missing;
        match split.branches[usize::from(holds)] {
            Branch::Split(next) => place = next,
            Branch::Leaf { target, weight } => return Ok((target, weight)),
        }
    }
    bail!("the tree at node {root} has a cycle or a missing node")
}

fn tree_ensemble(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, targets, roots) = (node.input(0)?, node.required("n_targets")?, node.required::<Vec<usize>>("tree_roots")?);
    let (dtype, splits) = (b.dtype(x), splits(node, targets)?);
    ensure!(dtype.is_float(), "it takes floats, not {dtype}");
    let (combine, divisor): (fn(f64, f64) -> f64, f64) = match node.get("aggregate_function", 1i64)? {
        0 => (|a, b| a + b, roots.len() as f64),
        1 => (|a, b| a + b, 1.0),
        2 => (f64::min, 1.0),
        3 => (f64::max, 1.0),
        other => bail!("\"aggregate_function\" is {other}, but must be from 0 to 3"),
    };
    let output = Fact::new(dtype, Some(vec![b.fact(x).dim(0), Dim::from(targets)]));
    let scores = host(b, &[x], output, move |inputs| {
        let &[rows, width] = inputs[0].shape() else { bail!("it takes a matrix") };
        let features = inputs[0].to_floats()?;
        let mut scores = try_filled(0.0, checked_count(&[rows, targets], size_of::<f64>())?)?;
        let mut is_reached = try_filled(false, scores.len())?;
        for row in 0..rows {
            for &root in &roots {
                let (target, weight) = descend(&splits, root, &features[row * width..][..width])?;
                let (at, weight) = (row * targets + target, weight / divisor);
                scores[at] = if is_reached[at] { combine(scores[at], weight) } else { weight };
                is_reached[at] = true;
            }
        }
        Tensor::from_floats(dtype, &[rows, targets], &scores)
    })?;
    post_transform(b, scores, node.get("post_transform", 0)?)
}

fn post_transform(b: &mut Builder, scores: Value, code: i64) -> Result<Value> {
    let softmax = Prim::Softmax { axis: 1, log: false };
    match code {
        0 => Ok(scores),
        1 => b.add(softmax, &[scores]),
        2 => b.unary(Unary::Sigmoid, scores),
        // A softmax that leaves zeros out.
        3 => {
            let (is_zero, lowest) =
                (b.binary_scalar(Binary::Equal, scores, 0.0)?, b.scalar_like(scores, f64::NEG_INFINITY)?);
            let masked = b.select(is_zero, lowest, scores)?;
            b.add(softmax, &[masked])
        }
        _ => bail!("\"post_transform\" is {code}, and only 0 to 3 are supported"),
    }
}
