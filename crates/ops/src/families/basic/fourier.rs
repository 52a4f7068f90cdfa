//! The discrete Fourier transform of any length, in `n log n` steps of float64 on the host.

use std::f64::consts::PI;
use weft_graph::{Result, checked_count, try_collect, try_filled};

/// The real and the imaginary part.
pub type Complex = [f64; 2];

fn times([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, a * d + b * c]
}

pub fn conjugate([real, imaginary]: Complex) -> Complex {
    [real, -imaginary]
}

/// The point that is `half_turns` clockwise round the unit circle.
fn rotation(half_turns: f64) -> Complex {
    [libm::cos(PI * half_turns), -libm::sin(PI * half_turns)]
}

/// The forward transform of one length. Other lengths than powers of two become a convolution with a chirp, as
/// Bluestein showed, which transforms of a larger power of two compute.
pub struct Fourier {
    twiddles: Vec<Complex>,
    /// These three are empty for a power of two.
    chirp: Vec<Complex>,
    chirp_spectrum: Vec<Complex>,
    scratch: Vec<Complex>,
}

impl Fourier {
    pub fn new(length: usize) -> Result<Fourier> {
        checked_count(&[length, 4], size_of::<Complex>())?;
        let size = if length.is_power_of_two() { length } else { (2 * length).next_power_of_two() };
        let twiddles = try_collect((0..size / 2).map(|index| rotation(2.0 * index as f64 / size as f64)))?;
        let mut fourier = Fourier { twiddles, chirp: Vec::new(), chirp_spectrum: Vec::new(), scratch: Vec::new() };
        if size != length {
            let half_turns = |index: usize| ((index as u64).pow(2) % (2 * length as u64)) as f64 / length as f64;
            fourier.chirp = try_collect((0..length).map(|index| rotation(half_turns(index))))?;
            fourier.scratch = try_filled([0.0; 2], size)?;
            let mut kernel = try_filled([0.0; 2], size)?;
            for (index, &point) in fourier.chirp.iter().enumerate() {
                // The scale is that of the inverse transform that ends the convolution.
                kernel[index] = conjugate(point).map(|part| part / size as f64);
                kernel[(size - index) % size] = kernel[index];
            }
            halving(&mut kernel, &fourier.twiddles);
            fourier.chirp_spectrum = kernel;
        }
        Ok(fourier)
    }

    pub fn transform(&mut self, values: &mut [Complex]) {
        if self.chirp.is_empty() {
            return halving(values, &self.twiddles);
        }
        self.scratch.fill([0.0; 2]);
        for ((to, &value), &point) in self.scratch.iter_mut().zip(&*values).zip(&self.chirp) {
            *to = times(value, point);
        }
        halving(&mut self.scratch, &self.twiddles);
        // Conjugating before and after a forward transform inverts it.
        for (value, &weight) in self.scratch.iter_mut().zip(&self.chirp_spectrum) {
            *value = conjugate(times(*value, weight));
        }
        halving(&mut self.scratch, &self.twiddles);
        for ((to, &value), &point) in values.iter_mut().zip(&self.scratch).zip(&self.chirp) {
            *to = times(conjugate(value), point);
        }
    }
}

/// The radix-2 transform, in place.
fn halving(values: &mut [Complex], twiddles: &[Complex]) {
    let levels = values.len().trailing_zeros();
    for index in 1..values.len() {
        let mirror = index.reverse_bits() >> (usize::BITS - levels);
        if index < mirror {
            values.swap(index, mirror);
        }
    }
    for level in 0..levels {
        for group in values.chunks_mut(2 << level) {
            let (evens, odds) = group.split_at_mut(1 << level);
            for (index, (even, odd)) in evens.iter_mut().zip(odds).enumerate() {
                let ([a, b], [c, d]) = (*even, times(*odd, twiddles[index << (levels - 1 - level)]));
                (*even, *odd) = ([a + c, b + d], [a - c, b - d]);
            }
        }
    }
}

#[test]
fn every_length_matches_the_defining_sum() {
    for length in 1..70 {
        let signal: Vec<Complex> = (0..length).map(|at| [libm::sin(at as f64 * 7.3), (at % 5) as f64]).collect();
        let mut spectrum = signal.clone();
        Fourier::new(length).unwrap().transform(&mut spectrum);
        for (bin, found) in spectrum.iter().enumerate() {
            let terms = (0..length).map(|at| times(signal[at], rotation(2.0 * (at * bin) as f64 / length as f64)));
            let sum = terms.fold([0.0; 2], |[a, b], [c, d]| [a + c, b + d]);
            assert!((found[0] - sum[0]).abs() + (found[1] - sum[1]).abs() < 1e-9, "bin {bin} of {length}");
        }
    }
}
