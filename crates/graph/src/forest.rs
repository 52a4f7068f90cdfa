//! Forests of decision trees, in a form that is walked without branches.
//!
//! Each number becomes an integer key of the same order, with NaN last. Every comparison, with or without missing
//! values, then asks whether a key lies in a range that may wrap round. Many walks advance together, a level at a time,
//! so that the processor overlaps their loads.

use crate::{DType, Result, Tensor, bail, ensure, error, try_collect, try_filled, try_with_capacity};
use bytemuck::Pod;

/// Walks that set out together: enough rows to repay fetching a tree, and few enough that their keys stay in cache.
const WALKS: usize = 128;
/// Walks that advance until the deepest of them ends.
const GROUP: usize = 32;
const MISSING: u64 = u64::MAX;
/// No number has this key.
const UNUSED: u64 = 0;

/// What sends a feature down the true branch.
#[derive(Clone, Copy, Debug)]
pub enum Rule<'a> {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
    Above(f64),
    Equal(f64),
    Unequal(f64),
    Among(&'a [f64]),
}

/// An index among the splits or among the leaves.
#[derive(Clone, Copy, Debug)]
pub enum Branch {
    Split(usize),
    Leaf(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Split<'a> {
    pub feature: usize,
    pub rule: Rule<'a>,
    /// Whether NaN takes the true branch.
    pub takes_missing: bool,
    /// The true branch, then the false one.
    pub branches: [Branch; 2],
}

/// What a leaf gives to one target. A leaf may have any number of these.
#[derive(Clone, Copy, Debug)]
pub struct Vote {
    pub leaf: usize,
    pub target: usize,
    pub weight: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aggregate {
    Sum,
    Min,
    Max,
}

/// A walk goes on to `next` if its key is at most `span` past `low`, and otherwise to the node after that. A leaf spans
/// every key and leads to itself, which leaves its `low` free for the start and the end of its votes.
#[derive(Clone, Copy, Default)]
struct Node {
    low: u64,
    span: u64,
    /// An index into [`Forest::features`].
    column: u32,
    next: u32,
}

#[derive(Clone, Copy, Default)]
struct Walk {
    node: u32,
    /// Where its row's keys start.
    row: u32,
}

pub struct Forest {
    /// The roots, and then the two branches of each split side by side.
    nodes: Vec<Node>,
    trees: usize,
    /// The features that some split reads, in order.
    features: Vec<usize>,
    /// Targets and weights, by leaf.
    votes: Vec<(u32, f64)>,
    targets: usize,
    aggregate: Aggregate,
}

#[inline(always)]
fn key(x: f64) -> u64 {
    // Adding zero makes the two zeros one.
    let bits = (x + 0.0).to_bits();
    if x.is_nan() { MISSING } else { bits ^ ((bits as i64 >> 63) as u64 | 1 << 63) }
}

impl Split<'_> {
    /// The first and last keys of each range that takes the true branch.
    fn ranges(&self) -> Vec<[u64; 2]> {
        let [least, greatest] = if self.takes_missing { [MISSING; 2] } else { [UNUSED, MISSING - 1] };
        let among = |members: &[f64]| {
            let keys = members.iter().map(|&member| key(member)).filter(|&key| key != MISSING);
            let mut ranges = Vec::from_iter(keys.chain(self.takes_missing.then_some(MISSING)).map(|key| [key; 2]));
            ranges.extend(ranges.is_empty().then_some([UNUSED; 2]));
            ranges
        };
        vec![match self.rule {
            Rule::Among(members) => return among(members),
            Rule::Equal(x) => return among(&[x]),
            Rule::Unequal(x) if x.is_nan() => [UNUSED + 1, MISSING],
            Rule::Unequal(x) => [key(x) + 1, key(x) - 1],
            Rule::AtMost(x) | Rule::Below(x) | Rule::AtLeast(x) | Rule::Above(x) if x.is_nan() => return among(&[]),
            Rule::AtMost(x) => [least, key(x)],
            Rule::Below(x) => [least, key(x) - 1],
            Rule::AtLeast(x) => [key(x), greatest],
            Rule::Above(x) => [key(x) + 1, greatest],
        }]
    }
}

/// Branches may meet again, but a walk must end. Splits that nothing leads to are taken away until none is left.
fn check_paths(splits: &[Split], roots: &[Branch]) -> Result<()> {
    let place = |branch: &Branch| if let Branch::Split(place) = *branch { Some(place) } else { None };
    let below = |index: usize| splits[index].branches.iter().filter_map(place);
    if let Some(absent) = (0..splits.len()).flat_map(below).chain(roots.iter().filter_map(place)).max() {
        ensure!(absent < splits.len(), "a tree refers to node {absent} of {}", splits.len());
    }
    let (mut parents, mut free) = (try_filled(0usize, splits.len())?, try_with_capacity(splits.len())?);
    (0..splits.len()).flat_map(below).for_each(|child| parents[child] += 1);
    free.extend((0..splits.len()).filter(|&index| parents[index] == 0));
    while let Some(index) = free.pop() {
        for child in below(index) {
            parents[child] -= 1;
            free.extend((parents[child] == 0).then_some(child));
        }
    }
    ensure!(parents.iter().all(|&count| count == 0), "a tree has a cycle");
    Ok(())
}

impl Forest {
    pub fn new(
        splits: &[Split],
        roots: &[Branch],
        mut votes: Vec<Vote>,
        targets: usize,
        aggregate: Aggregate,
    ) -> Result<Forest> {
        check_paths(splits, roots)?;
        if let Some(vote) = votes.iter().find(|vote| vote.target >= targets) {
            bail!("a leaf votes for target {} of {targets}", vote.target);
        }
        votes.retain(|vote| vote.weight != 0.0 || aggregate != Aggregate::Sum);
        votes.sort_unstable_by_key(|vote| vote.leaf);
        let mut features = try_collect(splits.iter().map(|split| split.feature))?;
        features.sort_unstable();
        features.dedup();
        features.shrink_to_fit();

        let test = |[low, high]: [u64; 2], column: u32, next: usize| Node {
            low,
            span: high.wrapping_sub(low),
            column,
            next: next as u32,
        };
        // A split with several ranges tries them in turn, so it has a pair of nodes for each.
        let (mut heads, mut count) = (try_with_capacity(splits.len())?, roots.len());
        for split in splits {
            let (ranges, column) = (split.ranges(), features.partition_point(|&feature| feature < split.feature));
            heads.push(test(ranges[0], column as u32, count));
            count = count.checked_add(2 * ranges.len()).ok_or_else(|| error!("the forest is too large"))?;
        }
        let mut nodes = try_with_capacity(count)?;
        let place = |nodes: &mut Vec<Node>, branch: Branch| {
            nodes.push(match branch {
                Branch::Split(index) => heads[index],
                Branch::Leaf(leaf) => {
                    let start = votes.partition_point(|vote| vote.leaf < leaf);
                    let end = start + votes[start..].partition_point(|vote| vote.leaf == leaf);
                    Node { low: (start as u64) << 32 | end as u64, span: u64::MAX, column: 0, next: nodes.len() as u32 }
                }
            });
        };
        roots.iter().for_each(|&root| place(&mut nodes, root));
        for (split, head) in splits.iter().zip(&heads) {
            for &range in &split.ranges()[1..] {
                place(&mut nodes, split.branches[0]);
                nodes.push(test(range, head.column, nodes.len() + 1));
            }
            split.branches.iter().for_each(|&branch| place(&mut nodes, branch));
        }
        let votes = try_collect(votes.iter().map(|vote| (vote.target as u32, vote.weight)))?;
        Ok(Forest { nodes, trees: roots.len(), features, votes, targets, aggregate })
    }

