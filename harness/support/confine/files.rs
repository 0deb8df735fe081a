//! Limits the files that can be opened, with Landlock.

use anyhow::{Result, ensure};
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope, path_beneath_rules,
};

use super::Policy;

/// The first that keeps signals within the sandbox. An older kernel enforces the part that it knows.
const LANDLOCK: ABI = ABI::V6;

pub(super) fn restrict(policy: &Policy) -> Result<()> {
    let unneeded = AccessFs::Execute | AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::IoctlDev;
    let change = AccessFs::from_all(LANDLOCK) & !unneeded;
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(LANDLOCK))?
        .scope(Scope::from_all(LANDLOCK))?
        .create()?
        .add_rules(path_beneath_rules(&policy.read, AccessFs::from_read(LANDLOCK)))?
        .add_rules(path_beneath_rules(&policy.write, change))?
        .add_rules(path_beneath_rules(["/dev/null"], change))?
        .restrict_self()?;
    ensure!(
        status.ruleset != RulesetStatus::NotEnforced,
        "Landlock is absent or disabled (it needs Linux 5.13)"
    );
    Ok(())
}
