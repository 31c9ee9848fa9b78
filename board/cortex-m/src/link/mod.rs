//! The serial link, as `docs/formats/cortex-m.md` specifies it: a Linux board's packets, with orders in binary.
//!
//! The command and the firmware share these types, so the board needs no JSON.

use bytemuck::{Pod, Zeroable};
use tickwell_tick::{ModeStatus, Refusal};

/// The head of a greeting.
pub const HELLO: &[u8] = br#"{"request":"hello"}"#;
/// The head of its answer.
pub const GREETING: &[u8] =
    concat!(r#"{"firmware":""#, env!("CARGO_PKG_VERSION"), r#"","challenge":null,"is_cortex_m":true}"#)
        .as_bytes();
/// The head of every other request. Its body is an [`Order`] in a byte, a number in 8, and any data.
pub const ORDER: &[u8] = br#"{"request":"cortex_m"}"#;
/// The bytes of a body before its data.
pub const ORDER_BYTES: usize = 9;

/// What the command asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs, reason = "the format's page has them")]
pub enum Order {
    Describe,
    Status,
    BeginFeed,
    Feed,
    EndFeed,
    Outputs,
    Timings,
    Checkpoint,
    ReadStore,
    Rewind,
    Reset,
    Teach,
    Mode,
    Crash,
    Hang,
    HardFault,
}

impl Order {
    /// The order with that byte.
    pub fn from_byte(byte: u8) -> Option<Self> {
        use Order::*;
        let all = [
            Describe, Status, BeginFeed, Feed, EndFeed, Outputs, Timings, Checkpoint, ReadStore, Rewind,
            Reset, Teach, Mode, Crash, Hang, HardFault,
        ];
        all.get(usize::from(byte)).copied()
    }
}

/// One tick, from its release to its output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Timing {
    /// Its number.
    pub tick: u64,
    /// The time of its sample, on the sensor's clock.
    pub time_ns: u64,
    /// When the timer released it, or else when it started, on the board's clock.
    pub release_ns: u64,
    /// From then to its start.
    pub wake_ns: u32,
    /// From its sample's arrival to its start.
    pub age_ns: u32,
    /// From its start to its commit.
    pub step_ns: u32,
    /// From its commit until the actuators had their values.
    pub output_ns: u32,
    /// 0, or the code of its fault.
    pub fault: u32,
    /// The mode that it left the app in.
    pub mode: ModeCode,
}

/// A [`ModeStatus`], or none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct ModeCode(u32);

impl ModeCode {
    pub(crate) fn new(status: Option<ModeStatus>) -> Self {
        Self(status.map_or(0, |status| 1 << 16 | u32::from(status.to_bits())))
    }

    /// `None` in an app without modes.
    pub fn get(self) -> Option<ModeStatus> {
        (self.0 != 0).then(|| ModeStatus::from_bits(self.0 as u16))
    }
}

/// A [`Refusal`], or none.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct RefusalCode(u32);

impl RefusalCode {
    const PLAIN: [Refusal; 6] = {
        use Refusal::*;
        [NoModes, Stopped, Held, Armed, RampingOut, NoGoodTick]
    };
    const FIRST_GUARD: u32 = 128;

    /// That of an answer to a request for a mode.
    pub fn new(answer: Result<(), Refusal>) -> Self {
        Self(match answer {
            Ok(()) => 0,
            Err(Refusal::Guard(guard)) => Self::FIRST_GUARD + u32::from(guard),
            Err(plain) => Self::PLAIN.iter().position(|&other| other == plain).unwrap_or(0) as u32 + 1,
        })
    }

    /// `None` if the request was granted.
    pub fn get(self) -> Option<Refusal> {
        let guard = self.0.checked_sub(Self::FIRST_GUARD).map(|guard| Refusal::Guard(guard as u8));
        guard.or(Self::PLAIN.get((self.0 as usize).checked_sub(1)?).copied())
    }
}

impl Timing {
    /// The bytes of one, and of the row of outputs that follows it.
    pub const fn entry_bytes(output_words: usize) -> usize {
        size_of::<Self>() + 4 * output_words
    }

    fn latency_ns(&self) -> u64 {
        u64::from(self.wake_ns) + u64::from(self.step_ns)
    }
}

/// What has happened since the board started.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs, reason = "they are keys of a run's summary")]
pub struct Counts {
    pub ticks: u64,
    pub rejected_ticks: u64,
    pub deadline_misses: u64,
    pub overruns: u64,
    pub dropped_inputs: u64,
    /// The last tick that was rejected, and the code of its fault.
    pub fault_tick: u64,
    pub fault: u32,
    pub longest_step_ns: u32,
    /// The tick that took longest from its release to its commit.
    pub worst: Timing,
}

impl Counts {
    pub(crate) fn add(&mut self, timing: &Timing, budget_ns: u64) {
        self.ticks += 1;
        self.deadline_misses += u64::from(timing.latency_ns() > budget_ns);
        self.longest_step_ns = self.longest_step_ns.max(timing.step_ns);
        if timing.fault != 0 {
            self.rejected_ticks += 1;
            (self.fault_tick, self.fault) = (timing.tick, timing.fault);
        }
        if timing.latency_ns() >= self.worst.latency_ns() {
            self.worst = *timing;
        }
    }
}

/// What the store has done since the board started.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Saving {
    /// The tick count of the newest whole record.
    pub durable_tick: u64,
    /// Records that were written.
    pub written: u64,
    /// Those that the flash did not take.
    pub failed: u64,
    /// The longest time from taking one checkpoint until the next was durable.
    pub loss_window_ns: u64,
    /// Where the newest whole record lies.
    pub offset: u32,
    /// 1 if this run keeps its state, and otherwise 0.
    pub is_stored: u32,
}

/// The answer to [`Order::Teach`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Taught {
    /// The entry that the lesson went to.
    pub id: u64,
    /// Its label.
    pub label: i32,
    /// 1 if it was there before, and otherwise 0.
    pub merged: u32,
}

/// The answer to [`Order::Status`], and to each order that changes the state.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Status {
    /// The number of the next tick.
    pub tick: u64,
    /// How many in a row have been rejected.
    pub streak: u32,
    /// How many could be undone.
    pub depth: u32,
    /// The app's mode.
    pub mode: ModeCode,
    /// Why the mode that was asked for was refused.
    pub refusal: RefusalCode,
    /// Those of this run.
    pub counts: Counts,
    /// The store's.
    pub saving: Saving,
}
