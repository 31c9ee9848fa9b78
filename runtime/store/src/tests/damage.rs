//! Flipped bytes, bad sectors and truncation give a whole state with a warning, or a refusal.

use tickwell_disk::BLOCK;
use tickwell_disk::sim::SimDisk;

use super::{App, refusal};
use crate::error::Cause;
use crate::mount::OnMismatch;
use crate::offline::{Which, export_disk, survey_disk};

#[test]
fn every_flipped_byte_gives_a_whole_state_or_a_refusal() {
    const NEWEST: u64 = 4;
    let app = App { generations: 2, snapshots: 1, ..App::new(5, 2) };
    let sound = app.stored(NEWEST);
    let pages: Vec<_> = (0..=NEWEST).map(|tick| app.pages(tick)).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut older, mut refused) = (0, 0);
    let mut disk = SimDisk::file(sound.clone());
    for at in 0..sound.len() {
        let bits = rng.u8(1..);
        disk.flip(at, bits);
        let noticed = !survey_disk(&mut disk).unwrap().faults.is_empty();
        match export_disk(&mut disk, Which::Snapshot("ada")) {
            Ok(snapshot) => assert_eq!(snapshot.values, app.image(2).values, "byte {at}"),
            Err(cause) => assert!(noticed, "byte {at}: {cause:?}"),
        }
        match app.mount(&mut disk, OnMismatch::Refuse) {
            Ok(found) => {
                let tick = found.image.tick;
                assert!(app.holds(&found.image) && *found.pages == *pages[tick as usize], "byte {at}");
                assert!(tick == NEWEST || (noticed && !found.warnings.is_empty()), "byte {at}");
                older += usize::from(tick < NEWEST);
            }
            Err(Cause::Damaged(_)) if noticed => refused += 1,
            Err(cause) => panic!("byte {at}: {cause:?}"),
        }
        // A label or a catalog has been mended by now. Nothing else may have been written.
        if disk.bytes()[at] != sound[at] {
            disk.flip(at, bits);
        }
        assert!(disk.bytes() == sound, "byte {at}");
    }
    // The newest record, its table and the page that it changed; and the page that both share.
    assert_eq!((older, refused), (3 * BLOCK, BLOCK));
}

#[test]
fn all_generations_are_kept_with_their_pages() {
    let app = App { generations: 4, ..App::new(5, 1) };
    let mut disk = SimDisk::file(Vec::new());
    let geometry = app.run(&mut disk, 9).volume.layout.geometry;
    for tick in (6..=9).rev() {
        let found = app.mount(&mut disk, OnMismatch::Refuse).unwrap();
        assert!(found.image == app.image(tick) && *found.pages == *app.pages(tick));
        assert_eq!(found.warnings.len() as u64, 9 - tick);
        disk.flip(geometry.slot(tick as usize % 4) as usize + 300, 1);
    }
    let before = disk.bytes();
    assert!(refusal(app.mount(&mut disk, OnMismatch::Reset)).contains("none of its generations is whole"));
    assert!(disk.bytes() == before);
}

#[test]
fn a_damaged_label_or_catalog_is_mended_from_its_copy() {
    let app = App::new(5, 0);
    for (first, second, what) in [(20, 3 * BLOCK, "label"), (4 * BLOCK, 5 * BLOCK, "catalog")] {
        let mut disk = SimDisk::file(app.stored(3));
        for at in [first, second] {
            disk.flip(at, 0xFF);
            let found = app.mount(&mut disk, OnMismatch::Refuse).unwrap();
            assert!(found.image.tick == 3 && found.warnings[0].contains(what), "{:?}", found.warnings);
        }
        disk.flip(first, 1);
        disk.flip(second, 1);
        assert!(
            refusal(app.mount(&mut disk, OnMismatch::Reset)).contains(&format!("neither copy of its {what}"))
        );
    }
}

#[test]
fn a_truncated_store_is_refused_untouched() {
    let app = App::new(5, 2);
    let sound = app.stored(3);
    for len in (8..sound.len()).step_by(1021) {
        let mut disk = SimDisk::file(sound[..len].to_vec());
        assert!(refusal(app.mount(&mut disk, OnMismatch::Reset)).contains("is damaged"), "{len}");
        assert!(disk.bytes() == sound[..len]);
    }
}

#[test]
fn a_bad_slot_is_passed_over() {
    let app = App::new(5, 0);
    let mut disk = SimDisk::file(Vec::new());
    let mut volume = app.run(&mut disk, 3).volume;
    let bad = volume.layout.geometry.slot(1);
    disk.state().bad_spot = bad..bad + 1;
    let done: Vec<_> =
        (4..=9).map(|tick| volume.commit(&mut disk, &app.image(tick), &[], &[]).is_ok()).collect();
    assert_eq!(done, [false, false, false, true, true, false]);
    let found = app.mount(&mut disk, OnMismatch::Refuse).unwrap();
    assert!(found.image.tick == 8 && found.warnings[0].contains("cannot be read"));
}

#[test]
fn slots_that_become_readable_again_do_not_outrank_newer_state() {
    let app = App { generations: 4, ..App::new(5, 0) };
    let mut disk = SimDisk::file(Vec::new());
    let geometry = app.run(&mut disk, 3).volume.layout.geometry;
    disk.state().bad_spot = geometry.slot(2)..geometry.slot(4);
    let mut found = app.mount(&mut disk, OnMismatch::Refuse).unwrap();
    assert_eq!(found.image.tick, 1);
    disk.state().bad_spot = 0..0;
    found.volume.commit(&mut disk, &app.image(50), &[], &[]).unwrap();
    assert_eq!(app.mount(&mut disk, OnMismatch::Refuse).unwrap().image.tick, 50);
}

#[test]
fn a_store_of_version_1_still_opens() {
    let app = App { generations: 2, snapshots: 1, ..App::new(5, 2) };
    let mut disk = SimDisk::file(include_bytes!("version-1.store").to_vec());
    let found = app.mount(&mut disk, OnMismatch::Refuse).unwrap();
    assert!(found.image == app.image(4) && *found.pages == *app.pages(4) && found.warnings.is_empty());
    assert_eq!(export_disk(&mut disk, Which::Generation(3)).unwrap().values, app.image(3).values);
    assert_eq!(export_disk(&mut disk, Which::Snapshot("ada")).unwrap().values, app.image(2).values);
}
