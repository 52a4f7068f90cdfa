//! A packed matrix of bytes: its panels, a word that says how to multiply them, room for outliers, and column sums.

use super::outliers::{self, Outlier};
use crate::bytes::{typed, typed_mut};
use crate::gemm::{Arithmetic, Columns, Rows, multiply};
use crate::pack::Packer;
use std::ops::Range;

/// In place of a number of outliers: the panels are as they were packed, and need the split dot product.
const SPLIT: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct ByteMatrix {
    arithmetic: Arithmetic,
    panel_bytes: usize,
    columns: usize,
}

impl ByteMatrix {
    pub fn new(arithmetic: Arithmetic, panel_bytes: usize, columns: usize) -> ByteMatrix {
        ByteMatrix { arithmetic, panel_bytes, columns }
    }

    fn sums_start(self) -> usize {
        let has_outliers = matches!(self.arithmetic, Arithmetic::ShortSums { .. });
        self.panel_bytes
            + 4
            + if has_outliers { size_of::<Outlier>() * outliers::capacity(self.panel_bytes) } else { 0 }
    }

    pub fn bytes(self) -> usize {
        self.sums_start().saturating_add(4 * self.columns)
    }

    /// `ones` is scratch with the length of a row.
    pub fn pack(self, packer: &Packer, source: &[u8], target: &mut [u8], ones: &mut [f32]) {
        let ByteMatrix { arithmetic, columns: count, .. } = self;
        let (target, sums) = target.split_at_mut(self.sums_start());
        let (packed, rest) = target.split_at_mut(self.panel_bytes);
        let (state, table) = rest.split_at_mut(4);
        packer.run(source, packed);
        ones.fill(f32::from_bits(if arithmetic == Arithmetic::DotI16 { 0x0001_0001 } else { 0x0101_0101 }));
        let columns = Columns { arithmetic, ..Columns::floats(packed, count) };
        multiply(Rows::plain(ones, &[0], ones.len()), columns, typed_mut(sums), count);
        typed_mut(state)[0] = match arithmetic {
            Arithmetic::ShortSums { words, zero } => {
                match outliers::extract(packed, count, words.into(), zero, typed_mut(table)) {
                    Some(found) => {
                        let shift = i32::from(zero).wrapping_mul(4 * ones.len() as i32);
                        typed_mut::<i32>(sums).iter_mut().for_each(|sum| *sum = sum.wrapping_sub(shift));
                        found as u32
                    }
                    None => {
                        packer.run(source, packed);
                        SPLIT
                    }
                }
            }
            _ if arithmetic.may_wrap(packed) => SPLIT,
            _ => 0,
        };
    }

    /// Writes the sums of some `columns`, which are whole panels, less what the zero points add. `zeros` has theirs, as
    /// signed bytes, and `initial` is scratch with the same length.
    pub fn multiply(
        self,
        packed: &[u8],
        columns: Range<usize>,
        rows: Centered,
        (zeros, initial): (&[i32], &mut [i32]),
        output: &mut [f32],
        stride: usize,
    ) {
        let Centered { rows, encoding, zero: row_zero } = rows;
        let (arithmetic, state) = (self.arithmetic, typed::<u32>(&packed[self.panel_bytes..])[0]);
        let sums = &typed::<i32>(&packed[self.sums_start()..])[columns.clone()];
        initial.iter_mut().zip(sums).for_each(|(start, sum)| *start = sum.wrapping_mul(-row_zero));
        let column_bytes = rows.taps.len() * rows.depth * arithmetic.column_bytes();
        let panels = Columns {
            arithmetic,
            packed: &packed[columns.start * column_bytes..],
            count: columns.len(),
            initial: bytemuck::must_cast_slice(initial),
            is_split: state == SPLIT,
        };
        multiply(rows, panels, output, stride);
        let (output, mut subtracted) = (bytemuck::must_cast_slice_mut(output), 0);
        if let Arithmetic::ShortSums { zero, .. } = arithmetic
            && state != SPLIT
        {
            outliers::add(rows, &typed(&packed[self.panel_bytes + 4..])[..state as usize], columns, output, stride);
            subtracted = i32::from(zero);
        }
        if zeros.iter().fold(false, |found, &zero| found | (zero != subtracted)) {
            initial.iter_mut().zip(zeros).for_each(|(rest, zero)| *rest = *zero - subtracted);
            encoding.correct(rows, row_zero, initial, output, stride);
        }
    }
}

/// Rows of codes, and the value that their zero point has in them.
#[derive(Clone, Copy)]
pub struct Centered<'a> {
    pub rows: Rows<'a>,
    pub encoding: super::Encoding,
    pub zero: i32,
}
