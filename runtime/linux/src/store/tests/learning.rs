//! Power cuts while a `recall` stage learns, and while it forgets.
//!
//! What a tick teaches follows from its number, so the memory of every tick is known.

use fastrand::Rng;
use tickwell_bundle::{Metric, Precision, RECALL_VERSION, Recall, RecallLayout};
use tickwell_plan::{Isa, Oracle};
use tickwell_tick::recall::Choice;

use super::sim::SimDisk;
use super::{App, setting};
use crate::memory::{Action, Edit, Memories, Place, spec};
use crate::store::edit::edit_disk;
use crate::store::error::Cause;
use crate::store::mount::{Mounted, OnMismatch};
use crate::store::{Cut, Regions, Tap};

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
    app.catalog.regions = vec![spec(&settings)];
    (app, [settings])
}

/// A value that no other bytes of a store spell.
fn secret(tick: u64) -> f32 {
    0.123_456_7 + tick as f32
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
    memories.regions = Regions::holding(&app.catalog.regions, &pages).unwrap();
    let (mut tap, mut lender, parcel) = Tap::new(Cut::default(), pages);
    let (mut home, mut durable) = (Some(parcel), image.tick);
    for tick in image.tick..end {
        step(&mut memories, tick);
        if let Some(parcel) = home.take_if(|_| rng.u8(..16) == 0 || tick + 4 >= end) {
            assert!(lender.lend.push(parcel).is_ok());
        }
        tap.offer(&mut memories.regions, |cut| cut.tick = tick + 1);
        // The disk is slow, and ticks go on while it has the parcel.
        if (rng.bool() || tick + 4 >= end)
            && let Ok(mut parcel) = lender.returned.pop()
        {
            if volume
                .commit(disk, &app.image(parcel.cut.tick), &parcel.pages, parcel.changed.sorted())
                .is_ok()
            {
                durable = parcel.cut.tick;
                parcel.changed.clear();
            } else if disk.state().fuse == Some(0) {
                break;
            }
            home = Some(parcel);
        }
    }
    durable
}

#[test]
fn power_cuts_bring_state_and_memory_back_from_the_same_tick() {
    const TICKS: u64 = 400;
    let (app, settings) = learner();
    let mut unbroken = Memories::new(&settings, Isa::detect()).unwrap();
    let mut truth = vec![crc32fast::hash(unbroken.regions.pages())];
    truth.extend((0..TICKS).map(|tick| {
        step(&mut unbroken, tick);
        crc32fast::hash(unbroken.regions.pages())
    }));
    let (mut cuts, mut seed) = (0, setting("TICKWELL_SEED", 1));
    while cuts < setting("TICKWELL_POWER_CUTS", 4000) / 10 {
        let (mut rng, mut disk, mut durable) = (Rng::with_seed(seed), SimDisk::file(Vec::new()), 0);
        disk.state().rng = rng.fork();
        while durable + 4 < TICKS {
            let mounted = app.mount(&mut disk, OnMismatch::Refuse).unwrap();
            let tick = mounted.image.tick;
            assert!(tick >= durable && app.holds(&mounted.image), "TICKWELL_SEED={seed}");
            assert_eq!(
                crc32fast::hash(&mounted.pages),
                truth[tick as usize],
                "TICKWELL_SEED={seed}, tick {tick}"
            );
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
    let forget = |disk: &mut SimDisk| {
        let edit = Edit { memory: 0, action: Action::Forget(Choice::Id(1), u64::MAX) };
        edit_disk(disk, true, |newest| newest.edit(edit))
    };
    assert!(copies(&disk, 1) > 2);
    let mount = |disk: &mut SimDisk| app.mount(disk, OnMismatch::Refuse).unwrap().pages.to_vec();
    let (before, mut whole) = (mount(&mut disk), SimDisk::file(disk.bytes()));
    assert_eq!(forget(&mut whole).unwrap().erased, 1);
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
