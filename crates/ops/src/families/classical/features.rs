//! The steps that prepare features: encoders, imputers and scalers.

use crate::families::common::{gather, host, int_list, with_ranks};
use crate::families::network::tools::{Size, pad_to};
use crate::table::{ML, op};
use crate::{Node, Operator};
use weft_graph::hash::HashMap;
use weft_graph::{Binary, Builder, DType, Fact, Prim, Reduction, Result, Tensor, Unary, Value, bail, ensure, error};

pub const OPERATORS: &[Operator] = &[
    op("ArrayFeatureExtractor", 1, array_feature_extractor).of(ML),
    op("Binarizer", 1, binarizer).of(ML),
    op("CategoryMapper", 1, category_mapper).of(ML),
    op("FeatureVectorizer", 1, feature_vectorizer).of(ML),
    op("Imputer", 1, imputer).of(ML),
    op("LabelEncoder", 1, class_encoder).of(ML),
    op("LabelEncoder", 2, label_encoder).of(ML),
    op("Normalizer", 1, normalizer).of(ML),
    op("OneHotEncoder", 1, one_hot_encoder).of(ML),
    op("Scaler", 1, scaler).of(ML),
];

pub fn strings(values: &[String]) -> Result<Tensor> {
    Tensor::from_strings(&[values.len()], values.to_vec())
}

fn floats(values: &[f32]) -> Result<Tensor> {
    Tensor::from_slice(DType::F32, &[values.len()], values)
}

/// Calls `read` with bytes that are equal for equal elements. All NaNs are equal, and so are both zeros.
fn with_key<T>(x: &Tensor, index: usize, read: impl FnOnce(&[u8]) -> T) -> T {
    match x.dtype() {
        DType::String => read(x.strings()[index].as_bytes()),
        dtype if !dtype.is_float() => read(&x.int_at(index).to_le_bytes()),
        _ if x.float_at(index).is_nan() => read(&[]),
        _ => read(&(x.float_at(index) + 0.0).to_le_bytes()),
    }
}

/// For each element of `x`, the last place in `keys` that holds it, or the place after them all.
pub fn look_up(b: &mut Builder, keys: &Tensor, x: Value) -> Result<Value> {
    ensure!(b.dtype(x) == keys.dtype(), "its keys are {}, but its input is {}", keys.dtype(), b.dtype(x));
    let missing = keys.count();
    let places: HashMap<Vec<u8>, usize> = (0..missing).map(|at| (with_key(keys, at, <[u8]>::to_vec), at)).collect();
    host(b, &[x], b.fact(x).with_dtype(DType::I64), move |inputs| {
        let mut found = Tensor::zeros(DType::I64, inputs[0].shape())?;
        for (at, place) in found.view_mut().iter_mut().enumerate() {
            *place = with_key(&inputs[0], at, |key| places.get(key).copied().unwrap_or(missing)) as i64;
        }
        Ok(found)
    })
}

/// The list that one of the attributes `keys_*`, or `values_*`, gives.
fn column(node: &Node, prefix: &str) -> Result<Tensor> {
    let given = [
        node.tensor(&format!("{prefix}_tensor"))?,
        node.maybe(&format!("{prefix}_strings"))?.map(strings).transpose()?,
        node.maybe(&format!("{prefix}_int64s"))?.map(int_list).transpose()?,
        node.maybe(&format!("{prefix}_floats"))?.map(floats).transpose()?,
    ];
    let column = given.into_iter().flatten().max_by_key(Tensor::count).ok_or_else(|| error!("it has no {prefix}"))?;
    column.reshaped(&[column.count()])
}

fn label_encoder(node: &Node, b: &mut Builder) -> Result<Value> {
    encode(node, b, column(node, "keys")?, column(node, "values")?)
}

/// The first version maps between a list of classes and their numbers, either way.
fn class_encoder(node: &Node, b: &mut Builder) -> Result<Value> {
    let classes = strings(node.required("classes_strings")?)?;
    let numbers = int_list(&(0..classes.count() as i64).collect::<Vec<_>>())?;
    either_way(node, b, classes, numbers)
}

fn category_mapper(node: &Node, b: &mut Builder) -> Result<Value> {
    either_way(node, b, strings(node.required("cats_strings")?)?, int_list(node.required("cats_int64s")?)?)
}

fn either_way(node: &Node, b: &mut Builder, names: Tensor, numbers: Tensor) -> Result<Value> {
    match b.dtype(node.input(0)?) {
        DType::String => encode(node, b, names, numbers),
        _ => encode(node, b, numbers, names),
    }
}

fn one_hot_encoder(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, allows_unknown) = (node.input(0)?, node.get("zeros", true)?);
    let categories = match (node.get::<&[String]>("cats_strings", &[])?, node.get::<&[i64]>("cats_int64s", &[])?) {
        ([], []) => bail!("it has no categories"),
        ([], numbers) => int_list(numbers)?,
        (names, _) => strings(names)?,
    };
    let mut keys = if b.dtype(x) == DType::String { x } else { b.cast(x, DType::I64)? };
    if b.dtype(x).is_float() {
        // NaN would pass for category 0.
        let (is_number, unknown) = (b.binary(Binary::Equal, x, x)?, b.int(i64::MIN)?);
        keys = b.select(is_number, keys, unknown)?;
    }
    let (places, count) = (look_up(b, &categories, keys)?, categories.count());
    let shape = b.fact(x).shape.as_ref().map(|shape| [&shape[..], &[count.into()]].concat());
    host(b, &[places], Fact::new(DType::F32, shape), move |inputs| {
        let mut rows = Tensor::zeros(DType::F32, &[inputs[0].shape(), &[count]].concat())?;
        for (at, (row, &place)) in rows.view_mut::<f32>().chunks_mut(count).zip(inputs[0].view::<i64>()).enumerate() {
            match row.get_mut(place as usize) {
                Some(hot) => *hot = 1.0,
                None => ensure!(allows_unknown, "element {at} of its input is none of its categories"),
            }
        }
        Ok(rows)
    })
}

