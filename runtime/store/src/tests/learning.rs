//! Power cuts while a `recall` stage learns, and while it forgets.
//!
//! What a tick teaches follows from its number, so the memory of every tick is known.

use fastrand::Rng;
use tickwell_bundle::{Metric, Precision, RECALL_VERSION, Recall, RecallLayout};
use tickwell_disk::sim::SimDisk;
use tickwell_plan::{Isa, Oracle};

use super::{App, refusal, setting, tensor};
use crate::error::Cause;
use crate::memory::{Change, Memories, specs};
use crate::mount::{Mounted, OnMismatch};
use crate::offline::{Which, export_disk, reset_disk};
use crate::pages::used_pages;
use crate::snapshots::Snapshots;
use crate::{Checkpoint, Checkpointer};

const KEY_LEN: usize = 250;

fn learner() -> (App, [Recall; 1]) {
    let layout = RecallLayout {
        version: RECALL_VERSION,
        capacity: 24,
        key_len: KEY_LEN,
        value_len: 1,
        precision: Precision::F32,
        metric: Metric::Cosine,
    };
    let (name, threshold, merge, novelty) = ("memory".into(), None, None, None);
    let settings =
        Recall { name, layout, top: 2, temperature: 1.0, threshold, merge, novelty, evict: true, pin: false };
    let mut app = App::new(5, 0);
    app.catalog.regions = specs(std::slice::from_ref(&settings));
    (app, [settings])
}

/// A value that no other bytes of a store spell.
fn secret(tick: u64) -> f32 {
    0.123_456_7 + tick as f32
}

/// The checksum of a memory, but for its nonces, which are drawn anew in every life.
fn checksum(pages: &[u8]) -> u32 {
    let mut pages = pages.to_vec();
    for record in pages[64..].chunks_exact_mut(32).take(24) {
        record[13..16].fill(0);
        record[28] &= 1;
        record[29..].fill(0);
    }
    crc32fast::hash(&pages)
}

/// One tick in five is rejected, and one in three only recalls.
fn step(memories: &mut Memories, tick: u64) {
    let (mut rng, question) = (Rng::with_seed(tick), memories.question(0).unwrap());
    question.fill_with(|| rng.f32() - 0.5);
    (question[0], question[1], question[2 + KEY_LEN]) = ((tick % 3) as f32, (tick % 7) as f32, secret(tick));
    assert!(memories.answer(0).is_some());
    memories.conclude(tick % 5 != 4);
}

/// Ticks and checkpoints as the two threads do, until tick `end` or a cut. Returns the last durable tick.
fn live(disk: &mut SimDisk, mounted: Mounted, end: u64, rng: &mut Rng) -> u64 {
    let ((app, settings), Mounted { mut volume, image, pages, .. }) = (learner(), mounted);
    let mut memories = Memories::new(&settings, Isa::detect()).unwrap();
    memories.regions.restore(&pages);
    let (mut checkpointer, mut channel, buffer) = Checkpointer::new(Checkpoint::default(), pages);
    let (mut idle, mut durable) = (Some(buffer), image.tick);
    for tick in image.tick..end {
        step(&mut memories, tick);
        if let Some(buffer) = idle.take_if(|_| rng.u8(..16) == 0 || tick + 4 >= end) {
            assert!(channel.lend.push(buffer).is_ok());
        }
        checkpointer.offer(&mut memories.regions, |checkpoint| checkpoint.tick = tick + 1);
        // The disk is slow, and ticks go on while it has the buffer.
        if (rng.bool() || tick + 4 >= end)
            && let Ok(mut buffer) = channel.returned.pop()
        {
            if volume
                .commit(disk, &app.image(buffer.checkpoint.tick), &buffer.pages, buffer.changed.sorted())
                .is_ok()
            {
                durable = buffer.checkpoint.tick;
                buffer.changed.clear();
            } else if disk.state().fuse == Some(0) {
                break;
            }
            idle = Some(buffer);
        }
    }
    durable
}

#[test]
fn power_cuts_bring_state_and_memory_back_from_the_same_tick() {
    const TICKS: u64 = 400;
    let (app, settings) = learner();
    let mut unbroken = Memories::new(&settings, Isa::detect()).unwrap();
    let mut truth = vec![checksum(unbroken.regions.pages())];
    truth.extend((0..TICKS).map(|tick| {
        step(&mut unbroken, tick);
        checksum(unbroken.regions.pages())
    }));
    let (mut cuts, mut seed) = (0, setting("TICKWELL_SEED", 1));
    while cuts < setting("TICKWELL_POWER_CUTS", 4000) / 10 {
        let (mut rng, mut disk, mut durable) = (Rng::with_seed(seed), SimDisk::file(Vec::new()), 0);
        disk.state().rng = rng.fork();
        while durable + 4 < TICKS {
            let mounted = app.mount(&mut disk, OnMismatch::Refuse).unwrap();
            let tick = mounted.image.tick;
            assert!(tick >= durable && app.holds(&mounted.image), "TICKWELL_SEED={seed}");
            assert_eq!(checksum(&mounted.pages), truth[tick as usize], "TICKWELL_SEED={seed}, tick {tick}");
            disk.state().fuse = Some(rng.u32(..40));
            disk.state().fault_rate = rng.choice([0.0, 0.05]).unwrap();
            durable = live(&mut disk, mounted, TICKS, &mut rng);
            disk.power_cycle();
            disk.state().fault_rate = 0.0;
            cuts += 1;
        }
        seed += 1;
    }
}