    /// The scores of each row of a float32 or float64 matrix, in its type. Trees are added in order and in that type,
    /// as ONNX Runtime adds them: a forest's votes often tie, and then the last bit picks the class.
    pub fn scores(&self, x: &Tensor) -> Result<Tensor> {
        let &[rows, width] = x.shape() else { bail!("it takes a matrix, not shape {:?}", x.shape()) };
        if let Some(last) = self.features.last() {
            ensure!(*last < width, "a tree reads feature {last}, but the input has {width}");
        }
        let mut scores = Tensor::zeros(x.dtype(), &[rows, self.targets])?;
        match (x.dtype(), self.aggregate) {
            _ if scores.count() == 0 => {}
            (DType::F32, Aggregate::Sum) => self.tally(x, scores.view_mut(), |sum: f32, weight| sum + weight as f32)?,
            (DType::F64, Aggregate::Sum) => self.tally(x, scores.view_mut(), |sum: f64, weight| sum + weight)?,
            (DType::F32 | DType::F64, extreme) => {
                // Either one passes over NaN, which so stands for no vote yet.
                let pick = if extreme == Aggregate::Min { f64::min } else { f64::max };
                let mut found = try_filled(f64::NAN, scores.count())?;
                self.tally(x, &mut found, pick)?;
                found.iter_mut().filter(|score| score.is_nan()).for_each(|score| *score = 0.0);
                scores = Tensor::from_floats(x.dtype(), scores.shape(), &found)?;
            }
            (dtype, _) => bail!("it takes floats, not {dtype}"),
        }
        Ok(scores)
    }

