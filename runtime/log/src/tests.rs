//! The ring under damage, and what becomes of earlier files.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use tickwell_bundle::Precision;

use crate::record::{self, Description, Kind, Record};
use crate::ring::{Ring, Writer};
use crate::trace::{self, Appender, Event, Header, Span, Tick, Totals, Trace, Trailer};
use crate::{Lease, kept};

#[test]
fn a_flipped_byte_costs_one_frame_and_what_was_overwritten_never_returns() {
    let (file, ring) = (tempfile::tempfile().unwrap(), Ring { start: 3, segment_bytes: 500, segments: 3 });
    let (mut writer, mut rng) =
        (Writer::new(file.try_clone().unwrap(), b"abc", ring), fastrand::Rng::with_seed(1));
    for number in 0..100 {
        let body = vec![number as u8; rng.usize(1..60)];
        if !writer.has_room(body.len()) {
            writer.start_segment();
        }
        writer.push(body.len() as u32, number, [&body[..]].into_iter());
    }
    writer.write();
    let numbers = || {
        let mut found = Vec::new();
        for segment in ring.find_segments(&file, |_, tag, _| Some(tag as usize)).unwrap() {
            let mut frames = ring.frames(&file, segment.place).unwrap();
            let wanted = |tag, number| (number >= segment.first).then_some(tag as usize);
            while let Some(frame) = frames.next(wanted).unwrap() {
                assert!(frame.body.iter().all(|&byte| u64::from(byte) == frame.number));
                found.push(frame.number);
            }
        }
        found
    };
    let whole = numbers();
    assert!(whole.len() > 15 && whole.iter().copied().eq(100 - whole.len() as u64..100), "{whole:?}");
    for at in ring.start..file.metadata().unwrap().len() {
        let mut byte = [0];
        file.read_exact_at(&mut byte, at).unwrap();
        file.write_all_at(&[byte[0] ^ rng.u8(1..)], at).unwrap();
        let found = numbers();
        assert!(found.len() + 1 >= whole.len() && found.iter().all(|n| whole.contains(n)), "byte {at}");
        file.write_all_at(&byte, at).unwrap();
    }
    writer.erase().unwrap();
    assert!(numbers().is_empty() && file.metadata().unwrap().len() == 3);
}

/// Records one tick as the app `name`, of the store with this id.
fn record_run(path: &Path, name: &str, store: u64, is_orderly: bool) {
    let description = Description {
        run: None,
        pictures: Default::default(),
        app: name.into(),
        model_id: "aaaa".into(),
        precision: Precision::F32,
        simd: "scalar".into(),
        inputs: Vec::new(),
        outputs: Vec::new(),
        state: Vec::new(),
        rewind_ticks: 0,
        memories: Vec::new(),
        guards: None,
        store: Description::store_name(store),
    };
    let mut ring = Ring { start: 0, segment_bytes: 1000, segments: 2 };
    let header = description.header(ring);
    ring.start = header.len() as u64;
    let mut writer = Writer::new(Lease::take(path, &record::FORMAT).unwrap().begin().unwrap(), &header, ring);
    for kind in [Kind::State, Kind::Tick].into_iter().chain(is_orderly.then_some(Kind::End)) {
        writer.push(kind as u32, 0, [&vec![0; description.body_bytes().of(kind).unwrap()][..]].into_iter());
    }
    writer.write();
}

fn trace_run(path: &Path, name: &str, _: u64, is_orderly: bool) {
    let header = Header { app: name.into(), segments: 3, spans: vec![Span::default()], ..Header::default() };
    let mut file =
        Appender::new(Lease::take(path, &trace::FORMAT).unwrap().begin().unwrap(), &header).unwrap();
    file.add(&Event::Tick(Tick { spans_ns: vec![1], ..Tick::default() }));
    file.flush(is_orderly.then(|| Trailer::encode(&Totals::new(2), b"{}")).as_deref());
}

/// The apps of the earlier files that are kept.
fn kept_apps(path: &Path) -> Vec<String> {
    let app = |path: &Path| {
        Record::open(path)
            .map(|record| record.description.app)
            .or(Trace::open(path).map(|trace| trace.header.app))
    };
    kept(path).iter().flat_map(|path| app(path)).collect()
}

#[test]
fn a_crash_outlives_restarts_and_a_crash_loop() {
    for run in [record_run, trace_run] {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("flight");
        run(path, "first crash", 0, false);
        (0..9).for_each(|_| run(path, "orderly", 0, true));
        assert_eq!(kept_apps(path), ["orderly", "first crash"]);
        run(path, "cause", 0, false);
        (1..=9).for_each(|count| run(path, &format!("repeat {count}"), 0, false));
        assert_eq!(kept_apps(path), ["repeat 8", "cause", "first crash", "repeat 8", "repeat 7"]);
        // Crashes that are hours apart are no loop, and the oldest gives way in the end.
        for hours in 1..=4 {
            run(path, &format!("after {hours} h"), 0, false);
            File::open(path).unwrap().set_modified(SystemTime::now() + Duration::from_hours(hours)).unwrap();
        }
        assert_eq!(kept_apps(path)[1..5], ["after 3 h", "after 2 h", "after 1 h", "cause"]);
    }
}

#[test]
fn files_are_private_and_a_strangers_file_is_never_displaced() {
    let folder = tempfile::tempdir().unwrap();
    let (path, notes) = (&folder.path().join("flight"), &folder.path().join("flight.crash"));
    fs::write(notes, "my notes").unwrap();
    record_run(path, "old", 0, false);
    fs::set_permissions(path, Permissions::from_mode(0o644)).unwrap();
    record_run(path, "new", 0, true);
    for name in ["flight", "flight.previous", "flight.crash.2"] {
        assert_eq!(folder.path().join(name).metadata().unwrap().mode() & 0o777, 0o600, "{name}");
    }
    assert_eq!(fs::read_to_string(notes).unwrap(), "my notes");
}

#[test]
fn erasing_takes_a_stores_records_under_any_name_and_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    (0..2).for_each(|_| record_run(&path("ours"), "app", 1, false));
    record_run(&path("theirs"), "app", 2, true);
    fs::copy(path("ours"), path("copy.bin")).unwrap();
    let erased = record::erase(&[folder.path().into()], |found| found.store == Description::store_name(1));
    assert_eq!(erased.unwrap(), ["copy.bin", "ours", "ours.crash", "ours.previous"].map(path));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
