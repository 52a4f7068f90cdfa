//! Attention over thousands of tokens, in whatever form a model writes it, without its huge tensors.
//!
//! A relative bias, or scores that no rewrite could fuse, have an element for each head, query and key. Each row
//! depends only on the same row of what it is made from, so the nodes that make it are lowered once for each slab of
//! queries, and one slab's buffers serve the next.

use super::Lowering;
use crate::segment::Notes;
use weft_graph::{Graph, Node, Prim, Result, Specialized, Value, geometry};
use weft_kernels::view::View;

/// A tensor with fewer elements is computed whole.
const HUGE: i64 = if cfg!(test) { 1 << 15 } else { 1 << 22 };
/// Enough queries to repay packing the keys and values for each slab.
const ROWS: usize = if cfg!(test) { 24 } else { 120 };
/// Layers share their tables with one entry for each query and key, so up to this size those are computed once, whole.
const MAX_TABLE_BYTES: i64 = 256 << 20;

/// How the readers of a value need it.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Nothing,
    /// Cut along `axis`, for attention with this many `pairs` of a query and a key.
    Slabs {
        axis: usize,
        pairs: i64,
    },
    Whole,
}

/// For each node of a plan that is lowered in slabs, the axis along which its result is cut. Empty if there is none.
#[derive(Default)]
pub struct Slabs {
    axes: Vec<Option<usize>>,
    /// The products that end a chain of such nodes, and whose slabs are joined.
    roots: Vec<usize>,
}

/// A graph with its real shapes.
struct Shaped<'a> {
    graph: &'a Graph,
    specialized: &'a Specialized<'a>,
}

impl Shaped<'_> {
    fn count(&self, value: Value) -> i64 {
        self.specialized.facts[value.0].count().value().unwrap_or(0)
    }

    fn shape(&self, value: Value) -> Option<Vec<usize>> {
        self.specialized.facts[value.0].sizes()
    }

    fn is_from_softmax(&self, value: Value, steps: usize) -> bool {
        let Some(node) = self.graph.nodes.iter().find(|node| node.outputs.contains(&value)) else { return false };
        let passes_on = steps > 0 && (node.prim.is_reshape() || matches!(node.prim, Prim::Map(_)));
        matches!(node.prim, Prim::Softmax { .. })
            || passes_on && node.inputs.iter().any(|&input| self.is_from_softmax(input, steps - 1))
    }

    /// How a node that ends attention needs its huge input.
    fn root_need(&self, node: &Node) -> Option<Need> {
        let scores = match node.prim {
            Prim::Attention(options) if options.has_mask => node.inputs[3],
            Prim::MatMul => node.inputs[0],
            _ => return None,
        };
        let &[.., queries, keys] = &self.shape(Some(scores).filter(|&it| self.count(it) >= HUGE)?)?[..] else {
            return None;
        };
        let is_attention = node.prim != Prim::MatMul || self.is_from_softmax(scores, 3);
        let axis = self.shape(node.outputs[0])?.len().checked_sub(2)?;
        (is_attention && queries > ROWS).then_some(Need::Slabs { axis, pairs: queries as i64 * keys as i64 })
    }

    /// For each input, the axis to cut for a slab of the result along `axis`, if any. None if the node needs more.
    fn cuts(&self, node: &Node, axis: usize) -> Option<Vec<Option<usize>>> {
        let &[output] = &node.outputs[..] else { return None };
        let (y, x) = (self.shape(output)?, self.shape(node.inputs[0])?);
        let rank = |position: usize| self.specialized.facts[node.inputs[position].0].rank().unwrap_or(0);
        let broadcast = |position: usize| {
            let shape = self.shape(node.inputs[position])?;
            (axis + shape.len()).checked_sub(y.len()).filter(|&own| shape[own] > 1)
        };
        let mut cuts = vec![None; node.inputs.len()];
        match node.prim {
            Prim::Map(_) => cuts = (0..cuts.len()).map(broadcast).collect(),
            Prim::Expand => cuts[0] = broadcast(0),
            Prim::Softmax { axis: summed, .. } if geometry::axis(summed, y.len()).ok()? != axis => cuts[0] = Some(axis),
            Prim::Transpose { ref permutation } => {
                cuts[0] = Some(geometry::permutation(permutation, y.len()).ok()?[axis]);
            }
            // Bounds that keep a whole axis also keep any shorter one.
            Prim::Slice if x[axis] == y[axis] => {
                let steps = node.inputs.get(4).map_or(Some(vec![]), |steps| self.specialized.facts[steps.0].ints())?;
                cuts[0] = Some(steps.iter().all(|&step| step > 0).then_some(axis)?);
            }
            ref prim if prim.is_reshape() => {
                let before =
                    |shape: &[usize], axis: usize| shape[..axis].iter().map(|&size| size as u64).product::<u64>();
                cuts[0] = Some((0..x.len()).find(|&own| x[own] == y[axis] && before(&x, own) == before(&y, axis))?);
            }
            Prim::Gather { axis: taken } => {
                let own = axis.checked_sub(geometry::axis(taken, x.len()).ok()?);
                cuts[1] = Some(own.filter(|&own| own < rank(1))?);
            }
            Prim::GatherElements { axis: taken } => {
                cuts = vec![(geometry::axis(taken, x.len()).ok()? != axis).then_some(axis), Some(axis)];
            }
            Prim::MatMul if rank(0).min(rank(1)) >= 2 && axis + 2 == y.len() => cuts[0] = broadcast(0),
            Prim::Attention(_) if axis + 2 == y.len() => {
                (0..cuts.len()).filter(|at| !(1..3).contains(at)).for_each(|at| cuts[at] = broadcast(at));
            }
            _ => return None,
        }
        Some(cuts)
    }
}

