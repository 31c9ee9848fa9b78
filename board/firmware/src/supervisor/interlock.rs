//! Changing the app only while nothing moves.
//!
//! An app with modes is held disarmed before it is stopped, and the tick thread grants that hold or refuses it in one
//! step. The next app starts in the same mode, even if it would arm itself. If the fleet replaces an app that drove
//! nothing, or none at all, one that drives actuators starts disarmed. So it does on a board that starts in the
//! middle of an update.
//!
//! An app that drives actuators and has no modes is never disarmed, so only someone at its cable may replace it.

use tickwell_control::{Reply, Request, ask};

use super::Supervisor;
use crate::runtime::CONTROL_SOCKET;
use crate::serial::NEVER_DISARMED;

/// Who wants the app changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Asker {
    /// The board itself, or someone at its cable.
    Local,
    Fleet,
}

impl Supervisor {
    fn tell_app(&self, request: &Request) -> Result<Reply, String> {
        ask(&self.site.scratch.join(CONTROL_SOCKET), "the app".as_ref(), request)
            .map_err(|error| error.to_string())
    }

    pub(super) fn drives_actuators(&self) -> bool {
        self.child.as_ref().is_some_and(|child| child.liveness().drives_actuators)
    }

    /// Keeps the running app from arming until it ends or is released, or says why it may not be stopped now.
    pub(super) fn hold(&mut self, asker: Asker) -> Result<(), String> {
        // Until it has opened its devices, it is not known whether it is about to drive any.
        if asker == Asker::Fleet && self.child.as_ref().is_some_and(|child| !child.liveness().has_started()) {
            return Err("its app is still starting".into());
        }
        if !self.drives_actuators() {
            self.is_unattended |= asker == Asker::Fleet;
            return Ok(());
        }
        let mode = match self.tell_app(&Request::Status) {
            Ok(Reply::Status(status)) => status.mode.ok_or(NEVER_DISARMED),
            _ => Err("its app drives actuators, and does not say whether it is armed"),
        };
        let is_ours = self.child.as_ref().is_some_and(|child| child.held_in.is_some());
        let mode = match mode {
            Err(why) if asker == Asker::Fleet => return Err(why.into()),
            Err(_) => return Ok(()),
            // That hold would end with the process.
            Ok(report) if report.held && !is_ours => {
                return Err("someone holds it disarmed; `ctl release` ends that".into());
            }
            Ok(report) => report.mode,
        };
        self.tell_app(&Request::Hold).map_err(|_| "it is armed, and changes its app only while disarmed")?;
        self.child.iter_mut().for_each(|child| child.held_in = Some(mode));
        Ok(())
    }

    /// Ends the supervisor's own hold, if the app is to stay after all.
    pub(super) fn release(&mut self) {
        if self.child.as_mut().is_some_and(|child| child.held_in.take().is_some()) {
            _ = self.tell_app(&Request::Release);
        }
    }
}
