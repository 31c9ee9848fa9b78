//! Erasing the past: afterwards the disk holds the present state and the snapshots, and nothing older.
//!
//! First every generation is made the present one. Only then is nothing else needed, so a power cut at any
//! moment still leaves a whole generation.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use tickwell_bundle::Tensor;
use tickwell_disk::{BLOCK, Blocks, DynDisk, Extent};

use super::error::Cause;
use super::format::FIRST_BASE;
use super::records::{RecordIndex, Stamp};
use super::schema::Image;
use super::snapshots::Snapshots;
use super::volume::Volume;

const CHUNK: usize = 1 << 20;
/// On a partition, an earlier volume is looked for up to this many of the present one's sizes beyond it.
const VOLUMES_BEYOND: u64 = 4;

type Zeroing = dyn Fn(&Tensor, &mut [f32]) + Send + Sync;

/// All that is to be forgotten.
#[derive(Clone)]
pub struct Erasure {
    /// For the stages that had learned it.
    pub(crate) stamps: Vec<Stamp>,
    pub(crate) zero: Arc<Zeroing>,
}

impl Erasure {
    /// Zeroes it among the words of a tensor.
    pub fn apply(&self, tensor: &Tensor, words: &mut [f32]) {
        (self.zero)(tensor, words);
    }
}

/// `image` and `pages` are those of the newest durable generation.
pub(crate) fn erase_past(
    disk: &mut DynDisk,
    volume: &mut Volume,
    mut image: Image,
    pages: &[u8],
    erasure: &Erasure,
) -> Result<(), Cause> {
    let (layout, geometry) = (&volume.layout, volume.layout.geometry);
    let erase = |image: &mut Image| {
        image.drop_extra(&layout.catalog);
        layout
            .catalog
            .state_spans()
            .for_each(|(tensor, span)| erasure.apply(tensor, &mut image.values[span.words()]));
    };
    Snapshots::read(disk, layout).rewrite(disk, layout, erase)?;
    erase(&mut image);
    for _ in 0..geometry.generations() {
        volume.commit(disk, &image, pages, &[])?;
    }
    for bank in 1..=geometry.placement.generations {
        let banks = geometry.bank(bank, 0)..geometry.bank(bank, geometry.pages);
        zero(disk, banks, |page| volume.bank_of(page) != bank)?;
    }
    // A change of model leaves the old volume beside the new one.
    let (base, end, len) = (geometry.placement.base, geometry.end(), disk.size()?);
    let last = if disk.is_fixed() { len.min(end + VOLUMES_BEYOND * (end - base)) } else { len };
    zero(disk, FIRST_BASE..base, |_| true)?;
    zero(disk, end..last - last % BLOCK as u64, |_| true)?;
    disk.flush()?;
    // Last, so that a copy which follows this store finds the entries gone.
    Ok(RecordIndex::stamp(disk, &erasure.stamps)?)
}

/// Writes zeros over those blocks of `span` that are stale, by their number in it, and hold anything else.
fn zero(disk: &mut DynDisk, span: Range<u64>, is_stale: impl Fn(usize) -> bool) -> io::Result<()> {
    let (mut chunk, zeros) = (Blocks::zeroed(CHUNK), Blocks::zeroed(BLOCK));
    for start in span.clone().step_by(CHUNK) {
        let chunk = &mut chunk[..(span.end - start).min(CHUNK as u64) as usize];
        // What cannot be read today may be readable tomorrow.
        if disk.read(start, chunk).is_err() {
            chunk.fill(1);
        }
        let first = (start - span.start) as usize / BLOCK;
        let blocks = chunk.chunks(BLOCK).enumerate();
        let stale = blocks.filter(|&(at, block)| is_stale(first + at) && *block != *zeros);
        let extents = stale.map(|(at, _)| Extent { offset: start + (at * BLOCK) as u64, bytes: &zeros });
        disk.write_many(&extents.collect::<Vec<_>>())?;
    }
    Ok(())
}
