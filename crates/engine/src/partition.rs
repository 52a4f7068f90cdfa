//! Cuts a graph into segments, which a backend can plan ahead, and the nodes between them that the host runs.
//!
//! A cut falls at control flow, at a host node, between backends, and where computed data decides a shape. A node joins
//! the latest segment of its lane whenever its inputs allow, so that there are few.

use crate::placement::{Assignment, Placer, is_guard_sized};
use weft_graph::hash::HashMap;
use weft_graph::{Graph, Node, Origin, Prim, Value};

pub enum Piece {
    Segment { graph: Graph, lane: usize },
    Node(Node),
}

/// A piece, and the values of the whole graph that it reads and gives.
pub struct Part {
    pub piece: Piece,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
}

/// Indices of nodes: a segment's, and the host nodes that follow it. The first group has only the latter.
#[derive(Default)]
struct Group {
    lane: usize,
    members: Vec<usize>,
    followers: Vec<usize>,
}

/// Takes the graph's nodes, and gives them back as parts, in an order in which they can run.
pub fn partition(graph: &mut Graph, placer: &mut Placer, origins: &[Origin]) -> Vec<Part> {
    let mut assignments = placer.assign(graph, origins);
    let mut groups = group(graph, &assignments, placer);
    if !placer.devices.is_empty() && sink_islands(graph, &groups, &mut assignments, placer) {
        groups = group(graph, &assignments, placer);
    }
    let mut nodes: Vec<Option<Node>> = std::mem::take(&mut graph.nodes).into_iter().map(Some).collect();
    let mut runs: Vec<(Option<usize>, Vec<Node>)> = Vec::new();
    for group in groups {
        let mut take = |members: &[usize]| members.iter().filter_map(|&index| nodes[index].take()).collect();
        runs.extend((!group.members.is_empty()).then(|| (Some(group.lane), take(&group.members))));
        runs.extend(group.followers.chunks(1).map(|follower| (None, take(follower))));
    }
    let mut last_reader = vec![0; graph.facts.len()];
    for (index, (_, nodes)) in runs.iter().enumerate() {
        nodes.iter().flat_map(|node| &node.inputs).for_each(|input| last_reader[input.0] = index);
    }
    graph.outputs.iter().for_each(|output| last_reader[output.0] = runs.len());
    let part = |(index, (lane, mut nodes)): (usize, (Option<usize>, Vec<Node>))| match lane {
        Some(lane) => extract(nodes, lane, graph, |value| last_reader[value.0] > index),
        None => {
            let node = nodes.remove(0);
            Part { inputs: node.inputs.clone(), outputs: node.outputs.clone(), piece: Piece::Node(node) }
        }
    };
    runs.into_iter().enumerate().map(part).collect()
}

/// Where a value is made.
#[derive(Clone, Copy, Default)]
struct Source {
    group: usize,
    in_segment: bool,
    /// Whether its own segment can compute it while planning.
    is_plannable: bool,
}

fn group(graph: &Graph, assignments: &[Assignment], placer: &Placer) -> Vec<Group> {
    let mut groups = vec![Group::default()];
    let mut latest = vec![0; placer.cpu() + 1];
    let mut sources = vec![Source::default(); graph.facts.len()];
    for (index, (node, &assignment)) in graph.nodes.iter().zip(assignments).enumerate() {
        let inputs = || node.inputs.iter().map(|input| sources[input.0]);
        let last = inputs().max_by_key(|source| (source.group, !source.in_segment)).unwrap_or_default();
        let lane = match assignment {
            Assignment::Lane(lane) => lane,
            Assignment::Any if last.in_segment => groups[last.group].lane,
            Assignment::Any => placer.first_lane(),
            Assignment::Host => {
                groups[last.group].followers.push(index);
                node.outputs.iter().for_each(|output| sources[output.0].group = last.group);
                continue;
            }
        };
        let parameters = node.prim.parameters(node.inputs.len());
        let can_join = |group: usize| {
            let allows = |(position, source): (usize, Source)| {
                let is_ready = source.in_segment && (source.is_plannable || !parameters.contains(&position));
                source.group < group || source.group == group && is_ready
            };
            group > 0 && inputs().enumerate().all(allows)
        };
        // A shape is taken where its tensor is made, so that the tensor need not cross for it.
        let group = if node.prim == Prim::Shape && assignment == Assignment::Any && last.in_segment {
            last.group
        } else if can_join(latest[lane]) {
            latest[lane]
        } else {
            latest[lane] = groups.len();
            groups.push(Group { lane, ..Group::default() });
            latest[lane]
        };
        let known = |&input: &Value| match sources[input.0].group == group {
            true => sources[input.0].is_plannable,
            false => is_guard_sized(graph, input),
        };
        let is_plannable = node.prim == Prim::Shape || node.inputs.iter().all(known);
        node.outputs.iter().for_each(|output| sources[output.0] = Source { group, in_segment: true, is_plannable });
        groups[group].members.push(index);
    }
    groups
}

