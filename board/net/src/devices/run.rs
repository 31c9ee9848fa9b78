//! What a bridge sends to its run. Nothing here waits for a run that has stopped reading, unless a picture is half sent.

use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::stdio::stdin;
use tickwell_board::bridge::{BEAT, Tag, now, push_scalar, send};
use tickwell_bundle::Scalar;

/// A bridge's loop comes round at least this often.
pub const ROUND: Duration = Duration::from_millis(20);
/// A round this long means that the process was held up.
const STALL: Duration = Duration::from_millis(80);
/// How long the libraries may take to hand over what came during a stall: a quarter of its length, within these.
const CATCHING_UP: Range<Duration> = Duration::from_millis(20)..Duration::from_millis(250);
/// How long it may outlive the run, if the network takes nothing.
const LAST_PATIENCE: Duration = Duration::from_millis(1500);
/// How long nothing may match before the user is told why.
const DISCOVERY: Duration = Duration::from_secs(2);

struct State {
    round: Option<Duration>,
    beat: Duration,
    /// When the last stall began, and when what came during it will be through.
    stall: [Duration; 2],
    lost: i64,
}

static STATE: Mutex<State> =
    Mutex::new(State { round: None, beat: Duration::ZERO, stall: [Duration::ZERO; 2], lost: 0 });

/// The lock also keeps the packets of one message together.
fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn notice_stall(&mut self, time: Duration) {
        if let Some(last) = self.round.filter(|&last| time.saturating_sub(last) > STALL) {
            (self.stall, self.round) =
                ([last, time + ((time - last) / 4).clamp(CATCHING_UP.start, CATCHING_UP.end)], Some(time));
        }
    }
}

/// Says whether the run had room for it.
pub fn tell(tag: Tag, text: &str) -> bool {
    let _state = state();
    send(stdin(), tag, now(), text.as_bytes(), false).unwrap_or(false)
}

/// Sends a sample that arrived at about this time. One that may have waited out a stall counts from before that.
pub fn sample(arrival: Duration, body: &[u8]) {
    let (mut state, time) = (state(), now());
    state.notice_stall(time);
    let arrival = if time < state.stall[1] { arrival.min(state.stall[0]) } else { arrival };
    if !send(stdin(), Tag::Sample, arrival, body, false).unwrap_or(false) {
        state.lost += 1;
    } else if state.lost > 0 {
        let mut count = Vec::new();
        push_scalar(&mut count, Scalar::Int(state.lost));
        if send(stdin(), Tag::Lost, time, &count, false).unwrap_or(false) {
            state.lost = 0;
        }
    }
}

fn has_ended(patience: Option<&Timespec>) -> bool {
    poll(&mut [PollFd::new(&stdin(), PollFlags::RDHUP)], patience).is_ok_and(|ready| ready > 0)
}

/// Shows that a sensor's bridge is alive, and says whether the run goes on. It must be called each [`ROUND`].
pub fn goes_on() -> bool {
    let (mut state, time) = (state(), now());
    state.notice_stall(time);
    state.round = Some(time);
    if time < state.beat {
        return true;
    }
    state.beat = time + BEAT;
    drop(state);
    tell(Tag::Unheard, "");
    !has_ended(Some(&Timespec::default()))
}

/// Makes sure that this process does not stay behind.
pub fn end_after_run() -> io::Result<()> {
    let watch = || {
        while !has_ended(None) {}
        std::thread::sleep(LAST_PATIENCE);
        std::process::exit(1)
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(watch).map(drop)
}

/// Tells the user why a device has nobody at its other end, once for each reason.
pub struct Absence {
    since: Duration,
    said: Option<String>,
}

impl Absence {
    pub fn new() -> Self {
        Self { since: now(), said: None }
    }

    pub fn update(&mut self, is_matched: bool, why: impl FnOnce() -> String) {
        if is_matched {
            self.since = now();
            self.said.take().inspect(|_| _ = tell(Tag::Note, "has found its other end"));
        } else if now() - self.since > DISCOVERY {
            let why = why();
            if self.said.as_ref() != Some(&why) {
                tell(Tag::Warning, self.said.insert(why));
            }
        }
    }
}
