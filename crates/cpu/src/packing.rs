//! Which inputs a kernel wants in a layout of its own. Constants are packed once, at load, and other values by a step.

use crate::planner::{Planner, Task};
use weft_graph::{DType, Dim, Fact, Prim, Result};
use weft_kernels::bytes::{typed, typed_mut};
use weft_kernels::compact::{Code, Matrix};
use weft_kernels::copy::Copy;
use weft_kernels::depthwise::CHANNEL_GROUP;
use weft_kernels::gemm::Arithmetic;
use weft_kernels::integer::{ByteMatrix, Encoding, MAX_FLOAT_TERMS, outliers};
use weft_kernels::pack::Packer;
use weft_kernels::view::View;
use weft_kernels::winograd::{POINTS, transform_weights};

#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    /// `[.., depth, columns]`, or one column.
    Matrix(Arithmetic),
    /// A constant matrix of floats that stays in the fewer bits that the model stores it in.
    Compact(Matrix),
    /// `[experts, columns, depth]`
    Experts,
    /// `[columns, depth]`, as both of a recurrent layer's are.
    TransposedMatrix,
    Conv {
        arithmetic: Arithmetic,
        groups: usize,
    },
    ConvTranspose {
        groups: usize,
    },
    Depthwise,
    Winograd,
}

/// With few channels the transforms cost more than they save. With many, or on a small image, the time goes on fetching
/// weights, which are four times the size.
fn suits_winograd(x: &Fact, weights: &Fact) -> bool {
    let Some(&[features @ (8..), channels @ (8..), 3, 3]) = weights.sizes().as_deref() else { return false };
    let is_small = |axis| x.dim(axis).size().is_some_and(|size| size < 8);
    features * channels <= 256 * 256 && !is_small(2) && !is_small(3)
}

/// The fastest exact way to multiply by these weights, which are a matrix or else `are_filters`.
fn for_bytes(weights: &Fact, zeros: &Fact, are_filters: bool) -> Arithmetic {
    let short_sums = || {
        let tensor = weights.constant.as_ref().filter(|_| Arithmetic::has_short_sums())?.loaded().ok()?;
        let (columns, depth, inner) = match *tensor.shape() {
            [columns, depth, ref kernel @ ..] if are_filters => (columns, depth, kernel.iter().product()),
            [depth, columns] => (columns, depth, columns),
            _ => return None,
        };
        let signed = |code: u8| (if weights.dtype == DType::U8 { code ^ 0x80 } else { code }) as i8;
        let zero = zeros.constant.as_ref().and_then(|zeros| zeros.bytes().first().copied()).map_or(0, signed);
        let weight = |code: u8| i32::from(signed(code)) - i32::from(zero);
        // Each method pads the depth further than the next slower one, which a short depth may not repay.
        let suits = |&words: &usize| {
            let gain = if words == 2 { 7 } else { 8 };
            6 * depth.next_multiple_of(4 * words) <= gain * depth.next_multiple_of(2 * words)
                && outliers::are_rare(tensor.bytes(), [depth, inner], words, &weight)
        };
        let words = [2, 1].into_iter().find(suits).filter(|_| columns < outliers::MAX_COLUMNS)?;
        Some(Arithmetic::ShortSums { words: words as u8, zero })
    };
    short_sums().unwrap_or_else(Arithmetic::for_bytes)
}

fn compact(weights: &Fact) -> Option<Matrix> {
    let tensor = weights.constant.as_ref()?;
    let &[depth, columns] = tensor.shape() else { return None };
    Some(Matrix { code: Code::of(&tensor.compact()?), depth, columns })
}

/// Weights are packed at load, when inference may not have checked them: it waits for the other operand's rank.
fn is_well_formed(prim: &Prim, weights: &Fact, rest: &[&Fact]) -> bool {
    match *prim {
        Prim::Conv { groups, .. } | Prim::IntConv { groups, .. } | Prim::ConvTranspose { groups, .. } => {
            weights.rank() >= Some(3) && !weights.dim(0).over(groups.into()).is_unknown()
        }
        Prim::Recurrent { .. } => weights.rank() == Some(2) && rest[0].rank().is_none_or(|rank| rank == 2),
        Prim::GroupedMatMul(_) => weights.rank() == Some(3),
        _ => weights.rank() >= Some(1),
    }
}

