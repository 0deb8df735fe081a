//! `--deterministic`: a kernel must give the same bits every time.

use super::oracle::TestData;
use super::workload::LoadedWorkload;
use crate::device::Schedule;
use crate::exec::{Launchable, Layout, buffers};
use crate::spec::{Fault, Outcome, Verdict, coordinates};

/// A card varies the order of its blocks by chance. The emulator has just one other order.
const REPEATS_ON_A_CARD: usize = 8;

impl LoadedWorkload {
    /// The canonical form plays no part, since a caller gets the outputs as they are.
    pub(crate) fn check_repeatable(&self, program: &dyn Launchable, data: &TestData) -> Outcome<()> {
        if !self.task.deterministic {
            return Ok(());
        }
        let instance = &data.inputs.instance;
        let run = |is_odd: bool| {
            let layout = if is_odd { Layout::OTHER_POISON } else { Layout::USUAL };
            let mut workspace = self.workspace(program, data, layout)?;
            workspace.call.schedule = if is_odd { Schedule::Backwards } else { Schedule::Usual };
            self.context.watched(workspace.stage.clone(), |device| device.run(&workspace.call))?;
            let outputs = workspace.outputs()?;
            self.oracle.helpers.trim(instance, &buffers(&data.start), &outputs).map(|()| outputs)
        };
        let first = run(false)?;
        for repeat in 1..=if self.context.emulated() { 1 } else { REPEATS_ON_A_CARD } {
            for ((tensor, first), again) in instance.tensors.iter().zip(&first).zip(run(repeat % 2 == 1)?) {
                let Some((first, again)) = first.as_ref().zip(again) else { continue };
                if let Some(offset) = self.context.device.first_difference(first.buffer, again.buffer)? {
                    let reason = format!(
                        "{}{} differs between two runs, and the user asks for the same bits every time\n\
                         help: floating-point atomics add in no fixed order; write partial results to scratch, and combine them in order",
                        tensor.name,
                        coordinates(&tensor.shape, offset / tensor.dtype.size())
                    );
                    return Err(Fault::kernel(Verdict::Wrong, reason).at(&data.inputs.place));
                }
            }
        }
        Ok(())
    }
}
