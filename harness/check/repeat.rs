//! `--deterministic`: a kernel must give the same bits every time.

use super::fixture::{Fixture, buffers};
use super::mismatch::coordinates;
use super::{Bench, Contender, Layout};
use crate::verdict::{Fault, Outcome, Verdict};

/// A card varies the order of its blocks by chance. The emulator has just one other order.
const REPEATS_ON_A_CARD: usize = 8;

impl Bench {
    /// The canonical form plays no part, since a caller gets the outputs as they are.
    pub(super) fn check_repeatable(&self, program: &dyn Contender, fixture: &Fixture) -> Outcome<()> {
        if !self.task.deterministic {
            return Ok(());
        }
        let instance = &fixture.recipe.instance;
        let run = |is_odd: bool| {
            let layout = if is_odd { Layout::OTHER_POISON } else { Layout::USUAL };
            let mut workspace = self.workspace(program, fixture, layout)?;
            workspace.call.backwards = is_odd;
            self.rig.watched(workspace.stage.clone(), |device| device.run(&workspace.call))?;
            let outputs = workspace.outputs()?;
            self.oracle.kit.trim(instance, &buffers(&fixture.start), &outputs).map(|()| outputs)
        };
        let first = run(false)?;
        for repeat in 1..=if self.rig.emulated() { 1 } else { REPEATS_ON_A_CARD } {
            for ((tensor, first), again) in instance.tensors.iter().zip(&first).zip(run(repeat % 2 == 1)?) {
                let Some((first, again)) = first.as_ref().zip(again) else { continue };
                if let Some(offset) = self.rig.device.first_difference(first.buffer, again.buffer)? {
                    let reason = format!(
                        "{}{} differs between two runs, and the user asks for the same bits every time\n\
                         help: floating-point atomics add in no fixed order; write partial results to scratch, and combine them in order",
                        tensor.name,
                        coordinates(&tensor.shape, offset / tensor.dtype.size())
                    );
                    return Err(Fault::kernel(Verdict::Wrong, reason).at(&fixture.recipe.place));
                }
            }
        }
        Ok(())
    }
}
