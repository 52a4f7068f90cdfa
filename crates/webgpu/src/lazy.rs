//! A tensor that is not computed yet: an expression for one element, over buffers read through layouts.

use crate::layout::{Axis, Layout, by_stride, count_of};
use std::rc::Rc;
use weft_graph::DType;

/// An element of one of a plan's buffers: the layout's place, plus each index, an earlier step, times its stride.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub buffer: usize,
    pub layout: Layout,
    pub indices: Vec<(usize, u32)>,
}

/// The bits of a number. It equals only its own clones, so that what a shader looks like never depends on its value.
#[derive(Clone, Debug)]
pub struct Literal(pub Rc<u64>);

impl PartialEq for Literal {
    fn eq(&self, other: &Literal) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Literal(Literal),
    /// A layout's place itself, as a uint32.
    Position(Layout),
    /// A value that the kernel passes.
    Argument(usize),
    Load(Access),
    /// WGSL in which `$0`, `$1` and so on stand for earlier steps.
    Apply(&'static str, Vec<usize>),
    Store(Access, usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub action: Action,
    pub dtype: DType,
}

impl Instruction {
    pub fn access(&self) -> Option<&Access> {
        match &self.action {
            Action::Load(access) | Action::Store(access, _) => Some(access),
            _ => None,
        }
    }

    /// Whether it can report bad data, for which it needs a binding.
    pub fn is_check(&self) -> bool {
        matches!(self.action, Action::Apply(code, _) if code.starts_with("checked"))
    }

    fn renumber(&mut self, new: &[usize]) {
        if let Action::Load(access) | Action::Store(access, _) = &mut self.action {
            access.indices.iter_mut().for_each(|(index, _)| *index = new[*index]);
        }
        match &mut self.action {
            Action::Apply(_, operands) => operands.iter_mut().for_each(|operand| *operand = new[*operand]),
            Action::Store(_, value) => *value = new[*value],
            _ => {}
        }
    }
}

/// The last step is the element.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lazy {
    pub shape: Vec<usize>,
    pub steps: Vec<Instruction>,
}

impl Lazy {
    pub fn leaf(action: Action, dtype: DType, shape: &[usize]) -> Lazy {
        Lazy { shape: shape.to_vec(), steps: vec![Instruction { action, dtype }] }
    }

    /// `bits` are those of the type that shaders compute `dtype` in.
    pub fn literal(dtype: DType, bits: u64) -> Lazy {
        Lazy::leaf(Action::Literal(Literal(Rc::new(bits))), dtype, &[])
    }

    pub fn zeros(dtype: DType, shape: &[usize]) -> Lazy {
        Lazy::literal(dtype, 0).reshaped(shape)
    }

    pub fn float(value: f32) -> Lazy {
        Lazy::literal(DType::F32, value.to_bits().into())
    }

    pub fn word(value: usize) -> Lazy {
        Lazy::literal(DType::U32, value as u64)
    }

    pub fn argument(index: usize, dtype: DType) -> Lazy {
        Lazy::leaf(Action::Argument(index), dtype, &[])
    }

    pub fn load(buffer: usize, layout: Layout, dtype: DType, shape: &[usize]) -> Lazy {
        match shape.contains(&0) {
            true => Lazy::zeros(dtype, shape),
            false => Lazy::leaf(Action::Load(Access { buffer, layout, indices: Vec::new() }), dtype, shape),
        }
    }

    /// `start` plus, for each listed axis, the index along it times a slope.
    pub fn ramp(shape: &[usize], start: i64, slopes: &[(usize, i64)]) -> Lazy {
        let mut strides = vec![0; shape.len()];
        slopes.iter().for_each(|&(axis, slope)| strides[axis] = slope);
        Lazy::leaf(Action::Position(Layout::strided(start, shape, &strides)), DType::U32, shape)
    }

    /// Operands have one shape, or are literals.
    pub fn apply(code: &'static str, dtype: DType, operands: &[&Lazy]) -> Lazy {
        let shape = operands.iter().map(|operand| &operand.shape).max_by_key(|shape| shape.len());
        let mut result = Lazy { shape: shape.cloned().unwrap_or_default(), steps: Vec::new() };
        let operands = operands.iter().map(|operand| result.append(&operand.steps)).collect();
        result.steps.push(Instruction { action: Action::Apply(code, operands), dtype });
        result
    }

