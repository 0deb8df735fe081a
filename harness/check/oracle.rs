//! Where expected outputs come from: a CUDA reference.

use std::cell::OnceCell;
use std::rc::Rc;

use super::fixture::{Expected, Fixture, Recipe, buffers};
use super::memory::{Allocation, scan};
use super::mismatch::coordinates;
use super::tolerance::{Rows, Tolerance};
use super::{Layout, Program, Rig, Subject, Workspace};
use crate::device::Buffer;
use crate::spec::{Precision, Tensor};
use crate::verdict::{Fault, Outcome, Verdict};

/// A reference is slow on purpose.
const PATIENCE: f64 = 10.0;

pub(super) struct Oracle {
    pub(super) rig: Rig,
    pub(super) reference: Program,
    pub(super) precision: Precision,
}

impl Oracle {
    /// Runs the reference, and returns an allocation for each output tensor.
    pub(super) fn run(
        &self,
        recipe: &Recipe,
        start: Vec<Option<Buffer>>,
        layout: Layout,
    ) -> Outcome<Vec<Option<Rc<Allocation>>>> {
        let here = |fault: Fault| fault.at(&recipe.place);
        let workspace =
            Workspace::new(&self.rig, &self.reference, &recipe.instance, start, layout).map_err(here)?;
        let mut stage = recipe.stage(if recipe.hidden {
            Subject::ReferenceOnProbe(recipe.place.clone())
        } else {
            Subject::Reference
        });
        stage.patience *= if recipe.hidden { 1.0 } else { PATIENCE };
        self.rig.watched(stage, |device| device.run(&workspace.call))?;
        workspace.check_untouched().map_err(here)?;
        Ok(workspace.into_outputs())
    }

    /// `listed_rms` is the largest scale that each tensor has in the listed cases, and is empty for those.
    pub(super) fn answer(&self, recipe: &Recipe, listed_rms: &[f64]) -> Outcome<Fixture> {
        let start = recipe.generate(&self.rig)?;
        let mut outputs = Vec::new();
        for (index, values) in self.run(recipe, buffers(&start), Layout::USUAL)?.into_iter().enumerate() {
            let (Some(values), tensor) = (values, &recipe.instance.tensors[index]) else { continue };
            if tensor.data.is_none() && self.first_poison(tensor, [values.buffer], [Layout::USUAL])?.is_some()
            {
                self.check_written(recipe, buffers(&start), index, values.buffer)?;
            }
            let rms = Rows::rms(&*self.rig.device, tensor, values.buffer, None)?;
            let mut tolerance = Tolerance::new(tensor, self.precision, rms.clone());
            if recipe.hidden && tensor.dtype.is_float() {
                let listed = listed_rms.get(index).copied().unwrap_or(0.0);
                tolerance.fit_to_probe(tensor, recipe, rms.overall(), listed);
            }
            outputs.push(Expected::new(index, values, &rms, tolerance));
        }
        Ok(Fixture { recipe: recipe.clone(), start, outputs, non_finite: OnceCell::new() })
    }

    /// An element that equals the poison may be a true -1. One that equals two poisons was not written.
    fn check_written(
        &self,
        recipe: &Recipe,
        start: Vec<Option<Buffer>>,
        index: usize,
        first: Buffer,
    ) -> Outcome<()> {
        let tensor = &recipe.instance.tensors[index];
        let again = self.run(recipe, start, Layout::OTHER_POISON)?;
        let Some(second) = &again[index] else { return Ok(()) };
        let Some(at) =
            self.first_poison(tensor, [first, second.buffer], [Layout::USUAL, Layout::OTHER_POISON])?
        else {
            return Ok(());
        };
        let reason = format!(
            "{}: it never writes {}{}\nhelp: write every element of every output, or give the output a `fill` to start from",
            recipe.place,
            tensor.name,
            coordinates(&tensor.shape, at)
        );
        Err(Fault::kernel(Verdict::Wrong, reason))
    }

    /// The first element that holds its layout's poison in every one of the buffers.
    fn first_poison<const N: usize>(
        &self,
        tensor: &Tensor,
        buffers: [Buffer; N],
        layouts: [Layout; N],
    ) -> Outcome<Option<usize>> {
        let (size, mut found) = (tensor.dtype.size(), None);
        let piece = |first: usize, pieces: [&[u8]; N]| {
            let poisoned = |at: &usize| {
                (0..N).all(|which| {
                    pieces[which][at * size..][..size].iter().all(|byte| *byte == layouts[which].poison)
                })
            };
            (0..pieces[0].len() / size)
                .filter(|at| pieces[0][at * size] == layouts[0].poison)
                .find(poisoned)
                .map(|at| first + at)
        };
        scan(&*self.rig.device, buffers, tensor.dtype, piece, |at| {
            found = at;
            at.is_none()
        })?;
        Ok(found)
    }
}