impl Packing {
    /// How a node's tuned kernel reads its weights. A node that was packed at load always runs on that kernel, since
    /// the plain form may be gone.
    pub fn of(prim: &Prim, inputs: &[&Fact]) -> Option<Packing> {
        let [x, weights, rest @ ..] = inputs else { return None };
        let is_filled = |fact: &Fact| fact.count().size().is_some_and(|count| count > 0);
        let is_single = |fact: &Fact| fact.count() == Dim::ONE;
        let is_float = x.dtype == DType::F32;
        let is_depthwise = |groups: usize| groups > 1 && weights.dim(0) == groups.into() && weights.dim(1) == Dim::ONE;
        let packing = match *prim {
            _ if !is_filled(weights) || !is_well_formed(prim, weights, rest) => return None,
            Prim::MatMul if is_float && let Some(matrix) = compact(weights) => Packing::Compact(matrix),
            Prim::MatMul if is_float => Packing::Matrix(Arithmetic::Float),
            Prim::IntMatMul if is_single(rest[0]) && (is_single(rest[1]) || weights.rank() == Some(2)) => {
                Packing::Matrix(for_bytes(weights, rest[1], false))
            }
            Prim::Conv { groups, .. } if is_float && is_depthwise(groups) => Packing::Depthwise,
            Prim::IntConv { groups, .. }
                if is_depthwise(groups) && weights.count().size()? / groups <= MAX_FLOAT_TERMS =>
            {
                Packing::Depthwise
            }
            Prim::Conv { winograd: true, .. } if is_float && suits_winograd(x, weights) => Packing::Winograd,
            Prim::Conv { groups, .. } if is_float => Packing::Conv { arithmetic: Arithmetic::Float, groups },
            Prim::IntConv { groups, .. } => Packing::Conv { arithmetic: for_bytes(weights, rest[1], true), groups },
            Prim::ConvTranspose { groups, .. } if is_float => Packing::ConvTranspose { groups },
            Prim::GroupedMatMul(None) if is_float => Packing::Experts,
            Prim::Recurrent { .. } if is_float => Packing::TransposedMatrix,
            _ => return None,
        };
        Some(packing)
    }

    /// Which inputs are weights.
    pub fn positions(self) -> std::ops::Range<usize> {
        if self == Packing::TransposedMatrix { 1..3 } else { 1..2 }
    }

    /// Gives bytes with a row for each matrix. An integer one is a [`ByteMatrix`].
    pub fn apply(self, planner: &mut Planner, source: &View) -> Result<View> {
        let (shape, rank) = (&source.shape, source.rank());
        let taps: usize = shape.iter().skip(2).product();
        match self {
            Packing::Matrix(arithmetic) if rank == 1 => {
                matrices(planner, &source.regrouped(&[1, shape[0], 1]), arithmetic)
            }
            Packing::Matrix(arithmetic) => {
                let with_one_tap = [&shape[..rank - 2], &[1], &shape[rank - 2..]].concat();
                matrices(planner, &source.regrouped(&with_one_tap), arithmetic)
            }
            Packing::Compact(_) => unreachable!("it is packed from its stored form, at load"),
            Packing::Experts => Packing::Matrix(Arithmetic::Float).apply(planner, &source.permuted(&[0, 2, 1])),
            Packing::TransposedMatrix => Packing::Matrix(Arithmetic::Float).apply(planner, &source.permuted(&[1, 0])),
            Packing::Conv { arithmetic, groups } => {
                let grouped = planner.reshape(source, &[groups, shape[0] / groups, shape[1], taps])?;
                matrices(planner, &grouped.permuted(&[0, 3, 2, 1]), arithmetic)
            }
            Packing::ConvTranspose { groups } => {
                let by_tap = planner.reshape(source, &[shape[0], shape[1], taps])?.permuted(&[0, 2, 1]);
                let grouped = planner.reshape(&by_tap, &[groups, 1, shape[0] / groups, taps * shape[1]])?;
                matrices(planner, &grouped, Arithmetic::Float)
            }
            Packing::Depthwise => depthwise(planner, source, taps),
            Packing::Winograd => winograd(planner, source),
        }
    }
}

