//! The few words that a run's threads have in common.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use tickwell_bundle::ModeReport;
use tickwell_store::{Client, StoreReport};
use tickwell_tick::ModeRequest;

use crate::error::{Error, ErrorKind};
use crate::modes::ModeLink;

use crate::sys::bell::Bell;

/// A flag that is raised once. What its raiser did before is visible to whoever sees it raised.
#[derive(Debug, Default)]
pub(crate) struct Flag(AtomicBool);

impl Flag {
    pub(crate) fn raise(&self) {
        self.0.store(true, Release);
    }

    #[inline]
    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Acquire)
    }
}

/// Raises a flag when dropped, so that other threads learn of a panic too.
pub(crate) struct RaiseOnDrop<'a>(pub(crate) &'a Flag);

impl Drop for RaiseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.raise();
    }
}

/// Each task has its own. Those of the main task stand for the run.
#[derive(Debug, Default)]
pub(crate) struct Signals {
    /// Someone wants the run to end.
    pub(crate) stop: Arc<Flag>,
    /// The tick thread has warmed up.
    pub(crate) warm: Flag,
    /// The tick thread has queued its last output.
    pub(crate) ticks_done: Flag,
    /// No thread has anything more for the trace.
    pub(crate) quiet: Flag,
    /// The run is over.
    pub(crate) finished: Flag,
    pub(crate) ticks: AtomicU64,
    /// Wakes the tick thread while it waits for a sample.
    pub(crate) bell: Bell,
    /// Wakes the sink's thread, which serves every task.
    pub(crate) sink_bell: Arc<Bell>,
    /// The latest motion during which an actuator has been at its safe value.
    pub(crate) interrupted_motion: AtomicU64,
    /// Samples that found the queue full.
    pub(crate) overflowed_inputs: AtomicU64,
    /// How often the flight record has been erased, because the app forgot something.
    pub(crate) record_erasures: AtomicU64,
    /// For reports. The tick thread never looks at it.
    pub(crate) store: OnceLock<Client>,
    /// The same for the mode, if the app has a life cycle.
    pub(crate) modes: OnceLock<ModeLink>,
}

impl Signals {
    /// Those of another task of the same run.
    pub(crate) fn for_other_task(&self) -> Arc<Self> {
        Arc::new(Self { stop: self.stop.clone(), sink_bell: self.sink_bell.clone(), ..Self::default() })
    }

    /// Has the tick thread change the mode, and gives the number of the first tick after that.
    pub(crate) fn request(&self, request: ModeRequest) -> Result<u64, Error> {
        let absent = || format!("cannot {}: {}", request.name(), tickwell_bundle::NO_MODES);
        self.modes.get().ok_or_else(|| Error::new(ErrorKind::Mode, absent()))?.ask(request, self)
    }
}

/// Watches and stops a run from another thread.
#[derive(Clone, Debug)]
pub struct Handle(pub(crate) Arc<Signals>);

impl Handle {
    /// Ends the run after the present tick, with its state saved. Ramps to safe values are finished first. Safe
    /// to call from a signal handler.
    pub fn stop(&self) {
        self.0.stop.raise();
    }

    /// Changes the mode of an app with a life cycle, between two ticks. It waits for that, so the run must have begun.
    pub fn request(&self, request: ModeRequest) -> Result<(), Error> {
        self.0.request(request).map(drop)
    }

    /// The app's mode, if it has a life cycle.
    pub fn mode_report(&self) -> Option<ModeReport> {
        self.0.modes.get()?.report()
    }

    /// Ticks so far in this run.
    pub fn ticks(&self) -> u64 {
        self.0.ticks.load(Relaxed)
    }

    /// How the store stands, if there is one. This never waits for the disk.
    pub fn store_report(&self) -> Option<StoreReport> {
        self.0.store.get().map(Client::report)
    }

    /// Whether the last tick has been. The state may yet have to be saved.
    pub fn is_ticking_over(&self) -> bool {
        self.0.ticks_done.is_raised()
    }

    /// Whether the run is over, or its runner was dropped.
    pub fn is_finished(&self) -> bool {
        self.0.finished.is_raised()
    }
}
