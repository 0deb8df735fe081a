//! The cost model: three Gaussian processes, for resources, for failure and for speed.
//!
//! Registers, spills and occupancy explain the cliffs in a kernel's speed, but are known only once a
//! point is compiled. So they are predicted from the parameters, and speed from parameters and predictions.

use super::Observation;
use super::process::{Process, Scales};
use super::ranking::{Candidate, Ranking};
use super::space::Space;

/// What one fit hands to the next.
#[derive(Default)]
pub(super) struct Model {
    resources: Scales,
    success: Scales,
    speed: Scales,
}

impl Model {
    /// Ranks `shortlist`, given that the results of `pending` are on their way. `None` without any time.
    pub(super) fn rank(
        &mut self,
        space: &Space,
        examples: &[(usize, Observation)],
        pending: &[usize],
        shortlist: &[usize],
    ) -> Option<Ranking> {
        let features = Features::fit(space, examples, &mut self.resources);
        let success = self.fit_success(space, examples);
        let (inputs, millis): (Vec<_>, Vec<_>) =
            examples.iter().filter_map(|&(point, seen)| Some((features.of(point), seen.millis?))).unzip();
        // As a fraction of the best speed, very slow points are all near 0 and cannot dominate the fit.
        let best = millis.iter().copied().reduce(f64::min)?;
        let speeds = millis.iter().map(|millis| best / millis).collect();
        let speed = Process::fit(&inputs, &[speeds], &mut self.speed)?;

        let candidate = |&point: &usize| {
            let chance = success.as_ref().map_or(1.0, |success| {
                success.outputs[0].predict(&success.similarities(space.coordinates(point))).clamp(0.01, 1.0)
            });
            Candidate::new(&speed, point, features.of(point), chance)
        };
        let candidates = shortlist.iter().chain(pending).map(candidate).collect();
        Some(Ranking::new(speed, candidates, pending.len()))
    }

    /// `None` while nothing has failed.
    fn fit_success(&mut self, space: &Space, examples: &[(usize, Observation)]) -> Option<Process> {
        examples.iter().find(|(_, seen)| seen.millis.is_none())?;
        let (inputs, ran): (Vec<_>, Vec<_>) = examples
            .iter()
            .map(|&(point, seen)| (space.coordinates(point).to_vec(), f64::from(seen.millis.is_some())))
            .unzip();
        Process::fit(&inputs, &[ran], &mut self.success)
    }
}

/// A point's coordinates, followed by its predicted resources where any are known.
struct Features<'a> {
    space: &'a Space,
    known: Vec<(usize, [f64; 3])>,
    resources: Option<Process>,
}

impl<'a> Features<'a> {
    fn fit(space: &'a Space, examples: &[(usize, Observation)], scales: &mut Scales) -> Self {
        let known: Vec<_> =
            examples.iter().filter_map(|(point, seen)| Some((*point, scaled_resources(seen)?))).collect();
        let inputs: Vec<_> = known.iter().map(|&(point, _)| space.coordinates(point).to_vec()).collect();
        let targets = [0, 1, 2].map(|resource| known.iter().map(|(_, values)| values[resource]).collect());
        Self { space, resources: Process::fit(&inputs, &targets, scales), known }
    }

    fn of(&self, point: usize) -> Vec<f64> {
        let mut features = self.space.coordinates(point).to_vec();
        let Some(process) = &self.resources else { return features };
        if let Some(example) = self.known.iter().position(|&(known, _)| known == point) {
            // Trained on true values, the speed model would trust the predicted ones more than they deserve.
            let values = self.known[example].1.iter().zip(&process.outputs);
            features.extend(values.map(|(value, output)| value - process.surprise(output, example)));
        } else {
            let similarities = process.similarities(&features);
            features.extend(process.outputs.iter().map(|output| output.predict(&similarities)));
        }
        features
    }
}

/// Each spans about 0 to 1, as a coordinate does: 32 to 255 registers, and up to a kilobyte of spills.
fn scaled_resources(seen: &Observation) -> Option<[f64; 3]> {
    (seen.registers > 0 && seen.occupancy.is_finite()).then(|| {
        [
            (f64::from(seen.registers) / 32.0).log2() / 3.0,
            (1.0 + f64::from(seen.spill_bytes) / 32.0).log2() / 5.0,
            seen.occupancy.clamp(0.0, 1.0),
        ]
    })
}
