//! `DequantizePacked`: the block formats of GGUF files. Those with large codebooks (IQ1, IQ2 and IQ3) are refused, as
//! the tables would cost every user bytes.

use crate::families::common::host;
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{Builder, DType, Fact, Result, Tensor, Value, checked_count, ensure, error};

pub const OPERATORS: &[Operator] = &[op("DequantizePacked", 29, dequantize_packed)];

/// A block's bytes, and the same bytes read as float16s.
struct Block<'a> {
    bytes: &'a [u8],
    halves: &'a [f64],
}

impl Block<'_> {
    fn half(&self, offset: usize) -> f32 {
        self.halves[offset / 2] as f32
    }

    fn signed(&self, offset: usize) -> f32 {
        (self.bytes[offset] as i8).into()
    }

    /// Field `index` of an array at `offset`, in which each run of `run` bytes holds its fields a layer at a time: the
    /// lowest `bits` of every byte, then the next.
    fn field(&self, offset: usize, bits: usize, run: usize, index: usize) -> u8 {
        let per_run = run * 8 / bits;
        self.bytes[offset + index / per_run * run + index % run] >> (index % per_run / run * bits) & ((1 << bits) - 1)
    }

    fn number(&self, offset: usize, bits: usize, run: usize, index: usize) -> f32 {
        self.field(offset, bits, run, index).into()
    }

    /// Q4_K and Q5_K: each 32 codes have a six-bit scale and a six-bit minimum.
    fn with_six_bit_scales(&self, index: usize, code: f32) -> f32 {
        let [scale, minimum] = [0, 1].map(|which| match index / 32 {
            part @ 0..4 => self.bytes[4 + 4 * which + part] & 63,
            part => self.bytes[8 + part] >> (4 * which) & 15 | self.bytes[4 * which + part] >> 6 << 4,
        });
        self.half(0) * f32::from(scale) * code - self.half(2) * f32::from(minimum)
    }

    fn nonlinear(&self, offset: usize, index: usize) -> f32 {
        const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
        LEVELS[usize::from(self.field(offset, 4, 16, index))].into()
    }

    /// TQ1_0: a byte is a fraction whose digits in base three are the codes.
    fn ternary(&self, index: usize) -> f32 {
        let (offset, run, first) = match index {
            0..160 => (0, 32, 0),
            160..240 => (32, 16, 160),
            _ => (48, 4, 240),
        };
        let fraction = self.bytes[offset + (index - first) % run].wrapping_mul(3u8.pow(((index - first) / run) as u32));
        f32::from(u16::from(fraction) * 3 / 256) - 1.0
    }
}

/// A four-bit float.
fn tiny_float(code: u8) -> f32 {
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(code & 7)] * if code > 8 { -1.0 } else { 1.0 }
}

/// NVFP4's scale: an unsigned float with four bits of exponent and three of mantissa.
fn small_scale(code: u8) -> f32 {
    let (exponent, mantissa) = (i32::from(code >> 3 & 15), f32::from(code & 7));
    match exponent {
        _ if code == 127 => 0.0,
        0 => libm::ldexpf(mantissa, -9),
        _ => libm::ldexpf(8.0 + mantissa, exponent - 10),
    }
}

