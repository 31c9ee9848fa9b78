//! What opening does with other people's data, other models and other settings.

use tickwell_disk::sim::SimDisk;
use tickwell_disk::superblock::seal;
use tickwell_disk::{BLOCK, Disk, put};

use super::{App, refusal, tensor};
use crate::format::LABEL_OFFSETS;
use crate::mount::OnMismatch::{self, Carry, Refuse, Reset};
use crate::offline::{Which, export_disk, reset_disk, survey_disk};
use crate::schema::RegionSpec;
use crate::snapshots::Snapshots;

/// The message, after checking that nothing was written.
fn refused(app: &App, disk: &mut SimDisk, on_mismatch: OnMismatch) -> String {
    let before = disk.bytes();
    let message = refusal(app.mount(disk, on_mismatch));
    assert!(disk.bytes() == before, "written to before: {message}");
    message
}

fn retrained(app: &App) -> App {
    let mut app = app.clone();
    app.catalog.model = "bbbb".into();
    app
}

#[test]
fn nothing_but_a_blank_disk_is_formatted() {
    const SIZE: usize = 24 << 20;
    let app = App::new(5, 0);
    for blank in [0, 0xFF] {
        // The marks of a boot sector, ext4, md 1.2, btrfs, and a backup partition table.
        for at in [510, 1080, 4096, 65_600, SIZE - 512] {
            let mut disk = SimDisk::partition(vec![blank; SIZE]);
            disk.flip(at, 0x55);
            assert!(refused(&app, &mut disk, Reset).contains("not a tickwell store"), "{at}");
            assert!(refusal(reset_disk(&mut disk, false)).contains("state reset --force"));
            reset_disk(&mut disk, true).unwrap();
            app.run(&mut disk, 1);
        }
        let mut file = SimDisk::file(vec![blank; SIZE]);
        file.flip(SIZE / 2, 1);
        assert!(refused(&app, &mut file, Reset).contains("not a tickwell store"));
    }
    assert!(refused(&app, &mut SimDisk::file(b"\n".into()), Reset).contains("not a tickwell store"));
}

#[test]
fn data_where_the_first_label_goes_is_not_taken_for_a_torn_one() {
    let app = App::new(5, 0);
    for len in [16_384, 20_000, 1 << 20] {
        let mut bytes = vec![0; len];
        bytes[12_288..16_384].fill(b'x');
        assert!(refused(&app, &mut SimDisk::file(bytes.clone()), Reset).contains("not a tickwell store"));
        bytes[12_288..16_384].fill(0);
        bytes[12_288..12_297].copy_from_slice(b"TICKWELL\x01");
        app.run(&mut SimDisk::file(bytes), 1);
    }
}

#[test]
fn a_partition_holds_the_same_format_as_a_file() {
    let app = App::new(5, 2);
    let mut partition = SimDisk::partition(vec![0xFF; 1 << 20]);
    app.run(&mut partition, 3);
    let found = app.mount(&mut SimDisk::file(partition.bytes()), Refuse).unwrap();
    assert!(found.image == app.image(3) && *found.pages == *app.pages(3));
}

#[test]
fn a_small_partition_is_refused_with_the_size_it_needs() {
    let app = App::new(5, 0);
    let size = app.stored(0).len();
    let message = refused(&app, &mut SimDisk::partition(vec![0; size - 512]), Refuse);
    assert!(message.contains(&format!("needs {size} bytes")), "{message}");
    let mut exact = SimDisk::partition(vec![0; size]);
    app.run(&mut exact, 3);
    assert!(refused(&retrained(&app), &mut exact, Carry).contains("enlarge it"));
    assert_eq!(retrained(&app).mount(&mut exact, Reset).unwrap().image.tick, 0);
}

#[test]
fn another_model_is_refused_carried_or_reset() {
    let (old, new) = (App::new(5, 2), retrained(&App::new(5, 2)));
    let mut disk = SimDisk::file(old.stored(3));
    let message = refused(&new, &mut disk, Refuse);
    for part in ["model aaaa", "model bbbb", "same shapes", "--on-mismatch carry", "--on-mismatch reset"] {
        assert!(message.contains(part), "{message}");
    }
    let carried = new.mount(&mut disk, Carry).unwrap();
    assert!(carried.resumed && carried.image.tick == 3 && new.holds(&carried.image));
    assert!(carried.image.counters.is_none() && *carried.pages == *old.pages(3));
    assert_eq!(export_disk(&mut disk, Which::Snapshot("ada")).unwrap().tick, 2);
    assert!(new.mount(&mut disk, Refuse).unwrap().warnings.is_empty());
    assert_eq!(new.mount(&mut disk, Reset).unwrap().image.tick, 3, "only a mismatch resets");
    let reset = old.mount(&mut disk, Reset).unwrap();
    assert!(!reset.resumed && reset.image.tick == 0 && *reset.pages == *old.pages(0));
    assert!(survey_disk(&mut disk).unwrap().snapshots.is_empty());
}

