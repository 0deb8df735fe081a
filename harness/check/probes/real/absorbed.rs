//! Tells what a reference means to do with an infinity or a NaN from what it does by accident.

use std::rc::Rc;

use super::super::prober::Prober;
use super::Pattern;
use crate::check::oracle::TestData;
use crate::check::tolerance::{OutputCheck, short};
use crate::device::Buffer;
use crate::exec::{Change, InputSpec, Layout, Special, Subject, buffers, scan_until};
use crate::spec::{DType, Fault, Outcome, Verdict, coordinates};

/// The first element whose values in the buffers meet `test`, with those values.
fn find<const N: usize>(
    prober: &Prober,
    buffers: [Buffer; N],
    dtype: DType,
    test: impl Fn([f64; N]) -> bool + Sync,
) -> Outcome<Option<(usize, [f64; N])>> {
    let piece = |first: usize, pieces: [&[u8]; N]| {
        let values = pieces.map(|bytes| dtype.decode(bytes));
        let each = (0..values[0].len()).map(|at| (first + at, values.each_ref().map(|values| values[at])));
        each.into_iter().find(|(_, values)| test(*values))
    };
    scan_until(&*prober.workload.context.device, buffers, dtype, piece, |found| found)
}

/// The answer, if the tensor holds logits: -inf changes some finite output, and acts there as a very
/// negative number does. Where it only reaches outputs that it ruins, tiles may spread NaN to the others.
pub(super) fn as_logits(
    prober: &Prober,
    base: &InputSpec,
    pattern: &Pattern,
) -> Outcome<Option<Rc<TestData>>> {
    let Some(data) = prober.optional(&pattern.on(base))?.filter(|data| data.non_finite_share < 1.0) else {
        return Ok(None);
    };
    let (Some(usual), tensors) = (prober.optional(base)?, &base.instance.tensors) else { return Ok(None) };
    let mut is_absorbed = false;
    for (own, usual) in data.outputs.iter().zip(&usual.outputs) {
        let moved = |[own, usual]: [f64; 2]| own.is_finite() && own != usual;
        is_absorbed |=
            find(prober, [own.values.buffer, usual.values.buffer], tensors[own.index].dtype, moved)?
                .is_some();
    }
    if !is_absorbed {
        return Ok(None);
    }
    let Some(limit) = prober.optional(&pattern.with(Change::Filtered(Special::MinusLarge)).on(base))? else {
        return Ok(None);
    };
    for (own, limit) in data.outputs.iter().zip(&limit.outputs) {
        let check =
            OutputCheck { tensor: &tensors[own.index], want: own.values.buffer, tolerance: &own.tolerance };
        if !check.accepts(&*prober.workload.context.device, limit.values.buffer)? {
            return Ok(None);
        }
    }
    Ok(Some(data))
}

/// Fails a kernel that is finite where the reference passes the value on. False if it passes nothing on.
///
/// An output that is the same for any finite value there, as where the reference multiplies it by zero,
/// does not need the value, and so need not pass it on. Nor need a kernel that gives the limit, where the
/// reference makes a NaN of an infinity.
pub(super) fn check_passed_on(prober: &Prober, base: &InputSpec, pattern: &Pattern) -> Outcome<bool> {
    let inputs = pattern.on(base);
    let Some(data) = prober.optional(&inputs)?.filter(|data| data.non_finite_share > 0.0) else {
        return Ok(false);
    };
    let (start, stage) = (buffers(&data.start), inputs.stage(Subject::Candidate));
    let outputs = prober.workload.oracle.run_kernel(prober.program, &inputs, start, Layout::USUAL, stage)?;
    let change = pattern.changes[0].1;
    let (is_infinity, is_filter) =
        (change == Change::Lone(Special::Infinity), matches!(change, Change::Filtered(_)));
    for (number, expected) in data.outputs.iter().enumerate() {
        let (Some(got), tensor) = (&outputs[expected.index], &inputs.instance.tensors[expected.index]) else {
            continue;
        };
        let (got, want) = (got.buffer, expected.values.buffer);
        let is_lost =
            |got: f64, want: f64| got.is_finite() && (want.is_infinite() || want.is_nan() && !is_filter);
        if find(prober, [got, want], tensor.dtype, |[got, want]| is_lost(got, want))?.is_none() {
            continue;
        }
        let finite = |special| {
            let mut inputs = pattern
                .with(if is_filter { Change::Filtered(special) } else { Change::Lone(special) })
                .on(base);
            inputs.place += &format!(", {special:?}");
            prober.optional(&inputs)
        };
        let (Some(high), Some(low)) = (finite(Special::Large)?, finite(Special::MinusLarge)?) else {
            continue;
        };
        let Some(usual) = prober.optional(base)? else { continue };
        let size = usual.outputs[number].rms;
        let [high, low, usual] = [&high, &low, &usual].map(|data| data.outputs[number].values.buffer);
        let tolerance = &expected.tolerance;
        let needed = |[got, want, high, low, usual]: [f64; 5]| {
            let is_limit = is_infinity && want.is_nan() && tolerance.passes(got, high, tolerance.rtol * size);
            is_lost(got, want) && !is_limit && usual.is_finite() && (high != usual || low != usual)
        };
        if let Some((index, [got, want, ..])) =
            find(prober, [got, want, high, low, usual], tensor.dtype, needed)?
        {
            let cause = match want.is_nan() {
                true => "fmaxf, fminf, comparisons and saturation all lose a NaN",
                false => "A clamp or a finite starting value loses an infinity",
            };
            let reason = format!(
                "{}{} is {}, where the reference passes on {want}. {cause}",
                tensor.name,
                coordinates(&tensor.shape, index),
                short(got, 6)
            );
            return Err(Fault::kernel(Verdict::Wrong, reason).at(&inputs.place));
        }
    }
    Ok(true)
}