/// Packs `[.., taps, depth, columns]`.
fn matrices(planner: &mut Planner, source: &View, arithmetic: Arithmetic) -> Result<View> {
    let leading = source.rank() - 3;
    let matrix =
        View { shape: source.shape[leading..].to_vec(), strides: source.strides[leading..].to_vec(), ..*source };
    let (packer, starts) = (Packer::new(&matrix, arithmetic)?, source.axes(0..leading));
    let words = matrix.shape[0] * matrix.shape[1].next_multiple_of(arithmetic.depth_multiple()) / arithmetic.group();
    let of_bytes =
        (arithmetic != Arithmetic::Float).then(|| ByteMatrix::new(arithmetic, packer.bytes, matrix.shape[2]));
    let (shape, reads) = ([starts.count(), of_bytes.map_or(packer.bytes, ByteMatrix::bytes)], [source.place]);
    let task = Task { scratch: of_bytes.map_or(0, |_| words), ..Task::new("pack", &reads, DType::U8, &shape) };
    planner.step(task, move |io| {
        for (index, target) in io.output.chunks_exact_mut(shape[1]).enumerate() {
            let source = &io.reads[0][(matrix.offset + starts.offset(index)) * matrix.dtype.width()..];
            match of_bytes {
                Some(layout) => layout.pack(&packer, source, target, &mut io.scratch[..words]),
                None => packer.run(source, target),
            }
        }
        Ok(())
    })
}

fn winograd(planner: &mut Planner, source: &View) -> Result<View> {
    let by_tap = planner.reshape(source, &[source.shape[0], source.shape[1], 9, 1])?.permuted(&[2, 3, 1, 0]);
    let taps = matrices(planner, &by_tap, Arithmetic::Float)?;
    planner.step(Task::new("pack", &[taps.place], DType::U8, &[POINTS, taps.shape[1]]), |io| {
        transform_weights(typed(io.reads[0]), typed_mut(io.output));
        Ok(())
    })
}

/// Codes become floats, which hold their sums exactly and use every lane of a multiply-add.
fn depthwise(planner: &mut Planner, source: &View, taps: usize) -> Result<View> {
    let channels = source.shape[0];
    let source = planner.reshape(source, &[channels, taps])?;
    let count = channels.next_multiple_of(CHANNEL_GROUP) * taps;
    let whole = channels / CHANNEL_GROUP;
    let copies = [(0, whole, CHANNEL_GROUP), (whole, 1, channels % CHANNEL_GROUP)].map(|(first, groups, members)| {
        let strides = vec![CHANNEL_GROUP.wrapping_mul(source.strides[0]), source.strides[1], source.strides[0]];
        let from =
            View { offset: source.offset + first * strides[0], shape: vec![groups, taps, members], strides, ..source };
        let strides = vec![taps * CHANNEL_GROUP, CHANNEL_GROUP, 1];
        Copy::between(&from, &View { offset: first * strides[0], strides, ..from.clone() })
    });
    let (encoding, reads, shape) = (Encoding::new(Arithmetic::Float, source.dtype), [source.place], [1, count * 4]);
    planner.step(Task { scratch: count / 4, ..Task::new("pack", &reads, DType::U8, &shape) }, move |io| {
        let codes = bytemuck::must_cast_slice_mut(&mut io.scratch[..count / 4]);
        let target = if encoding.is_identity() { &mut *io.output } else { &mut *codes };
        target.fill(0);
        copies.iter().for_each(|copy| copy.run(io.reads[0], target));
        if !encoding.is_identity() {
            encoding.encode(codes, 0, io.output);
        }
        Ok(())
    })
}
