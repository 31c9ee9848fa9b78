//! The one function that runs a plan, and its stack frame, which all its routines share.
//!
//! It is `extern "C" fn(regions: &[*mut u8; 6], memories) -> u32`, and gives 0 unless a call failed.

use tickwell_plan::format::Region;

use crate::code::{Code, emit};
use crate::routine::Library;

/// Offsets in the frame. Before them is room for `r0` to `r3` while Rust is called.
pub(crate) const LINK: usize = 16;
pub(crate) const MEMORIES: usize = 20;
pub(crate) const REGIONS: usize = 24;
pub(crate) const COUNTERS: usize = 48;
/// The register that points at the scratch, where most tensors lie.
pub(crate) const SCRATCH: usize = 8;
/// The deepest nest.
pub(crate) const MOST_LOOPS: usize = 15;
/// With the registers that are saved, a multiple of 8.
const BYTES: usize = COUNTERS + 4 * MOST_LOOPS;

/// The labels that end a run: for arithmetic that failed, with the status in `r0`, and after calls that are skipped.
pub(crate) const FAILED: usize = 2;
pub(crate) const END: usize = 3;
pub(crate) const SKIPPED: usize = 4;

/// Sets [`SCRATCH`].
pub(crate) fn find_scratch() -> Code {
    let mut code = Code::default();
    emit!(code, "ldr r{SCRATCH}, [sp, #{}]", REGIONS + 4 * Region::Scratch as usize);
    code
}

/// Puts the calls in their function.
pub(crate) fn around(calls: Code, library: &Library) -> Code {
    let mut code = Code::default();
    code.lines.push(".fpu fpv4-sp-d16".into());
    emit!(code, "push {{r4-r11, lr}}; vpush {{s16-s31}}; sub sp, #{BYTES}");
    emit!(code, "ldm r0, {{r2-r7}}; add r0, sp, #{MEMORIES}; stm r0, {{r1-r7}}");
    code.append(find_scratch(), 1);
    code.append(calls, 1);
    code.push("movs r0, #0");
    code.label(END);
    emit!(code, "add sp, #{BYTES}; vpop {{s16-s31}}; pop {{r4-r11, pc}}");
    // This is no longer than the returns that it takes the place of.
    code.lines.extend([format!("{FAILED}:"), "movs r0, #1".into(), format!("b {END}b")]);
    code.lines.extend(library.lines());
    code
}
