//! The forward and the backward pass of a plan, and what each is given.

use anyhow::{Result, anyhow, ensure};

use super::{Argument, Launch, Phase, Plan};
use crate::spec::{Operand, Problem, Role};

/// The passes that are given a tensor or scratch by any line, whether or not its `if` holds.
///
/// Scratch that both are given is saved for the backward pass. If it is `zeroed`, that is before the first of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Passes {
    pub forward: bool,
    pub backward: bool,
}

impl Passes {
    pub(crate) fn are_both(self) -> bool {
        self.forward && self.backward
    }
}

impl Plan {
    /// What a candidate's lines must keep to, so that an export can run its forward pass alone.
    pub(crate) fn check_passes(&self, problem: &Problem) -> Result<()> {
        let of = |phase| self.launches.iter().filter(move |line| line.item.phase == phase);
        if let Some(line) = of(Phase::Backward).next().filter(|_| !problem.has_gradient()) {
            return Err(line.blame(anyhow!(
                "the workload has no gradient, and so no backward pass\nhelp: make this line a `launch`"
            )));
        }
        ensure!(
            of(Phase::Backward).next().is_some() || !problem.has_gradient(),
            "the workload has a gradient, but the file has no `backward` line\n\
             help: write the outputs in `launch` lines and the gradients in `backward` lines, as in:\n{}",
            self.in_own_words(&Self::example_launches(problem))
        );
        for line in of(Phase::Forward) {
            if let Some((name, _)) = problem.gradients().find(|(name, _)| self.gives(&line.item, name)) {
                return Err(line.blame(anyhow!(
                    "a `launch` is given the gradient `{name}`, which does not exist during the forward pass\n\
                     help: move that work to a `backward` line, and pass on what it needs in scratch"
                )));
            }
        }
        Ok(())
    }

    /// A `launch` line for the workload, and a `backward` line if it has a gradient.
    pub fn example_launches(problem: &Problem) -> String {
        if !problem.has_gradient() {
            return Self::example_launch(&problem.signature);
        }
        let is_gradient = |operand: &Operand| problem.gradients().any(|(name, _)| name == operand.name);
        let (mut forward, mut backward) = (problem.signature.clone(), problem.signature.clone());
        forward.operands.retain(|operand| !is_gradient(operand));
        backward.operands.retain(|operand| operand.role != Role::Output || is_gradient(operand));
        forward.name += "_forward";
        backward.name += "_backward";
        let backward = Self::example_launch(&backward).replacen("launch", "backward", 1);
        format!("{}\n{backward}", Self::example_launch(&forward))
    }

    pub(crate) fn passes_of(&self, buffer: &str) -> Passes {
        let is_given = |phase| {
            self.launches.iter().any(|line| line.item.phase == phase && self.gives(&line.item, buffer))
        };
        Passes { forward: is_given(Phase::Forward), backward: is_given(Phase::Backward) }
    }

    /// As an argument, as a struct's field, or through a tensor map.
    fn gives(&self, launch: &Launch, buffer: &str) -> bool {
        launch.names().any(|name| {
            name == buffer || self.maps.iter().any(|map| map.item.name == name && map.item.tensor == buffer)
        })
    }
}

impl Launch {
    /// Those of its arguments and their fields that are a bare name.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let parts = self.arguments.iter().flat_map(Argument::parts);
        parts.filter_map(|part| if let Argument::Expr(expr) = part { expr.as_name() } else { None })
    }
}
