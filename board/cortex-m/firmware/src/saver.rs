//! Resuming from the store, and keeping it up to date.

use tickwell_cortex_m::link::Saving;
use tickwell_cortex_m::store::{Failed, Found, HEADER_BYTES, Store};
use tickwell_cortex_m::{Engine, Role, checkpoint};
use tickwell_embedded::tick::{ModeRequest, without_guard};

use crate::config::{GUARDS_ID, IDENTITY, INTERVAL_NS, PIECES, RECORD_BYTES, REPLACES_FOREIGN};
use crate::console::say;
use crate::flash::{self, Flash, Operation};
use crate::interrupts::now_ns;
use crate::tick::{self, between_ticks};

/// The first checkpoint with ticks in it comes this soon, however long the interval is.
const FIRST_INTERVAL_NS: u64 = 1_000_000_000;

pub struct Saver {
    /// `None` if this run leaves the stored state alone.
    store: Option<Store<Flash>>,
    record: &'static mut [u8; RECORD_BYTES],
    pub report: Saving,
    /// When the newest whole record was taken, and when the next is due.
    taken_ns: u64,
    due_ns: u64,
    /// That of the last checkpoint.
    latch: u32,
}

impl Saver {
    /// Makes the loop from the stored state, and writes this run's first record.
    pub fn resume(record: &'static mut [u8; RECORD_BYTES]) -> Self {
        // A reset does not end an operation that was suspended.
        flash::complete(Operation::Resume);
        let mounted = Store::mount(Flash, IDENTITY, record).ok();
        let found = mounted.as_ref().map(|(_, mounted)| mounted.found);
        let (latch, is_damaged) =
            mounted.as_ref().map_or((0, true), |(_, it)| (it.latch, it.has_newer_damaged));
        let is_stored = found.is_some_and(|found| found != Found::Foreign || REPLACES_FOREIGN);
        let body = &record[HEADER_BYTES..];
        tick::make(Role::Run, |app| {
            if found == Some(Found::Own) {
                checkpoint::restore(app, PIECES, body);
            }
            let has_same_guards = (latch >> 32) as u32 == GUARDS_ID;
            app.machine().resume_latch(
                if has_same_guards { latch as u32 } else { without_guard(latch as u32) },
                is_damaged,
            );
            // A run that cannot store a stop may follow one that had a stop to store.
            if !is_stored {
                _ = app.machine().request(ModeRequest::Stop, None);
            }
        });
        match found {
            Some(Found::Own) => drop(say("resumed at tick ").number(checkpoint::tick(body))),
            Some(Found::Nothing) => drop(say("cold start: no state was stored")),
            _ if is_stored => drop(say("cold start: the state of another app was discarded")),
            _ => drop(say(
                "cold start: the stored state is another app's, so it is left alone and none is stored; \
                           build with --on-mismatch reset to discard it",
            )),
        }
        let (store, report) =
            (mounted.map(|(store, _)| store), Saving { is_stored: is_stored.into(), ..Saving::default() });
        let mut saver = Self {
            store: store.filter(|_| is_stored),
            record,
            report,
            taken_ns: now_ns(),
            due_ns: 0,
            latch: 0,
        };
        _ = saver.save();
        saver.due_ns = now_ns() + INTERVAL_NS.min(FIRST_INTERVAL_NS);
        saver
    }

    /// Saves at once if the latch has changed, and otherwise after the interval, if there has been a tick.
    pub fn keep_up(&mut self, tick: u64, latch: u32) {
        if latch != self.latch {
            _ = self.save();
        } else if tick == self.report.durable_tick {
            self.taken_ns = now_ns();
        } else if now_ns() >= self.due_ns {
            _ = self.save();
        }
    }

    /// Takes a checkpoint between two ticks, and makes it durable while they go on.
    pub fn save(&mut self) -> Result<(), Failed> {
        self.save_as(false)
    }

    #[inline(never)]
    fn save_as(&mut self, is_last: bool) -> Result<(), Failed> {
        let store = self.store.as_mut().ok_or(Failed)?;
        self.latch = between_ticks(|control| {
            checkpoint::fill(&mut control.engine, PIECES, &mut self.record[HEADER_BYTES..]);
            control.engine.machine().latch(is_last)
        });
        let (taken_ns, report) = (now_ns(), &mut self.report);
        self.due_ns = taken_ns.saturating_add(INTERVAL_NS);
        let latch = if self.latch == 0 { 0 } else { u64::from(GUARDS_ID) << 32 | u64::from(self.latch) };
        store.save(self.record, latch).inspect_err(|_| report.failed += 1)?;
        report.loss_window_ns = report.loss_window_ns.max(now_ns() - self.taken_ns);
        (report.durable_tick, report.offset) =
            (checkpoint::tick(&self.record[HEADER_BYTES..]), store.newest().unwrap_or(0));
        (report.written, self.taken_ns) = (report.written + 1, taken_ns);
        Ok(())
    }

    /// Saves for the last time in this run.
    pub fn finish(&mut self) {
        _ = self.save_as(true);
        (self.store, self.report.is_stored) = (None, 0);
    }
}
