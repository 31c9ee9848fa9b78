//! Indexing by values that are only known during the tick.

use super::Memory;
use crate::format::{Call, DEPTH, LANE, Lookup, ROW};

/// Returns false at the first index that is out of range. The table's elements have `width` bytes.
///
/// # Safety
/// See [the module](super).
pub(crate) unsafe fn lookup(memory: &Memory, call: &Call, width: usize, k: &Lookup) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            1 => copy::<[u8; 1]>(memory, call, k),
            2 => copy::<[u8; 2]>(memory, call, k),
            4 => copy::<[u8; 4]>(memory, call, k),
            _ => copy::<[u8; 8]>(memory, call, k),
        }
    }
}

/// # Safety
/// As for [`lookup`], whose elements are `T`s.
unsafe fn copy<T: Copy>(memory: &Memory, call: &Call, k: &Lookup) -> bool {
    let (length, lanes) = (call.extent(DEPTH) as i64, call.extent(LANE));
    // Where one index serves a whole row, as for an embedding, the row is copied at once.
    let run = if [&k.out, &k.table, &k.index].map(|operand| operand.strides[LANE]) == [1, 1, 0] {
        lanes
    } else {
        1
    };
    for outer in call.outer_loops(false) {
        let (out, table, index) = (
            memory.typed::<T>(&k.out, outer),
            memory.typed::<T>(&k.table, outer),
            memory.at(&k.index, outer),
        );
        for row in 0..call.extent(ROW) {
            for lane in (0..lanes).step_by(run) {
                // SAFETY: this element is in the nest.
                let wanted = unsafe { *index.to(row, lane).at };
                let position = if wanted < 0.0 { wanted as i64 + length } else { wanted as i64 };
                if wanted.is_nan() || !(0..length).contains(&position) {
                    return false;
                }
                let (to, from) = (out.to(row, lane).at, table.to(row, lane).deeper(position as usize).at);
                // SAFETY: `position` is within the depth, over which the table was verified, and a
                // run is either one element or all the lanes, side by side.
                unsafe { if run == 1 { *to = *from } else { to.copy_from(from, run) } };
            }
        }
    }
    true
}
