//! Reads and writes elements of any numeric type as `f64` or `i64`, so that plain code is written once for all types.

use crate::minifloat::{Minifloat, decode_exponent, encode_exponent};
use crate::{DType, Result, Tensor, ensure, error, try_filled};
use bytemuck::{cast_slice, cast_slice_mut};

/// An element widened to 64 bits: the bits of an `f64` for float types, and an `i64` for integers and booleans.
/// `uint64` keeps its bits.
pub(crate) type Wide = i64;

/// How many widened elements plain code handles at a time: enough to hide dispatch, and few enough to stay in cache.
pub(crate) const BLOCK: usize = 512;

#[inline]
pub(crate) fn float(wide: Wide) -> f64 {
    f64::from_bits(wide as u64)
}

#[inline]
pub(crate) fn widen(value: f64) -> Wide {
    value.to_bits() as Wide
}

impl Tensor {
    /// Element `index` as a float. Strings and containers read as NaN.
    #[inline]
    pub fn float_at(&self, index: usize) -> f64 {
        match self.dtype() {
            DType::F32 => self.view::<f32>()[index].into(),
            dtype if dtype.is_plain() => float(self.converted_at(index, DType::F64)),
            _ => f64::NAN,
        }
    }

    /// Element `index` as an integer. Floats truncate, and `uint64` keeps its bits.
    #[inline]
    pub fn int_at(&self, index: usize) -> i64 {
        match self.dtype() {
            DType::I64 => self.view()[index],
            dtype if dtype.is_plain() => self.converted_at(index, DType::I64),
            _ => 0,
        }
    }

    fn converted_at(&self, index: usize, to: DType) -> Wide {
        let mut element = [self.wide_at(index)];
        convert(&mut element, self.dtype(), to);
        element[0]
    }

    pub fn to_floats(&self) -> Result<Vec<f64>> {
        let mut values = try_filled(0.0, self.count())?;
        self.read_as(DType::F64, cast_slice_mut(&mut values))?;
        Ok(values)
    }

    pub fn to_ints(&self) -> Result<Vec<i64>> {
        let mut values = try_filled(0, self.count())?;
        self.read_as(DType::I64, &mut values)?;
        Ok(values)
    }

    fn read_as(&self, to: DType, values: &mut [Wide]) -> Result<()> {
        ensure!(self.dtype().is_plain(), "expected numbers, not a {}", self.dtype());
        self.load(0, values);
        convert(values, self.dtype(), to);
        Ok(())
    }

