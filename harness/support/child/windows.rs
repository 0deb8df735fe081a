//! Windows has no keeper, so a program's tree is ended only while kopt is there to do it.

use std::io;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;

use super::{Kind, keyless};

/// The program's id.
pub(super) struct Link(u32);

impl Link {
    pub(super) fn end(&self) {
        let _ = keyless("taskkill").args(["/F", "/T", "/PID", &self.0.to_string()]).output();
    }
}

pub(super) fn spawn(command: &mut Command, _: Kind) -> io::Result<(Child, Link)> {
    let child = command.spawn()?;
    let link = Link(child.id());
    Ok((child, link))
}

pub(super) struct Process(Child, Arc<Link>);

impl Process {
    pub(super) fn new(child: Child, link: Arc<Link>, _: Kind) -> Self {
        Self(child, link)
    }

    pub(super) fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten()
    }

    pub(super) fn end(&mut self) {
        if self.status().is_none() {
            self.1.end();
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}
