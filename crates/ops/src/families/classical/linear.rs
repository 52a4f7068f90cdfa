//! Linear models, and ZipMap, in which exported classifiers end by default.

use super::scores::{Transform, best_label, dots, either_label, labels, matrix, samples};
use crate::table::{ML, multi, op};
use crate::{Node, Operator};
use std::rc::Rc;
use weft_graph::{Binary, Builder, DType, Fact, Host, Prim, Result, Tensor, Value, bail, ensure};

pub const OPERATORS: &[Operator] = &[
    multi("LinearClassifier", 1, classifier).of(ML),
    op("LinearRegressor", 1, regressor).of(ML),
    op("ZipMap", 1, zip_map).of(ML),
];

fn scores(node: &Node, b: &mut Builder, count: usize) -> Result<Value> {
    let (x, weights) = (samples(b, node.input(0)?, DType::F32)?, matrix(node, b, "coefficients", count)?);
    let (scores, intercepts) = (dots(b, x, weights)?, node.get::<&[f32]>("intercepts", &[])?);
    if intercepts.is_empty() {
        return Ok(scores);
    }
    ensure!(intercepts.len() == count, "it has {} intercepts for {count} targets", intercepts.len());
    let intercepts = b.constant(Tensor::from_slice(DType::F32, &[count], intercepts)?);
    b.binary(Binary::Add, scores, intercepts)
}

fn regressor(node: &Node, b: &mut Builder) -> Result<Value> {
    let targets = node.get("targets", 1)?;
    let scores = scores(node, b, targets)?;
    Transform::of(node)?.apply_to_targets(b, scores, targets)
}

fn classifier(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    // It tells how the model was trained.
    node.ignore(&["multi_class"]);
    let (labels, transform) = (labels(node, "classlabels_ints")?, Transform::of(node)?);
    if labels.count() == 2 && node.get::<&[f32]>("intercepts", &[])?.len() == 1 {
        let column = scores(node, b, 1)?;
        return Ok(vec![either_label(b, labels, column, 0.0)?, transform.apply_to_pair(b, column, true)?]);
    }
    let scores = scores(node, b, labels.count())?;
    Ok(vec![best_label(b, labels, scores)?, transform.apply(b, scores)?])
}

/// Its result cannot cross into JavaScript, so it fails, but only in a run that needs it.
fn zip_map(node: &Node, b: &mut Builder) -> Result<Value> {
    node.ignore(&["classlabels_int64s", "classlabels_strings"]);
    node.input(0)?;
    let outputs = vec![Fact::container(DType::Sequence, Fact::new(DType::F32, None))];
    let run = Box::new(|_| {
        bail!(
            "its result is a list of maps, which a Tensor cannot hold: fetch only the other outputs, or export with \
             the option zipmap=False"
        )
    });
    b.add(Prim::Host(Rc::new(Host { outputs, pure: false, run })), &[])
}
