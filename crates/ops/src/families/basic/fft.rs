//! The float32 Fourier transform of a length that is known at load, as a few products with constant matrices, which
//! every backend runs.
//!
//! It is a mixed-radix FFT by decimation in time. After some stages, each of `done` frequencies has a shorter signal of
//! its own. The next stage folds that `radix` times, with a matrix for each frequency that has the twiddles in it.

use crate::families::network::tools::{Size, reshape};
use std::f64::consts::TAU;
use weft_graph::{Builder, DType, Prim, Result, Tensor, Value};

/// Up to this, one product is quicker than two with a transpose between them.
const MAX_RADIX: usize = 64;
/// The most floats in all the matrices of a transform.
const MAX_FLOATS: usize = 1 << 22;
/// A forward transform turns its result clockwise by this angle, far less than float32 rounds. A real signal's first and
/// middle bins would otherwise have an imaginary part of exactly zero, for which PyTorch's export of `atan2` gives -π
/// where PyTorch gives π. Vocoders that read phases were trained on the latter, and go quiet on the former.
pub const LEAN: f64 = 1e-10;

pub struct Fft {
    pub length: usize,
    /// The numbers in an element of the input, and of the result: 1 for only the real part.
    pub parts: [usize; 2],
    /// How many of the result's first elements are wanted.
    pub bins: usize,
    pub inverse: bool,
}

/// Factors of `length`, as few as will do and nearly equal, the largest first since its matrix is shared by all.
fn radices(length: usize, most: usize) -> Vec<usize> {
    let (mut primes, mut rest, mut trial) = (Vec::new(), length, 2);
    while rest > 1 {
        match rest.is_multiple_of(trial) {
            true => (_, rest) = (primes.push(trial), rest / trial),
            false => trial += 1,
        }
    }
    let mut count = 0;
    loop {
        count += 1;
        let mut radices = vec![1; count];
        for prime in primes.iter().rev() {
            radices.iter_mut().min().into_iter().for_each(|least| *least *= prime);
        }
        if radices.iter().all(|radix| *radix <= most || primes.contains(radix)) {
            radices.sort_unstable_by(|a, b| b.cmp(a));
            return radices;
        }
    }
}

impl Fft {
    /// None if the length is too great, or has too great a prime factor, for matrices of a modest size.
    pub fn radices(&self) -> Option<Vec<usize>> {
        let floats = |radices: &[usize]| {
            let stage = |(done, total): (u64, u64), &radix: &usize| {
                (done * radix as u64, total + 4 * done * (radix as u64).pow(2))
            };
            radices.iter().fold((1, 0), stage).1
        };
        let choices = [MAX_RADIX, 16, 4].into_iter().filter(|_| self.length <= MAX_FLOATS);
        choices.map(|most| radices(self.length, most)).find(|radices| floats(radices) <= MAX_FLOATS as u64)
    }

    /// From `[signals, length, parts]` to `[signals, bins, parts]`.
    pub fn add(&self, b: &mut Builder, x: Value, radices: &[usize]) -> Result<Value> {
        let is = |size: usize| Size::Is(size as i64);
        let signals = Size::List(b.dim(x, 0)?);
        // The state is `[done, signals, rest, width, parts]`. Each of `done` and `width` stands for a frequency.
        let (mut state, mut frequencies, mut width, mut parts) = (x, vec![0], 1, self.parts[0]);
        for (stage, &radix) in radices.iter().enumerate() {
            let (earlier, done) = (frequencies.len(), frequencies.len() * width);
            let rest = self.length / done / radix;
            state = reshape(b, state, &[is(earlier), signals, is(radix), is(rest), is(width), is(parts)])?;
            state = b.transpose(state, &[0, 4, 1, 3, 2, 5])?;
            state = b.reshape_to(state, &[done as i64, -1, (radix * parts) as i64])?;
            frequencies =
                frequencies.iter().flat_map(|&low| (0..width).map(move |high| low + earlier * high)).collect();
            let (kept, made) = match stage + 1 == radices.len() {
                true => (self.bins.div_ceil(done), self.parts[1]),
                false => (radix, 2),
            };
            let matrices = b.constant(self.matrices(&frequencies, [radix, parts], [kept, made])?);
            (state, width, parts) = (b.add(Prim::MatMul, &[state, matrices])?, kept, made);
        }
        // Each stage's digit of the frequency counts for more than the one before.
        let digits = radices.len() - 1;
        let shape = radices[..digits].iter().map(|&radix| is(radix)).chain([signals, is(width), is(parts)]);
        state = reshape(b, state, &Vec::from_iter(shape))?;
        state = b.transpose(
            state,
            &Vec::from_iter([digits, digits + 1].into_iter().chain((0..digits).rev()).chain([digits + 2])),
        )?;
        state = reshape(b, state, &[signals, is(width * frequencies.len()), is(parts)])?;
        b.slice(state, 1, 0, self.bins as i64)
    }

    /// For each frequency so far, what `radix` elements of `parts` numbers give to `kept` elements of `made` numbers.
    fn matrices(&self, frequencies: &[usize], [radix, parts]: [usize; 2], [kept, made]: [usize; 2]) -> Result<Tensor> {
        let (done, columns) = (frequencies.len(), kept * made);
        let mut matrices = Tensor::zeros(DType::F32, &[done, radix * parts, columns])?;
        let (direction, lean, scale) = if self.inverse { (1.0, 0.0, 1.0 / radix as f64) } else { (-1.0, LEAN, 1.0) };
        for (index, rows) in matrices.view_mut::<f32>().chunks_mut(parts * columns).enumerate() {
            for high in 0..kept {
                let steps = (index % radix) as u64 * (frequencies[index / radix] + done * high) as u64;
                let angle = TAU * (steps % (done * radix) as u64) as f64 / (done * radix) as f64;
                let (sine, cosine) = libm::sincos(direction * angle - lean);
                for (row, pair) in rows.chunks_mut(columns).zip([[cosine, sine], [-sine, cosine]]) {
                    row[high * made..][..made].copy_from_slice(&pair.map(|part| (part * scale) as f32)[..made]);
                }
            }
        }
        Ok(matrices)
    }
}
