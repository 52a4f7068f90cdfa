//! The steps between the layers of an 8-bit network. Scales are powers of two, so that results are exact and ties common.

use super::{Case, check, property};
use weft_graph::{Binary, DType, Expr, Padding, Pooling, Prim, Result, Tensor, Term, Unary, Value, Window};

/// One fused `Map`, as the rewrites leave it. A value is the index of its term.
struct Formula<'a> {
    case: &'a mut Case,
    terms: Vec<Term>,
    inputs: Vec<Value>,
}

impl Formula<'_> {
    fn new(case: &mut Case) -> Formula<'_> {
        Formula { case, terms: Vec::new(), inputs: Vec::new() }
    }

    fn push(&mut self, term: Term) -> usize {
        self.terms.push(term);
        self.terms.len() - 1
    }

    fn read(&mut self, value: Value) -> usize {
        self.inputs.push(value);
        let of = self.push(Term::Input(self.inputs.len() - 1));
        if self.case.builder.dtype(value) == DType::F32 {
            of
        } else {
            self.push(Term::Cast { of, to: DType::F32, saturate: true })
        }
    }

    fn with(&mut self, op: Binary, x: usize, shape: &[usize], numbers: &[f64]) -> Result<usize> {
        let constant = self.case.builder.constant(Tensor::from_floats(DType::F32, shape, numbers)?);
        let constant = self.read(constant);
        Ok(self.push(Term::Binary(op, x, constant)))
    }

    fn dequantized(&mut self, codes: Value) -> Result<usize> {
        let (x, zero, scale) = (self.read(codes), self.case.size(90) as f64, self.case.pick(&[0.25, 0.5, 2.0]));
        let steps = self.with(Binary::Sub, x, &[], &[zero])?;
        self.with(Binary::Mul, steps, &[], &[scale])
    }

    fn quantized(mut self, mut x: usize, scale: f64) -> Result<Vec<Value>> {
        if self.case.random.bool() {
            x = self.push(Term::Unary(Unary::Relu, x));
        }
        let (to, zero) = (self.case.pick(&[DType::U8, DType::I8]), self.case.size(70) as f64);
        let steps = self.with(Binary::Div, x, &[], &[scale])?;
        let mut of = self.push(Term::Unary(Unary::Round, steps));
        let [low, high] = to.integer_range().unwrap();
        for (op, number) in [(Binary::Add, zero), (Binary::Max, low), (Binary::Min, high)] {
            of = self.with(op, of, &[], &[number])?;
        }
        self.push(Term::Cast { of, to, saturate: true });
        Ok(vec![self.case.builder.add(Prim::Map(Expr(self.terms)), &self.inputs)?])
    }
}

fn codes(case: &mut Case, shape: &[usize]) -> Result<Value> {
    let dtype = case.pick(&[DType::U8, DType::I8]);
    case.input(dtype, shape)
}

fn many(case: &mut Case) -> [usize; 2] {
    [32 + case.size(9), 32 + case.size(9)]
}

#[property]
fn floats_are_quantised_in_one_pass() {
    check(20, &["quantise by a scale"], 0.0, |case| {
        let shape = many(case);
        // Halves of a step, and one that only a true division takes to a tie.
        let (x, scale) = (codes(case, &shape)?, case.pick(&[2.0, 6.0, 14.0, 0.3]));
        let (x, mut formula) = (case.builder.cast(x, DType::F32)?, Formula::new(case));
        let x = formula.read(x);
        formula.quantized(x, scale)
    });
}

#[property]
fn functions_of_one_code_are_tables() {
    check(12, &["int8 table"], 0.0, |case| {
        let shape = many(case);
        let (x, mut formula) = (codes(case, &shape)?, Formula::new(case));
        let x = formula.dequantized(x)?;
        let y = formula.push(Term::Unary(Unary::Abs, x));
        formula.quantized(y, 2.0)
    });
}

#[property]
fn codes_are_added_in_one_pass() {
    check(40, &["int8 add"], 0.0, |case| {
        let (shape, op) = (many(case), case.pick(&[Binary::Add, Binary::Sub]));
        let (a, b, mut formula) = (codes(case, &shape)?, codes(case, &shape)?, Formula::new(case));
        let term = Term::Binary(op, formula.dequantized(a)?, formula.dequantized(b)?);
        let y = formula.push(term);
        formula.quantized(y, 2.0)
    });
}

/// A convolution's sums, with a bias and a scale for each channel or for all.
fn requantised(case: &mut Case, groups: usize, channels: usize, features: usize) -> Result<Vec<Value>> {
    let (x_shape, weight_type) = ([1, groups * channels, 19 + case.size(4), 19 + case.size(4)], DType::I8);
    let (x, weights) = (codes(case, &x_shape)?, case.weights(weight_type, &[features, channels, 2, 2])?);
    let zeros = [case.builder.dtype(x), weight_type].map(|dtype| case.weights(dtype, &[]).unwrap());
    let prim = Prim::IntConv { window: Window::default(), groups };
    let (sums, count) = (case.builder.add(prim, &[x, weights, zeros[0], zeros[1]])?, case.pick(&[1, features]));
    let biases = Vec::from_iter((0..count).map(|_| f64::from(case.random.i16(-900..900))));
    let scales = Vec::from_iter((0..count).map(|_| case.pick(&[0.25, 0.5, 1.0])));
    let mut formula = Formula::new(case);
    let sums = formula.read(sums);
    let biased = formula.with(Binary::Add, sums, &[count, 1, 1], &biases)?;
    let y = formula.with(Binary::Mul, biased, &[count, 1, 1], &scales)?;
    formula.quantized(y, 128.0)
}

#[property]
fn sums_are_requantised_as_they_are_made() {
    check(16, &["int8 sums to codes"], 0.0, |case| {
        let features = 2 + case.size(19);
        if case.random.bool() { requantised(case, features, 1, features) } else { requantised(case, 1, 3, features) }
    });
}

#[property]
fn codes_are_pooled() {
    check(20, &["int8 pool"], 0.0, |case| {
        let shape = [case.size(2), case.size(19), 2 + case.size(9), 2 + case.size(9)];
        let window = Window { strides: case.sizes(2, 2), padding: Padding::SameLower, ..Window::default() };
        let (x, kernel) = (codes(case, &shape)?, vec![1 + case.size(2); 2]);
        Ok(vec![case.builder.add(Prim::Pool { op: Pooling::Max, kernel, window, ceil: false }, &[x])?])
    });
}
