//! Stores whose checksums are right and whose contents are not.
//!
//! Reading must not panic, and whatever opens must keep what it then acknowledges.
//! `TICKWELL_FUZZ_CASES` sets how many cases, and `TICKWELL_SEED` the first.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use tickwell_disk::sim::SimDisk;
use tickwell_disk::superblock::seal;
use tickwell_disk::{BLOCK, put, u32_at};

use super::{App, setting};
use crate::format::{Geometry, HEADER_BYTES, LABEL_OFFSETS, RECORD_MAGIC};
use crate::mount::OnMismatch;
use crate::offline::{Which, export_disk, import_disk, reset_disk, survey_disk};
use crate::schema::Image;
use crate::snapshots::Snapshots;

/// The offsets and sizes of the fields.
const LABEL_FIELDS: [(usize, usize); 8] =
    [(8, 4), (12, 4), (16, 4), (24, 8), (32, 8), (40, 4), (44, 4), (48, 4)];
const RECORD_FIELDS: [(usize, usize); 8] =
    [(8, 4), (16, 8), (24, 8), (32, 8), (40, 8), (48, 8), (64, 8), (128, 8)];

/// A sound store, to be mutated.
#[derive(Clone)]
struct Specimen {
    app: App,
    geometry: Geometry,
    bytes: Vec<u8>,
}

/// A small number, or one near a power of two.
fn edgy(rng: &mut Rng) -> u64 {
    let power = match rng.u8(..4) {
        0 => return rng.u64(..6),
        1 => 1u64.unbounded_shl(rng.choice([12, 24, 31, 32, 61, 62, 63, 64]).unwrap()),
        _ => 1 << rng.u32(..64),
    };
    power.wrapping_add(rng.u64(..4)).wrapping_sub(2)
}

impl Specimen {
    fn new() -> Self {
        let app = App::new(5, 3);
        let mut disk = SimDisk::file(Vec::new());
        let geometry = app.run(&mut disk, 5).volume.layout.geometry;
        Self { app, geometry, bytes: disk.bytes() }
    }

    fn block(&mut self, offset: u64) -> &mut [u8] {
        &mut self.bytes[offset as usize..][..BLOCK]
    }

    fn set_in_labels(&mut self, at: usize, field: &[u8]) {
        LABEL_OFFSETS.into_iter().for_each(|offset| put(self.block(offset), at, field));
    }

    fn set_in_record(&mut self, slot: usize, at: usize, field: &[u8]) {
        put(self.block(self.geometry.slot(slot)), at, field);
    }

    fn set_epoch(&mut self, epoch: u64) {
        self.set_in_labels(24, &epoch.to_le_bytes());
        (0..self.geometry.snapshot_slots().end)
            .for_each(|slot| self.set_in_record(slot, 16, &epoch.to_le_bytes()));
    }

    fn mutate(&mut self, rng: &mut Rng) {
        let geometry = self.geometry;
        let number = edgy(rng).to_le_bytes();
        let mut slot = || rng.usize(..geometry.snapshot_slots().end);
        let (slot, other) = (slot(), geometry.slot(slot()) as usize);
        let ((in_label, label_len), (in_record, record_len)) =
            (rng.choice(LABEL_FIELDS).unwrap(), rng.choice(RECORD_FIELDS).unwrap());
        match rng.u8(..12) {
            0 => self.set_in_labels(in_label, &number[..label_len]),
            1 => put(self.block(rng.choice(LABEL_OFFSETS).unwrap()), in_label, &number[..label_len]),
            2..5 => self.set_in_record(slot, in_record, &number[..record_len]),
            5 => self.set_in_record(slot, geometry.roots().start, &number[..4]),
            6 => put(
                self.block(geometry.bank(rng.u32(1..=3), geometry.pages)),
                4 * rng.usize(..8),
                &number[..4],
            ),
            7 => self.bytes.copy_within(other..other + BLOCK, geometry.slot(slot) as usize),
            8 => self.set_epoch(u64::from_le_bytes(number)),
            _ => self.mutate_catalog(rng),
        }
    }

    fn mutate_catalog(&mut self, rng: &mut Rng) {
        let mut catalog = self.app.catalog.clone();
        let which = rng.usize(..2);
        match rng.u8(..8) {
            0 | 1 => catalog.state[which].shape = (0..rng.u8(..4)).map(|_| edgy(rng) as usize).collect(),
            2 => catalog.extra[0].shape = vec![edgy(rng) as usize],
            3 => catalog.regions[0].bytes = edgy(rng),
            4 => catalog.state[which] = catalog.state[1 - which].clone(),
            5 => catalog.state.swap(0, 1),
            6 => catalog.model = (0..rng.u8(..20)).map(|_| rng.char(..)).collect(),
            _ => catalog.regions.push(catalog.regions[0].clone()),
        }
        let mut text = serde_json::to_vec(&catalog).unwrap();
        let at = rng.usize(..text.len());
        match rng.u8(..12) {
            0 => text[at] = rng.u8(..),
            1 => text.truncate(at),
            2 => drop(text.splice(at..at, [b'['; 2000])),
            _ => {}
        }
        for copy in 0..2 {
            let block = self.block(self.geometry.placement.catalog(copy));
            block.fill(0);
            put(block, 0, &text);
        }
        self.set_in_labels(48, &(text.len() as u32).to_le_bytes());
    }