/// Moves to the CPU each device segment of light work that has the CPU on both sides. Says whether there was one.
fn sink_islands(graph: &Graph, groups: &[Group], assignments: &mut [Assignment], placer: &mut Placer) -> bool {
    let cpu = placer.cpu();
    let mut group_of = vec![None; graph.nodes.len()];
    for (index, group) in groups.iter().enumerate().filter(|(_, group)| group.lane != cpu) {
        group.members.iter().for_each(|&member| group_of[member] = Some(index));
    }
    let is_on_cpu = |node: usize| {
        group_of[node].is_none() && !matches!(graph.nodes[node].prim, Prim::If { .. } | Prim::Loop { .. })
    };
    let producers = graph.producers();
    let (mut is_fed_by_cpu, mut stays) = (vec![false; groups.len()], vec![false; groups.len()]);
    for (reader, node) in graph.nodes.iter().enumerate() {
        group_of[reader].into_iter().for_each(|group| stays[group] |= is_heavy(&node.prim));
        for maker in node.inputs.iter().filter_map(|input| producers[input.0]) {
            match (group_of[maker], group_of[reader]) {
                (a, b) if a == b => {}
                (None, Some(group)) if is_on_cpu(maker) => is_fed_by_cpu[group] = true,
                _ if is_on_cpu(reader) => {}
                (a, b) => a.into_iter().chain(b).for_each(|group| stays[group] = true),
            }
        }
    }
    graph.outputs.iter().filter_map(|output| group_of[producers[output.0]?]).for_each(|group| stays[group] = true);
    let islands = || (0..groups.len()).filter(|&group| is_fed_by_cpu[group] && !stays[group]);
    for group in islands().map(|group| &groups[group]) {
        let name = placer.devices[group.lane].backend.name();
        for &member in &group.members {
            if assignments[member] != Assignment::Any {
                let reason = format!("{name}: it is light work between nodes on the CPU, and crossing would cost more");
                placer.record(graph.nodes[member].origin, cpu, reason);
            }
            assignments[member] = Assignment::Lane(cpu);
        }
    }
    islands().next().is_some()
}

fn is_heavy(prim: &Prim) -> bool {
    use Prim::*;
    matches!(prim, MatMul | IntMatMul | BlockMatMul { .. } | Attention { .. } | Recurrent { .. })
        || matches!(prim, GroupedMatMul(_) | LinearAttention { .. })
        || matches!(prim, Conv { .. } | IntConv { .. } | ConvTranspose { .. })
}

/// Makes `nodes` a graph of their own.
fn extract(mut nodes: Vec<Node>, lane: usize, whole: &Graph, is_read_later: impl Fn(Value) -> bool) -> Part {
    let mut segment = Graph::default();
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    let mut renamed: HashMap<Value, Value> = HashMap::default();
    for node in &mut nodes {
        let read = node.inputs.iter_mut().map(|value| (value, true));
        for (value, is_read) in read.chain(node.outputs.iter_mut().map(|value| (value, false))) {
            *value = *renamed.entry(*value).or_insert_with(|| {
                let inner = Value(segment.facts.len());
                segment.facts.push(whole.fact(*value).clone());
                if is_read && whole.constant(*value).is_none() {
                    inputs.push(*value);
                    segment.inputs.push(inner);
                } else if !is_read && is_read_later(*value) {
                    outputs.push(*value);
                    segment.outputs.push(inner);
                }
                inner
            });
        }
    }
    segment.nodes = nodes;
    Part { piece: Piece::Segment { graph: segment, lane }, inputs, outputs }
}
