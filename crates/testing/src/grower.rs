//! Grows a graph by trying motifs on the values that it has so far.

use crate::drafts::plain::reach;
use crate::drafts::{Draft, ONE, Size, fixed, steady};
use crate::motifs::{elementwise, layout, network, products};
use std::cell::{Cell, RefCell};
use std::ops::Deref;
use weft_graph::{DType, Prim, Tensor, Unary, Value};

/// Larger values are dropped, so that one tolerance suits the whole graph.
const MAX_REACH: f64 = 60.0;

/// Makes a float value from another.
pub type Motif = fn(&Grower, Value) -> Option<Value>;

/// How a motif treats rounding errors.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Adds none.
    Exact,
    /// Adds some, and keeps those in its input small.
    Smooth,
    /// Jumps, so that its input must have none.
    Sharp,
}

const CONTROL: &[(Kind, Motif)] = &[(Kind::Smooth, branch), (Kind::Smooth, repeat)];

pub struct Grower<'a> {
    draft: &'a Draft,
    /// Float values, and whether every evaluation gives each of them bit for bit.
    pool: RefCell<Vec<(Value, bool)>>,
    /// The largest magnitude so far, which rounding errors are in proportion to.
    reach: &'a Cell<f64>,
    /// How many bodies enclose it. A body can have no inputs of its own.
    depth: usize,
}

impl Deref for Grower<'_> {
    type Target = Draft;

    fn deref(&self) -> &Draft {
        self.draft
    }
}

