//! Puts a graph's nodes in an order in which they can run. Graph editors often save them unsorted.

use std::rc::Rc;
use weft_graph::hash::{HashMap, HashSet};
use weft_graph::{Result, bail, ensure};
use weft_onnx::{AttributeValue, Graph};

pub(super) struct Order<'m> {
    /// The file's own order, wherever that works.
    pub nodes: Vec<usize>,
    /// The names that the graph reads and does not define.
    outer: Vec<&'m str>,
}

/// By the graph's address, since a body is met once for each graph around it.
#[derive(Default)]
pub(super) struct Orders<'m>(HashMap<usize, Rc<Order<'m>>>);

impl<'m> Orders<'m> {
    pub fn of(&mut self, graph: &'m Graph) -> Result<Rc<Order<'m>>> {
        let address = std::ptr::from_ref(graph).addr();
        if let Some(order) = self.0.get(&address) {
            return Ok(order.clone());
        }
        let producers = producers(graph)?;
        let mut reads = Vec::new();
        for node in &graph.nodes {
            let mut names: Vec<&str> = node.inputs.iter().map(String::as_str).collect();
            for attribute in &node.attributes {
                if let AttributeValue::Graph(body) = &attribute.value {
                    names.extend(&self.of(body)?.outer);
                }
            }
            reads.push(names);
        }
        let all = reads.iter().flatten().copied().chain(graph.outputs.iter().map(|output| output.name.as_str()));
        let mut seen = HashSet::default();
        let outer = all.filter(|name| !producers.contains_key(name) && seen.insert(*name)).collect();
        let order = Rc::new(Order { nodes: sort(reads, &producers)?, outer });
        self.0.insert(address, order.clone());
        Ok(order)
    }
}

/// Each name that the graph defines, with the node that does so unless it is an input or an initializer.
fn producers(graph: &Graph) -> Result<HashMap<&str, Option<usize>>> {
    let mut producers = HashMap::default();
    for input in &graph.inputs {
        ensure!(producers.insert(input.name.as_str(), None).is_none(), "input \"{}\" is listed twice", input.name);
    }
    producers.extend(graph.initializers.iter().map(|tensor| (tensor.name.as_str(), None)));
    for (index, node) in graph.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            ensure!(producers.insert(name, Some(index)).is_none(), "value \"{name}\" is defined twice");
        }
    }
    Ok(producers)
}

/// Depth first, on a stack of its own because a graph can be deeper than the call stack.
fn sort(mut reads: Vec<Vec<&str>>, producers: &HashMap<&str, Option<usize>>) -> Result<Vec<usize>> {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        New,
        Waiting,
        Placed,
    }
    let (mut states, mut sorted, mut stack) = (vec![State::New; reads.len()], Vec::new(), Vec::new());
    for root in 0..reads.len() {
        stack.extend((states[root] == State::New).then_some(root));
        while let Some(&node) = stack.last() {
            states[node] = State::Waiting;
            let Some(name) = reads[node].pop() else {
                states[node] = State::Placed;
                sorted.extend(stack.pop());
                continue;
            };
            let Some(&Some(producer)) = producers.get(name) else { continue };
            match states[producer] {
                State::New => stack.push(producer),
                State::Waiting => bail!("the graph has a cycle: value \"{name}\" depends on itself"),
                State::Placed => {}
            }
        }
    }
    Ok(sorted)
}
