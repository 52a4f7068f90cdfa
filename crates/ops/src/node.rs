//! A node as its operator's function sees it.
//!
//! It remembers what the function asked for. An attribute or a trailing input that it never asked for might have
//! changed the result, so that is an error. Read attributes unconditionally: exporters write defaults out.

use crate::weights::Weights;
use std::cell::Cell;
use std::rc::Rc;
use weft_graph::{DType, Result, Tensor, Value, bail, ensure, error};
use weft_onnx::{AttributeValue, Graph, Type};

pub(crate) struct Node<'m> {
    /// The version that the model imports of the operator's domain.
    pub opset: i64,
    inputs: Vec<Option<Value>>,
    inputs_asked: Cell<usize>,
    outputs: &'m [String],
    attributes: Vec<(&'m str, &'m AttributeValue, Cell<bool>)>,
    weights: Rc<Weights<'m>>,
}

impl<'m> Node<'m> {
    pub fn new(
        opset: i64,
        inputs: Vec<Option<Value>>,
        outputs: &'m [String],
        attributes: Vec<(&'m str, &'m AttributeValue)>,
        weights: Rc<Weights<'m>>,
    ) -> Node<'m> {
        let attributes = attributes.into_iter().map(|(name, value)| (name, value, Cell::new(false))).collect();
        Node { opset, inputs, inputs_asked: Cell::new(0), outputs, attributes, weights }
    }

    pub fn input(&self, index: usize) -> Result<Value> {
        self.optional(index).ok_or_else(|| error!("input {index} is missing"))
    }

    pub fn optional(&self, index: usize) -> Option<Value> {
        self.inputs_asked.set(self.inputs_asked.get().max(index + 1));
        *self.inputs.get(index)?
    }

    /// The first `N` inputs: `let [x, w] = node.inputs()?`.
    pub fn inputs<const N: usize>(&self) -> Result<[Value; N]> {
        let mut inputs = [Value(0); N];
        for (index, input) in inputs.iter_mut().enumerate() {
            *input = self.input(index)?;
        }
        Ok(inputs)
    }

    /// The inputs from `first` on, of which there may be none.
    pub fn variadic(&self, first: usize) -> Result<Vec<Value>> {
        (first..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// Counts the outputs that are left out, too.
    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    pub fn wants(&self, output: usize) -> bool {
        self.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    fn find(&self, name: &str) -> Option<&'m AttributeValue> {
        let (_, value, read) = self.attributes.iter().find(|attribute| attribute.0 == name)?;
        read.set(true);
        Some(value)
    }

    pub fn maybe<T: Attribute<'m>>(&self, name: &str) -> Result<Option<T>> {
        let convert = |value| T::convert(value).ok_or_else(|| mismatch(name, T::EXPECTED, value));
        self.find(name).map(convert).transpose()
    }

    pub fn get<T: Attribute<'m>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.maybe(name)?.unwrap_or(default))
    }

    pub fn required<T: Attribute<'m>>(&self, name: &str) -> Result<T> {
        self.maybe(name)?.ok_or_else(|| error!("attribute \"{name}\" is missing"))
    }

    /// A string attribute that names one of `choices`. The first is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let names: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
        Ok(choices[self.position(name, &names)?].1)
    }

    fn position(&self, name: &str, names: &[&str]) -> Result<usize> {
        let given = self.get(name, names[0])?;
        let position = names.iter().position(|&known| known == given);
        position.ok_or_else(|| error!("attribute \"{name}\" is \"{given}\", but must be one of {}", names.join(", ")))
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        self.maybe(name)?.map(|tensor| self.weights.read(tensor)).transpose()
    }

    /// Accepts attributes that cannot change the result.
    pub fn ignore(&self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.find(name));
    }

    pub fn check_all_read(&self) -> Result<()> {
        // The first opsets hinted at memory reuse with this. Tools mark their own notes with two underscores.
        let is_note = |name: &str| name == "consumed_inputs" || name.starts_with("__");
        if let Some((name, ..)) = self.attributes.iter().find(|(name, _, read)| !read.get() && !is_note(name)) {
            bail!("attribute \"{name}\" is not supported, or is given twice");
        }
        let given = self.inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        ensure!(given <= self.inputs_asked.get(), "input {} is not supported", given - 1);
        Ok(())
    }
}

fn mismatch(name: &str, expected: &str, value: &AttributeValue) -> weft_graph::Error {
    match value {
        AttributeValue::Int(value) => error!("attribute \"{name}\" must be {expected}, not {value}"),
        _ => error!("attribute \"{name}\" must be {expected}"),
    }
}

/// A type that an attribute can be read as.
pub(crate) trait Attribute<'m>: Sized {
    const EXPECTED: &'static str;
    fn convert(value: &'m AttributeValue) -> Option<Self>;
}

macro_rules! attributes {
    ($($target:ty, $expected:literal { $($pattern:pat => $result:expr),+ })*) => {$(
        impl<'m> Attribute<'m> for $target {
            const EXPECTED: &'static str = $expected;
            fn convert(value: &'m AttributeValue) -> Option<Self> {
                use AttributeValue as Given;
                match value {
                    $($pattern => Some($result),)+
                    _ => None,
                }
            }
        }
    )*};
}

/// Sizes stop where a 32-bit `usize` can still add two of them.
fn size(value: i64) -> Option<usize> {
    i32::try_from(value).ok()?.try_into().ok()
}

attributes! {
    i64, "an integer" { Given::Int(value) => *value }
    bool, "0 or 1" { Given::Int(value) => *value != 0 }
    usize, "an integer from 0 to 2147483647" { Given::Int(value) => size(*value)? }
    DType, "a supported data type" { Given::Int(code) => DType::from_onnx(*code)? }
    // A Python script that writes `alpha=1` saves an integer.
    f32, "a float" { Given::Float(value) => *value, Given::Int(value) => *value as f32 }
    &'m str, "a string" { Given::String(value) => value.as_str() }
    &'m [i64], "a list of integers" { Given::Ints(values) => values.as_slice() }
    &'m [f32], "a list of floats" { Given::Floats(values) => values.as_slice() }
    &'m [String], "a list of strings" { Given::Strings(values) => values.as_slice() }
    Vec<usize>, "a list of integers from 0 to 2147483647" {
        Given::Ints(values) => values.iter().map(|&value| size(value)).collect::<Option<_>>()?
    }
    &'m weft_onnx::Tensor, "a tensor" { Given::Tensor(tensor) => &**tensor }
    &'m Graph, "a graph" { Given::Graph(graph) => &**graph }
    &'m Type, "a type" { Given::Type(declared) => declared }
}