    fn tally<T: Pod>(&self, x: &Tensor, scores: &mut [T], combine: impl Fn(T, f64) -> T) -> Result<()> {
        let columns = self.features.len().max(1);
        let mut keys = try_filled(UNUSED, columns * x.shape()[0].min(WALKS))?;
        let mut leaves = [0; WALKS];
        for (block, scores) in scores.chunks_mut(WALKS.saturating_mul(self.targets)).enumerate() {
            let rows = scores.len() / self.targets;
            self.read_keys(x, block * WALKS, &mut keys[..rows * columns]);
            // With few rows, each walks several trees at once.
            for first in (0..self.trees).step_by(WALKS / rows) {
                let leaves = &mut leaves[..rows * (WALKS / rows).min(self.trees - first)];
                descend(&self.nodes, &keys, [rows, columns], first, leaves);
                leaves.chunks(rows).for_each(|leaves| self.add_votes(leaves, scores, &combine));
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn read_keys(&self, x: &Tensor, first: usize, keys: &mut [u64]) {
        let (width, singles) = (x.shape()[1], (x.dtype() == DType::F32).then(|| x.view::<f32>()));
        for (row, keys) in (first..).zip(keys.chunks_mut(self.features.len().max(1))) {
            for (target, feature) in keys.iter_mut().zip(&self.features) {
                let at = row * width + feature;
                *target = key(singles.map_or_else(|| x.view::<f64>()[at], |singles| singles[at].into()));
            }
        }
    }

    /// Takes a leaf for each row of `scores`.
    #[inline(never)]
    fn add_votes<T: Pod>(&self, leaves: &[u64], scores: &mut [T], combine: &impl Fn(T, f64) -> T) {
        let mut row = 0;
        for &leaf in leaves {
            for &(target, weight) in &self.votes[(leaf >> 32) as usize..leaf as u32 as usize] {
                let score = &mut scores[row + target as usize];
                *score = combine(*score, weight);
            }
            row += self.targets;
        }
    }
}

/// Walks each row down the trees from `first` on, as many as fill `leaves` with the ranges of their votes.
#[inline(never)]
fn descend(nodes: &[Node], keys: &[u64], [rows, columns]: [usize; 2], first: usize, leaves: &mut [u64]) {
    let (mut walks, mut tree, mut row) = ([Walk::default(); WALKS], first, 0);
    for walk in &mut walks[..leaves.len()] {
        *walk = Walk { node: tree as u32, row: (row * columns) as u32 };
        (tree, row) = if row + 1 == rows { (tree + 1, 0) } else { (tree, row + 1) };
    }
    // The spare walks that fill the last four take the first row down the first tree.
    for group in walks[..leaves.len().next_multiple_of(4)].chunks_mut(GROUP) {
        while advance(nodes, keys, group.as_chunks_mut().0) {}
    }
    leaves.iter_mut().zip(&walks).for_each(|(leaf, walk)| *leaf = nodes[walk.node as usize].low);
}

/// Takes every walk down one level, and says whether any had not yet reached its leaf.
#[inline(never)]
fn advance(nodes: &[Node], keys: &[u64], walks: &mut [[Walk; 4]]) -> bool {
    let mut moved = 0;
    for [a, b, c, d] in walks {
        moved |= a.step(nodes, keys) | b.step(nodes, keys) | c.step(nodes, keys) | d.step(nodes, keys);
    }
    moved != 0
}

impl Walk {
    /// Gives zero at a leaf.
    #[inline(always)]
    fn step(&mut self, nodes: &[Node], keys: &[u64]) -> u32 {
        let node = &nodes[self.node as usize];
        let key = keys[(self.row + node.column) as usize];
        let next = node.next + u32::from(key.wrapping_sub(node.low) > node.span);
        std::mem::replace(&mut self.node, next) ^ next
    }
}
