//! What the supervisor does for the link.

use std::io;
use std::time::Duration;

use super::child::Liveness;
use super::interlock::Asker;
use super::{START_TIMEOUT, Supervisor};
use crate::console::say;
use crate::error::refusal;
use crate::process::{now, spawn};
use crate::runtime::Task;
use crate::serial::server::{Answer, answer};
use crate::serial::{BoardStatus, Drill, Request};
use crate::update::Phase;

/// Time for the answer to a drill to get out.
const DRILL_DELAY: Duration = Duration::from_millis(500);
const ON_TRIAL: &str = "an update is on trial; try again when that is over";
const TAKEN_BACK: &str = "the fleet took it back";

impl Supervisor {
    pub(super) fn carry_out(&mut self, request: Request, body: Vec<u8>) -> Answer {
        let is_replaying = self.child.as_ref().is_some_and(|child| child.task == Task::Replay);
        match request {
            Request::Show => {
                let overview = self.overview.get_or_insert_with(|| self.slots.overview()).clone();
                return answer(BoardStatus {
                    board: self.site.settings.board.clone(),
                    overview,
                    health: Some(self.health()),
                    drives_actuators: self.drives_actuators(),
                });
            }
            Request::Feed => self.fed_at = now(),
            Request::Stage if self.trial.is_some() => return Err(refusal(ON_TRIAL)),
            Request::Stage => {
                self.hold(Asker::Local).map_err(refusal)?;
                self.stage(body)?;
            }
            // Their answer is null if they were carried out, and otherwise says what they have to wait for.
            Request::Revert { id } if self.trial.is_some() => {
                if self.slots.overview().running() == Some(&id) {
                    self.failure.get_or_insert(TAKEN_BACK.into());
                }
                return answer(ON_TRIAL);
            }
            Request::Switch if self.trial.is_some() => return answer(ON_TRIAL),
            Request::Switch => match self.hold(Asker::Fleet) {
                Ok(()) => self.stage(body)?,
                Err(why) => return answer(why),
            },
            Request::Revert { id } => {
                self.slots.check_revert(&id)?;
                match self.hold(Asker::Fleet) {
                    Ok(()) => self.revert()?,
                    Err(why) => return answer(why),
                }
            }
            Request::BeginFeed => self.begin_replay()?,
            Request::EndFeed if is_replaying => self.stop(),
            Request::Drill { fault } => self.drill(fault)?,
            _ => {}
        }
        answer(())
    }

    fn stage(&mut self, update: Vec<u8>) -> io::Result<()> {
        if self.slots.phase() == Phase::Trial {
            self.stop();
        }
        self.start_at = Duration::ZERO;
        self.change(|slots| slots.stage(update).map(drop)).inspect_err(|error| {
            say!("an update is refused: {error}");
            self.release();
        })
    }

    fn revert(&mut self) -> io::Result<()> {
        self.stop();
        self.start_at = Duration::ZERO;
        self.change(|slots| slots.revert(TAKEN_BACK))
            .inspect(|()| say!("the update is rolled back: {TAKEN_BACK}"))
    }

    fn begin_replay(&mut self) -> io::Result<()> {
        // An app that the link always feeds needs no replay.
        if let Some(child) = &mut self.child {
            child.wait(START_TIMEOUT, Liveness::has_started);
            if child.task != Task::Replay && child.liveness().is_fed_by_link {
                return Ok(());
            }
        }
        if self.trial.is_some() {
            return Err(refusal(ON_TRIAL));
        }
        self.hold(Asker::Local).map_err(refusal)?;
        say!("the link is taking the place of the app's sensors");
        self.stop();
        self.start_active(Task::Replay);
        let child = self.child.as_mut().ok_or_else(|| refusal(&self.trouble))?;
        let ending = child.wait(START_TIMEOUT, Liveness::has_started);
        self.fed_at = now();
        ending.unwrap_or(Ok(())).map_err(refusal)
    }

    fn drill(&mut self, fault: Drill) -> io::Result<()> {
        let child = self.child.as_mut().ok_or_else(|| refusal("no app is running"))?;
        say!("drill: {fault:?}");
        match fault {
            Drill::Crash => child.kill(),
            Drill::Hang => {
                let slot = if self.trial.is_some() { self.slots.idle() } else { self.slots.active() };
                self.stop();
                self.start(slot, Task::Hang)?;
            }
            Drill::Supervisor => {
                spawn("drill", || {
                    std::thread::sleep(DRILL_DELAY);
                    let _ = rustix::process::kill_process(
                        rustix::process::getpid(),
                        rustix::process::Signal::KILL,
                    );
                })?;
            }
        }
        Ok(())
    }
}
