//! What a device offers, and what the kernels cannot do on any.

use weft_graph::{DType, Graph, Node, Pooling, Prim, Term};

#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    pub has_f16: bool,
    pub has_packed_dot: bool,
    /// Whether that is an instruction, and not a routine that is slower than floats.
    pub has_fast_dot: bool,
    /// The threads and the memory of one workgroup.
    pub threads: usize,
    pub workgroup_bytes: usize,
    /// Storage buffers in one dispatch.
    pub bindings: usize,
    /// The bytes of one binding: a power of two. A larger buffer is bound in pieces.
    pub piece: u32,
    pub largest_buffer: u32,
    /// Whether convolutions leave their results with the channels last in memory.
    pub channels_last: bool,
}

/// What every device has.
impl Default for Abilities {
    fn default() -> Abilities {
        Abilities {
            has_f16: false,
            has_packed_dot: false,
            has_fast_dot: false,
            threads: 128,
            workgroup_bytes: 16384,
            bindings: 8,
            piece: 128 << 20,
            largest_buffer: 256 << 20,
            channels_last: true,
        }
    }
}

impl Abilities {
    pub(crate) fn too_large(&self) -> String {
        format!("a tensor is larger than the device's largest buffer, of {} bytes", self.largest_buffer)
    }

    /// Whether an eight-bit convolution of one group, with weights of this shape, takes the packed dot product.
    pub(crate) fn packs_convolution(&self, weights: &[usize]) -> bool {
        self.has_packed_dot && weights[0] > 4 && weights[1].is_multiple_of(4) && !weights.contains(&0)
    }
}

/// The bytes of `count` elements on the device, where narrow types stay packed, in whole words.
pub fn bytes_of(dtype: DType, count: u64) -> u64 {
    count.saturating_mul(dtype.bits() as u64).div_ceil(32) * 4
}

pub fn is_held(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16 | DType::Bool) || dtype.is_integer()
}

/// Why no kernel can compute `node`, whatever its shapes.
pub fn declines(node: &Node, graph: &Graph) -> Option<String> {
    let parameters = node.prim.parameters(node.inputs.len());
    let data = node.inputs.iter().enumerate().filter(|(position, _)| !parameters.contains(position));
    let mut types: Vec<DType> =
        data.map(|(_, input)| input).chain(&node.outputs).map(|&value| graph.fact(value).dtype).collect();
    if let Prim::Map(expr) = &node.prim {
        types.extend(expr.0.iter().filter_map(|term| if let Term::Cast { to, .. } = term { Some(*to) } else { None }));
    }
    if let Some(dtype) = types.iter().find(|&&dtype| !is_held(dtype)) {
        return Some(format!("WGSL has no {dtype}"));
    }
    let dtype = *types.first()?;
    let is_beyond_float = dtype.is_integer() && dtype.bits() > 16;
    let what = match &node.prim {
        Prim::MatMul if dtype.bits() == 64 => "a product",
        Prim::ArgReduce { .. } | Prim::TopK { .. } if dtype.bits() == 64 => "ranking",
        Prim::Pool { op: Pooling::MaxWithIndices { column_major: true }, .. } => "pooling with column-major indices",
        Prim::Pool { .. } if is_beyond_float => "pooling",
        Prim::Resize(resize) if is_beyond_float && !crate::lower::is_nearest(resize) => "interpolation",
        _ => return None,
    };
    Some(format!("there is no kernel for {what} of {dtype}"))
}
