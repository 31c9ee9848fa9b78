//! The most that a memory can add to a tick: it is full, and learns, and so must evict.

use std::time::Instant;

use serde::Serialize;
use tickwell_bundle::Recall;
use tickwell_plan::{LANES, Oracle};
use tickwell_tick::recall::{NAME_BYTES, Record, TableMut};

use super::{Memories, Region, shape};
use crate::bundle::chosen_isa;
use crate::{Error, ErrorKind};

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
pub fn worst_case(settings: &Recall) -> Result<WorstCase, Error> {
    let whole = shape(&settings.layout);
    let mut trial = Recall { merge: None, evict: true, pin: false, ..settings.clone() };
    trial.layout.capacity = whole.capacity.min(MEASURED_BYTES / whole.entry_bytes());
    let shape = shape(&trial.layout);
    let made = Memories::new(&[trial], chosen_isa()?);
    let mut memories =
        made.map_err(|error| Error::new(ErrorKind::System, format!("no memory to measure in: {error}")))?;
    let mut state = 1_u32;
    let mut noise = |values: &mut [f32]| {
        for value in values {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            *value = (state >> 8) as f32 / (1 << 23) as f32 - 1.0;
        }
    };
    let mut table = TableMut { shape, bytes: &mut Region(&mut memories.regions, 0) };
    let (mut key, value) = (vec![0.0; shape.key_len], vec![1.0; shape.value_len]);
    noise(&mut key);
    for slot in 0..shape.capacity {
        // The time does not depend on the keys, as long as they differ.
        noise(&mut key[slot % shape.key_len..][..1]);
        let record = Record { id: 0, used: 0, label: slot as i32, taught: 1, recalled: 0, pinned: 0 };
        table.insert(record, &[0; NAME_BYTES], &key, &value, false);
    }
    // A label that no entry has any more makes the longest look for its name.
    table.header().next_label = u32::MAX;
    let mut times = [0; TICKS];
    for (tick, time) in times.iter_mut().enumerate() {
        if let Some(question) = memories.question(0) {
            noise(question);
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
