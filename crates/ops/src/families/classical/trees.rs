//! Reads forests of decision trees, from the three operators that spell them. They run on the host.

use super::scores::{Transform, best_label, either_label, labels, samples};
use crate::families::common::host;
use crate::table::{ML, multi, op};
use crate::{Node, Operator};
use weft_graph::forest::{Aggregate, Branch, Forest, Rule, Split, Vote};
use weft_graph::hash::{HashMap, HashSet};
use weft_graph::{Binary, Builder, DType, Fact, Result, Tensor, Value};
use weft_graph::{bail, ensure, error, try_collect, try_with_capacity};

pub const OPERATORS: &[Operator] = &[
    op("TreeEnsemble", 5, tree_ensemble).of(ML),
    multi("TreeEnsembleClassifier", 1, classifier).of(ML),
    op("TreeEnsembleRegressor", 1, regressor).of(ML),
];

type Comparison = fn(f64) -> Rule<'static>;

/// `nodes_modes`, in the order of its codes. The next code is for membership.
const COMPARISONS: [(&str, Comparison); 6] = [
    ("BRANCH_LEQ", Rule::AtMost),
    ("BRANCH_LT", Rule::Below),
    ("BRANCH_GTE", Rule::AtLeast),
    ("BRANCH_GT", Rule::Above),
    ("BRANCH_EQ", Rule::Equal),
    ("BRANCH_NEQ", Rule::Unequal),
];

/// `aggregate_function`, in the order of its codes. None is the average.
const AGGREGATES: [(&str, Option<Aggregate>); 4] =
    [("AVERAGE", None), ("SUM", Some(Aggregate::Sum)), ("MIN", Some(Aggregate::Min)), ("MAX", Some(Aggregate::Max))];

struct Trees<'a> {
    splits: Vec<Split<'a>>,
    roots: Vec<Branch>,
    votes: Vec<Vote>,
}

impl Trees<'_> {
    /// In float64 for an input of that type, and otherwise in float32.
    fn scores(self, b: &mut Builder, x: Value, targets: usize, aggregate: Option<Aggregate>) -> Result<Value> {
        let dtype = if b.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 };
        let x = samples(b, x, dtype)?;
        let forest = Forest::new(&self.splits, &self.roots, self.votes, targets, aggregate.unwrap_or(Aggregate::Sum))?;
        let output = Fact::new(dtype, Some(vec![b.fact(x).dim(0), targets.into()]));
        let scores = host(b, &[x], output, move |inputs| forest.scores(&inputs[0]))?;
        if aggregate.is_some() { Ok(scores) } else { b.binary_scalar(Binary::Div, scores, self.roots.len() as f64) }
    }
}

fn entry<T: Copy>(list: &[T], index: usize) -> Result<T> {
    list.get(index).copied().ok_or_else(|| error!("a tree refers to entry {index} of a list of {}", list.len()))
}

fn index(list: &[i64], at: usize) -> Result<usize> {
    let index = entry(list, at)?;
    index.try_into().map_err(|_| error!("a tree refers to entry {index} of a list"))
}

fn tensor_numbers(node: &Node, name: &str) -> Result<Vec<f64>> {
    node.tensor(name)?.map_or(Ok(Vec::new()), |tensor| tensor.to_floats())
}

/// A list of floats, or else its twin of higher precision.
fn numbers(node: &Node, name: &str) -> Result<Vec<f64>> {
    match (node.get::<&[f32]>(name, &[])?, tensor_numbers(node, &format!("{name}_as_tensor"))?) {
        ([], precise) => Ok(precise),
        (floats, _) => try_collect(floats.iter().map(|&float| float.into())),
    }
}

