//! Seeded forests against a plain walk of each tree.

use fastrand::Rng;
use weft_graph::forest::{Aggregate, Branch, Forest, Rule, Split, Vote};
use weft_graph::{DType, Tensor};

const INFINITY: f64 = f64::INFINITY;
/// Few enough that features often equal thresholds.
static NUMBERS: [f64; 10] = [-INFINITY, -2.5, -1.0, -0.0, 0.0, 0.125, 1.0, 3.0, INFINITY, f64::NAN];

fn number(random: &mut Rng) -> f64 {
    NUMBERS[random.usize(..NUMBERS.len())]
}

fn leaf_of(splits: &[Split], mut branch: Branch, row: &[f64]) -> usize {
    loop {
        let split = match branch {
            Branch::Leaf(leaf) => return leaf,
            Branch::Split(index) => &splits[index],
        };
        let x = row[split.feature];
        let holds = match split.rule {
            Rule::AtMost(threshold) => x <= threshold,
            Rule::Below(threshold) => x < threshold,
            Rule::AtLeast(threshold) => x >= threshold,
            Rule::Above(threshold) => x > threshold,
            Rule::Equal(threshold) => x == threshold,
            Rule::Unequal(threshold) => x != threshold,
            Rule::Among(members) => members.contains(&x),
        };
        branch = split.branches[usize::from(!(holds || x.is_nan() && split.takes_missing))];
    }
}

#[test]
fn forests_match_a_plain_walk() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let (count, leaves) = (random.usize(..30), random.usize(1..12));
        let (width, targets) = (random.usize(1..7), random.usize(1..4));
        let branch = |random: &mut Rng, first: usize| match random.usize(first..count + 4) {
            index if index < count => Branch::Split(index),
            _ => Branch::Leaf(random.usize(..leaves)),
        };
        let split = |index: usize| {
            let rules = [Rule::AtMost, Rule::Below, Rule::AtLeast, Rule::Above, Rule::Equal, Rule::Unequal];
            let rule = match rules.get(random.usize(..7)) {
                Some(rule) => rule(number(random)),
                None => Rule::Among(&NUMBERS[random.usize(..5)..random.usize(4..=10)]),
            };
            let branches = [branch(random, index + 1), branch(random, index + 1)];
            Split { feature: random.usize(..width), rule, takes_missing: random.bool(), branches }
        };
        let splits = Vec::from_iter((0..count).map(split));
        let (trees, rows) = [(0, 2), (150, 1), (45, 3), (3, 131), (2, 0)][seed as usize % 5];
        let roots = Vec::from_iter((0..trees).map(|_| branch(random, 0)));
        let vote =
            |_| Vote { leaf: random.usize(..leaves), target: random.usize(..targets), weight: random.i8(-9..9).into() };
        let votes = Vec::from_iter((0..2 * leaves).map(vote));
        let aggregate = [Aggregate::Sum, Aggregate::Min, Aggregate::Max][random.usize(..3)];
        let x = Vec::from_iter((0..rows * width).map(|_| number(random)));

        let mut expected = Vec::new();
        for (row, target) in x.chunks(width).flat_map(|row| (0..targets).map(move |target| (row, target))) {
            let reached = roots.iter().map(|&root| leaf_of(&splits, root, row));
            let cast =
                reached.flat_map(|leaf| votes.iter().filter(move |vote| (vote.leaf, vote.target) == (leaf, target)));
            let combine = match aggregate {
                Aggregate::Sum => |a, b| a + b,
                Aggregate::Min => f64::min,
                Aggregate::Max => f64::max,
            };
            expected.push(cast.map(|vote| vote.weight).reduce(combine).unwrap_or(0.0));
        }
        let forest = Forest::new(&splits, &roots, votes, targets, aggregate).unwrap();
        for dtype in [DType::F32, DType::F64] {
            let scores = forest.scores(&Tensor::from_floats(dtype, &[rows, width], &x).unwrap()).unwrap();
            assert_eq!(scores, Tensor::from_floats(dtype, &[rows, targets], &expected).unwrap(), "seed {seed}");
        }
    }
}

#[test]
fn broken_forests_are_named() {
    let refusal = |next: Branch, target: usize| {
        let split =
            Split { feature: 2, rule: Rule::Below(0.0), takes_missing: false, branches: [Branch::Leaf(0), next] };
        let votes = vec![Vote { leaf: 0, target, weight: 1.0 }];
        let forest = Forest::new(&[split], &[Branch::Split(0)], votes, 1, Aggregate::Sum);
        forest.and_then(|forest| forest.scores(&Tensor::zeros(DType::F32, &[1, 2])?)).unwrap_err().to_string()
    };
    assert_eq!(refusal(Branch::Split(0), 0), "a tree has a cycle");
    assert_eq!(refusal(Branch::Split(1), 0), "a tree refers to node 1 of 1");
    assert_eq!(refusal(Branch::Leaf(0), 1), "a leaf votes for target 1 of 1");
    assert_eq!(refusal(Branch::Leaf(0), 0), "a tree reads feature 2, but the input has 2");
}
