//! Which instructions a GEMM multiplies with.

use crate::simd::{HAS_BYTE_DOT, Vector};
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Float,
    /// Rows of 16-bit integers and columns of signed bytes. Exact on every engine.
    DotI16,
    /// Rows of bytes, signed or not as the engine reads them, and columns of signed bytes. Over twice as fast as
    /// pairs, but exact only on some processors.
    DotI8 {
        signed: bool,
    },
    /// Rows of unsigned bytes, and columns of signed bytes less their zero point, with the products of one or two
    /// `words` summed in 16 bits. For x86 without VNNI, and weights that [`outliers`] can make safe.
    ///
    /// [`outliers`]: super::integer::outliers
    ShortSums {
        words: u8,
        zero: i8,
    },
}

impl Arithmetic {
    /// The fastest that multiplies bytes exactly here, given [`Arithmetic::may_wrap`].
    pub fn for_bytes() -> Arithmetic {
        // Weights stay packed for the first answer, so it is kept. Native tests imitate several processors in turn.
        static FIRST: OnceLock<Arithmetic> = OnceLock::new();
        if cfg!(target_arch = "wasm32") { *FIRST.get_or_init(Arithmetic::probe) } else { Arithmetic::probe() }
    }

    /// Extremes reveal how the instruction reads a set top bit, and whether it saturates. This function and a kernel may
    /// be compiled by different tiers, so it leaves out -128 × -128, on which Arm's tiers disagree.
    fn probe() -> Arithmetic {
        if !HAS_BYTE_DOT {
            return Arithmetic::DotI16;
        }
        let dot = |a: u8, b: u8| {
            let bytes = |byte: u8| std::hint::black_box(Vector::load(&[byte; 16]));
            Vector::zero().add_byte_dot(bytes(a), bytes(b)).to::<[i32; 4]>()[0]
        };
        match (dot(0x80, 0xff), dot(0x7f, 0xff)) {
            (-130_560, 129_540) => Arithmetic::DotI8 { signed: false },
            (512, -508) => Arithmetic::DotI8 { signed: true },
            _ => Arithmetic::DotI16,
        }
    }

    /// Whether [`Arithmetic::ShortSums`] is exact here, and there is nothing faster.
    pub fn has_short_sums() -> bool {
        let bytes = |byte: u8| std::hint::black_box(Vector::load(&[byte; 16]));
        HAS_BYTE_DOT
            && Arithmetic::for_bytes() == Arithmetic::DotI16
            && bytes(0xc1).byte_pairs(bytes(0xff)).to::<[i16; 8]>()[0] == -2 * 63 * 255
            && add_split_byte_dot(Vector::zero(), bytes(0x80), bytes(0xff)).to::<[i32; 4]>()[0] == -4 * 128 * 255
    }

    /// Whether these packed columns need [`add_split_byte_dot`]. Where rows are signed, some compiler tiers add two
    /// neighbouring products in 16 bits, which wraps if all four bytes are -128.
    #[inline(never)]
    pub fn may_wrap(self, packed: &[u8]) -> bool {
        self == (Arithmetic::DotI8 { signed: true })
            && packed.as_chunks::<2>().0.iter().fold(false, |found, pair| found | (*pair == [0x80; 2]))
    }

    /// Elements of the summed axis in a word.
    pub fn group(self) -> usize {
        match self {
            Arithmetic::Float => 1,
            Arithmetic::DotI16 => 2,
            Arithmetic::DotI8 { .. } | Arithmetic::ShortSums { .. } => 4,
        }
    }

    /// The summed axis is padded to a multiple of this many elements.
    pub fn depth_multiple(self) -> usize {
        self.group() * if let Arithmetic::ShortSums { words, .. } = self { words.into() } else { 1 }
    }

    /// Bytes of a packed column for each word of a row.
    pub fn column_bytes(self) -> usize {
        if self == Arithmetic::DotI16 { 2 } else { 4 }
    }
}

/// [`Vector::add_byte_dot`] with one product in each 16-bit sum, which therefore cannot wrap.
#[inline(always)]
pub fn add_split_byte_dot(sums: Vector, columns: Vector, word: Vector) -> Vector {
    let even = columns & Vector::splat_bits(0x00ff_00ff);
    sums.add_byte_dot(even, word).add_byte_dot(columns ^ even, word)
}