/// Whether each split sends NaN down its true branch.
fn takes_missing(node: &Node) -> Result<impl Fn(usize) -> bool> {
    node.ignore(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
    let flags = node.get::<&[i64]>("nodes_missing_value_tracks_true", &[])?;
    Ok(|at: usize| flags.get(at).is_some_and(|&flag| flag != 0))
}

fn tree_ensemble(node: &Node, b: &mut Builder) -> Result<Value> {
    let list = |name: &str| node.required::<&[i64]>(name);
    let sides = [
        (list("nodes_trueleafs")?, list("nodes_truenodeids")?),
        (list("nodes_falseleafs")?, list("nodes_falsenodeids")?),
    ];
    let (modes, thresholds) = (tensor_numbers(node, "nodes_modes")?, tensor_numbers(node, "nodes_splits")?);
    let (features, members) = (list("nodes_featureids")?, tensor_numbers(node, "membership_values")?);
    let (mut sets, takes_missing) = (members.split(|member| member.is_nan()), takes_missing(node)?);
    let mut splits = try_with_capacity(features.len())?;
    for at in 0..features.len() {
        let branch = |(is_leaf, places): (&[i64], &[i64])| -> Result<Branch> {
            let place = index(places, at)?;
            Ok(if entry(is_leaf, at)? == 0 { Branch::Split(place) } else { Branch::Leaf(place) })
        };
        let rule = match entry(&modes, at)? as usize {
            6 => Rule::Among(sets.next().ok_or_else(|| error!("\"membership_values\" has too few sets"))?),
            mode => entry(&COMPARISONS, mode)?.1(entry(&thresholds, at)?),
        };
        let branches = [branch(sides[0])?, branch(sides[1])?];
        splits.push(Split { feature: index(features, at)?, rule, takes_missing: takes_missing(at), branches });
    }
    let (targets, weights) = (list("leaf_targetids")?, tensor_numbers(node, "leaf_weights")?);
    let mut votes = try_with_capacity(targets.len())?;
    for leaf in 0..targets.len() {
        votes.push(Vote { leaf, target: index(targets, leaf)?, weight: entry(&weights, leaf)? });
    }
    for branch in splits.iter().flat_map(|split| split.branches) {
        if let Branch::Leaf(leaf) = branch {
            entry(&votes, leaf)?;
        }
    }
    let roots = node.required::<Vec<usize>>("tree_roots")?.into_iter().map(Branch::Split).collect();
    let (x, aggregate) = (node.input(0)?, coded(node, "aggregate_function", 1, &AGGREGATES)?);
    ensure!(b.dtype(x).is_float(), "it takes floats, not {}", b.dtype(x));
    let scores = Trees { splits, roots, votes }.scores(b, x, node.required("n_targets")?, aggregate)?;
    let scores = coded(node, "post_transform", 0, &Transform::NAMED)?.apply(b, scores)?;
    b.cast(scores, b.dtype(x))
}

/// An attribute that gives the number of one of `choices`.
fn coded<T: Copy>(node: &Node, name: &str, default: usize, choices: &[(&str, T)]) -> Result<T> {
    let code = node.get(name, default)?;
    ensure!(code < choices.len(), "\"{name}\" is {code}, but must be from 0 to {}", choices.len() - 1);
    Ok(choices[code].1)
}

/// The older operators list splits and leaves together, each named by its tree and its number there. A tree's first
/// node is its root. `prefix` starts the names of the leaves' attributes.
fn listed_trees(node: &Node, prefix: &str) -> Result<Trees<'static>> {
    let list = |name: &str| node.required::<&[i64]>(name);
    let (trees, ids, modes) =
        (list("nodes_treeids")?, list("nodes_nodeids")?, node.required::<&[String]>("nodes_modes")?);
    let (mut named, mut seen, mut roots, mut count) = (HashMap::default(), HashSet::default(), Vec::new(), 0);
    named.try_reserve(modes.len()).map_err(|_| error!("out of memory"))?;
    for (at, mode) in modes.iter().enumerate() {
        let name @ [tree, id] = [entry(trees, at)?, entry(ids, at)?];
        let branch = if mode == "LEAF" { Branch::Leaf(at) } else { Branch::Split(count) };
        count += usize::from(mode != "LEAF");
        ensure!(named.insert(name, branch).is_none(), "tree {tree} has node {id} twice");
        roots.extend(seen.insert(tree).then_some(branch));
    }
    let find = |trees: &[i64], ids: &[i64], at: usize| -> Result<Branch> {
        let name @ [tree, id] = [entry(trees, at)?, entry(ids, at)?];
        named.get(&name).copied().ok_or_else(|| error!("tree {tree} has no node {id}"))
    };

    let (features, thresholds) = (list("nodes_featureids")?, numbers(node, "nodes_values")?);
    let (sides, takes_missing) = ([list("nodes_truenodeids")?, list("nodes_falsenodeids")?], takes_missing(node)?);
    let mut splits = try_with_capacity(count)?;
    for (at, mode) in modes.iter().enumerate().filter(|(_, mode)| *mode != "LEAF") {
        let Some((_, rule)) = COMPARISONS.iter().find(|(name, _)| name == mode) else {
            bail!("\"{mode}\" is not a mode of a tree's node")
        };
        let (rule, branches) =
            (rule(entry(&thresholds, at)?), [find(trees, sides[0], at)?, find(trees, sides[1], at)?]);
        splits.push(Split { feature: index(features, at)?, rule, takes_missing: takes_missing(at), branches });
    }

    let list = |name: &str| list(&format!("{prefix}_{name}"));
    let (trees, ids, targets) = (list("treeids")?, list("nodeids")?, list("ids")?);
    let (weights, mut votes) = (numbers(node, &format!("{prefix}_weights"))?, try_with_capacity(targets.len())?);
    for at in 0..targets.len() {
        // Old exporters gave weights to splits too.
        if let Branch::Leaf(leaf) = find(trees, ids, at)? {
            votes.push(Vote { leaf, target: index(targets, at)?, weight: entry(&weights, at)? });
        }
    }
    Ok(Trees { splits, roots, votes })
}

