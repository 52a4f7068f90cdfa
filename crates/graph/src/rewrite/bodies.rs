//! Reaches into the bodies of `If` and `Loop`, and moves work into the one branch that needs it.

use super::pass::Pass;
use crate::hash::HashMap;
use crate::{Graph, Node, Prim, Result, Value};
use std::mem::take;
use std::rc::Rc;

/// Adds a node, after rebuilding its bodies if it has any.
pub fn rebuild(p: &mut Pass, prim: Prim, inputs: &[Value]) -> Result<Vec<Value>> {
    match prim {
        Prim::If { then, otherwise } => {
            let mut branches = [p.body(then, &inputs[1..])?, p.body(otherwise, &inputs[1..])?];
            let inputs = drop_unread_captures(&mut branches, inputs, 1);
            let [then, otherwise] = branches.map(Rc::new);
            p.emit_many(Prim::If { then, otherwise }, &inputs)
        }
        Prim::Loop { body, carried } => {
            let mut bodies = [p.body(body, &inputs[2 + carried..])?];
            let inputs = drop_unread_captures(&mut bodies, inputs, 2 + carried);
            let [body] = bodies.map(Rc::new);
            p.emit_many(Prim::Loop { body, carried }, &inputs)
        }
        prim => p.emit_many(prim, inputs),
    }
}

/// The node's inputs that are left. Its captures start at `first`, and are the last inputs of each body.
fn drop_unread_captures(bodies: &mut [Graph], inputs: &[Value], first: usize) -> Vec<Value> {
    let mut is_read = vec![false; inputs.len() - first];
    for body in bodies.iter() {
        let counts = body.use_counts();
        is_read.iter_mut().rev().zip(body.inputs.iter().rev()).for_each(|(read, input)| *read |= counts[input.0] > 0);
    }
    let kept = |values: &[Value]| {
        let (own, captures) = values.split_at(values.len() - is_read.len());
        let captures = captures.iter().zip(&is_read).filter(|(_, read)| **read).map(|(capture, _)| capture);
        own.iter().chain(captures).copied().collect()
    };
    bodies.iter_mut().for_each(|body| body.inputs = kept(&body.inputs));
    kept(inputs)
}

/// Who needs a value.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Nobody,
    /// Only one side of the `If` at this index.
    Branch(usize, usize),
    Graph,
}

impl Need {
    fn and(self, other: Need) -> Need {
        match (self, other) {
            (Need::Nobody, need) | (need, Need::Nobody) => need,
            _ if self == other => self,
            _ => Need::Graph,
        }
    }
}

/// Moves each node that only one branch of one `If` needs into that branch, at every depth.
pub fn sink(graph: &mut Graph) {
    if graph.nodes.iter().all(|node| !matches!(node.prim, Prim::If { .. } | Prim::Loop { .. })) {
        return;
    }
    let homes = homes(graph);
    let mut sunk: Vec<[Vec<Node>; 2]> = vec![Default::default(); homes.len()];
    for (index, mut node) in take(&mut graph.nodes).into_iter().enumerate() {
        match (homes[index], &mut node.prim) {
            (Need::Branch(at, side), _) => {
                sunk[at][side].push(node);
                continue;
            }
            (_, Prim::If { then, otherwise }) => {
                let branches = [Rc::make_mut(then), Rc::make_mut(otherwise)];
                let captures = adopt(graph, branches, &node.inputs[1..], take(&mut sunk[index]));
                node.inputs.splice(1.., captures);
                [then, otherwise].into_iter().for_each(|branch| sink(Rc::make_mut(branch)));
            }
            (_, Prim::Loop { body, .. }) => sink(Rc::make_mut(body)),
            _ => {}
        }
        graph.nodes.push(node);
    }
    graph.prune();
}

/// Where each node belongs.
fn homes(graph: &Graph) -> Vec<Need> {
    let mut needs = vec![Need::Nobody; graph.facts.len()];
    graph.outputs.iter().for_each(|output| needs[output.0] = Need::Graph);
    let mut homes = vec![Need::Graph; graph.nodes.len()];
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        if node.prim.is_foldable() {
            homes[index] = node.outputs.iter().fold(Need::Nobody, |need, output| need.and(needs[output.0]));
        }
        let mut need = |value: Value, need: Need| needs[value.0] = needs[value.0].and(need);
        let Prim::If { then, otherwise } = &node.prim else {
            node.inputs.iter().for_each(|&input| need(input, homes[index]));
            continue;
        };
        need(node.inputs[0], Need::Graph);
        for (side, branch) in [then, otherwise].into_iter().enumerate() {
            let counts = branch.use_counts();
            let read = node.inputs[1..].iter().zip(&branch.inputs).filter(|(_, inner)| counts[inner.0] > 0);
            read.for_each(|(&outer, _)| need(outer, Need::Branch(index, side)));
        }
    }
    homes
}

/// Puts `sunk` nodes of `outer` at the start of the branches, and gives the captures that the branches then take.
fn adopt(outer: &Graph, mut branches: [&mut Graph; 2], captures: &[Value], sunk: [Vec<Node>; 2]) -> Vec<Value> {
    let mut wanted = Vec::new();
    let mut names = [HashMap::default(), HashMap::default()];
    for ((branch, names), mut nodes) in branches.iter_mut().zip(&mut names).zip(sunk) {
        let counts = branch.use_counts();
        let mut renamed: Vec<Value> = (0..branch.facts.len()).map(Value).collect();
        let mut import = |value: &mut Value, is_made_here: bool| {
            *value = *names.entry(*value).or_insert_with(|| {
                wanted.extend((!is_made_here && outer.constant(*value).is_none()).then_some(*value));
                branch.facts.push(outer.fact(*value).clone());
                Value(branch.facts.len() - 1)
            });
        };
        for node in &mut nodes {
            node.inputs.iter_mut().for_each(|input| import(input, false));
            node.outputs.iter_mut().for_each(|output| import(output, true));
        }
        for (&capture, input) in captures.iter().zip(&branch.inputs).filter(|(_, input)| counts[input.0] > 0) {
            renamed[input.0] = capture;
            import(&mut renamed[input.0], false);
        }
        let read = branch.nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(&mut branch.outputs);
        read.for_each(|value| *value = renamed[value.0]);
        nodes.append(&mut branch.nodes);
        branch.nodes = nodes;
    }
    wanted.sort();
    wanted.dedup();
    for (branch, names) in branches.into_iter().zip(names) {
        let mut input = |capture: &Value| {
            names.get(capture).copied().unwrap_or_else(|| {
                branch.facts.push(outer.fact(*capture).clone());
                Value(branch.facts.len() - 1)
            })
        };
        branch.inputs = wanted.iter().map(&mut input).collect();
    }
    wanted
}
