//! A backend that plans as the real one does and validates the WGSL, but computes on the CPU.

use crate::drafts::{plain, seeds};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use weft_graph::{Attempt, Backend, Context, Datum, DeviceSegment, DeviceTensor, Graph, LocalFuture, Node, Operand};
use weft_graph::{Origin, Plans, Result, Want};
use weft_webgpu::{Abilities, Plan, Recipe, Weight, declines, take_weights};

#[derive(Clone)]
struct Rehearsal {
    abilities: Abilities,
    seen: Rc<RefCell<HashSet<Recipe>>>,
}

struct Segment {
    backend: Rehearsal,
    whole: Graph,
    stripped: Graph,
    weights: Vec<Option<Weight>>,
}

fn validate(recipe: &Recipe) {
    let text = recipe.text();
    // naga has the subgroup functions, but not yet the directives that go with them.
    let text = text.replace("enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n", "");
    let module = naga::front::wgsl::parse_str(&text).unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
    if let Err(error) = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module) {
        panic!("{}", error.emit_to_string(&text));
    }
}

impl Backend for Rehearsal {
    fn name(&self) -> &'static str {
        "rehearsal"
    }

    fn declines(&self, node: &Node, graph: &Graph, _: &Origin) -> Option<String> {
        declines(node, graph)
    }

    fn compile(&self, whole: Graph, _: Context) -> Attempt<Box<dyn DeviceSegment>> {
        let mut stripped = whole.clone();
        let weights = take_weights(&mut stripped, &self.abilities, |_, _, tensor, how| how.arrange(tensor).map(drop))?;
        Ok(Box::new(Segment { backend: self.clone(), whole, stripped, weights }))
    }

    fn holds(&self, _: &dyn DeviceTensor) -> bool {
        false
    }

    fn store<'a>(
        &'a self,
        _: &'a Datum,
        _: Option<Rc<dyn DeviceTensor>>,
    ) -> LocalFuture<'a, Result<Rc<dyn DeviceTensor>>> {
        unreachable!("nothing is asked to stay on the device")
    }

    fn lost(&self) -> Option<String> {
        None
    }

    fn recover(&self) -> LocalFuture<'_, Result<()>> {
        unreachable!("it is never lost")
    }
}

impl DeviceSegment for Segment {
    fn prepare<'a>(&'a mut self, _: Context<'a>) -> LocalFuture<'a, Attempt<()>> {
        Box::pin(async { Ok(()) })
    }

    fn run<'a>(
        &'a mut self,
        inputs: &'a [Datum],
        wants: &'a [Want],
        context: Context<'a>,
    ) -> LocalFuture<'a, Attempt<Vec<Option<Datum>>>> {
        Box::pin(async move {
            let wanted: Vec<bool> = wants.iter().map(Want::is_wanted).collect();
            let mut plans = Plans::new(&self.stripped);
            let plan = plans.get(&self.stripped, inputs, &wanted, context, |specialized| {
                Ok(Plan::new(&self.stripped, &specialized, &self.weights, &wanted, &self.backend.abilities, context))
            })?;
            for dispatch in &plan.as_ref().map_err(Clone::clone)?.dispatches {
                if self.backend.seen.borrow_mut().insert(dispatch.recipe.clone()) {
                    validate(&dispatch.recipe);
                }
            }
            let mut needed = Graph { outputs: self.whole.wanted_outputs(&wanted), ..self.whole.clone() };
            needed.prune();
            let mut results =
                plain::run(&needed, inputs.iter().filter_map(Operand::host).cloned().collect())?.into_iter();
            Ok(wanted.iter().map(|&wanted| wanted.then(|| results.next().map(Datum::Host)).flatten()).collect())
        })
    }
}

#[test]
fn every_kernel_is_valid_wgsl_with_and_without_each_feature() {
    // Unoptimised, naga takes a large frame for each `else if`, and a tensor in many pieces has many.
    std::thread::Builder::new().stack_size(64 << 20).spawn(rehearse).unwrap().join().unwrap();
}

fn rehearse() {
    let seen = Rc::new(RefCell::new(HashSet::new()));
    for seed in 0..seeds(160, 2000) {
        let has = |bit: u64| (seed / 2) >> bit & 1 == 0;
        let features =
            Abilities { has_f16: has(0), has_subgroups: has(1), has_packed_dot: has(2), ..Default::default() };
        // Small bindings make ordinary tensors come in pieces.
        let (piece, bindings) = if has(4) { (features.piece, 8) } else { (1024, 64) };
        let abilities = Abilities { channels_last: has(3), piece, bindings, ..features };
        assert_eq!(pollster::block_on(crate::fault(seed, Rc::new(Rehearsal { abilities, seen: seen.clone() }))), None);
    }
    let kernels: HashSet<&str> = seen.borrow().iter().map(Recipe::name).collect();
    assert_eq!(kernels.len(), 12, "the graphs used only {kernels:?}");
}
