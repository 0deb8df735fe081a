//! Gaussian process regression with a Matérn 3/2 kernel that learns how much each input matters.
//!
//! The formulas are from Rasmussen and Williams, *Gaussian Processes for Machine Learning*: 2.25 and 2.26
//! for predictions, 5.9 for the likelihood's gradient and 5.12 for leaving one out.

use std::cmp::Ordering;

use nalgebra::{Cholesky, DMatrix, DVector, DVectorView, Dyn};

/// Gradient steps in one fit. A few suffice, since each fit starts where the last one stopped.
const STEPS: usize = 3;
/// The priors' centres, as logarithms, and their common variance.
const USUAL_WEIGHT: f64 = -1.5;
const USUAL_NOISE: f64 = -4.5;
const PRIOR_VARIANCE: f64 = 2.0;

/// The logarithms of each input's weight in the distance and, last, of the noise's share of the variance.
#[derive(Default)]
pub(super) struct Scales(Vec<f64>);

/// A fit of one or more quantities over the same inputs.
pub(super) struct Process {
    inputs: Vec<Vec<f64>>,
    weights: Vec<f64>,
    pub(super) noise: f64,
    factor: Cholesky<f64, Dyn>,
    inverse: DMatrix<f64>,
    pub(super) outputs: Vec<Output>,
}

pub(super) struct Output {
    mean: f64,
    /// The variance far from every example.
    pub(super) variance: f64,
    coefficients: DVector<f64>,
}

impl Output {
    /// The expected value at a point that has these [`Process::similarities`].
    pub(super) fn predict(&self, similarities: &[f64]) -> f64 {
        self.mean + dot(self.coefficients.as_slice(), similarities)
    }
}

impl Process {
    /// Each of `targets` holds one quantity's value at every input. `None` when there are no inputs.
    pub(super) fn fit(inputs: &[Vec<f64>], targets: &[Vec<f64>], scales: &mut Scales) -> Option<Self> {
        let mut usual = vec![USUAL_WEIGHT; inputs.first()?.len()];
        usual.push(USUAL_NOISE);
        // A fresh start is further from the answer.
        let steps = if scales.0.len() == usual.len() { STEPS } else { 4 * STEPS };
        if steps > STEPS {
            scales.0.clone_from(&usual);
        }
        for _ in 0..steps {
            let gradient = Self::new(inputs, targets, scales)?.likelihood_gradient();
            for ((scale, usual), slope) in scales.0.iter_mut().zip(&usual).zip(gradient) {
                *scale += 0.4 * (0.5 * (slope - (*scale - usual) / PRIOR_VARIANCE)).tanh();
            }
        }
        Self::new(inputs, targets, scales)
    }

    fn new(inputs: &[Vec<f64>], targets: &[Vec<f64>], scales: &Scales) -> Option<Self> {
        let mut weights: Vec<f64> = scales.0.iter().map(|scale| scale.exp()).collect();
        let noise = weights.pop()?;
        // Only the lower triangle is read.
        let entry = |i: usize, j: usize| match i.cmp(&j) {
            Ordering::Greater => matern(distance(&weights, &inputs[i], &inputs[j])),
            Ordering::Equal => 1.0 + noise,
            Ordering::Less => 0.0,
        };
        let factor = DMatrix::from_fn(inputs.len(), inputs.len(), entry).cholesky()?;
        let inverse = inverse(&factor);
        // The plain average would lean toward the good region, where a search spends most of its tries.
        let shares = inverse.column_sum();
        let output = |target: &Vec<f64>| {
            let mean = dot(shares.as_slice(), target) / shares.sum();
            let centred = DVector::from_column_slice(target).add_scalar(-mean);
            let coefficients = &inverse * &centred;
            let variance = (coefficients.dot(&centred) / centred.len() as f64).max(1e-12);
            Output { mean, variance, coefficients }
        };
        let outputs = targets.iter().map(output).collect();
        Some(Self { inputs: inputs.to_vec(), weights, noise, factor, inverse, outputs })
    }

