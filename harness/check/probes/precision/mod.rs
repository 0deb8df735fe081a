//! Sets the kernel's error beside that of plain arithmetic, and holds a kernel that computes in narrower types to it.

pub(super) mod allclose;
mod hard_values;
mod plain;

use super::narrow::narrower_type;
use super::prober::Prober;
use crate::check::Accuracy;
use crate::check::tolerance::{Rows, relative_error, ulp};
use crate::exec::{Allocation, Change, InputSpec, Layout, Subject, buffers};
use crate::spec::{Check, CheckRecord, Fault, Outcome, Purpose, Tensor, ValueKind, Verdict};
use plain::Plain;

/// How many times the error of plain arithmetic a kernel in narrower types may have.
pub const MOST_ERROR_RATIO: f64 = 8.0;
/// Plain arithmetic counts as having at least this error, in ulps, which is that of rounding a result.
const LEAST_ULPS: f64 = 0.5;
/// Where a few elements make most of the error, one side can be nearly exact by chance. So a kernel fails
/// only if it misses on this many draws in a row.
const DRAWS: usize = 6;

struct Comparer<'a, 'b> {
    prober: &'a Prober<'b>,
    plain: Plain,
    narrower: Option<&'static str>,
}

impl Comparer<'_, '_> {
    /// Of the output that fares worst.
    fn measure_once(&self, inputs: &InputSpec) -> Outcome<Option<Accuracy>> {
        let Prober { workload, program, .. } = self.prober;
        let Some(data) = self.prober.optional(inputs)? else { return Ok(None) };
        let Some(plain) = self.plain.run(self.prober, &data)? else { return Ok(None) };
        let stage = inputs.stage(Subject::Candidate);
        let own = workload.oracle.run_kernel(*program, inputs, buffers(&data.start), Layout::USUAL, stage)?;
        let alone = inputs.draws.iter().any(|draw| draw.change == Some(Change::Identity));
        let mut all = Vec::new();
        for expected in &data.outputs {
            let (device, tensor) = (&*workload.context.device, &inputs.instance.tensors[expected.index]);
            if let [Some(Some(own)), Some(Some(plain))] =
                [&own, &plain].map(|outputs| outputs.get(expected.index))
                && tensor.dtype.is_float()
            {
                let sizes = Rows::rms(device, tensor, expected.values.buffer, None)?;
                let error = |got: &Allocation| {
                    relative_error(device, tensor, [got.buffer, expected.values.buffer], &sizes, alone)
                };
                all.extend(
                    error(own)?.zip(error(plain)?).map(|errors| self.accuracy(inputs, tensor, errors)),
                );
            }
        }
        Ok(all.into_iter().max_by(|a, b| a.ratio.total_cmp(&b.ratio)))
    }

    fn measure(&self, inputs: &InputSpec) -> Outcome<Option<Accuracy>> {
        let (mut inputs, mut found) = (inputs.clone(), self.measure_once(inputs)?);
        for _ in 1..DRAWS {
            if self.narrower.is_none() || found.as_ref().is_none_or(|found| found.ratio <= MOST_ERROR_RATIO) {
                break;
            }
            inputs.hidden = true;
            inputs.draws.iter_mut().for_each(|draw| draw.seed = draw.seed.wrapping_add(16));
            found = self.measure_once(&inputs)?.or(found);
        }
        Ok(found)
    }

    fn accuracy(&self, inputs: &InputSpec, tensor: &Tensor, (error, plain_error): (f64, f64)) -> Accuracy {
        let least = LEAST_ULPS * ulp(tensor.dtype, self.prober.workload.task.precision);
        Accuracy {
            error,
            plain_error,
            ratio: error / plain_error.max(least),
            plain: self.plain.name.into(),
            output: tensor.name.clone(),
            input: inputs.place.clone(),
            narrower_type: self.narrower.map(Into::into),
        }
    }
}

pub(super) fn run(prober: &mut Prober) -> Outcome<()> {
    let workload = prober.workload;
    workload.context.host.begin(Check::Precision);
    let timed = workload.cases.iter().find(|case| case.purpose == Purpose::Performance);
    let typical = workload.data(timed.unwrap_or(&workload.cases[0]))?;
    let tensors = &typical.inputs.instance.tensors;
    if !tensors.iter().any(|tensor| tensor.output && tensor.dtype.is_float()) {
        prober.result.checks.push(CheckRecord::skipped(Check::Precision, "no output is a float"));
        return Ok(());
    }
    let closeness = prober
        .closeness
        .map(|used| format!("; it uses {:.0}% of the room that `allclose` gives", 100.0 * used))
        .unwrap_or_default();
    let narrower = narrower_type(&prober.program.source, tensors, workload.task.precision);
    let comparer = Comparer { prober, plain: Plain::choose(prober, &typical)?, narrower };
    let mut all = vec![typical.inputs.clone()];
    if narrower.is_some() {
        let listed = workload.cases.iter().map(|case| &case.inputs);
        all = listed.clone().cloned().chain(listed.flat_map(hard_values::of)).collect();
        let finite = prober.tried.iter().filter(|inputs| inputs.kind != Some(ValueKind::NonFinite));
        all.extend(prober.shapes.iter().chain(finite).cloned());
        all.sort_by_key(|inputs| inputs.instance.bytes());
    }
    let (mut worst, mut count) = (None::<Accuracy>, 0);
    for inputs in &all {
        let Some(found) = comparer.measure(inputs)? else { continue };
        if let Some(narrower) = narrower.filter(|_| found.ratio > MOST_ERROR_RATIO) {
            let reason = format!(
                "{}. A kernel that computes in {narrower} must stay within {MOST_ERROR_RATIO} times \
                 the error of plain arithmetic, on every input",
                found.words_with_ratio()
            );
            return Err(Fault::kernel(Verdict::Wrong, reason).at(&inputs.place));
        }
        (worst, count) = (worst.filter(|worst| worst.ratio >= found.ratio).or(Some(found)), count + 1);
    }
    let held = narrower.map(|name| format!(", at worst of {count} inputs, since it computes in {name}"));
    let note = worst.as_ref().map(|worst| worst.words() + &held.unwrap_or_default() + &closeness);
    prober.record(
        Check::Precision,
        count,
        note.unwrap_or_default(),
        "plain arithmetic gave no answer to compare",
    );
    prober.result.accuracy = worst;
    Ok(())
}
