//! `Pack` and `Unpack`: small codes as a stream of bits along one axis.

use crate::families::common::{given_size, host};
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{
    Builder, DType, Dim, Fact, Result, Tensor, Value, bail, checked_count, ensure, error, geometry, try_filled,
};

pub const OPERATORS: &[Operator] = &[op("Pack", 29, pack), op("Unpack", 29, unpack)];

/// `size` codes are the digits of one number in base `radix`, which takes `bits` bits.
#[derive(Clone, Copy)]
struct Grouping {
    radix: i64,
    size: usize,
    bits: usize,
}

impl Grouping {
    fn read(node: &Node) -> Result<Grouping> {
        let (radix, size): (i64, usize) = match (node.maybe("bits")?, node.maybe("radix")?, node.maybe("group_size")?) {
            (Some(bits @ 1..=8i64), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(size @ 1..)) => (radix, size),
            _ => bail!("it needs bits from 1 to 8, or else a radix from 2 to 256 and a positive group_size"),
        };
        let values = radix.checked_pow(size as u32).ok_or_else(|| error!("a group does not fit in 63 bits"))?;
        Ok(Grouping { radix, size, bits: (values - 1).ilog2() as usize + 1 })
    }

    /// How many words of this type hold `count` codes.
    fn words(self, count: usize, word: DType) -> Result<usize> {
        ensure!(matches!(word, DType::U8 | DType::U32), "codes are packed into uint8 or uint32, not {word}");
        Ok((count.div_ceil(self.size) as u64 * self.bits as u64).div_ceil(word.bits() as u64) as usize)
    }

    /// For each bit of a group: its place in the group's number, its word, and its place in that word.
    fn bits_of(self, group: usize, word: DType) -> impl Iterator<Item = (usize, usize, u64)> {
        let (first, width) = (group as u64 * self.bits as u64, word.bits() as u64);
        (0..self.bits).zip(first..).map(move |(bit, at)| (bit, (at / width) as usize, at % width))
    }
}

/// Maps each row of `x` along `axis` to a row of `length` elements, which start as zeros.
fn map_rows(x: &Tensor, axis: usize, dtype: DType, length: usize, map: &dyn Fn(&[i64], &mut [i64])) -> Result<Tensor> {
    let (given, inner) = (x.shape()[axis], x.shape()[axis + 1..].iter().product::<usize>());
    let mut shape = x.shape().to_vec();
    shape[axis] = length;
    let mut y = try_filled(0, checked_count(&shape, 8)?)?;
    let (mut source, mut target) = (try_filled(0, given)?, try_filled(0, length)?);
    for row in 0..y.len() / length.max(1) {
        let place = |at: usize, size: usize| (row / inner * size + at) * inner + row % inner;
        (0..given).for_each(|at| source[at] = x.int_at(place(at, given)));
        target.fill(0);
        map(&source, &mut target);
        (0..length).for_each(|at| y[place(at, length)] = target[at]);
    }
    Tensor::from_ints(dtype, &shape, &y)
}

fn resized_fact(b: &Builder, x: Value, dtype: DType) -> Fact {
    Fact::new(dtype, b.fact(x).rank().map(|rank| vec![Dim::UNKNOWN; rank]))
}

fn pack(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, grouping, axis) = (node.input(0)?, Grouping::read(node)?, node.get("axis", -1)?);
    let word = node.get("output_type", DType::U8)?;
    ensure!(b.dtype(x) == DType::U8, "it takes uint8, not {}", b.dtype(x));
    host(b, &[x], resized_fact(b, x, word), move |inputs| {
        let axis = geometry::axis(axis, inputs[0].rank())?;
        map_rows(&inputs[0], axis, word, grouping.words(inputs[0].shape()[axis], word)?, &|codes, words| {
            for (group, digits) in codes.chunks(grouping.size).enumerate() {
                let append = |number: i64, &digit| number.wrapping_mul(grouping.radix).wrapping_add(digit);
                let number = digits.iter().rev().fold(0, append);
                grouping.bits_of(group, word).for_each(|(bit, at, place)| words[at] |= (number >> bit & 1) << place);
            }
        })
    })
}

fn unpack(node: &Node, b: &mut Builder) -> Result<Value> {
    let (inputs @ [x, _], grouping, axis) = (node.inputs()?, Grouping::read(node)?, node.get("axis", -1)?);
    host(b, &inputs, resized_fact(b, x, DType::U8), move |inputs| {
        let (x, count) = (&inputs[0], given_size(&inputs[1], "count")?);
        let (axis, needed) = (geometry::axis(axis, x.rank())?, grouping.words(count, x.dtype())?);
        ensure!(x.shape()[axis] == needed, "{count} codes take {needed} words, not {}", x.shape()[axis]);
        map_rows(x, axis, DType::U8, count, &|words, codes| {
            for (group, digits) in codes.chunks_mut(grouping.size).enumerate() {
                let bits = grouping.bits_of(group, x.dtype());
                let mut number: i64 = bits.map(|(bit, at, place)| (words[at] >> place & 1) << bit).sum();
                for digit in digits {
                    (*digit, number) = (number % grouping.radix, number / grouping.radix);
                }
            }
        })
    })
}
