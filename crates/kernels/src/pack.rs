//! Lays a matrix out as the panels that `product` reads.

use crate::copy::Copy;
use crate::gemm::{Arithmetic, Panels};
use crate::view::View;
use weft_graph::{DType, Result, checked_count};

#[derive(Clone)]
pub struct Packer {
    copies: Vec<Copy>,
    /// The byte that pads the matrix, if it needs padding.
    padding: Option<u8>,
    /// Whether the elements are unsigned bytes, which move down by 128 to become signed.
    recenters: bool,
    pub bytes: usize,
}

impl Packer {
    /// `matrix` is `[taps, depth, columns]`. Its offset is left to [`Packer::run`]'s caller.
    pub fn new(matrix: &View, arithmetic: Arithmetic) -> Result<Packer> {
        let (&[taps, depth, columns], &[tap_stride, depth_stride, column_stride]) =
            (&matrix.shape[..], &matrix.strides[..])
        else {
            unreachable!("a matrix to pack has three axes")
        };
        let (group, panels) = (arithmetic.group(), Panels::new(columns));
        let words = depth.next_multiple_of(arithmetic.depth_multiple()) / group;
        let bytes = packed_bytes(taps * words, columns, arithmetic)?;
        let column_size = taps * words * group;
        let mut copies = Vec::new();
        for (first, width, count) in panels.kinds(arithmetic) {
            let filled = columns.saturating_sub(first).min(width * count);
            // Whole panels, then a partial one; within each, whole words, then a partial one.
            for (column, count, breadth) in
                [(first, filled / width, width), (first + filled / width * width, 1, filled % width)]
            {
                for (word, length, members) in [(0, depth / group, group), (depth / group, 1, depth % group)] {
                    if count * breadth * length * members == 0 {
                        continue;
                    }
                    let shape = vec![count, taps, length, breadth, members];
                    let strides = vec![
                        width.wrapping_mul(column_stride),
                        tap_stride,
                        group * depth_stride,
                        column_stride,
                        depth_stride,
                    ];
                    let source = View {
                        offset: column * column_stride + word * group * depth_stride,
                        shape,
                        strides,
                        ..*matrix
                    };
                    let strides = vec![width * column_size, words * width * group, width * group, group, 1];
                    let target =
                        View { offset: column * column_size + word * width * group, strides, ..source.clone() };
                    copies.push(Copy::between(&source, &target));
                }
            }
        }
        let recenters = matrix.dtype == DType::U8;
        let is_padded = panels.padded_columns() != columns || words * group != depth;
        let zero = if let Arithmetic::ShortSums { zero, .. } = arithmetic { zero as u8 } else { 0 };
        Ok(Packer {
            copies,
            padding: is_padded.then_some(if recenters { zero ^ 0x80 } else { zero }),
            recenters,
            bytes,
        })
    }

    pub fn run(&self, source: &[u8], target: &mut [u8]) {
        let target = &mut target[..self.bytes];
        if let Some(padding) = self.padding {
            target.fill(padding);
        }
        self.copies.iter().for_each(|copy| copy.run(source, target));
        if self.recenters {
            flip_top_bits(target);
        }
    }
}

/// The size of packed columns that are `words` deep.
pub fn packed_bytes(words: usize, columns: usize, arithmetic: Arithmetic) -> Result<usize> {
    checked_count(&[Panels::new(columns).padded_columns(), words, arithmetic.column_bytes()], 1)
}

/// Turns unsigned bytes into signed ones that are 128 lower, or the other way round.
#[inline(never)]
pub fn flip_top_bits(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte ^= 0x80);
}
