//! A stepper's part in the life cycle. Each request takes effect in the next step, and allocates only if it is refused.

use tickwell_bundle::ModeReport;
use tickwell_tick::{Mode, ModeRequest};

use super::{Stepper, offer};
use crate::error::Error;

impl Stepper {
    /// The app's mode, if it has a life cycle.
    pub fn mode(&self) -> Option<Mode> {
        self.main().machine.mode().map(|status| status.mode)
    }

    /// The same, with what led there. This allocates.
    pub fn mode_report(&self) -> Option<ModeReport> {
        self.main().mode_report()
    }

    pub(super) fn is_armed(&self) -> bool {
        self.mode().is_some_and(Mode::is_armed)
    }

    /// Starts from rest, and ramps in. It is refused while the app is stopped, a guard does not pass, or the last
    /// tick was rejected. If the next tick is rejected or comes too late, the app stays disarmed.
    pub fn arm(&mut self) -> Result<(), Error> {
        self.request(ModeRequest::Arm)
    }

    /// Takes the commands to their safe values. Keep stepping until their ramps have ended.
    pub fn disarm(&mut self) -> Result<(), Error> {
        self.request(ModeRequest::Disarm)
    }

    /// As [`disarm`](Self::disarm), and nothing arms the app until it is [cleared](Self::clear). A store has the
    /// stop after the next few steps, or after a [`checkpoint`](Self::checkpoint).
    pub fn stop(&mut self) -> Result<(), Error> {
        self.request(ModeRequest::Stop)
    }

    /// Ends a stop. The app is then disarmed.
    pub fn clear(&mut self) -> Result<(), Error> {
        self.request(ModeRequest::Clear)
    }

    /// Any of those, or a hold. An app without a life cycle refuses them all.
    pub fn request(&mut self, request: ModeRequest) -> Result<(), Error> {
        self.tasks[0].engine.request(request)?;
        offer(&mut self.tasks);
        Ok(())
    }

    /// Has an app with a life cycle run from the next step on, whatever its guards say. This is for comparing its
    /// outputs on made-up samples, with no store, and never for driving anything.
    pub fn assume_running(&mut self) {
        self.tasks[0].engine.machine.assume_running();
    }
}
