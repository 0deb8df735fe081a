//! What a profiled job could gain, said before anything is spent on it.

use super::Profile;
use crate::advice::words;

/// A job that could not get this much faster has little to win.
const WORTH_IT: f64 = 1.05;
/// Of the job's time.
const MUCH: f64 = 0.3;

impl Profile {
    /// If every workload reached its floor, and the job got shorter by all that its kernels did.
    pub(super) fn speedup_at_floor(&self) -> f64 {
        self.speedup_of(self.job_ms.unwrap_or(0.0).max(self.total_ms))
    }

    /// Of what takes `whole` ms with the graphs' kernels in it.
    pub(crate) fn speedup_of(&self, whole: f64) -> f64 {
        let chosen = self.parts.iter().filter(|part| part.workload.is_some());
        let saved: f64 = chosen.map(|part| part.ms - part.floor_ms.unwrap_or(part.ms)).sum();
        if saved < whole { whole / (whole - saved) } else { 1.0 }
    }

    /// Each reason why better kernels would help little, with what to do about it.
    pub(super) fn limits(&self) -> Vec<String> {
        let mut found = Vec::new();
        let share = |ms: f64| self.job_ms.map(|job| ms / job).filter(|&share| share >= MUCH);
        let percent = |share: f64| format!("{:.0}%", 100.0 * share);
        if let Some(idle) = self.host_ms.and_then(share) {
            found.push(format!(
                "the host is the limit: the card is idle for {} of the job, and no kernel can win that time\n\
                 help: use larger batches, load data sooner, or use CUDA graphs, with torch.compile(mode=\"reduce-overhead\") or \
                 generate(cache_implementation=\"static\")",
                percent(idle)
            ));
        }
        let outside = self.job_ms.map(|job| job - self.host_ms.unwrap_or(0.0) - self.total_ms);
        if let Some(outside) = outside.and_then(share) {
            found.push(format!(
                "{} of the job is outside the compiled graphs, where kopt changes nothing\n\
                 help: look at the optimizer, the data, and the graph breaks that TORCH_LOGS=graph_breaks lists",
                percent(outside)
            ));
        }
        if let Some(eager) = self.eager_ms.filter(|&eager| eager < self.total_ms) {
            found.push(format!(
                "torch.compile slows this job down: its kernels alone take {} the time of eager PyTorch\n\
                 help: a patch starts from those, so compare its time with eager PyTorch's before you use it",
                words::times(self.total_ms / eager)
            ));
        }
        if self.speedup_at_floor() < WORTH_IT && !self.has_needless_mask {
            found.push(format!(
                "there is little to win: with every workload at its floor, the job would be only {} as fast",
                words::times(self.speedup_at_floor())
            ));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Of its 100 ms of kernels, a workload takes 60, and a part that is none takes 40.
    fn scripted(job_ms: Option<f64>, host_ms: Option<f64>, floor_ms: f64) -> Profile {
        let part = |workload: Option<&str>, ms: f64, floor_ms: f64| {
            json!({"workload": workload, "key": "", "operations": [], "shape": [], "count": 1, "share": ms / 100.0,
                   "ms": ms, "floor_ms": floor_ms})
        };
        let parts = [part(Some("01"), 60.0, floor_ms), part(None, 40.0, 1.0)];
        let whole =
            json!({"device": "", "total_ms": 100, "job_ms": job_ms, "host_ms": host_ms, "parts": parts});
        serde_json::from_value(whole).unwrap()
    }

    #[test]
    fn a_slower_compile_is_named_and_a_needless_mask_is_something_to_win() {
        let mut profile = scripted(None, None, 59.0);
        (profile.eager_ms, profile.has_needless_mask) = (Some(50.0), true);
        let limits = profile.limits();
        assert!(limits.len() == 1 && limits[0].contains("alone take 2.00× the time"), "{limits:?}");
    }

    #[test]
    fn each_limit_is_named_only_where_it_holds() {
        let cases: [(_, _, _, f64, &[&str]); 5] = [
            (Some(100.0), Some(0.0), 10.0, 2.0, &[]),
            (None, None, 10.0, 2.0, &[]),
            (Some(250.0), Some(140.0), 10.0, 1.25, &["the host is the limit: the card is idle for 56%"]),
            (Some(250.0), Some(25.0), 10.0, 1.25, &["50% of the job is outside"]),
            (Some(104.0), Some(1.0), 56.0, 1.04, &["there is little to win"]),
        ];
        for (job_ms, host_ms, floor_ms, speedup, starts) in cases {
            let profile = scripted(job_ms, host_ms, floor_ms);
            let limits = profile.limits();
            assert_eq!((profile.speedup_at_floor(), limits.len()), (speedup, starts.len()), "{limits:?}");
            assert!(limits.iter().zip(starts).all(|(limit, start)| limit.starts_with(start)), "{limits:?}");
        }
    }
}