fn imputer(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, fraction) = (node.input(0)?, node.get("replaced_value_float", 0.0f32)?);
    let fractions = (floats(node.get("imputed_value_floats", &[][..])?)?, floats(&[fraction])?);
    let wholes =
        (int_list(node.get("imputed_value_int64s", &[][..])?)?, int_list(&[node.get("replaced_value_int64", 0)?])?);
    let (imputed, replaced) = if b.dtype(x).is_float() { fractions } else { wholes };
    ensure!(imputed.count() > 0, "it has no imputed values for {}", b.dtype(x));
    let (imputed, replaced) = (b.constant(imputed), b.constant(replaced));
    let (imputed, replaced) = (b.cast(imputed, b.dtype(x))?, b.cast(replaced, b.dtype(x))?);
    if fraction.is_nan() && b.dtype(x).is_float() {
        let is_number = b.binary(Binary::Equal, x, x)?;
        return b.select(is_number, x, imputed);
    }
    let is_missing = b.binary(Binary::Equal, x, replaced)?;
    b.select(is_missing, imputed, x)
}

/// Joins the inputs' rows, each cut or padded to its stated width.
fn feature_vectorizer(node: &Node, b: &mut Builder) -> Result<Value> {
    let (inputs, widths) = (node.variadic(0)?, node.required::<Vec<usize>>("inputdimensions")?);
    ensure!(inputs.len() == widths.len(), "it has {} inputs and {} \"inputdimensions\"", inputs.len(), widths.len());
    let mut parts = Vec::new();
    for (x, width) in inputs.into_iter().zip(widths) {
        let x = b.cast(x, DType::F32)?;
        // A list is one row.
        let rows = with_ranks(b, &[x], DType::F32, |b, inputs, ranks| {
            b.add(Prim::Flatten { axis: i64::from(ranks[0] > 1) }, inputs)
        })?;
        let rows = b.slice(rows, 1, 0, width as i64)?;
        parts.push(pad_to(b, rows, 1, Size::Is(width as i64), 0.0)?);
    }
    b.concat(&parts, 1)
}

fn encode(node: &Node, b: &mut Builder, keys: Tensor, values: Tensor) -> Result<Value> {
    ensure!(keys.count() == values.count(), "it has {} keys and {} values", keys.count(), values.count());
    let (text, whole) = (node.get("default_string", "_Unused")?, node.get("default_int64", -1)?);
    let fraction = node.get("default_float", -0.0f32)?;
    let default = match (node.tensor("default_tensor")?, values.dtype()) {
        (Some(default), _) => default.reshaped(&[1])?,
        (None, DType::String) => strings(&[text.to_owned()])?,
        (None, dtype) if dtype.is_float() => Tensor::from_floats(dtype, &[1], &[fraction.into()])?,
        (None, dtype) => Tensor::from_ints(dtype, &[1], &[whole])?,
    };
    let choices = [b.constant(values), b.constant(default)];
    let (choices, places) = (b.concat(&choices, 0)?, look_up(b, &keys, node.input(0)?)?);
    gather(b, choices, places, 0)
}

fn array_feature_extractor(node: &Node, b: &mut Builder) -> Result<Value> {
    let indices = b.reshape_to(node.input(1)?, &[-1])?;
    let picked = gather(b, node.input(0)?, indices, -1)?;
    // A list comes out as a matrix of one row.
    with_ranks(b, &[picked], b.dtype(picked), |b, inputs, ranks| match ranks[0] {
        1 => b.unsqueeze(inputs[0], &[0]),
        _ => Ok(inputs[0]),
    })
}

fn binarizer(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let exact = if b.dtype(x).is_float() { x } else { b.cast(x, DType::F64)? };
    let threshold = b.scalar_like(exact, node.get("threshold", 0.0f32)?.into())?;
    let is_above = b.binary(Binary::Less, threshold, exact)?;
    b.cast(is_above, b.dtype(x))
}

fn scaler(node: &Node, b: &mut Builder) -> Result<Value> {
    let mut x = node.input(0)?;
    let dtype = if b.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 };
    for (name, op, default) in [("offset", Binary::Sub, &[0.0]), ("scale", Binary::Mul, &[1.0])] {
        let numbers = b.constant(floats(node.get::<&[f32]>(name, default)?)?);
        let (features, numbers) = (b.cast(x, dtype)?, b.cast(numbers, dtype)?);
        x = b.binary(op, features, numbers)?;
    }
    b.cast(x, DType::F32)
}

fn normalizer(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = b.cast(node.input(0)?, DType::F32)?;
    let power = node.choice("norm", &[("MAX", None), ("L1", Some(1)), ("L2", Some(2))])?;
    let (op, terms) = match power {
        None => (Reduction::Max, x),
        Some(1) => (Reduction::Sum, b.unary(Unary::Abs, x)?),
        Some(_) => (Reduction::Sum, b.binary(Binary::Mul, x, x)?),
    };
    let total = b.reduce(op, terms, &[-1], true)?;
    let norm = if power == Some(2) { b.unary(Unary::Sqrt, total)? } else { total };
    let (is_zero, scaled) = (b.binary_scalar(Binary::Equal, norm, 0.0)?, b.binary(Binary::Div, x, norm)?);
    b.select(is_zero, x, scaled)
}
