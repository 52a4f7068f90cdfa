//! Element types.

use std::fmt;

/// The type of a tensor's elements. Types narrower than a byte take a whole byte each inside the engine, the signed
/// ones sign-extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F32,
    F64,
    F16,
    BF16,
    F8E4M3FN,
    F8E4M3FNUZ,
    F8E5M2,
    F8E5M2FNUZ,
    F8E8M0,
    F6E2M3,
    F6E3M2,
    F4E2M1,
    I64,
    I32,
    I16,
    I8,
    I4,
    I2,
    U64,
    U32,
    U16,
    U8,
    U4,
    U2,
    Bool,
    String,
    /// A list of tensors; its shape is `[length]`.
    Sequence,
    /// A list of at most one tensor or sequence; its shape is `[0]` or `[1]`.
    Optional,
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Float,
    Signed,
    Unsigned,
    Other,
}

struct Row {
    dtype: DType,
    name: &'static str,
    onnx: u8,
    bits: u8,
    family: Family,
}

const fn row(dtype: DType, name: &'static str, onnx: u8, bits: u8, family: Family) -> Row {
    Row { dtype, name, onnx, bits, family }
}

/// In the order of the enum. An ONNX code of 0 means none.
static TYPES: [Row; 28] = [
    row(DType::F32, "float32", 1, 32, Family::Float),
    row(DType::F64, "float64", 11, 64, Family::Float),
    row(DType::F16, "float16", 10, 16, Family::Float),
    row(DType::BF16, "bfloat16", 16, 16, Family::Float),
    row(DType::F8E4M3FN, "float8e4m3fn", 17, 8, Family::Float),
    row(DType::F8E4M3FNUZ, "float8e4m3fnuz", 18, 8, Family::Float),
    row(DType::F8E5M2, "float8e5m2", 19, 8, Family::Float),
    row(DType::F8E5M2FNUZ, "float8e5m2fnuz", 20, 8, Family::Float),
    row(DType::F8E8M0, "float8e8m0", 24, 8, Family::Float),
    row(DType::F6E2M3, "float6e2m3", 27, 6, Family::Float),
    row(DType::F6E3M2, "float6e3m2", 28, 6, Family::Float),
    row(DType::F4E2M1, "float4e2m1", 23, 4, Family::Float),
    row(DType::I64, "int64", 7, 64, Family::Signed),
    row(DType::I32, "int32", 6, 32, Family::Signed),
    row(DType::I16, "int16", 5, 16, Family::Signed),
    row(DType::I8, "int8", 3, 8, Family::Signed),
    row(DType::I4, "int4", 22, 4, Family::Signed),
    row(DType::I2, "int2", 26, 2, Family::Signed),
    row(DType::U64, "uint64", 13, 64, Family::Unsigned),
    row(DType::U32, "uint32", 12, 32, Family::Unsigned),
    row(DType::U16, "uint16", 4, 16, Family::Unsigned),
    row(DType::U8, "uint8", 2, 8, Family::Unsigned),
    row(DType::U4, "uint4", 21, 4, Family::Unsigned),
    row(DType::U2, "uint2", 25, 2, Family::Unsigned),
    row(DType::Bool, "bool", 9, 8, Family::Other),
    row(DType::String, "string", 8, 0, Family::Other),
    row(DType::Sequence, "sequence", 0, 0, Family::Other),
    row(DType::Optional, "optional", 0, 0, Family::Other),
];

impl DType {
    fn row(self) -> &'static Row {
        &TYPES[self as usize]
    }

    /// The name that the JavaScript API uses.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    pub fn from_name(name: &str) -> Option<DType> {
        TYPES.iter().find(|row| row.name == name).map(|row| row.dtype)
    }

    /// The type with this `TensorProto.DataType` code.
    pub fn from_onnx(code: i64) -> Option<DType> {
        TYPES.iter().find(|row| code != 0 && i64::from(row.onnx) == code).map(|row| row.dtype)
    }

    /// Bits an element in a file; 0 for strings and containers.
    pub fn bits(self) -> usize {
        self.row().bits.into()
    }

    /// Bytes an element inside the engine; 0 for strings and containers.
    pub fn width(self) -> usize {
        self.bits().div_ceil(8)
    }

    pub fn is_float(self) -> bool {
        self.row().family == Family::Float
    }

    pub fn is_signed_integer(self) -> bool {
        self.row().family == Family::Signed
    }

    pub fn is_integer(self) -> bool {
        matches!(self.row().family, Family::Signed | Family::Unsigned)
    }

    /// The least and the greatest value of an integer type.
    pub fn integer_range(self) -> Option<[f64; 2]> {
        let span = (1u128 << self.bits()) as f64;
        let low = if self.is_signed_integer() { -span / 2.0 } else { 0.0 };
        self.is_integer().then_some([low, low + span - 1.0])
    }

    /// Whether elements are plain bytes, which a backend can hold.
    pub fn is_plain(self) -> bool {
        self.bits() != 0
    }

    pub fn is_container(self) -> bool {
        matches!(self, DType::Sequence | DType::Optional)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[test]
fn the_table_follows_the_enum() {
    for (index, row) in TYPES.iter().enumerate() {
        assert_eq!(row.dtype as usize, index);
        assert_eq!(DType::from_name(row.name), Some(row.dtype));
    }
}
