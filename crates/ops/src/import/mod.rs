//! Walks a model, resolving names and calling each operator's function. Functions are inlined.
//!
//! Declared types and shapes are believed only for the model's inputs. Everything else is inferred.

mod order;
mod ports;
mod subgraph;
mod survey;

use crate::Node;
use crate::table::Expand;
use crate::weights::{Files, Weights};
use order::Orders;
use std::rc::Rc;
use subgraph::Frame;
use survey::{Definitions, Meaning};
use weft_graph::hash::{HashMap, HashSet};
use weft_graph::{Builder, Fact, Graph, Origin, Result, Value, bail, ensure, error};
use weft_onnx::{self as onnx, AttributeValue, Model, ValueInfo};

pub(crate) use ports::declared_fact;
pub use ports::{Port, PortDim};
pub(crate) use subgraph::Body;

/// The most nodes in a model, counting those of subgraphs, and a function's once for each call.
pub const MAX_NODES: u64 = 500_000;
/// How deep subgraphs and function calls may nest, together.
pub const MAX_SCOPES: usize = 64;
/// Bounds the names visited, which a count of nodes does not: a node may have any number.
const MAX_WORK: u64 = 40 * MAX_NODES;

pub struct Imported {
    pub graph: Graph,
    pub origins: Vec<Origin>,
    /// Leaves out the inputs that have an initializer.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

/// Expands `model`. `free_dimensions` fixes the inputs' dimensions of those names.
pub fn import(model: &Model, files: &Files, free_dimensions: &[(String, usize)]) -> Result<Imported> {
    let definitions = Definitions::new(model);
    definitions.survey()?;
    ensure!(!model.graph.outputs.is_empty(), "the model has no outputs");
    for (location, file) in files {
        onnx::check_external_file(location, &**file).map_err(|error| error!("{error}"))?;
    }
    let mut importer = Importer::new(definitions, files);
    let (mut inputs, mut arguments) = (Vec::new(), Vec::new());
    for info in parameters(&model.graph) {
        let (port, fact) =
            ports::input(info, free_dimensions).map_err(|error| error!("input \"{}\": {error}", info.name))?;
        inputs.push(port);
        arguments.push(importer.builder().input(fact));
    }
    let results = importer.inline(&model.graph, &arguments)?;
    let graph = std::mem::take(importer.builder()).finish(results);
    let outputs = model.graph.outputs.iter().zip(&graph.outputs);
    let outputs = outputs.map(|(info, &value)| ports::output(info, graph.fact(value), free_dimensions)).collect();
    Ok(Imported { graph, origins: importer.origins, inputs, outputs })
}

/// The inputs that a caller supplies. Old exporters list every initializer as an input too.
pub(crate) fn parameters(graph: &onnx::Graph) -> Vec<&ValueInfo> {
    let initialized: HashSet<&str> = graph.initializers.iter().map(|tensor| tensor.name.as_str()).collect();
    graph.inputs.iter().filter(|input| !initialized.contains(input.name.as_str())).collect()
}

/// The main graph has depth 0.
fn check_depth(depth: usize) -> Result<()> {
    ensure!(
        depth <= MAX_SCOPES,
        "subgraphs and functions nest too deeply or recurse: the nesting limit is {MAX_SCOPES}"
    );
    Ok(())
}

#[derive(Clone, Copy)]
enum Binding<'m> {
    Value(Value),
    /// An initializer that nothing has read yet.
    Stored(&'m onnx::Tensor),
    /// A function's input that its caller left out.
    Absent,
}

/// The names of one graph or one call of a function.
struct Scope<'m> {
    names: HashMap<&'m str, Binding<'m>>,
    /// The frame that its values belong to.
    level: usize,
    /// Set for a function's body, which sees no outer names.
    call: Option<Call<'m>>,
}

struct Call<'m> {
    function: usize,
    attributes: HashMap<&'m str, &'m AttributeValue>,
}

pub(crate) struct Importer<'m> {
    definitions: Definitions<'m>,
    weights: Rc<Weights<'m>>,
    orders: Orders<'m>,
    scopes: Vec<Scope<'m>>,
    /// The graphs being built, the main one first.
    frames: Vec<Frame>,
    origins: Vec<Origin>,
    /// By the node's address.
    origin_indices: HashMap<usize, usize>,
    /// What loops were found to carry, by origin and level.
    carried: HashMap<(usize, usize), Vec<Fact>>,
    /// Whether the last error was an operator's objection to its inputs, and not a fault in the model's structure.
    operator_objected: bool,
    work: u64,
}