/// Adds `base_values` to the first of `count` columns.
fn based(b: &mut Builder, scores: Value, mut base: Vec<f64>, count: usize) -> Result<Value> {
    if base.is_empty() {
        return Ok(scores);
    }
    ensure!(base.len() <= count, "it has {} base values for {count} scores", base.len());
    base.resize(count, 0.0);
    let base = b.constant(Tensor::from_floats(b.dtype(scores), &[count], &base)?);
    b.binary(Binary::Add, scores, base)
}

fn regressor(node: &Node, b: &mut Builder) -> Result<Value> {
    let [average, sum, least, most] = AGGREGATES;
    let (aggregate, targets) =
        (node.choice("aggregate_function", &[sum, average, least, most])?, node.get("n_targets", 1)?);
    let base = numbers(node, "base_values")?;
    ensure!(base.is_empty() || base.len() == targets, "it has {} base values for {targets} targets", base.len());
    let scores = listed_trees(node, "target")?.scores(b, node.input(0)?, targets, aggregate)?;
    let scores = based(b, scores, base, targets)?;
    let scores = b.cast(scores, DType::F32)?;
    Transform::of(node)?.apply_to_targets(b, scores, targets)
}

/// A forest for two classes may vote for only one of them. Its score is then that of the second: a probability if no
/// weight is negative, and otherwise a margin.
fn classifier(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    let (labels, transform) = (labels(node, "classlabels_int64s")?, Transform::of(node)?);
    let (trees, base) = (listed_trees(node, "class")?, numbers(node, "base_values")?);
    let sole = trees.votes.first().map(|vote| vote.target).filter(|_| labels.count() == 2);
    let sole = sole.filter(|&sole| trees.votes.iter().all(|vote| vote.target == sole));
    let is_probability = trees.votes.iter().all(|vote| vote.weight >= 0.0);
    let is_column = sole == Some(0) && base.len() < 2;
    let columns = if is_column { 1 } else { labels.count() };
    let scores = trees.scores(b, node.input(0)?, columns, Some(Aggregate::Sum))?;
    let scores = based(b, scores, base, columns)?;
    let label = match sole {
        Some(sole) => {
            let column = b.slice(scores, 1, sole as i64, sole as i64 + 1)?;
            either_label(b, labels, column, if is_probability { 0.5 } else { 0.0 })?
        }
        None => best_label(b, labels, scores)?,
    };
    let scores = b.cast(scores, DType::F32)?;
    Ok(vec![
        label,
        if is_column { transform.apply_to_pair(b, scores, is_probability)? } else { transform.apply(b, scores)? },
    ])
}
