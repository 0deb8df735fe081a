//! Where the next iteration should go: to the run that can still win the most of the whole job's time.

use kopt_harness::measure::geometric_mean;

use crate::journal::State;

/// What each iteration since a run's last gain leaves of its promise.
const FADING: f64 = 0.5;

/// Times are relative to what the job runs now.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Prospect {
    /// Of the job's time.
    pub share: f64,
    best: f64,
    /// The least that the card could take, or 0 if that is unknown.
    floor: f64,
    fruitless: u32,
}

impl Prospect {
    /// `share` is for a workload that states none.
    pub(crate) fn of(state: &State, share: f64) -> Self {
        let baselines = state.baselines.as_ref();
        let eager = baselines.and_then(|found| found.torch.as_ref()?.eager_ms.last().copied());
        let vendor = baselines.and_then(|found| found.vendor_ms.last().copied());
        let now = eager.or(vendor).or(state.baseline().and_then(|first| state.score(first)));
        let best =
            state.best().and_then(|best| state.score(best)).zip(now).map_or(1.0, |(best, now)| best / now);
        let reached = state.best_evaluation().and_then(|evaluation| {
            let cases = evaluation.by_room_to_gain().into_iter();
            cases.map(|case| Some(case.roofline?.percent_of_ceiling / 100.0)).collect::<Option<Vec<_>>>()
        });
        Self {
            share: state.settings.share.unwrap_or(share),
            best,
            floor: best * reached.map_or(0.0, geometric_mean),
            fruitless: state
                .latest_iteration()
                .saturating_sub(state.best().map_or(0, |best| best.proposal.iteration)),
        }
    }

    /// As a share of the job's time. A kernel that is slower than what runs now would not be used.
    pub(crate) fn winnable(&self) -> f64 {
        self.share * (self.best.min(1.0) - self.floor).max(0.0) * FADING.powi(self.fruitless.min(64) as i32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_near_its_floor_or_already_won_is_not_worth_an_iteration() {
        let winnable = |share, best, floor, fruitless| Prospect { share, best, floor, fruitless }.winnable();
        assert_eq!(
            winnable(0.5, 40.0, 0.75, 0),
            0.125,
            "a large product that the library runs near the peak"
        );
        assert_eq!(winnable(0.25, 1.0, 0.125, 0), 0.21875, "a smaller chain with room");
        assert_eq!(winnable(0.25, 0.25, 0.125, 0), 0.03125, "the same, once it is fused");
        assert_eq!(winnable(0.5, 40.0, 0.75, 2), 0.03125, "after two failures");
        assert_eq!(winnable(0.5, 0.5, 0.6, 0), 0.0);
    }
}
