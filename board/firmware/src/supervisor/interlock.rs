//! Changing the app only while nothing moves.
//!
//! An app with modes is held disarmed before it is stopped, and the tick thread grants that hold or refuses it in one
//! step. One that drives actuators and has no modes is never disarmed, so only someone at its cable may replace it.

use super::Supervisor;
use crate::serial::NEVER_DISARMED;

/// Who wants the app changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Asker {
    /// The board itself, or someone at its cable.
    Local,
    Fleet,
}

impl Supervisor {
    pub(super) fn drives_actuators(&self) -> bool {
        self.child.as_ref().is_some_and(|child| child.liveness().drives_actuators)
    }

    /// Keeps the running app from arming until it ends or is released, or says why it may not be stopped now.
    pub(super) fn hold(&mut self, asker: Asker) -> Result<(), String> {
        if self.drives_actuators() && asker == Asker::Fleet { Err(NEVER_DISARMED.into()) } else { Ok(()) }
    }

    pub(super) fn release(&mut self) {
        self.child.iter_mut().for_each(|child| child.is_held = false);
    }
}
