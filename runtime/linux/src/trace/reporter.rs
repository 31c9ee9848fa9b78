//! How other threads reach the trace thread.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, OnceLock};

use tickwell_disk::Operation;
use tickwell_log::trace::Event;
use tickwell_store::Store;

use super::usage::UsageFiles;
use crate::sys::clock;

/// What the other threads share with the trace thread.
#[derive(Debug, Default)]
pub(super) struct Shared {
    /// Events that found their queue full.
    pub(super) lost: AtomicU64,
    pub(super) usage_files: OnceLock<Option<UsageFiles>>,
    pub(super) early_faults: AtomicU64,
}

/// How threads other than the tick's add events. It never waits.
#[derive(Clone, Debug)]
pub(crate) struct Reporter {
    pub(super) events: SyncSender<Event>,
    pub(super) shared: Arc<Shared>,
    pub(super) path: PathBuf,
}

impl Reporter {
    pub(crate) fn report(&self, event: Event) {
        if self.events.try_send(event).is_err() {
            self.shared.lost.fetch_add(1, Relaxed);
        }
    }

    /// Reports each later write and flush of a store.
    pub(crate) fn observe(self, store: &Store) {
        store.observe(move |Operation { bytes, duration }| {
            let duration_ns = clock::nanoseconds(duration);
            let at_ns = clock::now_ns().saturating_sub(duration_ns);
            self.report(match bytes {
                Some(bytes) => Event::StoreWrite { at_ns, duration_ns, bytes },
                None => Event::StoreFlush { at_ns, duration_ns },
            });
        });
    }

    /// Where the trace is.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}
