use super::{Case, check, property};
use weft_graph::{DType, PadMode, Prim, Result, Tensor, Value};

/// A value of any element width and layout, with its shape.
fn operand(case: &mut Case) -> Result<(Value, Vec<usize>)> {
    let (rank, dtype) = (case.size(4), case.pick(&[DType::U8, DType::I16, DType::F32, DType::F32, DType::I64]));
    let shape = case.sizes(rank, [0, 700, 45, 11, 6][rank]);
    Ok((case.input(dtype, &shape)?, shape))
}

#[property]
fn views_and_copies() {
    check(200, &["copy"], 0.0, |case| {
        let (x, shape) = operand(case)?;
        let axis = case.random.usize(..shape.len());
        let y = match case.random.usize(..3) {
            0 => {
                let lists = [case.random.i64(-8..8), case.random.i64(-50..50), axis as i64, case.pick(&[-2, -1, 1, 3])];
                let [starts, ends, axes, steps] = lists.map(|entry| case.builder.ints(&[entry]));
                case.builder.add(Prim::Slice, &[x, starts?, ends?, axes?, steps?])?
            }
            1 => case.builder.add(Prim::Flatten { axis: axis as i64 }, &[x])?,
            _ => {
                let x = case.builder.unsqueeze(x, &[axis as i64])?;
                let repeats: Vec<i64> = (0..=shape.len()).map(|at| if at == axis { 3 } else { 1 }).collect();
                let repeats = case.builder.ints(&repeats)?;
                case.builder.add(Prim::Expand, &[x, repeats])?
            }
        };
        Ok(vec![y, x, y])
    });
}

#[property]
fn joins_pads_and_gathers() {
    check(240, &["concat", "pad", "gather"], 0.0, |case| {
        let (x, mut shape) = operand(case)?;
        let (axis, dtype) = (case.random.usize(..shape.len()), case.builder.dtype(x));
        let size = shape[axis] as i64;
        Ok(vec![match case.random.usize(..3) {
            0 => {
                shape[axis] = case.random.usize(..4);
                let other = case.input(dtype, &shape)?;
                case.builder.concat(&[other, x, other], axis as i64)?
            }
            1 => {
                let rank = shape.len();
                let pads: Vec<i64> =
                    (0..2 * rank).map(|at| case.random.i64(if shape[at % rank] > 2 { -1 } else { 0 }..4)).collect();
                let mode =
                    case.pick(&[PadMode::Constant, PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap]);
                let inputs = [x, case.builder.ints(&pads)?, case.builder.scalar(dtype, 7.0)?];
                case.builder.add(Prim::Pad(mode), &inputs)?
            }
            _ => {
                let (picked, index_type) = (case.pick(&[&[][..], &[5], &[2, 3]]), case.pick(&[DType::I32, DType::I64]));
                let indices: Vec<i64> = (0..picked.iter().product()).map(|_| case.random.i64(-size..size)).collect();
                let indices = Tensor::from_ints(index_type, picked, &indices)?;
                let indices = if case.random.bool() { case.feed(indices) } else { case.builder.constant(indices) };
                case.builder.add(Prim::Gather { axis: axis as i64 }, &[x, indices])?
            }
        }])
    });
}

#[property]
fn scatters() {
    check(150, &["scatter", "pad and scatter"], 0.0, |case| {
        let (mut x, mut shape) = operand(case)?;
        let dtype = case.builder.dtype(x);
        if case.random.bool() {
            let pads: Vec<i64> = (0..2 * shape.len()).map(|_| case.random.i64(0..2)).collect();
            let inputs = [x, case.builder.ints(&pads)?, case.builder.scalar(dtype, 7.0)?];
            x = case.builder.add(Prim::Pad(PadMode::Constant), &inputs)?;
            shape = case.builder.fact(x).checked_sizes()?;
        }
        let (leading, indexed) = (case.pick(&[&[][..], &[0], &[5], &[2, 3]]), case.size(shape.len()));
        let sizes = shape[..indexed].iter().cycle().take(indexed * leading.iter().product::<usize>());
        let indices: Vec<i64> = sizes.map(|&size| case.random.i64(-(size as i64)..size as i64)).collect();
        let indices =
            Tensor::from_ints(case.pick(&[DType::I32, DType::I64]), &[leading, &[indexed]].concat(), &indices)?;
        let inputs = [x, case.feed(indices), case.input(dtype, &[leading, &shape[indexed..]].concat())?];
        Ok(vec![case.builder.add(Prim::ScatterNd { combine: None }, &inputs)?])
    });
}
