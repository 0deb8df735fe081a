//! Notices what makes times untrustworthy: other users of the card, and throttled clocks. Read-only.

use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::Clock;

use crate::device::cuda::card_id;

const PERIOD: Duration = Duration::from_millis(200);
/// A busy card brushes its power cap all the time. Only a real drop in the clock is worth a warning.
const SLOWED: f64 = 0.9;

pub(super) struct Health {
    nvml: Nvml,
    /// NVML's own, which ignores `CUDA_VISIBLE_DEVICES`.
    index: u32,
    last: Option<Instant>,
}

struct Reading {
    /// All of kopt's count as one, since they take turns.
    processes: usize,
    reasons: ThrottleReasons,
    megahertz: u32,
    max_megahertz: u32,
}

impl Health {
    /// `None` where NVML is missing or does not show the card.
    pub(super) fn watch(card: &str) -> Option<Self> {
        let nvml =
            Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().or_else(|_| Nvml::init()).ok()?;
        let is_ours = |index: &u32| {
            nvml.device_by_index(*index).and_then(|gpu| gpu.uuid()).is_ok_and(|uuid| card_id(&uuid) == card)
        };
        let index = (0..nvml.device_count().ok()?).find(is_ours)?;
        Some(Self { nvml, index, last: None })
    }

    /// Looks at the card, unless it has just done so.
    pub(super) fn warnings(&mut self) -> Vec<String> {
        let due = self.last.is_none_or(|last| last.elapsed() > PERIOD);
        let Some(gpu) = due.then(|| self.nvml.device_by_index(self.index).ok()).flatten() else {
            return Vec::new();
        };
        self.last = Some(Instant::now());
        let reading = Reading {
            processes: gpu.running_compute_processes().map_or(0, |processes| {
                let kopts = processes.iter().filter(|process| is_kopt(process.pid)).count();
                processes.len() - kopts.saturating_sub(1)
            }),
            reasons: gpu.current_throttle_reasons().unwrap_or(ThrottleReasons::empty()),
            megahertz: gpu.clock_info(Clock::SM).unwrap_or(0),
            max_megahertz: gpu.max_clock_info(Clock::SM).unwrap_or(0),
        };
        reading.warnings()
    }
}

/// Or a child of one, as PyTorch is. False where that cannot be seen, as from inside some containers.
fn is_kopt(process: u32) -> bool {
    let runs_kopt = |id: &str| {
        let theirs = std::fs::read_link(format!("/proc/{id}/exe")).ok();
        theirs.is_some() && theirs == std::env::current_exe().ok()
    };
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"));
    runs_kopt(&process.to_string()) || parent.is_some_and(|parent| runs_kopt(parent.trim()))
}

impl Reading {
    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.processes > 1 {
            warnings.push("another process is using this GPU, which can distort times; stop it or choose another --device".into());
        }
        let causes = [
            (ThrottleReasons::SW_THERMAL_SLOWDOWN | ThrottleReasons::HW_THERMAL_SLOWDOWN, "heat"),
            (ThrottleReasons::SW_POWER_CAP | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "its power limit"),
            (ThrottleReasons::HW_SLOWDOWN, "its hardware protection"),
        ];
        let slowed = f64::from(self.megahertz) < SLOWED * f64::from(self.max_megahertz);
        if let Some((_, cause)) =
            causes.iter().find(|(reasons, _)| slowed && self.reasons.intersects(*reasons))
        {
            warnings.push(format!(
                "the GPU was throttled by {cause} to under 90% of its {} MHz, so times may be high",
                self.max_megahertz
            ));
        }
        warnings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(target_os = "linux")]
    #[test]
    fn a_child_counts_as_kopt_and_a_parent_does_not() {
        let mut child =
            std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        let found = [std::process::id(), child.id(), std::os::unix::process::parent_id()].map(is_kopt);
        child.wait().unwrap();
        assert_eq!(found, [true, true, false]);
    }

    #[test]
    fn only_company_and_real_slowdowns_are_reported() {
        let warnings = |processes, reasons, megahertz| {
            Reading { processes, reasons, megahertz, max_megahertz: 2000 }.warnings().join("; ")
        };
        assert_eq!(warnings(1, ThrottleReasons::SW_POWER_CAP, 1950), "");
        assert_eq!(warnings(1, ThrottleReasons::GPU_IDLE, 300), "");
        assert!(warnings(1, ThrottleReasons::HW_THERMAL_SLOWDOWN, 1200).contains("throttled by heat"));
        assert!(warnings(2, ThrottleReasons::empty(), 2000).contains("another process"));
    }
}
