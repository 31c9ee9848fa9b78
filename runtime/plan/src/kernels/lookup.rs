//! Indexing by values that are only known during the tick.

use super::Memory;
use crate::format::{Call, DEPTH, LANE, Lookup, ROW};

/// Returns false at the first index that is out of range.
///
/// # Safety
/// See [the module](super).
pub(crate) unsafe fn lookup(memory: &Memory, call: &Call, k: &Lookup) -> bool {
    let length = call.extent(DEPTH) as i64;
    for outer in call.outer_loops(false) {
        let (out, table, index) =
            (memory.at(&k.out, outer), memory.at(&k.table, outer), memory.at(&k.index, outer));
        for row in 0..call.extent(ROW) {
            for lane in 0..call.extent(LANE) {
                // SAFETY: this element is in the nest.
                let wanted = unsafe { *index.to(row, lane).at };
                let position = if wanted < 0.0 { wanted as i64 + length } else { wanted as i64 };
                if wanted.is_nan() || !(0..length).contains(&position) {
                    return false;
                }
                // SAFETY: `position` is within the depth, over which the table was verified.
                unsafe { *out.to(row, lane).at = *table.to(row, lane).deeper(position as usize).at };
            }
        }
    }
    true
}
