//! Plays a recipe to an `MLGraphBuilder`, and finds the steps at fault when the browser rejects it.

use super::bindings::{Builder, descriptor, get, list, set, settled, shape_of};
use super::context::{Context, Owned};
use crate::recipe::{Arg, Call, Constant, Form, Operand, Recipe, RecipeNode, Source};
use js_sys::{Array, Object};
use std::ops::Range;
use wasm_bindgen::prelude::*;
use weft_graph::{DType, Identity, Result, ensure};

/// Smaller constants are not worth a tensor of their own.
const LEAST_SHARED_BYTES: usize = 1 << 14;

/// The name of an input or an output of a graph.
pub fn name(operand: Operand) -> String {
    operand.0.to_string()
}

/// Weights that are on the context once, for all the graphs of a segment.
#[derive(Default)]
pub struct SharedConstants(Vec<(Key, Owned)>);

type Key = (Identity, Form, DType, Vec<usize>);

fn key(constant: &Constant, step: &RecipeNode) -> Key {
    (constant.tensor.identity(), constant.form.clone(), step.dtype, step.shape.to_vec())
}

impl SharedConstants {
    fn find(&self, key: &Key) -> Option<&Owned> {
        self.0.iter().find(|(known, _)| known == key).map(|(_, tensor)| tensor)
    }

    /// Adds the `weights` that the `needed` steps read, where the browser has constant tensors.
    pub async fn extend(
        &mut self,
        context: &Context,
        recipe: &Recipe,
        needed: &[bool],
        weights: &[Identity],
    ) -> Result<()> {
        for (step, _) in recipe.steps.iter().zip(needed).filter(|(_, needed)| **needed) {
            let Source::Constant(constant) = &step.source else { continue };
            let key = key(constant, step);
            let is_large = constant.tensor.bytes().len() >= LEAST_SHARED_BYTES;
            if !context.has_constant_tensors.get()
                || !is_large
                || !weights.contains(&key.0)
                || self.find(&key).is_some()
            {
                continue;
            }
            let making = context.raw.create_constant_tensor(
                &descriptor(step.dtype, &step.shape),
                constant.handed_over(step.dtype)?.bytes(),
            );
            match settled(making).await {
                Ok(tensor) => self.0.push((key, Owned(tensor.unchecked_into()))),
                Err(_) => context.has_constant_tensors.set(false),
            }
        }
        Ok(())
    }
}

pub struct GraphCompiler<'a> {
    pub context: &'a Context,
    pub recipe: &'a Recipe,
    pub shared: &'a SharedConstants,
}

impl GraphCompiler<'_> {
    /// The graph that computes `outputs` by the `chosen` steps, which are in order. What else they read is an input.
    pub async fn build(&self, chosen: &[usize], outputs: &[Operand]) -> Result<Owned> {
        let builder = self.context.checked(Builder::new(&self.context.raw))?;
        let mut made = vec![JsValue::UNDEFINED; self.recipe.steps.len()];
        for &index in chosen {
            let step = &self.recipe.steps[index];
            for operand in step.operands() {
                if made[operand.0].is_undefined() {
                    made[operand.0] = self.leaf(&builder, operand)?;
                }
            }
            made[index] = match &step.source {
                Source::Call(call) => self.call(&builder, call, step, &made)?,
                Source::Item(call, position) => made[call.0].unchecked_ref::<Array>().get(*position),
                _ => JsValue::UNDEFINED,
            };
        }
        let named = Object::new();
        outputs.iter().for_each(|&output| set(&named, &name(output), &made[output.0]));
        Ok(Owned(self.context.checked(settled(builder.build(&named)).await)?.unchecked_into()))
    }

    fn leaf(&self, builder: &Builder, operand: Operand) -> Result<JsValue> {
        let step = self.recipe.step(operand);
        let descriptor = descriptor(step.dtype, &step.shape);
        self.context.checked(match &step.source {
            Source::Constant(constant) => match self.shared.find(&key(constant, step)) {
                Some(tensor) => builder.call("constant", &Array::of1(&tensor.0)),
                None => builder.constant(&descriptor, constant.handed_over(step.dtype)?.bytes()),
            },
            _ => builder.call("input", &Array::of2(&name(operand).into(), &descriptor)),
        })
    }

    fn call(&self, builder: &Builder, call: &Call, step: &RecipeNode, made: &[JsValue]) -> Result<JsValue> {
        let array = |items: &mut dyn Iterator<Item = JsValue>| items.collect::<Array>();
        let value = |arg: &Arg| match arg {
            Arg::Operand(operand) => made[operand.0].clone(),
            Arg::Operands(operands) => array(&mut operands.iter().map(|operand| made[operand.0].clone())).into(),
            Arg::Number(number) => (*number).into(),
            Arg::Sizes(sizes) => list(sizes),
            Arg::Word(word) => (*word).into(),
            Arg::Words(words) => array(&mut words.iter().map(|&word| word.into())).into(),
            Arg::Flag(flag) => (*flag).into(),
        };
        let (args, options) = (array(&mut call.args.iter().map(|(_, arg)| value(arg))), Object::new());
        call.options.iter().for_each(|(name, arg)| set(&options, name, &value(arg)));
        args.push(&options);
        let result = self.context.checked(builder.call(call.op, &args))?;
        // A browser that reads an option another way would otherwise give a wrong value without a word.
        let shape = shape_of(&result);
        ensure!(
            result.is_array() || shape == *step.shape && get(&result, "dataType") == step.dtype.name(),
            "{} gave shape {shape:?}, where {} {:?} was due",
            call.op,
            step.dtype,
            &*step.shape
        );
        Ok(result)
    }

    /// The origins that the browser rejects among `steps`, which do not build together, each with its reason.
    /// Halving finds each in a number of builds that grows as the logarithm of the graph's size.
    pub async fn culprits(&self, steps: &[usize], reason: String) -> Vec<(usize, String)> {
        let mut culprits = Vec::new();
        let mut failing: Vec<(Range<usize>, String)> = vec![(0..steps.len(), reason)];
        while let Some((range, reason)) = failing.pop().filter(|_| !self.context.is_lost()) {
            let origin = |at: usize| self.recipe.steps[steps[at]].origin;
            let cuts = (range.start + 1..range.end).filter(|&at| origin(at) != origin(at - 1));
            let pending = failing.len();
            if let Some(cut) = cuts.min_by_key(|at| at.abs_diff((range.start + range.end) / 2)) {
                for half in [range.start..cut, cut..range.end] {
                    if let Err(reason) = self.build_alone(&steps[half.clone()]).await {
                        failing.push((half, reason.to_string()));
                    }
                }
            }
            // One node is at fault, or else these only fail together.
            if failing.len() == pending {
                culprits.extend(range.map(|at| (origin(at), format!("the browser rejected it: {reason}"))));
            }
        }
        culprits
    }

    async fn build_alone(&self, steps: &[usize]) -> Result<Owned> {
        let mut is_read = vec![false; self.recipe.steps.len()];
        steps
            .iter()
            .for_each(|&step| self.recipe.steps[step].operands().iter().for_each(|read| is_read[read.0] = true));
        let outputs: Vec<Operand> = steps.iter().filter(|&&step| !is_read[step]).map(|&step| Operand(step)).collect();
        self.build(steps, &outputs).await
    }
}
