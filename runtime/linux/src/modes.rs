//! How other threads see and change the mode of a run. Only the main task's tick thread is involved.

use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError};

use tickwell_bundle::{App, ModeReport};
use tickwell_control::ENDED;
use tickwell_tick::{ModeRequest, ModeStatus, Refusal};

use crate::bundle::Bundle;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};
use crate::handle::Signals;
use crate::queue::{End, queue};
use crate::sys::clock;

/// The refusal of a command that replaces the state.
pub(crate) const ARMED: &str =
    "the app is armed, and another state would make its commands jump; `disarm` it first";
const ANSWER_POLL_NS: u64 = 200_000;

/// A request, with room for the number of the next tick, or why it was refused.
#[derive(Debug)]
struct Asked {
    request: ModeRequest,
    answer: Result<u64, Refusal>,
}

/// The other threads' end.
#[derive(Debug)]
pub(crate) struct ModeLink {
    bundle: Bundle,
    requests: Mutex<End<Asked>>,
    status: Arc<AtomicU16>,
}

/// The tick thread's end.
pub(crate) struct ModeDesk {
    requests: End<Asked>,
    status: Arc<AtomicU16>,
    /// The last status that [`publish`](Self::publish) gave.
    told: Option<ModeStatus>,
}

/// Both ends, if the app of this main task has a life cycle.
pub(crate) fn link(engine: &Engine) -> Option<(ModeLink, ModeDesk)> {
    let status = Arc::new(AtomicU16::new(engine.machine.mode()?.to_bits()));
    let (sent, taken) = queue(1, || Asked { request: ModeRequest::Disarm, answer: Ok(0) });
    let link = ModeLink { bundle: engine.bundle.clone(), requests: Mutex::new(sent), status: status.clone() };
    Some((link, ModeDesk { requests: taken, status, told: None }))
}

pub(crate) fn refused(
    app: &App,
    request: ModeRequest,
    refusal: Refusal,
    status: Option<ModeStatus>,
) -> Error {
    Error::new(ErrorKind::Mode, app.refusal_text(request, refusal, status))
}

impl ModeLink {
    fn status(&self) -> ModeStatus {
        ModeStatus::from_bits(self.status.load(Acquire))
    }

    pub(crate) fn report(&self) -> Option<ModeReport> {
        Some(self.bundle.app().modes.as_ref()?.report(self.status()))
    }

    /// Waits for the tick thread's answer, unless the ticks are `done` first.
    pub(crate) fn ask(&self, request: ModeRequest, run: &Signals) -> Result<u64, Error> {
        let mut requests = self.requests.lock().unwrap_or_else(PoisonError::into_inner);
        let ended = || Error::new(ErrorKind::Control, ENDED);
        requests.pass(|asked| asked.request = request).ok_or_else(ended)?;
        run.bell.ring();
        loop {
            let is_done = run.ticks_done.is_raised();
            match requests.peek().map(|asked| asked.answer) {
                Some(Ok(tick)) => return Ok(tick),
                Some(Err(why)) => return Err(refused(self.bundle.app(), request, why, Some(self.status()))),
                None if is_done => return Err(ended()),
                None => clock::nap(ANSWER_POLL_NS),
            }
        }
    }
}

impl ModeDesk {
    /// Carries out the request that waits, if one does, and gives it back if it was granted.
    pub(crate) fn serve(&mut self, engine: &mut Engine) -> Option<ModeRequest> {
        // Without actuators there is no timeout on the host's clock, and reading that is slow beside a small step.
        let now_ns = engine.machine.timeout_ns().map_or(0, |_| clock::now_ns());
        engine.machine.check_timeout(now_ns);
        let obey = |Asked { request, answer }: &mut Asked| {
            *answer = engine.machine.request(*request, Some(now_ns)).map(|()| engine.tick);
            // Whoever has the answer must see its effect.
            self.status.store(engine.machine.mode().unwrap_or_default().to_bits(), Release);
            answer.is_ok().then_some(*request)
        };
        self.requests.pass(obey).flatten()
    }

    /// Shows the other threads the present status. Gives it, if the mode has changed since it was last given.
    pub(crate) fn publish(&mut self, engine: &Engine) -> Option<ModeStatus> {
        let status = engine.machine.mode()?;
        self.status.store(status.to_bits(), Release);
        self.told.replace(status).is_none_or(|told| told.mode != status.mode).then_some(status)
    }
}
