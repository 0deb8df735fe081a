//! The linear algebra of a Gaussian process: a symmetric positive definite matrix as L Lᵀ.

/// The rows of L, each ending at the diagonal.
pub(super) struct Cholesky(Vec<Vec<f64>>);

impl Cholesky {
    /// Takes the matrix's rows up to the diagonal. `None` unless it is positive definite.
    pub(super) fn new(rows: impl Iterator<Item = Vec<f64>>) -> Option<Self> {
        let mut factor = Self(Vec::new());
        for mut row in rows {
            let diagonal = row.pop()?;
            let mut row = factor.solve_lower(row);
            let pivot = Some(diagonal - dot(&row, &row)).filter(|&pivot| pivot > 0.0)?;
            row.push(pivot.sqrt());
            factor.0.push(row);
        }
        Some(factor)
    }

    /// L⁻¹ times `values`.
    pub(super) fn solve_lower(&self, mut values: Vec<f64>) -> Vec<f64> {
        for (i, row) in self.0.iter().enumerate() {
            values[i] = (values[i] - dot(&row[..i], &values[..i])) / row[i];
        }
        values
    }

    /// The inverse of the whole matrix.
    pub(super) fn inverse(&self) -> Vec<Vec<f64>> {
        let size = self.0.len();
        // The columns of L⁻¹, from the diagonal down.
        let columns: Vec<Vec<f64>> = (0..size)
            .map(|j| {
                let mut column = vec![1.0 / self.0[j][j]];
                for (i, row) in self.0.iter().enumerate().skip(j + 1) {
                    column.push(-dot(&row[j..i], &column) / row[i]);
                }
                column
            })
            .collect();
        let mut inverse = vec![vec![0.0; size]; size];
        for i in 0..size {
            for j in 0..=i {
                inverse[i][j] = dot(&columns[i], &columns[j][i - j..]);
                inverse[j][i] = inverse[i][j];
            }
        }
        inverse
    }
}

/// Of two slices of one length. Four running sums, because floats may not be reordered to vectorize one.
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<4>(), b.as_chunks::<4>());
    let mut s = [0.0; 4];
    for (a, b) in a.iter().zip(b) {
        s = [s[0] + a[0] * b[0], s[1] + a[1] * b[1], s[2] + a[2] * b[2], s[3] + a[3] * b[3]];
    }
    s.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matrix_times_its_inverse_is_the_identity() {
        let entry = |i: usize, j: usize| (1 + i.min(j)) as f64 / (1 + i.max(j)) as f64;
        let factor = Cholesky::new((0..9).map(|i| (0..=i).map(|j| entry(i, j)).collect())).unwrap();
        for (i, row) in factor.inverse().iter().enumerate() {
            for j in 0..9 {
                let column: Vec<f64> = (0..9).map(|k| entry(k, j)).collect();
                assert!((dot(row, &column) - f64::from(i == j)).abs() < 1e-9, "at {i}, {j}");
            }
        }
    }

    #[test]
    fn an_indefinite_matrix_has_no_factor() {
        assert!(Cholesky::new([vec![1.0], vec![2.0, 1.0]].into_iter()).is_none());
    }
}
