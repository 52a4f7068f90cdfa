//! A backend that plans as the real one does and validates the WGSL, but computes on the CPU.

use crate::drafts::{plain, seeds};
use crate::tiles::{KINDS, TILES};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use weft_graph::{Attempt, Backend, Context, Datum, DeviceSegment, DeviceTensor, Graph, LocalFuture, Node, Operand};
use weft_graph::{DType, Fault, Origin, Result, Want};
use weft_webgpu::{
    Abilities, Choices, Home, Plan, Planner, Recipe, Tactics, Tuning, Weight, declines, find_growths, take_weights,
};

#[derive(Clone)]
struct Rehearsal {
    abilities: Abilities,
    tuning: Tuning,
    seen: Rc<RefCell<HashSet<Recipe>>>,
    /// How many shaders a new plan took from the one before.
    replayed: Rc<Cell<usize>>,
}

struct Segment {
    backend: Rehearsal,
    whole: Graph,
    weights: Vec<Option<Weight>>,
    planner: Planner<Rc<Plan>>,
    previous: Option<Rc<Plan>>,
}

fn assert_same(plan: &Plan, fresh: &Plan) {
    let dispatches = |plan: &Plan| {
        let each = plan.dispatches.iter();
        Vec::from_iter(each.map(|it| (it.shader.recipe.clone(), it.shader.buffers.clone(), it.groups, it.origin)))
    };
    let buffers = |plan: &Plan| {
        let contents = |home: &Home| match home {
            Home::Constant(tensor) | Home::Derived(tensor) => tensor.bytes().to_vec(),
            _ => Vec::new(),
        };
        Vec::from_iter(plan.buffers.iter().map(|it| (std::mem::discriminant(&it.home), it.bytes, contents(&it.home))))
    };
    assert!(dispatches(plan) == dispatches(fresh), "a replayed plan has other dispatches");
    assert_eq!((buffers(plan), &plan.uniforms, &plan.scratch), (buffers(fresh), &fresh.uniforms, &fresh.scratch));
}

fn validate(recipe: &Recipe, abilities: &Abilities) {
    let text = recipe.text();
    // Firefox translates with naga, but an older one.
    assert!(!text.contains("bitcast<vec2<f16>>") && !text.contains("bitcast<u32>(vec2<f16>"), "{text}");
    let module = naga::front::wgsl::parse_str(&text).unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
    if let Err(error) = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module) {
        panic!("{}", error.emit_to_string(&text));
    }
    let shared = module.global_variables.iter().filter(|(_, variable)| variable.space == naga::AddressSpace::WorkGroup);
    let bytes = shared.map(|(_, variable)| module.types[variable.ty].inner.size(module.to_ctx()).next_multiple_of(16));
    assert!(bytes.sum::<u32>() as usize <= abilities.workgroup_bytes, "{text}");
    assert!(module.entry_points[0].workgroup_size[0] as usize <= abilities.threads, "{text}");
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
        let planner = Planner::new(stripped, weights.clone(), self.abilities);
        Ok(Box::new(Segment { backend: self.clone(), whole, weights, planner, previous: None }))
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
            let Rehearsal { abilities, tuning, seen, replayed } = &self.backend;
            let mut fresh = Planner::new(self.planner.graph.clone(), self.weights.clone(), *abilities);
            let (choices, growths) = (&Choices::default(), &find_growths(&fresh.graph));
            let [plan, fresh] = [&mut self.planner, &mut fresh].map(|planner| {
                let tactics = Tactics { tuning: *tuning, choices, is_cautious: false, growths };
                planner.get(inputs, &wanted, tactics, context, &Rc::new).cloned()
            });
            let plan = plan?;
            if !plan.refusals.is_empty() {
                return Err(Fault::DeclinedEach(plan.refusals.clone()));
            }
            assert_same(&plan, &*fresh?);
            if let Some(previous) = self.previous.replace(plan.clone()).filter(|previous| !Rc::ptr_eq(previous, &plan))
            {
                let pairs = previous.dispatches.iter().zip(&plan.dispatches);
                replayed.set(replayed.get() + pairs.filter(|(old, new)| Rc::ptr_eq(&old.shader, &new.shader)).count());
            }
            for dispatch in &plan.dispatches {
                if seen.borrow_mut().insert(dispatch.shader.recipe.clone()) {
                    validate(&dispatch.shader.recipe, abilities);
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

/// A device with the features whose bits of `number` are clear.
fn abilities(number: u64) -> Abilities {
    let (has, least) = (|bit: u64| number >> bit & 1 == 0, Abilities::default());
    let (threads, workgroup_bytes) = if has(1) { (256, 32768) } else { (least.threads, least.workgroup_bytes) };
    // Small bindings make ordinary tensors come in pieces.
    let (piece, bindings) = if has(4) { (least.piece, 8) } else { (1024, 64) };
    let (has_f16, has_packed_dot, has_fast_dot, channels_last) = (has(0), has(2), has(2), has(3));
    Abilities {
        has_f16,
        has_packed_dot,
        has_fast_dot,
        threads,
        workgroup_bytes,
        piece,
        bindings,
        channels_last,
        ..least
    }
}

fn rehearse() {
    let (seen, replayed) = (Rc::new(RefCell::new(HashSet::new())), Rc::new(Cell::new(0)));
    let backend =
        |abilities, tuning| Rc::new(Rehearsal { abilities, tuning, seen: seen.clone(), replayed: replayed.clone() });
    for seed in 0..seeds(160, 2000) {
        assert_eq!(pollster::block_on(crate::fault(seed, backend(abilities(seed / 2), Tuning::Off))), None);
    }
    // The unoptimised reference evaluation is slow on these, so the quick run takes a sample.
    for number in (0..4 * TILES * KINDS).step_by(seeds(33, 1) as usize) {
        let (tile, kind, device) = (number % TILES, number / TILES % KINDS, number / (TILES * KINDS));
        let (backend, float) =
            (backend(abilities(device as u64), Tuning::Forced(tile)), [DType::F16, DType::F32][device % 2]);
        assert_eq!(pollster::block_on(crate::tile_fault(tile, kind, float, backend)), None);
    }
    assert!(replayed.get() >= 20, "only {} shaders were replayed", replayed.get());
    // The other three need larger tensors, which `tests/webgpu` has.
    let kernels: HashSet<&str> = seen.borrow().iter().map(Recipe::name).collect();
    assert!(kernels.len() >= 18, "the graphs used only {kernels:?}");
}
