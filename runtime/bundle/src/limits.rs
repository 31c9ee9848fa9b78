//! What a bundle may ask for. The compiler and the reader refuse anything beyond these.

use std::ops::RangeInclusive;

const SECOND_NS: u64 = 1_000_000_000;
const DAY_NS: u64 = 86_400 * SECOND_NS;

/// Bytes in a bundle file.
pub const FILE_BYTES: u64 = 4 << 30;
/// Source files in a bundle.
pub const SOURCE_FILES: usize = 4096;
/// Bytes of JSON in the description of an app.
pub const DESCRIPTION_BYTES: usize = 16 << 20;
/// Bytes in the arena: the plan's inputs, outputs and scratch, and every slot of the state ring.
pub const ARENA_BYTES: u64 = 2 << 30;
/// Bytes in one tick's inputs, and in its outputs. Queues hold several of each.
pub const ROW_BYTES: usize = 128 << 20;
/// Pixels along a side of a picture.
pub const PICTURE_SIDE: usize = 16_384;
/// Bytes in the earlier states that a fault can rewind to, since every checkpoint copies them.
pub const HISTORY_BYTES: usize = 64 << 20;
/// Bytes in the name of an app or a tensor.
pub const NAME_BYTES: usize = 1024;
/// Dimensions of a port.
pub const RANK: usize = 16;
/// Tasks in an app, the main one included.
pub const TASKS: usize = 8;
/// Time between ticks: 1 MHz to one a day.
pub const PERIOD_NS: RangeInclusive<u64> = 1_000..=DAY_NS;
/// Time allowed for a tick.
pub const BUDGET_NS: RangeInclusive<u64> = 1..=DAY_NS;
/// Time spent spinning before a release.
pub const SPIN_NS: RangeInclusive<u64> = 0..=SECOND_NS;
/// CPU numbers, as far as a `cpu_set_t` reaches.
pub const CPU: RangeInclusive<u64> = 0..=1023;
/// The cores that share one step.
pub const CORES: RangeInclusive<u64> = 1..=64;
/// SCHED_FIFO priorities.
pub const PRIORITY: RangeInclusive<u64> = 1..=99;
/// Slots in the state ring.
pub const RING: RangeInclusive<u64> = 2..=65_536;
/// Ticks that a fault can rewind. The ring also holds the present slot and the one being written.
pub const REWIND_TICKS: RangeInclusive<u64> = 1..=*RING.end() - 2;
/// Faults in a row before escalation.
pub const ESCALATE_AFTER: RangeInclusive<u64> = 1..=u32::MAX as u64;
/// Time for a ramp in, or to a safe value.
pub const RAMP_NS: RangeInclusive<u64> = 0..=600 * SECOND_NS;
/// Time between checkpoints.
pub const INTERVAL_NS: RangeInclusive<u64> = 1_000_000..=DAY_NS;
/// The store's daily write budget.
pub const BYTES_PER_DAY: RangeInclusive<u64> = 4096..=1 << 60;
/// Checkpoints kept in a store.
pub const GENERATIONS: RangeInclusive<u64> = 2..=64;
/// Named snapshots in a store.
pub const SNAPSHOTS: RangeInclusive<u64> = 0..=64;
/// The largest magnitude up to which an `f32` holds every integer.
pub const EXACT_INTEGER: u32 = 1 << 24;
/// `recall` stages in an app.
pub const RECALL_STAGES: usize = 16;
/// Entries in one.
pub const RECALL_CAPACITY: RangeInclusive<u64> = 1..=1 << 20;
/// Elements in one of its keys or values.
pub const RECALL_ELEMENTS: usize = 1 << 16;
/// Bytes in all its keys and values.
pub const RECALL_BYTES: usize = 1 << 30;
/// Matches that it gives in a tick.
pub const RECALL_TOP: RangeInclusive<u64> = 1..=64;
