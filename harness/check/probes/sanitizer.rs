//! Has compute-sanitizer watch the kernel, or says that the emulator did.

use super::prober::Prober;
use super::replay::Replay;
use crate::spec::{Check, CheckRecord, Outcome};

pub(super) fn run(prober: &mut Prober) -> Outcome<()> {
    let records = if prober.workload.context.emulated() {
        vec![CheckRecord::passed(Check::Memcheck, "the emulator checked the bounds of every access")]
    } else {
        let all_inputs = prober.workload.cases.iter().map(|case| &case.inputs).chain(&prober.shapes);
        (prober.sanitize)(Replay::new(prober.workload, prober.program, all_inputs))?
    };
    prober.result.checks.extend(records);
    Ok(())
}
