//! Integer and boolean tensors in a store and a flight record of version 1, which held each element as a float.

use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;

/// An app that sums an `i64` and delays three `u8`s, with its input, and the store and record of one run on that.
const VERSION_1: &[u8] = include_bytes!("typed-v1.zip");

fn unpacked() -> Sandbox {
    let sandbox = Sandbox::new();
    zip::ZipArchive::new(std::io::Cursor::new(VERSION_1)).unwrap().extract(sandbox.path("")).unwrap();
    sandbox
}

#[test]
fn the_store_resumes_and_then_counts_beyond_a_float() {
    let sandbox = unpacked();
    sandbox.run("state export s old.npz").ok();
    assert_eq!(sandbox.load("old.npz", "count_in"), Array::i64(&[1], &[1003]));
    let (step, level) = (Array::i64(&[1, 1], &[1 << 60]), Array::raw("|u1", &[1, 3], [9, 9, 9]));
    sandbox.save("more.npz", &[("step", step), ("level", level)]);
    let run = || sandbox.run("run app.toml --input more.npz --output y.npz --store s --record flight").ok();
    run();
    assert_eq!(sandbox.load("y.npz", "before").data, [7, 128, 255]);
    run();
    assert_eq!(sandbox.load("y.npz", "total"), Array::i64(&[1, 1], &[(1 << 61) + 1003]));
    sandbox.run("replay app.toml flight").ok();
    sandbox.run("state export s new.npz").ok();
    assert_eq!(sandbox.load("new.npz", "count_in"), Array::i64(&[1], &[(1 << 61) + 1003]));
    sandbox.run("state import s new.npz").ok();
    sandbox.run("state verify s").ok();
}

#[test]
fn the_record_replays() {
    let sandbox = unpacked();
    assert_eq!(sandbox.run("replay app.toml flight --output y.npz --json").ok().json()["ticks"], 3);
    assert_eq!(sandbox.load("y.npz", "total"), Array::i64(&[3, 1], &[5, 3, 1003]));
}
