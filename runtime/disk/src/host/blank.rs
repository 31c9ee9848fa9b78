//! Telling a disk that may be formatted from one that holds someone's data.
//!
//! The first superblock is the only write with no whole copy behind it, so blankness allows for it being torn.

use std::io;

use super::blocks::{Blocks, DynDisk};
use crate::device::BLOCK;
use crate::superblock::{Format, Superblock};

/// How much of each end of a partition must be blank, beyond what the format will cover.
/// Filesystems, partition tables and arrays all leave their marks there.
const MARGIN: u64 = 4 << 20;
const SECTOR: usize = 512;

/// The length that a new file is given before its first write. No file has it by chance, so a garbled first
/// write can be told from someone's data.
fn claimed_len(format: &Format) -> u64 {
    format.offsets[1] + BLOCK as u64 + 509
}

/// Gives a disk its first superblock, with every field zero.
#[track_caller]
pub fn claim(disk: &mut DynDisk, format: &'static Format) -> io::Result<Superblock> {
    disk.make_private();
    if !disk.is_fixed() && disk.size()? < claimed_len(format) {
        disk.resize(claimed_len(format))?;
    }
    let mut superblock = Superblock::absent(format);
    superblock.commit(disk, |_| {})?;
    Ok(superblock)
}

/// Whether a disk with no superblock holds nothing that writing its first `span` bytes could destroy.
pub fn is_blank(disk: &mut DynDisk, format: &Format, span: u64) -> io::Result<bool> {
    const STEP: u64 = 1 << 20;
    let len = disk.size()?;
    let unmarked = if disk.is_fixed() { span + MARGIN..len.saturating_sub(MARGIN + STEP) } else { 0..0 };
    let mut chunk = Blocks::zeroed(len.min(STEP) as usize);
    for offset in (0..len).step_by(STEP as usize).filter(|offset| !unmarked.contains(offset)) {
        disk.read(offset, &mut chunk)?;
        let blocks = chunk[..(len - offset).min(STEP) as usize].chunks(BLOCK).zip((offset..).step_by(BLOCK));
        for (block, at) in blocks {
            let excused = at == format.offsets[1]
                && block.len() == BLOCK
                && (disk.is_fixed() || len == claimed_len(format) || is_torn_claim(block, format));
            if !excused && !is_erased(block) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

fn is_erased(bytes: &[u8]) -> bool {
    bytes == &[0; BLOCK][..bytes.len()] || bytes == &[0xFF; BLOCK][..bytes.len()]
}

/// Whether each sector of `block` is erased, or is that sector of the first superblock.
fn is_torn_claim(block: &[u8], format: &Format) -> bool {
    let first = format.encode(0, |_| {});
    block.chunks(SECTOR).zip(first.0.chunks(SECTOR)).all(|(found, ours)| found == ours || is_erased(found))
}
