//! The most that a memory can add to a tick: it is full, and learns, and so must evict.

use std::io;
use std::time::Instant;

use serde::Serialize;
use tickwell_bundle::Recall;
use tickwell_plan::{Isa, LANES, Oracle};
use tickwell_tick::recall::TableMut;

use super::live::{Memories, noise};
use super::region::Region;

/// A larger memory is measured at this size, which is beyond any cache, and its time is scaled.
const MEASURED_BYTES: usize = 64 << 20;
const TICKS: usize = 31;

/// What a tick costs at most, for one memory.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct WorstCase {
    /// The size of the memory.
    pub bytes: usize,
    /// Bytes of keys that are read.
    pub read_bytes: usize,
    /// Multiply-adds of the search.
    pub multiply_adds: usize,
    /// The median time of such a tick on this machine, now.
    pub step_ns: u64,
}

/// Works it out, and measures it on the calling thread.
pub fn worst_case(settings: &Recall, isa: Isa) -> io::Result<WorstCase> {
    let whole = settings.layout.shape();
    let mut trial = Recall { merge: None, evict: true, pin: false, ..settings.clone() };
    trial.layout.capacity = whole.capacity.min(MEASURED_BYTES / whole.entry_bytes());
    let (shape, mut state) = (trial.layout.shape(), 2);
    let mut memories = Memories::new(&[trial], isa)?;
    memories.fill();
    // A label that no entry has any more makes the longest look for its name.
    TableMut { shape, bytes: &mut Region(&mut memories.regions, 0) }.header().next_label = u32::MAX;
    let mut times = [0; TICKS];
    for (tick, time) in times.iter_mut().enumerate() {
        if let Some(question) = memories.question(0) {
            noise(&mut state, question);
            (question[0], question[1]) = (1.0, (shape.capacity + tick) as f32);
        }
        let start = Instant::now();
        let is_good = memories.answer(0).is_some();
        memories.conclude(is_good);
        *time = start.elapsed().as_nanos() as u64;
    }
    times.sort_unstable();
    Ok(WorstCase {
        bytes: whole.bytes(),
        read_bytes: whole.key_bytes(),
        multiply_adds: whole.capacity * whole.key_len.next_multiple_of(LANES),
        step_ns: times[TICKS / 2] * whole.capacity as u64 / shape.capacity as u64,
    })
}