impl Slabs {
    pub fn choose(graph: &Graph, notes: &[Notes], specialized: &Specialized, wanted: &[bool]) -> Slabs {
        let shaped = Shaped { graph, specialized };
        let live = || graph.nodes.iter().enumerate().filter(|(index, _)| specialized.live[*index]);
        if !live().any(|(_, node)| shaped.root_need(node).is_some()) {
            return Slabs::default();
        }
        let mut slabs = Slabs { axes: vec![None; graph.nodes.len()], roots: Vec::new() };
        let mut needs = vec![Need::Nothing; graph.facts.len()];
        graph.wanted_outputs(wanted).iter().for_each(|output| needs[output.0] = Need::Whole);
        for (index, node) in live().rev() {
            let (count, width) = (shaped.count(node.outputs[0]), graph.fact(node.outputs[0]).dtype.width() as i64);
            let is_worth = |pairs| count >= HUGE && (count > pairs || count.saturating_mul(width) > MAX_TABLE_BYTES);
            let (need, is_root) = match needs[node.outputs[0].0] {
                need @ Need::Slabs { pairs, .. } if is_worth(pairs) => (Some(need), false),
                _ => (shaped.root_need(node), true),
            };
            let mut own = vec![Need::Whole; node.inputs.len()];
            // Weights that were packed at load have no plain form.
            if let Some(Need::Slabs { axis, pairs }) = need.filter(|_| notes[index].packed.is_empty())
                && let Some(cuts) = shaped.cuts(node, axis)
            {
                own = cuts.iter().map(|cut| cut.map_or(Need::Whole, |axis| Need::Slabs { axis, pairs })).collect();
                slabs.axes[index] = Some(axis);
                slabs.roots.extend(is_root.then_some(index));
            }
            for (input, need) in node.inputs.iter().zip(own) {
                let known = &mut needs[input.0];
                *known = if *known == Need::Nothing || *known == need { need } else { Need::Whole };
            }
        }
        for root in slabs.roots.clone() {
            if slabs.chain(graph, root).len() == 1 {
                slabs.axes[root] = None;
            }
        }
        slabs
    }

    pub fn is_empty(&self) -> bool {
        self.axes.is_empty()
    }

    fn axis(&self, index: usize) -> Option<usize> {
        self.axes.get(index).copied().flatten()
    }

    /// Whether the node's result never exists whole.
    pub fn hides(&self, index: usize) -> bool {
        self.axis(index).is_some() && !self.roots.contains(&index)
    }

    /// The nodes that make a slab of `root`, in order.
    fn chain(&self, graph: &Graph, root: usize) -> Vec<usize> {
        let mut chain = vec![root];
        for index in (0..root).rev().filter(|&index| self.hides(index)) {
            let output = graph.nodes[index].outputs[0];
            if chain.iter().any(|&reader| graph.nodes[reader].inputs.contains(&output)) {
                chain.insert(0, index);
            }
        }
        chain
    }
}

impl Lowering<'_> {
    /// The result of a node that ends a chain of slabs.
    pub(super) fn in_slabs(&mut self, root: usize) -> Result<Option<View>> {
        let Some(root_axis) = self.slabs.axis(root) else { return Ok(None) };
        let (graph, shaped) = (self.graph, Shaped { graph: self.graph, specialized: self.specialized });
        let (chain, whole) = (self.slabs.chain(graph, root), self.shape(graph.nodes[root].outputs[0]));
        let mut parts = Vec::new();
        for first in (0..whole[root_axis]).step_by(ROWS) {
            let (rows, mut made) = (ROWS.min(whole[root_axis] - first), Vec::<(Value, View)>::new());
            for &index in &chain {
                let (node, axis) = (&graph.nodes[index], self.slabs.axis(index).unwrap_or_default());
                let mut operands = Vec::new();
                for (&input, cut) in node.inputs.iter().zip(shaped.cuts(node, axis).unwrap_or_default()) {
                    operands.push(match (made.iter().find(|(value, _)| *value == input), cut) {
                        (Some((_, slab)), _) => (slab.clone(), None),
                        (None, Some(cut)) => (self.view(input).narrowed(cut, first, rows), None),
                        (None, None) => (self.view(input), self.fact(input).constant.clone()),
                    });
                }
                let (output, mut shape) = (node.outputs[0], self.shape(node.outputs[0]));
                shape[axis] = rows;
                let dtype = self.fact(output).dtype;
                made.push((output, super::alone(&mut self.planner, &node.prim, node.origin, operands, dtype, &shape)?));
            }
            parts.extend(made.pop().map(|(_, slab)| (slab, None)));
        }
        let (node, join) = (&graph.nodes[root], Prim::Concat { axis: root_axis as i64 });
        let dtype = self.fact(node.outputs[0]).dtype;
        super::alone(&mut self.planner, &join, node.origin, parts, dtype, &whole).map(Some)
    }
}
