//! Follows shape arithmetic element by element, so that a `Reshape` to a computed shape still has known sizes.

use crate::fact::MAX_TRACKED;
use crate::{Binary, DType, Dim, Expr, Fact, Prim, Reduction, Term, geometry};

/// What is known of each element of `output`, if it is a short list of integers.
pub fn follow(prim: &Prim, inputs: &[&Fact], output: &Fact) -> Option<Vec<Dim>> {
    if !is_tracked(output.dtype) || output.rank()? > 1 {
        return None;
    }
    let count = output.count().size().filter(|&count| count <= MAX_TRACKED)?;
    let x = inputs[0];
    let elements = match prim {
        Prim::Shape => x.shape.clone()?,
        _ if prim.is_reshape() => x.dims()?,
        Prim::Concat { .. } => inputs.iter().map(|part| part.dims()).collect::<Option<Vec<_>>>()?.concat(),
        Prim::Gather { .. } if x.rank() == Some(1) => {
            let source = x.dims()?;
            let pick = |&index: &i64| Some(source[geometry::axis(index, source.len()).ok()?]);
            inputs[1].ints()?.iter().map(pick).collect::<Option<_>>()?
        }
        Prim::Slice => {
            let source = x.dims()?;
            let parameters = inputs[1..].iter().map(|list| list.ints()).collect::<Option<Vec<_>>>()?;
            let span = *geometry::slice_spans(&x.sizes()?, &parameters).ok()?.first()?;
            (0..count as i64).map(|index| source[(span.start as i64 + index * span.step) as usize]).collect()
        }
        Prim::Reduce { op: Reduction::Product, .. } if count == 1 && x.dtype == DType::I64 => {
            vec![Dim::product(&x.dims()?)]
        }
        Prim::Map(expr) => {
            let sources = inputs.iter().map(|input| input.dims().filter(|_| is_tracked(input.dtype)));
            let sources = sources.collect::<Option<Vec<_>>>()?;
            let types = expr.types(&inputs.iter().map(|input| input.dtype).collect::<Vec<_>>()).ok()?;
            (0..count).map(|index| evaluate(expr, &types, &sources, index)).collect()
        }
        _ => return None,
    };
    (elements.len() == count && (count == 0 || !elements.iter().all(|dim| dim.is_unknown()))).then_some(elements)
}

fn is_tracked(dtype: DType) -> bool {
    matches!(dtype, DType::I64 | DType::I32 | DType::Bool)
}

fn evaluate(expr: &Expr, types: &[DType], sources: &[Vec<Dim>], index: usize) -> Dim {
    let mut terms: Vec<Dim> = Vec::with_capacity(types.len());
    for (&term, &dtype) in expr.0.iter().zip(types) {
        let dim = match term {
            Term::Input(input) => sources[input][index % sources[input].len()],
            Term::Cast { of, to: DType::I64 | DType::I32, .. } => terms[of],
            Term::Binary(op, a, b) if types[a] != DType::Bool => binary(op, terms[a], terms[b]),
            Term::Select(condition, a, b) => match terms[condition].value() {
                Some(holds) => terms[if holds != 0 { a } else { b }],
                None => Dim::UNKNOWN,
            },
            _ => Dim::UNKNOWN,
        };
        let wraps = dtype == DType::I32 && dim.value().is_some_and(|value| i32::try_from(value).is_err());
        terms.push(if wraps || !is_tracked(dtype) { Dim::UNKNOWN } else { dim });
    }
    terms[terms.len() - 1]
}

fn binary(op: Binary, a: Dim, b: Dim) -> Dim {
    let is_negative = |dim: Dim| dim.value().is_some_and(|value| value < 0);
    match op {
        Binary::Add => a.plus(b),
        Binary::Sub => a.plus(b.times(Dim::fixed(-1))),
        Binary::Mul => a.times(b),
        Binary::Div => a.over(b),
        Binary::Equal if a.same(b) => Dim::ONE,
        // Exporters compare sizes with -1 to write `expand`.
        Binary::Equal if a.differs(b) || a.is_size() && is_negative(b) || b.is_size() && is_negative(a) => {
            Dim::fixed(0)
        }
        _ => Dim::UNKNOWN,
    }
}