    /// Rounds `values` to a float type, or truncates them to an integer type. The 8-bit floats saturate.
    pub fn from_floats(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Tensor> {
        Tensor::from_wide(dtype, shape, DType::F64, cast_slice(values))
    }

    /// Wraps `values` into an integer type, or rounds them to a float type.
    pub fn from_ints(dtype: DType, shape: &[usize], values: &[i64]) -> Result<Tensor> {
        Tensor::from_wide(dtype, shape, DType::I64, values)
    }

    fn from_wide(dtype: DType, shape: &[usize], from: DType, values: &[Wide]) -> Result<Tensor> {
        ensure!(dtype.is_plain(), "cannot make a {dtype} from numbers");
        let mut tensor = Tensor::zeros(dtype, shape)?;
        let count = tensor.count();
        ensure!(count == values.len(), "shape {shape:?} holds {count} elements, not {}", values.len());
        let mut block = Vec::new();
        for (index, values) in values.chunks(BLOCK).enumerate() {
            values.clone_into(&mut block);
            convert(&mut block, from, dtype);
            tensor.store(index * BLOCK, &block, true);
        }
        Ok(tensor)
    }

    pub(crate) fn wide_at(&self, index: usize) -> Wide {
        let mut element = [0];
        self.load(index, &mut element);
        element[0]
    }

    /// Widens the elements from `start` on, to fill `values`.
    pub(crate) fn load(&self, start: usize, values: &mut [Wide]) {
        let dtype = self.dtype();
        match (dtype, Minifloat::of(dtype)) {
            (DType::F16 | DType::BF16, Some(format)) => {
                fill(values, &self.view()[start..], |code| widen(format.decode(code)));
            }
            (_, Some(format)) => fill(values, &self.bytes()[start..], |code| widen(format.decode(code.into()))),
            (DType::F8E8M0, _) => fill(values, &self.bytes()[start..], |code| widen(decode_exponent(code))),
            (DType::F32, _) => fill(values, &self.view::<f32>()[start..], |value| widen(value.into())),
            (DType::F64 | DType::I64 | DType::U64, _) => values.copy_from_slice(&self.view()[start..][..values.len()]),
            (DType::I32, _) => fill(values, &self.view::<i32>()[start..], Wide::from),
            (DType::U32, _) => fill(values, &self.view::<u32>()[start..], Wide::from),
            (DType::I16, _) => fill(values, &self.view::<i16>()[start..], Wide::from),
            (DType::U16, _) => fill(values, &self.view::<u16>()[start..], Wide::from),
            (DType::I8 | DType::I4 | DType::I2, _) => fill(values, &self.view::<i8>()[start..], Wide::from),
            (DType::Bool, _) => fill(values, &self.bytes()[start..], |byte| (byte != 0).into()),
            _ => fill(values, &self.bytes()[start..], Wide::from),
        }
    }

    /// Rounds or wraps `values` into the elements from `start` on. `saturate` matters only for the 8-bit floats.
    pub(crate) fn store(&mut self, start: usize, values: &[Wide], saturate: bool) {
        let dtype = self.dtype();
        match (dtype, Minifloat::of(dtype)) {
            (DType::F16 | DType::BF16, Some(format)) => {
                fill(&mut self.view_mut()[start..], values, |value| format.encode(float(value), false));
            }
            (_, Some(format)) => {
                fill(&mut self.bytes_mut()[start..], values, |value| format.encode(float(value), saturate) as u8);
            }
            (DType::F8E8M0, _) => {
                fill(&mut self.bytes_mut()[start..], values, |value| encode_exponent(float(value), saturate));
            }
            (DType::F32, _) => fill(&mut self.view_mut()[start..], values, |value| float(value) as f32),
            (DType::F64 | DType::I64 | DType::U64, _) => {
                self.view_mut()[start..][..values.len()].copy_from_slice(values);
            }
            (DType::I32 | DType::U32, _) => fill(&mut self.view_mut()[start..], values, |value| value as u32),
            (DType::I16 | DType::U16, _) => fill(&mut self.view_mut()[start..], values, |value| value as u16),
            (DType::Bool, _) => fill(&mut self.bytes_mut()[start..], values, |value| u8::from(value != 0)),
            _ => {
                let (spare, signed) = (8 - dtype.bits(), dtype.is_signed_integer());
                fill(&mut self.bytes_mut()[start..], values, |value| match signed {
                    true => ((value as i8) << spare >> spare) as u8,
                    false => (value as u8) << spare >> spare,
                });
            }
        }
    }
}

#[inline]
fn fill<From: Copy, To>(elements: &mut [To], values: &[From], convert: impl Fn(From) -> To) {
    for (element, &value) in elements.iter_mut().zip(values) {
        *element = convert(value);
    }
}

/// Turns widened elements of one numeric type into those of another, leaving the narrowing to [`Tensor::store`].
pub(crate) fn convert(values: &mut [Wide], from: DType, to: DType) {
    let values = values.iter_mut();
    match (from.is_float(), to.is_float()) {
        (true, false) if to == DType::Bool => values.for_each(|value| *value = (float(*value) != 0.0).into()),
        (true, false) if to == DType::U64 => values.for_each(|value| *value = float(*value) as u64 as Wide),
        // ONNX leaves floats that are out of range undefined. For the narrowest types its library gives zero.
        (true, false) if to.bits() < 8 => {
            let [low, high] = to.integer_range().unwrap_or_default();
            values.for_each(|value| {
                *value = if (low..=high).contains(&float(*value).trunc()) { float(*value) as Wide } else { 0 }
            });
        }
        (true, false) => values.for_each(|value| *value = float(*value) as Wide),
        (false, true) if from == DType::U64 => values.for_each(|value| *value = widen(*value as u64 as f64)),
        // Going through f64 would round a large integer twice.
        (false, true) if to == DType::F32 => values.for_each(|value| *value = widen((*value as f32).into())),
        (false, true) => values.for_each(|value| *value = widen(*value as f64)),
        _ => {}
    }
}

/// A number as ONNX's Cast writes it: in plain notation, with the fewest digits that read back to it.
pub(crate) fn to_text(value: Wide, dtype: DType) -> String {
    match dtype {
        DType::U64 => (value as u64).to_string(),
        _ if !dtype.is_float() => value.to_string(),
        _ if float(value).is_infinite() => if value < 0 { "-INF" } else { "INF" }.to_owned(),
        DType::F64 => float(value).to_string(),
        _ => (float(value) as f32).to_string(),
    }
}

/// Parsing a float takes large tables. The build moves what is reached only through such a static into the part of the
/// wasm that it names, which every model with strings loads.
static PART_OPERATORS: fn(&str, DType) -> Result<Wide> = parse;

pub(crate) fn from_text(text: &str, dtype: DType) -> Result<Wide> {
    std::hint::black_box(&PART_OPERATORS)(text, dtype)
}

fn parse(text: &str, dtype: DType) -> Result<Wide> {
    if let (true, Ok(whole)) = (dtype.is_integer(), text.trim().parse::<i128>()) {
        return Ok(whole as Wide);
    }
    let mut value = [widen(text.trim().parse().map_err(|_| error!("cannot read \"{text}\" as {dtype}"))?)];
    convert(&mut value, DType::F64, dtype);
    Ok(value[0])
}
