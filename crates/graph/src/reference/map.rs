//! Elementwise expressions, a block of elements at a time.

use super::scalar;
use super::walk::{self, Runs, mover};
use crate::element::{BLOCK, Wide, convert, from_text, to_text};
use crate::{Binary, DType, Expr, Result, Tensor, Term, ensure, try_filled};

/// One term of the expression, with what it keeps from block to block.
struct Register {
    term: Term,
    dtype: DType,
    /// A block in the term's own type. Passing values through it rounds or wraps them.
    narrow: Tensor,
    /// For an input that is broadcast: where the next block comes from.
    runs: Option<Runs>,
}

/// The values of a block: a row of `width` for each term. A string's value is its place in `texts`.
struct Block {
    values: Vec<Wide>,
    texts: Vec<String>,
    width: usize,
}

pub fn map(expr: &Expr, inputs: &[Tensor], output: &mut Tensor) -> Result<()> {
    let types = expr.types(&inputs.iter().map(Tensor::dtype).collect::<Vec<_>>())?;
    let count = output.count();
    let width = count.min(BLOCK);
    let mut steps = Vec::new();
    for (&term, &dtype) in expr.0.iter().zip(&types) {
        let runs = match term {
            Term::Input(input) if inputs[input].count() != count => {
                Some(Runs::new(&walk::broadcast(inputs[input].shape(), output.shape())))
            }
            _ => None,
        };
        steps.push(Register { term, dtype, narrow: Tensor::zeros(dtype, &[width])?, runs });
    }
    let last = steps.len() - 1;
    let mut block = Block { values: try_filled(0, steps.len().saturating_mul(width))?, texts: Vec::new(), width };
    for start in (0..count).step_by(width) {
        let length = width.min(count - start);
        block.texts.clear();
        for (index, step) in steps.iter_mut().enumerate() {
            match step.term {
                Term::Input(input) => block.read(index, step, &inputs[input], start, length),
                term => block.compute(index, term, &types, length)?,
            }
            let values = &mut block.values[index * width..][..length];
            let saturate = !matches!(step.term, Term::Cast { saturate: false, .. });
            match (index == last, step.dtype) {
                (true, DType::String) => {
                    let texts = values.iter().map(|&place| &block.texts[place as usize]);
                    output.strings_mut()[start..].iter_mut().zip(texts).for_each(|(to, text)| to.clone_from(text));
                }
                (true, _) => output.store(start, values, saturate),
                (false, DType::String) => {}
                (false, _) if matches!(step.term, Term::Input(_) | Term::Select(..)) => {}
                (false, _) => {
                    step.narrow.store(0, values, saturate);
                    step.narrow.load(0, values);
                }
            }
        }
    }
    Ok(())
}

impl Block {
    fn read(&mut self, row: usize, step: &mut Register, input: &Tensor, start: usize, length: usize) {
        let (source, start) = match &mut step.runs {
            Some(runs) => {
                read_runs(runs, input, &mut step.narrow, length);
                (&step.narrow, 0)
            }
            None => (input, start),
        };
        let values = &mut self.values[row * self.width..][..length];
        if step.dtype != DType::String {
            return source.load(start, values);
        }
        for (value, text) in values.iter_mut().zip(&source.strings()[start..]) {
            *value = keep(&mut self.texts, text.clone());
        }
    }

    fn compute(&mut self, row: usize, term: Term, types: &[DType], length: usize) -> Result<()> {
        let (earlier, rest) = self.values.split_at_mut(row * self.width);
        let operand = |row: usize| &earlier[row * self.width..][..length];
        let (values, texts) = (&mut rest[..length], &mut self.texts);
        if let Some(first) = term.operands().next() {
            values.copy_from_slice(operand(first));
        }
        match term {
            Term::Input(_) => {}
            Term::Unary(op, a) => values.iter_mut().for_each(|value| *value = scalar::unary(op, types[a], *value)),
            Term::Binary(_, a, b) if types[a] == DType::String => {
                for (a, &b) in values.iter_mut().zip(operand(b)) {
                    *a = (texts[*a as usize] == texts[b as usize]).into();
                }
            }
            Term::Binary(op, a, b) => {
                let divides = matches!(op, Binary::Div | Binary::Mod | Binary::Fmod) && !types[a].is_float();
                ensure!(!divides || !operand(b).contains(&0), "integer division by zero");
                let function = scalar::binary(op, types[a]);
                values.iter_mut().zip(operand(b)).for_each(|(a, &b)| *a = function(*a, b));
            }
            Term::Select(_, a, b) => {
                for ((value, &a), &b) in values.iter_mut().zip(operand(a)).zip(operand(b)) {
                    *value = if *value != 0 { a } else { b };
                }
            }
            Term::Cast { of, to, .. } => match (types[of], to) {
                (DType::String, DType::String) => {}
                (DType::String, _) => {
                    for value in values {
                        *value = from_text(&texts[*value as usize], to)?;
                    }
                }
                (from, DType::String) => {
                    values.iter_mut().for_each(|value| *value = keep(texts, to_text(*value, from)))
                }
                (from, _) => convert(values, from, to),
            },
        }
        Ok(())
    }
}

fn read_runs(runs: &mut Runs, input: &Tensor, block: &mut Tensor, length: usize) {
    let mut mover = mover(input, block);
    let mut filled = 0;
    while filled < length {
        let (from, run) = runs.take(length - filled);
        mover.strided(filled, from, run);
        filled += run.size;
    }
}

fn keep(texts: &mut Vec<String>, text: String) -> Wide {
    texts.push(text);
    texts.len() as Wide - 1
}