impl<'m> Importer<'m> {
    fn new(definitions: Definitions<'m>, files: &'m Files) -> Importer<'m> {
        Importer {
            definitions,
            weights: Rc::new(Weights::new(files)),
            orders: Orders::default(),
            scopes: Vec::new(),
            frames: vec![Frame::default()],
            origins: Vec::new(),
            origin_indices: HashMap::default(),
            carried: HashMap::default(),
            operator_objected: false,
            work: 0,
        }
    }

    /// The frame of the graph being built.
    pub fn level(&self) -> usize {
        self.frames.len() - 1
    }

    pub fn builder(&mut self) -> &mut Builder {
        let level = self.level();
        &mut self.frames[level].builder
    }

    /// Adds `graph`'s nodes to the graph being built, and gives its outputs.
    pub fn inline(&mut self, graph: &'m onnx::Graph, arguments: &[Value]) -> Result<Vec<Value>> {
        let count = parameters(graph).len();
        ensure!(count == arguments.len(), "its subgraph takes {count} inputs, but is given {}", arguments.len());
        let arguments: Vec<_> = arguments.iter().copied().map(Some).collect();
        let results = self.scoped(graph, &arguments, None)?.into_iter().zip(&graph.outputs);
        results.map(|(value, info)| value.ok_or_else(|| error!("output \"{}\" has no value", info.name))).collect()
    }

    fn scoped(
        &mut self,
        graph: &'m onnx::Graph,
        arguments: &[Option<Value>],
        call: Option<Call<'m>>,
    ) -> Result<Vec<Option<Value>>> {
        check_depth(self.scopes.len())?;
        self.spend(graph.initializers.len() + graph.inputs.len() + graph.outputs.len())?;
        let mut names = HashMap::default();
        for tensor in &graph.initializers {
            names.insert(tensor.name.as_str(), Binding::Stored(tensor));
        }
        for (index, info) in parameters(graph).into_iter().enumerate() {
            names.insert(&info.name, arguments.get(index).copied().flatten().map_or(Binding::Absent, Binding::Value));
        }
        self.scopes.push(Scope { names, level: self.level(), call });
        let origin = self.builder().origin;
        let results = self.nodes(graph);
        self.builder().origin = origin;
        self.scopes.pop();
        results
    }

    fn nodes(&mut self, graph: &'m onnx::Graph) -> Result<Vec<Option<Value>>> {
        for &index in &self.orders.of(graph)?.nodes {
            let node = &graph.nodes[index];
            let origin = self.origin(node);
            self.builder().origin = origin;
            self.node(node).map_err(|error| error.within(&self.origins[origin]))?;
        }
        graph.outputs.iter().map(|output| self.look_up(&output.name)).collect()
    }

    /// An unnamed node goes by its first output's name, which a model viewer can find.
    fn origin(&mut self, node: &onnx::Node) -> usize {
        *self.origin_indices.entry(std::ptr::from_ref(node).addr()).or_insert_with(|| {
            let name = [&node.name].into_iter().chain(&node.outputs).find(|name| !name.is_empty());
            self.origins.push(Origin { name: name.cloned().unwrap_or_default(), op_type: node.op_type.clone() });
            self.origins.len() - 1
        })
    }

    fn node(&mut self, node: &'m onnx::Node) -> Result<()> {
        self.spend(1 + node.inputs.len() + node.outputs.len() + node.attributes.len())?;
        let inputs = node.inputs.iter().map(|name| self.look_up(name)).collect::<Result<Vec<_>>>()?;
        let call = self.scopes.iter().rev().find_map(|scope| scope.call.as_ref());
        let attributes = node.attributes.iter().filter_map(|attribute| match (&attribute.value, call) {
            (AttributeValue::Reference(name), Some(call)) => {
                Some((attribute.name.as_str(), *call.attributes.get(name.as_str())?))
            }
            (value, _) => Some((attribute.name.as_str(), value)),
        });
        let attributes: Vec<_> = attributes.collect();
        let results = match self.definitions.meaning(node, call.map(|call| call.function))? {
            Some(Meaning::Builtin(row, opset)) => {
                let context = Node::new(opset, inputs, &node.outputs, attributes, self.weights.clone());
                self.expand(&row.expand, &context)?.into_iter().map(Some).collect()
            }
            Some(Meaning::Function(index, function)) => {
                let most = function.body.inputs.len();
                ensure!(inputs.len() <= most, "the function takes {most} inputs, not {}", inputs.len());
                self.spend(function.defaults.len())?;
                let defaults = function.defaults.iter().map(|default| (default.name.as_str(), &default.value));
                let call = Call { function: index, attributes: defaults.chain(attributes).collect() };
                self.scoped(&function.body, &inputs, Some(call))?
            }
            None => bail!("the operator is not supported"),
        };
        let innermost = self.scopes.len() - 1;
        for (index, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let Some(result) = results.get(index) else { bail!("output {index}, \"{name}\", is not supported") };
            self.scopes[innermost].names.insert(name, result.map_or(Binding::Absent, Binding::Value));
        }
        Ok(())
    }

    fn expand(&mut self, expand: &Expand, node: &Node<'m>) -> Result<Vec<Value>> {
        let results = match expand {
            Expand::One(expand) => expand(node, self.builder()).map(|result| vec![result]),
            Expand::Many(expand) => expand(node, self.builder()),
            Expand::Nested(expand) => Ok(expand(node, self)?),
        };
        self.operator_objected = results.is_err();
        let results = results?;
        node.check_all_read()?;
        Ok(results)
    }

    /// `None` for an optional input that is left out.
    fn look_up(&mut self, name: &'m str) -> Result<Option<Value>> {
        if name.is_empty() {
            return Ok(None);
        }
        for scope in self.scopes.iter_mut().rev() {
            let value = match scope.names.get(name).copied() {
                Some(Binding::Value(value)) => value,
                Some(Binding::Stored(stored)) => {
                    let value = self.frames[scope.level].builder.constant(self.weights.read(stored)?);
                    scope.names.insert(name, Binding::Value(value));
                    value
                }
                Some(Binding::Absent) => return Ok(None),
                None if scope.call.is_some() => break,
                None => continue,
            };
            let level = scope.level;
            return Ok(Some(self.capture(level, value)));
        }
        bail!("value \"{name}\" is not defined: it is no input, initializer or output of a node")
    }

    fn spend(&mut self, work: usize) -> Result<()> {
        self.work += work as u64;
        ensure!(self.work <= MAX_WORK, "the model is too large: the limit is {MAX_WORK} uses of names, once expanded");
        Ok(())
    }
}