/// A name, the elements and the bytes of a block, and the value of one element.
type Format = (&'static str, usize, usize, fn(&Block, usize) -> f32);

const FORMATS: &[Format] = &[
    ("q1_0", 128, 18, |b, i| b.half(0) * (2.0 * b.number(2, 1, 1, i) - 1.0)),
    ("q2_0", 64, 18, |b, i| b.half(0) * (b.number(2, 2, 1, i) - 1.0)),
    ("q4_0", 32, 18, |b, i| b.half(0) * (b.number(2, 4, 16, i) - 8.0)),
    ("q4_1", 32, 20, |b, i| b.half(0) * b.number(4, 4, 16, i) + b.half(2)),
    ("q5_0", 32, 22, |b, i| b.half(0) * (b.number(6, 4, 16, i) + 16.0 * b.number(2, 1, 1, i) - 16.0)),
    ("q5_1", 32, 24, |b, i| b.half(0) * (b.number(8, 4, 16, i) + 16.0 * b.number(4, 1, 1, i)) + b.half(2)),
    ("q8_0", 32, 34, |b, i| b.half(0) * b.signed(2 + i)),
    ("q8_1", 32, 36, |b, i| b.half(0) * b.signed(4 + i)),
    ("q2_k", 256, 84, |b, i| {
        let (scale, minimum) = (b.number(0, 4, 16, i / 16), b.number(0, 4, 16, 16 + i / 16));
        b.half(80) * scale * b.number(16, 2, 32, i) - b.half(82) * minimum
    }),
    ("q3_k", 256, 110, |b, i| {
        let scale = b.number(96, 4, 8, i / 16) + 16.0 * b.number(104, 2, 4, i / 16) - 32.0;
        b.half(108) * scale * (b.number(32, 2, 32, i) + 4.0 * b.number(0, 1, 32, i) - 4.0)
    }),
    ("q4_k", 256, 144, |b, i| b.with_six_bit_scales(i, b.number(16, 4, 32, i))),
    ("q5_k", 256, 176, |b, i| b.with_six_bit_scales(i, b.number(48, 4, 32, i) + 16.0 * b.number(16, 1, 32, i))),
    ("q6_k", 256, 210, |b, i| {
        b.half(208) * b.signed(192 + i / 16) * (b.number(0, 4, 64, i) + 16.0 * b.number(128, 2, 32, i) - 32.0)
    }),
    ("q8_k", 256, 292, |b, i| f32::from_le_bytes([0, 1, 2, 3].map(|at| b.bytes[at])) * b.signed(4 + i)),
    ("iq4_nl", 32, 18, |b, i| b.half(0) * b.nonlinear(2, i)),
    ("iq4_xs", 256, 136, |b, i| {
        b.half(0) * (b.number(4, 4, 1, i / 32) + 16.0 * b.number(2, 2, 1, i / 32) - 32.0) * b.nonlinear(8, i)
    }),
    ("tq1_0", 256, 54, |b, i| b.half(52) * b.ternary(i)),
    ("tq2_0", 256, 66, |b, i| b.half(64) * (b.number(0, 2, 32, i) - 1.0)),
    ("mxfp4", 32, 17, |b, i| libm::ldexpf(tiny_float(b.field(1, 4, 16, i)), i32::from(b.bytes[0]) - 127)),
    ("nvfp4", 64, 36, |b, i| small_scale(b.bytes[i / 16]) * tiny_float(b.field(4, 4, 8, i))),
];

fn dequantize_packed(node: &Node, b: &mut Builder) -> Result<Value> {
    let (name, shape): (&str, Vec<usize>) = (node.required("format")?, node.required("shape")?);
    let format = FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.0));
    let &(_, elements, size, decode) = format.ok_or_else(|| error!("format \"{name}\" is not supported"))?;
    ensure!(shape.last().is_some_and(|last| last % elements == 0), "rows must be whole blocks of {elements} elements");
    let needed = checked_count(&shape, size_of::<f32>())? / elements * size;
    let y = host(b, &[node.input(0)?], Fact::fixed(DType::F32, &shape), move |inputs| {
        let x = &inputs[0];
        ensure!(x.dtype() == DType::U8 && x.shape() == [needed], "shape {shape:?} takes a list of {needed} bytes");
        let mut y = Tensor::zeros(DType::F32, &shape)?;
        for (bytes, y) in x.bytes().chunks(size).zip(y.view_mut().chunks_mut(elements)) {
            let halves = Tensor::from_slice(DType::F16, &[size / 2], &bytes[..size / 2 * 2])?.to_floats()?;
            let block = Block { bytes, halves: &halves };
            y.iter_mut().enumerate().for_each(|(index, y)| *y = decode(&block, index));
        }
        Ok(y)
    })?;
    b.cast(y, node.get("output_dtype", DType::F32)?)
}
