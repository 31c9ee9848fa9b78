//! Keeping the compiler out of the memory of a process that ticks.
//!
//! A run makes its whole program resident, so that no tick faults. Most of this one is the compiler and other tools,
//! which `build.rs` has the linker put apart.

use std::ops::Range;

/// The largest page of any supported CPU.
const PAGE: usize = 64 << 10;

/// The addresses of the read-only sections that no tick uses. Only a panic reads the last two.
#[cfg(off_tick_sections)]
fn off_tick() -> Vec<Range<usize>> {
    macro_rules! sections {
        ($($start:ident..$end:ident),*) => {{
            unsafe extern "C" {
                $(static $start: u8; static $end: u8;)*
            }
            vec![$((&raw const $start).addr()..(&raw const $end).addr()),*]
        }};
    }
    sections![
        tickwell_off_tick_text_start..tickwell_off_tick_text_end,
        tickwell_off_tick_rodata_start..tickwell_off_tick_rodata_end,
        tickwell_eh_frame_hdr_start..tickwell_eh_frame_hdr_end,
        tickwell_eh_frame_start..tickwell_eh_frame_end
    ]
}

#[cfg(not(off_tick_sections))]
fn off_tick() -> Vec<Range<usize>> {
    Vec::new()
}

/// Gives back the pages that compiling took, and keeps runs from loading them again.
pub fn shrink() {
    let pages = |section: Range<usize>| section.start.next_multiple_of(PAGE)..section.end / PAGE * PAGE;
    let unused: Vec<_> = off_tick().into_iter().map(pages).collect();
    for range in &unused {
        // SAFETY: the pages are a read-only mapping of this program's file, and are read in again if they are used.
        unsafe {
            libc::madvise(std::ptr::without_provenance_mut(range.start), range.len(), libc::MADV_DONTNEED)
        };
    }
    #[cfg(target_env = "gnu")]
    // SAFETY: this only returns free pages of the heap to the kernel.
    unsafe {
        libc::malloc_trim(0);
    }
    tickwell_runtime::set_unused_by_ticks(unused);
}
