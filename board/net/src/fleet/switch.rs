//! Taking one board to an update, and back.
//!
//! No request is trusted to have arrived, or to have been lost. After any silence the board is asked where it stands.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use tickwell_firmware::serial::{BoardStatus, Carrier, Request};
use tickwell_firmware::update::{Overview, Package, Phase};

use super::operator::{RETRY, Remote, is_away};

pub(super) const NO_TURN: &str = "the rollout stopped before its turn";
pub(super) const INTERRUPTED: &str = "the rollout was interrupted";
const TRIAL_POLL: Duration = Duration::from_millis(500);

/// Says whether the rollout has stopped, or been interrupted.
pub(super) type MustEnd<'a> = &'a (dyn Fn() -> bool + Sync);

/// Why a board is not where it was to be taken.
pub(super) enum Setback {
    /// It may get there later.
    Waiting(String),
    Failed(String),
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        if is_away(&error) { Self::Waiting(error.to_string()) } else { Self::Failed(error.to_string()) }
    }
}

fn overview(board: &mut Remote<'_>) -> io::Result<Overview> {
    Ok(board.ask::<BoardStatus>(&Request::Show)?.overview)
}

pub(super) struct Switch<'a> {
    pub(super) update: &'a Package,
    /// How long a board may be silent, or stay in its trial after that should have ended.
    pub(super) wait: Duration,
    /// Once it holds, no board begins a trial.
    pub(super) must_end: MustEnd<'a>,
    /// Once it is raised, no trial is waited for.
    pub(super) is_interrupted: &'a AtomicBool,
    pub(super) say: &'a (dyn Fn(&str) + Sync),
}

impl Switch<'_> {
    /// Sends what the board lacks of the update, and waits for its trial. `may_run_it` is raised as soon as the board
    /// may have been told to switch, and lowered if it is known not to run the update.
    pub(super) fn carry_out(&self, board: &mut Remote<'_>, may_run_it: &mut bool) -> Result<(), Setback> {
        board.converse(Some(&self.update.id()));
        self.upload(board)?;
        *may_run_it = true;
        let kept = match board.ask::<Option<String>>(&Request::Switch) {
            Ok(Some(why_not)) => Err(Setback::Waiting(why_not)),
            Err(error) if !is_away(&error) => Err(error.into()),
            answer => self.await_trial(board, answer.is_ok())?,
        };
        *may_run_it = kept.is_ok();
        kept
    }

    fn upload(&self, board: &mut Remote<'_>) -> Result<(), Setback> {
        let (bytes, mut sent) = (self.update.as_bytes(), board.ask::<usize>(&Request::Uploaded)?);
        if (1..bytes.len()).contains(&sent) {
            (self.say)(&format!("{}: resuming at byte {sent} of {}", board.name(), bytes.len()));
        }
        while !(self.must_end)() {
            let Some(chunk) = bytes.get(sent..).and_then(|rest| rest.chunks(Remote::CHUNK_BYTES).next())
            else {
                return Ok(());
            };
            if let Err(error) = board.carry::<()>(&Request::Upload { offset: sent as u64 }, chunk) {
                // The board has started again since the last part, or an earlier part has come late.
                let has_moved = !is_away(&error) && board.ask::<usize>(&Request::Uploaded)? != sent;
                return Err(if has_moved { Setback::Waiting(error.to_string()) } else { error.into() });
            }
            sent += chunk.len();
        }
        Err(Setback::Waiting(NO_TURN.into()))
    }

    /// Whether the board has kept the update. It is an error if that cannot be found out.
    fn await_trial(
        &self,
        board: &mut Remote<'_>,
        mut has_arrived: bool,
    ) -> Result<Result<(), Setback>, Setback> {
        let (start, id) = (Instant::now(), self.update.id());
        loop {
            let mut look = || {
                // The upload is used up by the order to switch. Dropping it voids an order that is still on its way.
                if !has_arrived {
                    board.converse(Some(&id));
                    let is_unused = board.ask::<usize>(&Request::Uploaded)? > 0;
                    board.hang_up()?;
                    let found = overview(board)?;
                    if is_unused && found.phase == Phase::Settled && found.running() != Some(&id) {
                        return Ok(Some(Err(Setback::Waiting("the order to switch was lost".into()))));
                    }
                    has_arrived = true;
                }
                let found = overview(board)?;
                io::Result::Ok((found.phase == Phase::Settled).then(|| match found.running() == Some(&id) {
                    true => Ok(()),
                    false => {
                        Err(Setback::Failed(found.last_update.unwrap_or("it has dropped the update".into())))
                    }
                }))
            };
            let (why, pause) = match look() {
                Ok(Some(outcome)) => return Ok(outcome),
                Ok(None) => {
                    ("its trial has not ended, as when it has failed and is still armed".into(), TRIAL_POLL)
                }
                Err(error) => (format!("since it was told to switch, {error}"), RETRY),
            };
            // An order that may still be on its way has to be voided first.
            if has_arrived && self.is_interrupted.load(Ordering::Relaxed) {
                return Err(Setback::Waiting(INTERRUPTED.into()));
            }
            if start.elapsed() > self.wait + Duration::from_millis(self.update.terms().trial_ms) {
                return Err(Setback::Failed(why));
            }
            thread::sleep(pause);
        }
    }
}

/// One try at returning a board to the app and the state that it had before the update `id`.
pub(super) fn revert(board: &mut Remote<'_>, id: &str) -> Result<(), Setback> {
    let found = overview(board)?;
    match (found.phase, found.running() == Some(id)) {
        (Phase::Settled, false) => Ok(()),
        (_, true) => match board.ask(&Request::Revert { id: id.into() })? {
            Some(why_not) => Err(Setback::Waiting(why_not)),
            None => Ok(()),
        },
        _ => Err(Setback::Waiting("an update is on trial".into())),
    }
}
