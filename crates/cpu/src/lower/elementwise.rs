//! `Map`, as a step of its own or as the epilogue of the step before it.

use super::Lowering;
use crate::planner::Task;
use crate::split::{Grain, Part};
use weft_graph::{DType, Expr, Node, Prim, Result, Term, ensure};
use weft_kernels::lanes::GRANULE;
use weft_kernels::map::Map;
use weft_kernels::program::Program;
use weft_kernels::view::{Place, View, pick};

/// Called by a kernel on each finished stretch of its output, with the number of the stretch's first element.
pub type Finish<'a> = &'a mut dyn FnMut(&mut [f32], usize);

type Producer = dyn Fn(Part, Finish) + Sync;

impl Lowering<'_> {
    fn program(&self, node: &Node) -> Option<Program> {
        let Prim::Map(expr) = &node.prim else { return None };
        Program::new(expr, &node.inputs.iter().map(|&input| self.fact(input).dtype).collect::<Vec<_>>())
    }

    pub(super) fn map(&mut self, node: &Node, shape: &[usize]) -> Result<Option<View>> {
        let Some(program) = self.program(node) else { return Ok(None) };
        let views: Vec<View> = node.inputs.iter().map(|&input| self.view(input)).collect();
        self.mapped(program, &views, shape).map(Some)
    }

    /// `x` in another type. Both must have a lane.
    pub(super) fn cast(&mut self, x: &View, to: DType) -> Result<View> {
        if x.dtype == to {
            return Ok(x.clone());
        }
        // No program takes floats straight to the narrowest integers.
        if x.dtype.is_float() && to.is_integer() && to.bits() < 8 {
            let ints = self.cast(x, DType::I32)?;
            return self.cast(&ints, to);
        }
        let program = Program::new(&Expr::single(Term::Cast { of: 0, to, saturate: true }), &[x.dtype]);
        self.mapped(program.expect("both types have a lane"), std::slice::from_ref(x), &x.shape)
    }

    fn mapped(&mut self, program: Program, views: &[View], shape: &[usize]) -> Result<View> {
        // The output takes the layout of the first of the largest inputs.
        let leader = views.iter().rev().max_by_key(|view| view.count()).unwrap_or(&views[0]);
        let order = leader.broadcast(shape).memory_order();
        let laid_out = |(read, view): (usize, &View)| (Some(read), view.broadcast(shape).permuted(&order));
        let (dtype, divides, stored) = (program.dtype, program.divides(), pick(shape, &order));
        let map = Map::new(program, &views.iter().enumerate().map(laid_out).collect::<Vec<_>>());
        let reads: Vec<Place> = views.iter().map(|view| view.place).collect();
        let flops = map.flops_each() * shape.iter().product::<usize>() as f64;
        let task = Task { scratch: map.scratch(), flops, ..Task::new("map", &reads, dtype, &stored) };
        if divides {
            // A step that threads share cannot fail.
            let count = shape.iter().product();
            let checked = self.planner.step(task, move |io| {
                ensure!(map.run(io.reads, io.output, io.scratch, 0..count), "integer division by zero");
                Ok(())
            })?;
            return Ok(checked.unpermuted(&order));
        }
        let kernel = move |part: Part| _ = map.run(part.reads, part.output, part.scratch, part.range);
        let grain = Grain { unit: 2 * GRANULE, efficient_units: 2048 };
        Ok(self.planner.shared_step(task, grain, Box::new(kernel))?.unpermuted(&order))
    }

    /// Adds a step whose output, of `task.shape`, is stored with its axes in `order`. If a `Map` is waiting to follow it
    /// and can work in place, the step runs that too.
    pub(super) fn produce(&mut self, task: Task, order: &[usize], grain: Grain, kernel: Box<Producer>) -> Result<View> {
        let (stored, mut reads) = (pick(task.shape, order), task.reads.to_vec());
        let epilogue = self.epilogue(&task, order, &mut reads);
        let dtype = if epilogue.is_some() { DType::F32 } else { task.dtype };
        let own_scratch = task.scratch;
        let scratch = own_scratch.saturating_add(epilogue.as_ref().map_or(0, Map::scratch));
        let with_epilogue = move |part: Part| {
            let (reads, (scratch, spare)) = (part.reads, part.scratch.split_at_mut(own_scratch));
            kernel(Part { scratch, ..part }, &mut |floats, first| {
                if let Some(map) = &epilogue {
                    let range = first..first + floats.len();
                    map.run(reads, bytemuck::must_cast_slice_mut(floats), spare, range);
                }
            });
        };
        let task = Task { reads: &reads, shape: &stored, dtype, scratch, ..task };
        Ok(self.planner.shared_step(task, grain, Box::new(with_epilogue))?.unpermuted(order))
    }

    fn epilogue(&mut self, task: &Task, order: &[usize], reads: &mut Vec<Place>) -> Option<Map> {
        let (follower, produced) = self.follower?;
        let program = self.program(follower).filter(|program| program.dtype == DType::F32 && !program.divides())?;
        if self.shape(follower.outputs[0]) != task.shape {
            return None;
        }
        let mut operands = Vec::new();
        for &input in &follower.inputs {
            operands.push(if input == produced {
                (None, View::dense(reads[0], task.dtype, &pick(task.shape, order)))
            } else {
                let view = self.view(input);
                reads.push(view.place);
                (Some(reads.len() - 1), view.broadcast(task.shape).permuted(order))
            });
        }
        self.follower = None;
        Some(Map::new(program, &operands))
    }
}

/// The order that leaves axes as they are.
pub fn natural(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}
