use std::vec::Vec;

use super::model::{Nor, SECTOR};
use super::*;

const OWN: u64 = 7;
/// How many ways each cut leaves its bits.
const SEEDS: u64 = 4;
/// Sectors and the bytes of a record: two and three blocks of two records, and two of a record of two sectors.
const SHAPES: [(usize, usize); 3] = [(2, 56), (3, 56), (4, 148)];

/// The record of checkpoint `number`, of which every byte depends on it.
fn record(number: u64, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    (0..len).map(|_| random.u8(..)).collect()
}

/// What has been promised, and the last checkpoint that was begun. Each has its number as its latch.
#[derive(Clone, Copy, Default)]
struct Progress {
    durable: u64,
    begun: u64,
}

/// Starts, checks what comes back, and saves that often or until the power goes.
fn run(nor: &mut Nor, len: usize, saves: u32, progress: &mut Progress) -> Result<(), String> {
    let mut buffer = vec![0; len];
    let Ok((mut store, Mounted { found, latch, .. })) = Store::mount(&mut *nor, OWN, &mut buffer) else {
        return if nor.power == 0 { Ok(()) } else { Err("it does not mount".into()) };
    };
    let is_whole = match found {
        Found::Own => buffer[HEADER_BYTES..] == record(latch, len)[HEADER_BYTES..],
        Found::Nothing => true,
        Found::Foreign => false,
    };
    if !is_whole || !(progress.durable..=progress.begun).contains(&latch) {
        return Err(format!("{found:?} {latch} came back after {} was durable", progress.durable));
    }
    for _ in 0..saves {
        progress.begun += 1;
        if store.save(&mut record(progress.begun, len), progress.begun).is_err() {
            break;
        }
        progress.durable = progress.begun;
    }
    Ok(())
}

#[test]
fn a_power_cut_at_every_byte_of_every_write_and_erase_leaves_a_whole_state() {
    for (sectors, len) in SHAPES {
        // The first run leaves a record for the second to program again. That one goes round the ring.
        let (mut used, mut before) = (Nor::new(sectors), Progress::default());
        run(&mut used, len, 3, &mut before).unwrap();
        for (start, before) in [(Nor::new(sectors), Progress::default()), (used, before)] {
            let mut whole = Nor { power: usize::MAX, ..start.clone() };
            run(&mut whole, len, 7, &mut before.clone()).unwrap();
            assert!(whole.erases.iter().all(|&erases| erases > 0));
            for (cut, seed) in
                (1..=usize::MAX - whole.power).flat_map(|cut| (0..SEEDS).map(move |seed| (cut, seed)))
            {
                let random = fastrand::Rng::with_seed(SEEDS * cut as u64 + seed);
                let (mut nor, mut progress) = (Nor { power: cut, random, ..start.clone() }, before);
                for saves in [7, 0, 1, 0] {
                    let outcome = run(&mut nor, len, saves, &mut progress);
                    outcome.unwrap_or_else(|why| panic!("{sectors} sectors, cut {cut}, seed {seed}: {why}"));
                    nor.power = usize::MAX;
                }
                assert_eq!(progress.durable, progress.begun, "it saves again after the cut");
            }
        }
    }
}

#[test]
fn power_cuts_one_after_another_lose_nothing_that_was_durable() {
    for (seed, (sectors, len)) in (0..300).zip(SHAPES.into_iter().cycle()) {
        let mut nor = Nor { random: fastrand::Rng::with_seed(seed), ..Nor::new(sectors) };
        let mut progress = Progress::default();
        for _ in 0..60 {
            // Mostly too little for a start and two saves, so that weak records follow each other.
            nor.power = nor.random.usize(1..3 * len + len.next_multiple_of(SECTOR));
            run(&mut nor, len, 9, &mut progress).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
        }
        assert!(progress.durable > 0);
    }
}

#[test]
fn every_sector_wears_alike_and_as_the_geometry_says() {
    let (mut nor, mut progress) = (Nor::new(8), Progress::default());
    let records = Geometry::new(64, SECTOR, 8 * SECTOR).unwrap().records();
    run(&mut nor, 64, 10 * records as u32, &mut progress).unwrap();
    assert_eq!((records, &nor.erases[..]), (16, &[10; 8][..]));
    (0..16).for_each(|_| run(&mut nor, 64, 1, &mut progress).unwrap());
    assert_eq!(nor.erases, [12; 8], "restarts go round the ring too");
}

#[test]
fn a_worn_sector_is_passed_over_and_never_costs_the_newest_record() {
    let (mut nor, mut progress) = (Nor { worn: Some(1), ..Nor::new(3) }, Progress::default());
    run(&mut nor, 56, 20, &mut progress).unwrap();
    assert_eq!(progress.durable, 20);

    let (mut nor, mut progress) = (Nor { worn: Some(1), ..Nor::new(2) }, Progress::default());
    (0..3).for_each(|_| run(&mut nor, 56, 20, &mut progress).unwrap());
    assert_eq!(progress.durable, 2, "only the block of the newest record is left");
}

#[test]
fn a_damaged_record_gives_way_to_the_one_before_and_is_reported() {
    let mut nor = Nor::new(3);
    run(&mut nor, 56, 4, &mut Progress::default()).unwrap();
    nor.bytes[SECTOR + 56 + HEADER_BYTES] ^= 1;
    let (_, mounted) = Store::mount(&mut nor, OWN, &mut [0; 56]).unwrap();
    assert_eq!(mounted, Mounted { found: Found::Own, latch: 3, has_newer_damaged: true });
}

#[test]
fn the_newest_record_says_whose_the_store_is_and_its_latch_passes_on() {
    let mut nor = Nor::new(6);
    run(&mut nor, 64, 6, &mut Progress::default()).unwrap();
    let untouched = nor.bytes.clone();
    let (_, mounted) = Store::mount(&mut nor, 8, &mut [0; 148]).unwrap();
    assert_eq!((mounted.found, mounted.latch), (Found::Foreign, 6));
    assert_eq!(nor.bytes, untouched);

    Store::mount(&mut nor, 8, &mut [0; 148]).unwrap().0.save(&mut [0; 148], 9).unwrap();
    let (_, mounted) = Store::mount(&mut nor, OWN, &mut [0; 64]).unwrap();
    assert_eq!((mounted.found, mounted.latch), (Found::Foreign, 9), "the first app's old records stay old");
}

#[test]
fn a_record_has_the_documented_bytes() {
    // From Python's struct.pack("<4sIQQQI", ...) and zlib.crc32.
    let mut record = [1; HEADER_BYTES + 4];
    seal(&mut record, 2, 3, 4);
    let hex: String = record.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(
        hex,
        "54574e312c00000002000000000000000300000000000000040000000000000099d326f6b5206cc201010101"
    );
}