    /// Makes every checksum right, from the leaves up.
    fn sealed(mut self) -> SimDisk {
        let geometry = self.geometry;
        for slot in (0..geometry.snapshot_slots().end).map(|slot| geometry.slot(slot)) {
            let bank = u32_at(self.block(slot), geometry.roots().start);
            if (1..=3).contains(&bank) {
                let checksum = crc32fast::hash(self.block(geometry.bank(bank, geometry.pages)));
                put(self.block(slot), geometry.roots().start + 4, checksum.to_le_bytes());
            }
            let (header, body) = self.block(slot).split_at_mut(HEADER_BYTES);
            if header.starts_with(RECORD_MAGIC) {
                put(header, 248, crc32fast::hash(body).to_le_bytes());
                seal(header);
            }
        }
        let checksum = crc32fast::hash(self.block(geometry.placement.catalog(0)));
        self.set_in_labels(52, &checksum.to_le_bytes());
        LABEL_OFFSETS.into_iter().for_each(|offset| seal(self.block(offset)));
        SimDisk::file(self.bytes)
    }

    /// Says whether the store opened.
    fn exercise(self, app: &App, on_mismatch: OnMismatch) -> bool {
        let disk = &mut self.sealed();
        let _ = survey_disk(disk);
        for which in [Which::Newest, Which::Generation(4), Which::Snapshot("ada")] {
            if let Ok(contents) = export_disk(disk, which) {
                contents.catalog.state_spans().for_each(|(_, span)| _ = span.bytes(&contents.values));
            }
        }
        let _ = import_disk(&mut SimDisk::file(disk.bytes()), None, None, |_| Ok(Vec::new()));
        let Ok(mut found) = app.mount(disk, on_mismatch) else {
            reset_disk(disk, true).unwrap();
            assert_eq!(app.mount(disk, OnMismatch::Refuse).unwrap().image.tick, 0);
            return false;
        };
        let next = Image { tick: found.image.tick + 1000, ..app.image(77) };
        found.pages.fill(9);
        if let Err(error) = found.volume.commit(disk, &next, &found.pages, &[0, 1, 2]) {
            assert!(error.to_string().contains("2^62"), "{error}");
            return false;
        }
        let saved =
            Snapshots::read(disk, &found.volume.layout).save(disk, &found.volume, "ada", &next).is_ok();
        let again = app.mount(disk, OnMismatch::Refuse).unwrap();
        assert!(again.image == next && *again.pages == *found.pages, "a checkpoint was lost");
        assert!(
            !saved || export_disk(disk, Which::Snapshot("ada")).unwrap().tick == next.tick,
            "a snapshot was lost"
        );
        true
    }
}

#[test]
fn counts_at_their_limit_are_not_carried_past_it() {
    let last: u64 = (1 << 62) - 1;
    let sound = Specimen::new();
    // A forced reset must leave a store that opens, however few epochs are left.
    for epoch in [last - 1, last] {
        let mut specimen = sound.clone();
        specimen.set_epoch(epoch);
        assert!(!specimen.exercise(&App::new(6, 3), OnMismatch::Refuse));
    }
    let mut specimen = sound.clone();
    specimen.set_epoch(last);
    assert!(!specimen.exercise(&App { generations: 4, ..sound.app.clone() }, OnMismatch::Refuse));
    // The sequence and the tick count stop checkpoints; the count of bytes only saturates.
    for (field, value, works) in [(24, last, false), (32, last, false), (48, u64::MAX, true)] {
        let mut specimen = sound.clone();
        specimen.set_in_record(2, field, &value.to_le_bytes());
        assert_eq!(specimen.exercise(&sound.app, OnMismatch::Refuse), works, "field {field}");
    }
}

#[test]
fn mutated_stores_are_refused_or_work() {
    let sound = Specimen::new();
    let (first, cases) = (setting("TICKWELL_SEED", 1), setting("TICKWELL_FUZZ_CASES", 5000));
    let mut opened = 0;
    for seed in first..first + cases {
        let mut rng = Rng::with_seed(seed);
        let mut specimen = sound.clone();
        (0..rng.u8(1..4)).for_each(|_| specimen.mutate(&mut rng));
        let app = App { generations: rng.u32(3..5), ..sound.app.clone() };
        let on_mismatch = rng.choice([OnMismatch::Refuse, OnMismatch::Carry, OnMismatch::Reset]).unwrap();
        let outcome = catch_unwind(AssertUnwindSafe(|| specimen.exercise(&app, on_mismatch)));
        opened += u64::from(outcome.unwrap_or_else(|_| panic!("with TICKWELL_SEED={seed}")));
    }
    println!("{opened} of {cases} mutated stores opened");
    assert!(opened > cases / 4 && opened < cases, "the mutations do not reach past the checksums");
}
