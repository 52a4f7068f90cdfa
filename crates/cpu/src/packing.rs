//! Which inputs a kernel wants in a layout of its own. Constants are packed once, at load, and other values by a step.

use crate::kernel::copy::Copy;
use crate::kernel::depthwise::CHANNEL_GROUP;
use crate::kernel::gemm::{Arithmetic, Columns, Rows, multiply};
use crate::kernel::integer::word_of_ones;
use crate::kernel::pack::Packer;
use crate::kernel::winograd::{POINTS, transform_weights};
use crate::plan::{typed, typed_mut};
use crate::planner::{Planner, Task};
use crate::view::View;
use weft_graph::{DType, Dim, Fact, Prim, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    /// `[.., depth, columns]`, or one column.
    Matrix(Arithmetic),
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
        let packing = match *prim {
            _ if !is_filled(weights) || !is_well_formed(prim, weights, rest) => return None,
            Prim::MatMul if is_float => Packing::Matrix(Arithmetic::Float),
            Prim::IntMatMul if is_single(rest[0]) && (is_single(rest[1]) || weights.rank() == Some(2)) => {
                Packing::Matrix(Arithmetic::for_bytes())
            }
            Prim::Conv { groups, .. }
                if is_float && groups > 1 && weights.dim(0) == groups.into() && weights.dim(1) == Dim::ONE =>
            {
                Packing::Depthwise
            }
            Prim::Conv { winograd: true, .. } if is_float && suits_winograd(x, weights) => Packing::Winograd,
            Prim::Conv { groups, .. } if is_float => Packing::Conv { arithmetic: Arithmetic::Float, groups },
            Prim::IntConv { groups, .. } => Packing::Conv { arithmetic: Arithmetic::for_bytes(), groups },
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

    /// Gives bytes with a row for each matrix. An integer matrix ends with its columns' sums.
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
    let (words, count) = (matrix.shape[0] * matrix.shape[1].div_ceil(arithmetic.group()), matrix.shape[2]);
    let is_integer = arithmetic != Arithmetic::Float;
    let shape = [starts.count(), packer.bytes + if is_integer { 4 * count } else { 0 }];
    let reads = [source.place];
    let task = Task { scratch: if is_integer { words } else { 0 }, ..Task::new("pack", &reads, DType::U8, &shape) };
    planner.step(task, move |io| {
        io.scratch.fill(word_of_ones(arithmetic));
        for (index, target) in io.output.chunks_exact_mut(shape[1]).enumerate() {
            let (packed, sums) = target.split_at_mut(packer.bytes);
            packer.run(&io.reads[0][(matrix.offset + starts.offset(index)) * matrix.dtype.width()..], packed);
            if is_integer {
                let ones = Rows::plain(io.scratch, &[0], words);
                multiply(ones, Columns { arithmetic, packed, count, initial: &[] }, typed_mut(sums), count);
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

fn depthwise(planner: &mut Planner, source: &View, taps: usize) -> Result<View> {
    let channels = source.shape[0];
    let source = planner.reshape(source, &[channels, taps])?;
    let shape = [1, channels.next_multiple_of(CHANNEL_GROUP) * taps * 4];
    let whole = channels / CHANNEL_GROUP;
    let copies = [(0, whole, CHANNEL_GROUP), (whole, 1, channels % CHANNEL_GROUP)].map(|(first, groups, members)| {
        let strides = vec![CHANNEL_GROUP.wrapping_mul(source.strides[0]), source.strides[1], source.strides[0]];
        let from =
            View { offset: source.offset + first * strides[0], shape: vec![groups, taps, members], strides, ..source };
        let strides = vec![taps * CHANNEL_GROUP, CHANNEL_GROUP, 1];
        Copy::between(&from, &View { offset: first * strides[0], strides, ..from.clone() })
    });
    planner.step(Task::new("pack", &[source.place], DType::U8, &shape), move |io| {
        io.output.fill(0);
        copies.iter().for_each(|copy| copy.run(io.reads[0], io.output));
        Ok(())
    })
}
