//! Loops in float64: the products of classical models, and operators that sample an image at computed places.

/// Writes `row` times a dense matrix.
#[inline(never)]
pub fn row_times(row: &[f64], matrix: &[f64], output: &mut [f64]) {
    let (width, (groups, rest)) = (output.len(), row.as_chunks::<4>());
    output.fill(0.0);
    // Four lines at a time, so that the output is loaded and stored a quarter as often.
    for (factors, lines) in groups.iter().zip(matrix.chunks_exact(4 * width)) {
        let [a, b, c, d] = [0, 1, 2, 3].map(|line| &lines[line * width..][..width]);
        for (at, sum) in output.iter_mut().enumerate() {
            *sum = *sum + factors[0] * a[at] + factors[1] * b[at] + factors[2] * c[at] + factors[3] * d[at];
        }
    }
    for (&factor, line) in rest.iter().zip(matrix[4 * groups.len() * width..].chunks_exact(width)) {
        add_scaled(line, factor, output);
    }
}

#[inline(never)]
pub fn add_scaled(source: &[f64], factor: f64, sums: &mut [f64]) {
    sums.iter_mut().zip(source).for_each(|(sum, value)| *sum += value * factor);
}