    /// With respect to the [`Scales`], averaged over the outputs that vary.
    fn likelihood_gradient(&self) -> Vec<f64> {
        let varying: Vec<&Output> = self.outputs.iter().filter(|output| output.variance > 1e-10).collect();
        let sensitivity = |i: usize, j: usize| {
            let term =
                |o: &&Output| o.coefficients[i] * o.coefficients[j] / o.variance - self.inverse[(j, i)];
            varying.iter().map(term).sum::<f64>() / varying.len().max(1) as f64
        };
        let (mut gradient, mut noise_slope) = (vec![0.0; self.weights.len()], 0.0);
        for (i, a) in self.inputs.iter().enumerate() {
            noise_slope += 0.5 * sensitivity(i, i) * self.noise;
            for (j, b) in self.inputs[..i].iter().enumerate() {
                let slope = -0.5 * sensitivity(i, j) * (-distance(&self.weights, a, b)).exp();
                for (sum, (a, b)) in gradient.iter_mut().zip(a.iter().zip(b)) {
                    *sum += slope * (a - b) * (a - b);
                }
            }
        }
        gradient
            .iter()
            .zip(&self.weights)
            .map(|(slope, weight)| slope * weight)
            .chain([noise_slope])
            .collect()
    }

    /// The correlation of two points before anything is observed.
    pub(super) fn similarity(&self, a: &[f64], b: &[f64]) -> f64 {
        matern(distance(&self.weights, a, b))
    }

    pub(super) fn similarities(&self, point: &[f64]) -> Vec<f64> {
        self.inputs.iter().map(|input| self.similarity(input, point)).collect()
    }

    /// A vector whose product with another point's is the part of their similarity that the examples explain.
    pub(super) fn explained(&self, similarities: Vec<f64>) -> Vec<f64> {
        let mut values = DVector::from_vec(similarities);
        self.factor.l_dirty().solve_lower_triangular_unchecked_mut(&mut values);
        values.data.into()
    }

    /// How far an example's value lies above what all the other examples predict for it.
    pub(super) fn surprise(&self, output: &Output, example: usize) -> f64 {
        output.coefficients[example] / self.inverse[(example, example)]
    }
}

/// Of two slices of one length.
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    DVectorView::from_slice(a, a.len()).dot(&DVectorView::from_slice(b, b.len()))
}

/// L⁻ᵀ L⁻¹. [`Cholesky::inverse`] also works through the zeros of L⁻¹, which is three times the arithmetic.
fn inverse(factor: &Cholesky<f64, Dyn>) -> DMatrix<f64> {
    let (lower, size) = (factor.l_dirty(), factor.l_dirty().nrows());
    let mut inverse = DMatrix::identity(size, size);
    for j in 0..size {
        let (corner, mut column) = (lower.view_range(j.., j..), inverse.view_range_mut(j.., j));
        corner.solve_lower_triangular_unchecked_mut(&mut column);
        corner.tr_solve_lower_triangular_unchecked_mut(&mut column);
    }
    inverse.fill_upper_triangle_with_lower_triangle();
    inverse
}

fn distance(weights: &[f64], a: &[f64], b: &[f64]) -> f64 {
    weights.iter().zip(a.iter().zip(b)).map(|(weight, (a, b))| weight * (a - b) * (a - b)).sum::<f64>().sqrt()
}

fn matern(distance: f64) -> f64 {
    (1.0 + distance) * (-distance).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matrix_times_its_inverse_is_the_identity() {
        let matrix = DMatrix::from_fn(9, 9, |i, j| (1 + i.min(j)) as f64 / (1 + i.max(j)) as f64);
        assert!((inverse(&matrix.clone().cholesky().unwrap()) * matrix).is_identity(1e-9));
    }

    #[test]
    fn it_interpolates_and_finds_the_input_that_matters() {
        let inputs: Vec<Vec<f64>> =
            (0..36).map(|i| vec![f64::from(i / 6) / 5.0, f64::from(i % 6) / 5.0]).collect();
        let target = inputs.iter().map(|input| (4.0 * input[0]).sin()).collect();
        let process = Process::fit(&inputs, &[target], &mut Scales::default()).unwrap();
        let predicted = process.outputs[0].predict(&process.similarities(&[0.5, 0.3]));
        assert!((predicted - 2f64.sin()).abs() < 0.05, "{predicted}");
        assert!(process.weights[0] > 10.0 * process.weights[1], "{:?}", process.weights);
    }
}