    /// Adds the steps that are not here already, and says where the last of them is.
    pub fn append(&mut self, steps: &[Instruction]) -> usize {
        self.append_with(steps, &|_| None)
    }

    /// The same, but `known` may name a step of this expression to stand for one of those.
    pub fn append_with(&mut self, steps: &[Instruction], known: &dyn Fn(&Instruction) -> Option<usize>) -> usize {
        let (mut new, earlier) = (Vec::with_capacity(steps.len()), self.steps.len());
        for step in steps {
            let found = known(step);
            let mut step = step.clone();
            step.renumber(&new);
            let found = found.or_else(|| self.steps[..earlier].iter().position(|other| *other == step));
            new.push(found.unwrap_or_else(|| {
                self.steps.push(step);
                self.steps.len() - 1
            }));
        }
        new.last().copied().unwrap_or_default()
    }

    /// A plain load, moved by each of `indices` times its stride.
    pub fn picking(&self, indices: &[(Lazy, u32)]) -> Lazy {
        let mut result = Lazy { shape: self.shape.clone(), steps: Vec::new() };
        let mut load = self.last().clone();
        if let Action::Load(access) = &mut load.action {
            access.indices = indices.iter().map(|(index, stride)| (result.append(&index.steps), *stride)).collect();
        }
        result.steps.push(load);
        result
    }

    /// Writes `value` where this load reads.
    pub fn storing(&self, value: &Lazy) -> Lazy {
        let (load, indices) = (self.last(), &self.steps[..self.steps.len() - 1]);
        let mut result = Lazy { shape: self.shape.clone(), steps: indices.to_vec() };
        let value = result.append(&value.steps);
        let store = |access: &Access| Instruction { action: Action::Store(access.clone(), value), dtype: load.dtype };
        result.steps.extend(load.access().map(store));
        result
    }

    pub fn last(&self) -> &Instruction {
        &self.steps[self.steps.len() - 1]
    }

    pub fn dtype(&self) -> DType {
        self.last().dtype
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> u64 {
        count_of(&self.shape)
    }

    pub fn is_leaf(&self) -> bool {
        self.steps.len() == 1
    }

    /// What it reads, if it is no more than that.
    pub fn plain(&self) -> Option<&Access> {
        self.last().access().filter(|_| self.is_leaf())
    }

    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        self.steps.iter().filter(|step| matches!(step.action, Action::Load(_))).filter_map(Instruction::access)
    }

    pub fn reshaped(self, shape: &[usize]) -> Lazy {
        Lazy { shape: shape.to_vec(), ..self }
    }

    /// None if some layout cannot express the view.
    pub fn viewed(&self, axes: &[Axis]) -> Option<Lazy> {
        let shape: Vec<usize> = axes.iter().map(|axis| axis.length(&self.shape)).collect();
        if shape.contains(&0) || self.shape.contains(&0) {
            return Some(Lazy::zeros(self.dtype(), &shape));
        }
        let mut steps = self.steps.clone();
        for step in &mut steps {
            let (Action::Position(layout)
            | Action::Load(Access { layout, .. })
            | Action::Store(Access { layout, .. }, _)) = &mut step.action
            else {
                continue;
            };
            *layout = layout.viewed(&self.shape, axes)?;
        }
        Some(Lazy { shape, steps })
    }

    /// The same elements, numbered so that `layout`, which is one of the expression's, goes through memory in order.
    pub fn in_order_of(&self, layout: &Layout) -> Option<Lazy> {
        let (shape, axes) = layout.sorted();
        self.clone().reshaped(&shape).viewed(&axes)
    }

    /// The axes from the outermost in memory to the innermost, going by the first load that repeats no element.
    pub fn memory_order(&self) -> Vec<usize> {
        let mut whole = self.loads().filter(|load| load.layout.runs.iter().all(|run| run.stride != 0));
        let Some(groups) = whole.next().and_then(|load| load.layout.split(&self.shape)) else {
            return (0..self.rank()).collect();
        };
        by_stride(&groups.iter().map(|runs| runs.first().map_or(1 << 31, |run| run.stride)).collect::<Vec<_>>())
    }

    /// The axis along which neighbours are nearest in memory.
    pub fn innermost(&self) -> Option<usize> {
        self.memory_order().pop()
    }
}