#[test]
fn forgetting_leaves_no_copy_and_a_cut_in_it_loses_nothing_else() {
    let (mut app, _) = learner();
    let (mut disk, mut rng) = (SimDisk::file(Vec::new()), Rng::with_seed(1));
    // The second life moves to another volume, and leaves the first one's copies behind.
    for (end, generations) in [(20, 3), (36, 4)] {
        app.generations = generations;
        let mounted = app.mount(&mut disk, OnMismatch::Refuse).unwrap();
        live(&mut disk, mounted, end, &mut rng);
    }
    let copies = |disk: &SimDisk, tick| {
        disk.bytes().as_chunks().0.iter().filter(|&&word| word == secret(tick).to_le_bytes()).count()
    };
    let forget = |disk: &mut SimDisk| Change::Forget { ids: vec![1], labels: Vec::new() }.make_on(disk, None);
    assert!(copies(&disk, 1) > 2);
    let mount = |disk: &mut SimDisk| app.mount(disk, OnMismatch::Refuse).unwrap().pages.to_vec();
    let (before, mut whole) = (mount(&mut disk), SimDisk::file(disk.bytes()));
    assert_eq!(forget(&mut whole).unwrap().forgotten, 1);
    let after = mount(&mut whole);
    for fuse in 0.. {
        let mut disk = SimDisk::file(disk.bytes());
        disk.state().rng = rng.fork();
        disk.state().fuse = Some(fuse);
        let result = forget(&mut disk);
        disk.power_cycle();
        let found = mount(&mut disk);
        if result.is_ok() {
            assert!(fuse > 10 && found == after);
            return assert_eq!((copies(&disk, 1), copies(&disk, 2)), (0, 1));
        }
        assert!(matches!(result, Err(Cause::Io(_))) && (found == before || found == after), "cut {fuse}");
    }
}

#[test]
fn forgetting_takes_copies_out_of_snapshots_and_leaves_the_rest_of_them() {
    let (mut app, _) = learner();
    app.catalog.state.push(tensor("last_value", &[1]));
    let (mut disk, mut rng) = (SimDisk::file(Vec::new()), Rng::with_seed(1));
    let mounted = app.mount(&mut disk, OnMismatch::Refuse).unwrap();
    let mut memories = Memories::new(&learner().1, Isa::detect()).unwrap();
    (0..3).for_each(|tick| step(&mut memories, tick));
    let (mut volume, mut image, pages) = (mounted.volume, app.image(3), memories.regions.pages());
    (image.values[11], image.values[12]) = (secret(1), secret(1));
    volume.commit(&mut disk, &image, pages, &used_pages(pages)).unwrap();
    Snapshots::read(&mut disk, &volume.layout).save(&mut disk, &volume, "ada", &image).unwrap();
    for fuse in 0.. {
        let mut disk = SimDisk::file(disk.bytes());
        disk.state().rng = rng.fork();
        disk.state().fuse = Some(fuse);
        let result = Change::Forget { ids: vec![1], labels: Vec::new() }.make_on(&mut disk, None);
        disk.power_cycle();
        let snapshot = export_disk(&mut disk, Which::Snapshot("ada")).unwrap();
        assert_eq!(snapshot.values[..11], image.values[..11], "cut {fuse}");
        if result.is_ok() {
            return assert!(!disk.bytes().as_chunks().0.contains(&secret(1).to_le_bytes()));
        }
    }
}

#[test]
fn a_reset_drops_what_was_taught_only_by_force() {
    let (app, _) = learner();
    let mut disk = SimDisk::file(Vec::new());
    app.mount(&mut disk, OnMismatch::Refuse).unwrap();
    reset_disk(&mut disk, false).unwrap();
    let mounted = app.mount(&mut disk, OnMismatch::Refuse).unwrap();
    live(&mut disk, mounted, 20, &mut Rng::with_seed(1));
    let before = disk.bytes();
    assert!(refusal(reset_disk(&mut disk, false)).contains("what `memory` has learned (entries: "));
    assert!(disk.bytes() == before);
    reset_disk(&mut disk, true).unwrap();
    assert_eq!(app.mount(&mut disk, OnMismatch::Refuse).unwrap().image.tick, 0);
}