#[test]
fn state_that_has_no_place_is_never_carried() {
    let mut disk = SimDisk::file(App::new(5, 0).stored(3));
    let message = refused(&App::new(7, 0), &mut disk, Carry);
    assert!(message.contains("`h` was f32 5 and is now f32 7") && !message.contains("carry"), "{message}");
}

#[test]
fn carrying_goes_by_name_and_new_state_starts_afresh() {
    let old = App::new(5, 2);
    let mut new = old.clone();
    new.catalog.state.insert(0, tensor("a", &[2]));
    new.catalog.regions.insert(0, RegionSpec { name: "files".into(), bytes: 10, recall: None });
    let mut disk = SimDisk::file(old.stored(3));
    assert!(refused(&retrained(&new), &mut disk, Refuse).contains("`a` is new, `files` is new"));
    // The same model loses nothing by gaining state, so it needs no flag, and none discards what it has.
    assert!(new.mount(&mut disk, Reset).unwrap().warnings[0].contains("carried over: `a` is new"));
    let found = new.mount(&mut disk, Refuse).unwrap();
    assert_eq!(found.image.values[..13], [&[0.0; 2], &old.image(3).values[..11]].concat());
    assert!(found.pages[..BLOCK] == [0; BLOCK] && found.pages[BLOCK..] == *old.pages(3));
}

#[test]
fn other_settings_keep_everything_and_the_file_stops_growing() {
    let mut app = App::new(5, 2);
    let mut disk = SimDisk::file(app.stored(3));
    let mut sizes = Vec::new();
    for round in 0..12 {
        app.generations = 2 + round % 3;
        let found = app.mount(&mut disk, Refuse).unwrap();
        assert!(found.image == app.image(3) && *found.pages == *app.pages(3) && found.warnings.is_empty());
        sizes.push(disk.size().unwrap());
    }
    assert_eq!(sizes[5], sizes[11]);
    app.snapshots = 0;
    assert!(refused(&app, &mut disk, Refuse).contains("`ada`"));
}

#[test]
fn unknown_versions_and_features_are_refused() {
    let app = App::new(5, 0);
    for (field, what, readable) in
        [(8, "version 2", false), (12, "features 0x2", false), (16, "features 0x2", true)]
    {
        let mut bytes = app.stored(3);
        for label in LABEL_OFFSETS.map(|offset| offset as usize) {
            put(&mut bytes, label + field, 2u32.to_le_bytes());
            seal(&mut bytes[label..][..BLOCK]);
        }
        let mut disk = SimDisk::file(bytes);
        assert!(refused(&app, &mut disk, Reset).contains(what));
        assert_eq!(export_disk(&mut disk, Which::Newest).is_ok(), readable);
    }
}

#[test]
fn snapshots_are_replaced_when_full_and_erased_when_deleted() {
    let app = App::new(5, 0);
    let mut disk = SimDisk::file(Vec::new());
    let volume = app.run(&mut disk, 2).volume;
    let mut snapshots = Snapshots::read(&mut disk, &volume.layout);
    snapshots.save(&mut disk, &volume, "bo", &app.image(7)).unwrap();
    assert!(
        refusal(snapshots.save(&mut disk, &volume, "cy", &app.image(8)))
            .contains("delete one of `ada`, `bo`")
    );
    snapshots.save(&mut disk, &volume, "ada", &app.image(9)).unwrap();
    assert!(snapshots.load(&mut disk, &volume.layout, "ada").unwrap() == app.image(9));
    for name in ["ada", "bo"] {
        snapshots.delete(&mut disk, &volume.layout, name).unwrap();
    }
    let geometry = volume.layout.geometry;
    assert!(disk.bytes()[geometry.slot(geometry.generations()) as usize..].iter().all(|&byte| byte == 0));
}

#[test]
fn only_changed_pages_are_written() {
    const PAGES: usize = 2048;
    let app = App::new(5, PAGES);
    let mut disk = SimDisk::file(Vec::new());
    let mut mounted = app.run(&mut disk, 0);
    let size = disk.size().unwrap();
    // With the record, and the pages of the table that list them.
    for (changed, blocks) in
        [(vec![], 1), (vec![7], 3), ((0..PAGES as u32).step_by(100).collect(), 21 + 4 + 1)]
    {
        let before = disk.bytes_written();
        mounted.volume.commit(&mut disk, &app.image(1), &mounted.pages, &changed).unwrap();
        assert_eq!(disk.bytes_written() - before, blocks * BLOCK as u64);
    }
    assert_eq!(disk.size().unwrap(), size);
    assert_eq!(survey_disk(&mut disk).unwrap().lifetime_bytes, disk.bytes_written());
}
