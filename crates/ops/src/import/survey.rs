//! Finds what each operator means, and looks over the whole model before any weight is read: every unsupported
//! operator is reported at once, and a model that would expand past the limits is refused without expanding it.

use super::{MAX_NODES, check_depth};
use crate::table::{self, LATEST_OPSET, Operator};
use weft_graph::hash::{HashMap, HashSet};
use weft_graph::{Result, bail, ensure};
use weft_onnx::{AttributeValue, Function, Graph, Model, Node, Opset};

pub(super) enum Meaning<'m> {
    /// With the opset in force.
    Builtin(&'static Operator, i64),
    Function(usize, &'m Function),
}

pub(super) struct Definitions<'m> {
    model: &'m Model,
    functions: HashMap<[&'m str; 3], usize>,
    opsets: HashMap<&'m str, i64>,
    function_opsets: Vec<HashMap<&'m str, i64>>,
}

/// A domain that is imported twice has the higher version.
fn versions(opsets: &[Opset]) -> HashMap<&str, i64> {
    let mut versions = HashMap::default();
    for opset in opsets {
        let version = versions.entry(opset.domain.as_str()).or_insert(opset.version);
        *version = opset.version.max(*version);
    }
    versions
}

impl<'m> Definitions<'m> {
    pub fn new(model: &'m Model) -> Definitions<'m> {
        let key = |function: &'m Function| [&function.domain, &function.name, &function.overload].map(String::as_str);
        Definitions {
            model,
            functions: model.functions.iter().map(key).zip(0..).collect(),
            opsets: versions(&model.opsets),
            function_opsets: model.functions.iter().map(|function| versions(&function.opsets)).collect(),
        }
    }

    /// Tools that add a custom operator often forget to import its domain, which then has its first version.
    fn opset(&self, domain: &str, function: Option<usize>) -> Result<i64> {
        let own = function.and_then(|function| self.function_opsets[function].get(domain));
        match own.or(self.opsets.get(domain)) {
            None if domain.is_empty() => bail!("the model imports no version of ai.onnx; the file may be truncated"),
            Some(&version) if domain.is_empty() && version > LATEST_OPSET => {
                bail!("the model uses opset {version}, and the newest supported is {LATEST_OPSET}")
            }
            version => Ok(version.copied().unwrap_or(1)),
        }
    }

    /// What `node` means inside `function`, or in the main graph. A built-in operator wins over a function of the
    /// same name, which exporters include as a fallback.
    pub fn meaning(&self, node: &'m Node, function: Option<usize>) -> Result<Option<Meaning<'m>>> {
        let opset = self.opset(&node.domain, function)?;
        let builtin = table::find(&node.domain, &node.op_type, opset).filter(|_| node.overload.is_empty());
        Ok(builtin.map(|row| Meaning::Builtin(row, opset)).or_else(|| {
            let index = *self.functions.get(&[&node.domain, &node.op_type, &node.overload].map(String::as_str))?;
            Some(Meaning::Function(index, &self.model.functions[index]))
        }))
    }

    pub fn survey(&self) -> Result<()> {
        let sizes = vec![None; self.model.functions.len()];
        let mut survey = Survey { definitions: self, sizes, unsupported: Vec::new(), seen: HashSet::default() };
        let nodes = survey.count(&self.model.graph, None, 0)?;
        if !survey.unsupported.is_empty() {
            let names: Vec<String> = survey.unsupported.iter().copied().map(describe).collect();
            let plural = if names.len() > 1 { "s" } else { "" };
            bail!("unsupported operator{plural}: {}", names.join(", "));
        }
        ensure!(nodes <= MAX_NODES, "the model is too large: it has {nodes} nodes, and the limit is {MAX_NODES}");
        Ok(())
    }
}

fn describe(node: &Node) -> String {
    let dot = if node.domain.is_empty() { "" } else { "." };
    let first = table::rows(&node.domain, &node.op_type).map(|row| row.since).min();
    let version = first.map(|first| format!(" before opset {first}")).unwrap_or_default();
    let place = if node.name.is_empty() { String::new() } else { format!(" (node \"{}\")", node.name) };
    format!("{}{dot}{}{version}{place}", node.domain, node.op_type)
}

struct Survey<'a, 'm> {
    definitions: &'a Definitions<'m>,
    /// Each function's number of nodes once expanded.
    sizes: Vec<Option<u64>>,
    /// The first node of each kind.
    unsupported: Vec<&'m Node>,
    seen: HashSet<[&'m str; 2]>,
}

impl<'m> Survey<'_, 'm> {
    fn count(&mut self, graph: &'m Graph, function: Option<usize>, depth: usize) -> Result<u64> {
        check_depth(depth)?;
        let mut total = graph.nodes.len() as u64;
        for node in &graph.nodes {
            match self.definitions.meaning(node, function)? {
                Some(Meaning::Builtin(..)) => {}
                Some(Meaning::Function(index, called)) => {
                    let size =
                        self.sizes[index].map_or_else(|| self.count(&called.body, Some(index), depth + 1), Ok)?;
                    self.sizes[index] = Some(size);
                    total = total.saturating_add(size);
                }
                None => self.unsupported.extend(self.seen.insert([&node.domain, &node.op_type]).then_some(node)),
            }
            for attribute in &node.attributes {
                if let AttributeValue::Graph(body) = &attribute.value {
                    total = total.saturating_add(self.count(body, function, depth + 1)?);
                }
            }
        }
        Ok(total)
    }
}
