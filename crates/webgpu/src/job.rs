//! One dispatch before it is a shader: a kernel, and the expressions that it reads and writes through.

use crate::cache::Room;
use crate::lazy::{Action, Instruction, Lazy};
use crate::tiling::Product;
use weft_graph::{DType, Tensor, Value};

/// Where a buffer of a plan comes from.
#[derive(Clone)]
pub enum Home {
    Input(usize),
    Output,
    /// Uploaded at load.
    Weight(Value),
    /// One of the graph's own.
    Constant(Tensor),
    /// Computed for these shapes.
    Derived(Tensor),
    /// An output that is this input made `length` long.
    Cache {
        input: usize,
        room: Room,
        length: usize,
    },
    /// Once the plan is complete, the number tells apart the scratch buffers.
    Scratch(usize),
}

#[derive(Clone)]
pub struct Buffer {
    pub home: Home,
    pub count: u64,
    pub bytes: u32,
    /// Whether several nodes read it, so that none of them can be fused into the job that writes it.
    pub(crate) is_shared: bool,
}

impl Buffer {
    pub(crate) fn pieces(&self, piece: u32) -> usize {
        self.bytes.div_ceil(piece) as usize
    }
}

/// The files of `wgsl/` that have a `work` function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Map,
    Serial,
    Fold,
    TeamFold,
    Scan,
    Sort,
    Merge,
    Norm,
    Softmax,
    Product,
    RoundRows,
    RoundedProduct,
    SmallProduct,
    Vector,
    BlockVector,
    Depthwise,
    Winograd,
    Attention,
    AttentionMerge,
    LinearAttention,
    Recurrent,
}

/// A WGSL function that a kernel calls, with a coordinate for each axis of the expression and then its arguments.
#[derive(Clone)]
pub struct Function {
    pub name: &'static str,
    pub body: Lazy,
    /// The axis along which it handles four elements at once. Those past the end read as zero, and are not written.
    pub quad: Option<usize>,
}

#[derive(Clone)]
pub struct Job {
    pub kernel: Kernel,
    /// The kernel's `T`.
    pub element: DType,
    /// Part of the shader's text.
    pub constants: Vec<(&'static str, u32)>,
    /// In its uniforms.
    pub parameters: Vec<(&'static str, u32)>,
    /// The last is `put`, which stores the result.
    pub functions: Vec<Function>,
    pub groups: u64,
    /// What decides the tiles that it can take, if it is a product.
    pub product: Option<Product>,
    pub origin: usize,
    pub flops: f64,
}

impl Job {
    pub fn new(kernel: Kernel, element: DType, threads: usize, groups: u64) -> Job {
        let constants = vec![("THREADS", threads as u32)];
        Job {
            kernel,
            element,
            constants,
            parameters: Vec::new(),
            functions: Vec::new(),
            groups,
            product: None,
            origin: 0,
            flops: 0.0,
        }
    }

    /// A job with one thread for each of `items`.
    pub fn across(kernel: Kernel, element: DType, items: u64) -> Job {
        const THREADS: usize = 64;
        Job::new(kernel, element, THREADS, items.div_ceil(THREADS as u64)).with(&[("items", items as usize)])
    }

    pub fn constants(mut self, constants: &[(&'static str, usize)]) -> Job {
        self.constants.extend(constants.iter().map(|&(name, value)| (name, value as u32)));
        self
    }

    pub fn with(mut self, parameters: &[(&'static str, usize)]) -> Job {
        self.parameters.extend(parameters.iter().map(|&(name, value)| (name, value as u32)));
        self
    }

    pub fn calling(mut self, name: &'static str, body: Lazy, quad: Option<usize>) -> Job {
        self.functions.push(Function { name, body, quad });
        self
    }

    pub fn steps(&self) -> impl Iterator<Item = &Instruction> {
        self.functions.iter().flat_map(|function| &function.body.steps)
    }

    pub fn writer(&self) -> &Lazy {
        &self.functions[self.functions.len() - 1].body
    }

    /// The buffer that it writes.
    pub fn target(&self) -> usize {
        self.writer().last().access().map_or(0, |access| access.buffer)
    }

    pub fn sources(&self) -> impl Iterator<Item = usize> {
        let loads = self.steps().filter(|step| matches!(step.action, Action::Load(_)));
        loads.filter_map(Instruction::access).map(|access| access.buffer)
    }
}

/// How many storage bindings a shader with these steps has.
pub fn bindings(steps: &mut dyn Iterator<Item = &Instruction>, buffers: &[Buffer], piece: u32) -> usize {
    let (mut seen, mut has_check) = (Vec::new(), false);
    for step in steps {
        has_check |= step.is_check();
        seen.extend(step.access().map(|access| (access.buffer, step.dtype)).filter(|key| !seen.contains(key)));
    }
    seen.iter().map(|&(buffer, _)| buffers[buffer].pieces(piece)).sum::<usize>() + usize::from(has_check)
}