impl Grower<'_> {
    /// The outputs of a new graph, and the largest magnitude in it.
    pub fn graph(draft: &Draft) -> (Vec<Value>, f64) {
        let g = Grower { draft, pool: RefCell::default(), reach: &Cell::new(2.0), depth: 0 };
        let mut sizes: Vec<Size> = (0..g.between(1..=4)).map(|_| g.axis()).collect();
        let longest = g.between(0..=sizes.len() - 1);
        sizes[longest] = if g.one_in(2) { fixed(g.length()) } else { g.size(1..=40) };
        g.pool.borrow_mut().push((g.input(&sizes), true));
        let last = g.grow(g.between(1..=9));
        let others: Vec<Value> = (0..g.between(0..=2)).map(|_| g.pick(&g.pool.borrow()).0).collect();
        ([vec![last], others].concat(), g.reach.get())
    }

    /// Adds about `count` motifs, and gives the last result.
    fn grow(&self, count: usize) -> Value {
        let motifs = [elementwise::MOTIFS, layout::MOTIFS, products::MOTIFS, network::MOTIFS, CONTROL].concat();
        let (last, goal) = (|| *self.pool.borrow().last().unwrap(), self.pool.borrow().len() + count);
        for _ in (0..10 * count).take_while(|_| self.pool.borrow().len() < goal) {
            let (x, is_exact) = if self.one_in(5) { self.pick(&self.pool.borrow()) } else { last() };
            let (kind, motif) = self.pick(&motifs);
            let Some(y) = (is_exact || kind != Kind::Sharp).then(|| motif(self, x)).flatten() else { continue };
            let is_tame = |tensor: &Tensor| tensor.to_floats().unwrap().iter().all(|number| number.abs() <= MAX_REACH);
            if self.tensors(y).iter().all(is_tame) && self.sizes(y).len() <= 6 {
                self.reach.set(self.tensors(y).iter().map(reach).fold(self.reach.get(), f64::max));
                self.pool.borrow_mut().push((y, is_exact && kind == Kind::Exact));
            }
        }
        last().0
    }

    /// A length that is short, or near a multiple of a vector or a tile.
    pub fn length(&self) -> usize {
        match self.between(0..=5) {
            0 => self.between(10..=70),
            1 => self.pick(&[8, 12, 16, 24, 32, 64]),
            _ => self.between(1..=9),
        }
    }

    /// A short axis, which is empty now and then.
    pub fn axis(&self) -> Size {
        match self.between(0..=60) {
            0 => self.size(0..=2),
            1..=12 => ONE,
            13..=36 => self.size(1..=6),
            _ => fixed(self.between(2..=7)),
        }
    }

    pub fn any_axis(&self, x: Value) -> Option<usize> {
        Some(self.between(0..=self.sizes(x).len().checked_sub(1)?))
    }

    /// An axis as a primitive takes it: from the front or from the end.
    pub fn written(&self, x: Value, axis: usize) -> i64 {
        axis as i64 - if self.one_in(2) { self.sizes(x).len() as i64 } else { 0 }
    }

    /// Sizes that broadcast to `sizes`.
    pub fn within(&self, sizes: &[Size]) -> Vec<Size> {
        let kept = &sizes[if self.one_in(2) { 0 } else { self.between(0..=sizes.len()) }..];
        kept.iter().map(|&size| if self.one_in(3) { ONE } else { size }).collect()
    }

    /// New data of these sizes: a constant, an input, or a view of one.
    pub fn operand_of(&self, dtype: DType, sizes: &[Size]) -> Option<Value> {
        let shape: Option<Vec<usize>> = sizes.iter().copied().map(steady).collect();
        if self.depth > 0 || shape.is_some() && self.one_in(2) {
            return Some(self.constant(self.noise(dtype, &shape?, 1.0)));
        }
        match (self.between(0..=4), sizes.len()) {
            (0, rank) => {
                let order = self.shuffled(rank);
                let stored = (0..rank).map(|axis| sizes[order.iter().position(|&from| from == axis).unwrap()]);
                self.transpose(self.input_of(dtype, &stored.collect::<Vec<_>>()), &order)
            }
            (1, rank @ 1..) => {
                let (axis, step, mut stored) = (self.between(0..=rank - 1), self.between(1..=2), sizes.to_vec());
                stored[axis] = stored[axis].map(|size| 1 + size * step);
                let lists = [1, i64::MAX, axis as i64, step as i64].map(|entry| self.ints(&[entry]));
                self.add(Prim::Slice, &[&[self.input_of(dtype, &stored)], &lists[..]].concat())
            }
            _ => Some(self.input_of(dtype, sizes)),
        }
    }

    pub fn operand(&self, sizes: &[Size]) -> Option<Value> {
        self.operand_of(self.float, sizes)
    }

    /// An earlier value of these sizes if there is one, and otherwise new data.
    pub fn partner(&self, sizes: &[Size]) -> Option<Value> {
        let fitting: Vec<Value> =
            self.pool.borrow().iter().map(|&(x, _)| x).filter(|&x| self.sizes(x) == sizes).collect();
        if fitting.is_empty() || self.one_in(3) { self.operand(sizes) } else { Some(self.pick(&fitting)) }
    }

    /// Weights for sums of `depth` terms, small enough that the sums do not grow.
    pub fn damped(&self, shape: &[usize], depth: usize) -> Option<Value> {
        let reach = 1.5 / (depth.max(1) as f64).sqrt();
        if self.depth == 0 && self.one_in(6) {
            return Some(self.fed([(); 3].map(|_| self.noise(self.float, shape, reach))));
        }
        Some(self.floats(shape, -reach, reach))
    }

    /// Indices into an axis of size `bound`, some of them from its end.
    pub fn indices(&self, sizes: &[Size], bound: Size) -> Option<Value> {
        let (dtype, least) =
            (self.pick(&[DType::I64, DType::I32]), bound.into_iter().min().filter(|&least| least > 0)?);
        let of_run = |run: usize| {
            let shape: Vec<usize> = sizes.iter().map(|size| size[run]).collect();
            let index = |_| self.between(0..=2 * least - 1) as i64 - least as i64;
            Tensor::from_ints(dtype, &shape, &(0..shape.iter().product()).map(index).collect::<Vec<_>>()).unwrap()
        };
        match sizes.iter().all(|&size| steady(size).is_some()) {
            true if self.depth > 0 || self.one_in(2) => Some(self.constant(of_run(0))),
            _ => (self.depth == 0).then(|| self.fed([0, 1, 2].map(of_run))),
        }
    }

    /// Grows a body from its inputs.
    fn inside<T>(&self, draft: &Draft, floats: &[Value], build: impl FnOnce(&Grower) -> T) -> T {
        let pool = RefCell::new(floats.iter().map(|&x| (x, false)).collect());
        build(&Grower { draft, pool, reach: self.reach, depth: self.depth + 1 })
    }
}

fn branch(g: &Grower, x: Value) -> Option<Value> {
    let inputs = [g.operand_of(DType::Bool, &[]).filter(|_| g.depth < 2)?, g.pick(&g.pool.borrow()).0, x];
    let side = || g.body(&inputs[1..], |d, own| Some(vec![g.inside(d, own, |g| g.grow(g.between(0..=2)))]));
    let y = g.add(Prim::If { then: side()?, otherwise: side()? }, &inputs)?;
    // Sizes may differ from run to run, but motifs count on one rank.
    g.fact(y).rank().map(|_| y)
}

fn repeat(g: &Grower, x: Value) -> Option<Value> {
    let go_on = g.constant(Tensor::from_ints(DType::Bool, &[], &[1]).ok().filter(|_| g.depth < 2)?);
    let inputs = [g.int(g.between(0..=3) as i64), go_on, x, g.partner(&g.sizes(x))?];
    let body = g.body(&inputs, |d, own| {
        let mixed = d.unary(Unary::Tanh, d.plus(own[2], own[3])?)?;
        let next = g.inside(d, &[mixed], |g| g.grow(1));
        Some(vec![own[1], if d.sizes(next) == d.sizes(mixed) { d.unary(Unary::Tanh, next)? } else { mixed }])
    })?;
    g.add(Prim::Loop { body, carried: 1 }, &inputs)
}
