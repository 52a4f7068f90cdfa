//! Decides where each node runs: on the first backend that takes it, or else on the CPU.

use std::rc::Rc;
use weft_graph::hash::HashMap;
use weft_graph::{Backend, Graph, Node, Origin, Prim, Value, decides_shapes};

/// An earlier result may decide a segment's shapes through arithmetic if it has no more elements than this.
const GUARD_LIMIT: usize = 64;

/// Where a node of the model does its work.
pub struct Placement<'a> {
    pub origin: &'a Origin,
    /// The backend's name; none for the CPU.
    pub backend: Option<&'static str>,
    /// Why the backends before it declined.
    pub reason: Option<&'a str>,
}

/// Lanes are the backends in order of preference, and then the CPU.
#[derive(Clone, Copy, PartialEq)]
pub enum Assignment {
    Lane(usize),
    /// Shape arithmetic, which planning evaluates in any lane.
    Any,
    /// Between segments.
    Host,
}

pub struct Device {
    pub backend: Rc<dyn Backend>,
    /// Why it gets no more work at all.
    pub retired: Option<String>,
    /// What it declined after taking it, by origin.
    pub refusals: HashMap<usize, Rc<str>>,
}

#[derive(Default)]
pub struct Placer {
    pub devices: Vec<Device>,
    /// For each origin that does work in a run, the last lane that any of its nodes is in, and why.
    placed: HashMap<usize, (usize, String)>,
}

impl Placer {
    pub fn new(backends: &[Rc<dyn Backend>]) -> Placer {
        let device = |backend: &Rc<dyn Backend>| Device {
            backend: backend.clone(),
            retired: None,
            refusals: HashMap::default(),
        };
        Placer { devices: backends.iter().map(device).collect(), placed: HashMap::default() }
    }

    pub fn cpu(&self) -> usize {
        self.devices.len()
    }

    pub fn first_lane(&self) -> usize {
        self.devices.iter().position(|device| device.retired.is_none()).unwrap_or(self.cpu())
    }

    pub fn forget(&mut self) {
        self.placed.clear();
    }

    pub fn report<'a>(&'a self, origins: &'a [Origin]) -> Vec<Placement<'a>> {
        let place = |(index, origin)| {
            let (lane, reason) = self.placed.get(&index)?;
            let backend = self.devices.get(*lane).map(|device| device.backend.name());
            Some(Placement { origin, backend, reason: Some(reason.as_str()).filter(|reason| !reason.is_empty()) })
        };
        origins.iter().enumerate().filter_map(place).collect()
    }

    pub fn record(&mut self, origin: usize, lane: usize, reason: String) {
        if self.placed.get(&origin).is_none_or(|(earlier, _)| *earlier < lane) {
            self.placed.insert(origin, (lane, reason));
        }
    }

    /// An assignment for each node.
    pub fn assign(&mut self, graph: &Graph, origins: &[Origin]) -> Vec<Assignment> {
        let roles = roles(graph, !self.devices.is_empty());
        let unnamed = Origin::default();
        let assignment = |(node, role): (&Node, Role)| {
            let on_host = runs_on_host(node, graph);
            let is_refused = self.devices.iter().any(|device| device.refusals.contains_key(&node.origin));
            match role {
                Role::Shapes if !on_host && !is_refused => return Assignment::Any,
                Role::Condition if !on_host => return Assignment::Lane(self.cpu()),
                _ => {}
            }
            let origin = origins.get(node.origin).unwrap_or(&unnamed);
            let mut reasons = Vec::new();
            for device in &self.devices {
                let earlier = device.retired.as_deref().or(device.refusals.get(&node.origin).map(|reason| &**reason));
                let reason = earlier.map(String::from).or_else(|| match &node.prim {
                    Prim::If { .. } | Prim::Loop { .. } => None,
                    Prim::Host(_) => Some(format!("this form of {} runs only on the CPU", origin.op_type)),
                    _ if on_host => Some("strings and sequences stay on the CPU".into()),
                    _ => device.backend.declines(node, graph, origin),
                });
                let Some(reason) = reason else { break };
                reasons.push(format!("{}: {reason}", device.backend.name()));
            }
            if role == Role::Work {
                self.record(node.origin, reasons.len(), reasons.join("; "));
            }
            if on_host { Assignment::Host } else { Assignment::Lane(reasons.len()) }
        };
        graph.nodes.iter().zip(roles).map(assignment).collect()
    }
}

pub fn is_guard_sized(graph: &Graph, value: Value) -> bool {
    let fact = graph.fact(value);
    fact.constant.is_some() || fact.count().size().is_some_and(|count| count <= GUARD_LIMIT)
}

fn runs_on_host(node: &Node, graph: &Graph) -> bool {
    matches!(node.prim, Prim::If { .. } | Prim::Loop { .. } | Prim::Host(_))
        || node.inputs.iter().chain(&node.outputs).any(|&value| !graph.fact(value).dtype.is_plain())
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Work,
    /// Arithmetic on shapes, or on small inputs that decide them.
    Shapes,
    /// Arithmetic on small inputs that only steers control flow. On a device it would cost a readback.
    Condition,
}

fn roles(graph: &Graph, has_devices: bool) -> Vec<Role> {
    let (decides, steers) = (decides_shapes(graph), only_steers(graph));
    let mut from_shapes: Vec<bool> = graph.facts.iter().map(|fact| fact.constant.is_some()).collect();
    let mut at_hand = from_shapes.clone();
    graph.inputs.iter().for_each(|&input| at_hand[input.0] = is_guard_sized(graph, input));
    let role = |node: &Node| {
        let is_arithmetic = node.prim == Prim::Shape
            || node.prim.is_foldable()
                && node.inputs.iter().all(|input| from_shapes[input.0])
                && node.outputs.iter().all(|&output| graph.fact(output).dims().is_some());
        let is_slight = has_devices
            && node.prim.is_foldable()
            && node.inputs.iter().all(|input| at_hand[input.0])
            && node.outputs.iter().all(|&output| is_guard_sized(graph, output));
        let role = if is_arithmetic || is_slight && node.outputs.iter().any(|output| decides[output.0]) {
            Role::Shapes
        } else if is_slight && node.outputs.iter().all(|output| steers[output.0]) {
            Role::Condition
        } else {
            Role::Work
        };
        for output in &node.outputs {
            (from_shapes[output.0], at_hand[output.0]) = (is_arithmetic, role != Role::Work);
        }
        role
    };
    graph.nodes.iter().map(role).collect()
}

/// For each value, whether all that comes of it is conditions and counts of turns.
fn only_steers(graph: &Graph) -> Vec<bool> {
    let mut steers = vec![true; graph.facts.len()];
    graph.outputs.iter().for_each(|output| steers[output.0] = false);
    for node in graph.nodes.iter().rev() {
        let steering = match node.prim {
            Prim::If { .. } => 1,
            Prim::Loop { .. } => 2,
            _ if node.outputs.iter().all(|output| steers[output.0]) => node.inputs.len(),
            _ => 0,
        };
        node.inputs[steering..].iter().for_each(|input| steers[input.0] = false);
    }
    steers
}
