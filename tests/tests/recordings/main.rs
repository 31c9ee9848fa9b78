//! Recordings in and out, through apps that give back what they are fed.
//!
//! `files/` holds synthetic recordings in the forms that people have them. `tests/recordings` checks MCAP against
//! other programs.

mod audio;
mod damage;
mod killed;
mod loggers;
mod outputs;
mod piped;
mod refusals;
mod tables;
mod times;

use std::fs;

use tickwell_tests::onnx::Graph;
use tickwell_tests::{Outcome, Sandbox};

const IMU: &str = "[model.echo]\nfile = 'imu.onnx'\n[input.accel]\nquantity = 'acceleration'\n\
    [input.gyro]\nquantity = 'angular_rate'\n[input.dt]\nquantity = 'dt'\n";
const AUDIO: &str = "[model.echo]\nfile = 'block.onnx'\n[input.x]\nquantity = 'audio'\nsample_rate_hz = 16000\n\
    [output.y]\nquantity = 'audio'\n";

fn path(name: &str) -> String {
    format!("{}/tests/recordings/files/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn file(name: &str) -> Vec<u8> {
    fs::read(path(name)).unwrap()
}

fn clean() -> String {
    String::from_utf8(file("imu-clean.csv")).unwrap()
}

/// A folder with `imu.bundle`, whose output `y` is its inputs in a row, and `audio.bundle`, which passes 256 samples.
fn apps() -> Sandbox {
    let sandbox = Sandbox::new();
    let inputs = Graph::default().input("accel", &[3]).input("gyro", &[3]).input("dt", &[1]);
    let imu = inputs.output("y", &[7]).node("Concat", &["accel", "gyro", "dt"], &["y"]).with("axis", 0);
    sandbox.write("imu.onnx", imu.bytes());
    let block = Graph::default().input("x", &[256]).output("y", &[256]).node("Identity", &["x"], &["y"]);
    sandbox.write("block.onnx", block.bytes());
    for (name, manifest) in [("imu", IMU), ("audio", AUDIO)] {
        sandbox.write(&format!("{name}.toml"), manifest);
        sandbox.run(&format!("compile {name}.toml -o {name}.bundle")).ok();
    }
    sandbox
}

/// Feeds `bytes` to the IMU app.
fn feed(sandbox: &Sandbox, bytes: impl AsRef<[u8]>, flags: &str) -> Outcome {
    sandbox.write("x.csv", bytes);
    sandbox.run(&format!("run imu.bundle --input x.csv --output y.npz --json {flags}"))
}

/// What the app is to be fed from the clean file: each row's six values, and 5 ms.
fn clean_rows() -> Vec<f32> {
    let row = |line: &str| {
        line.split(',').skip(1).map(|cell| cell.parse().unwrap()).chain([0.005]).collect::<Vec<f32>>()
    };
    clean().lines().skip(1).flat_map(row).collect()
}

/// Asserts that `bytes` feed the app as the clean file does.
#[track_caller]
fn as_clean(sandbox: &Sandbox, bytes: impl AsRef<[u8]>, flags: &str) -> Outcome {
    let start: String = String::from_utf8_lossy(bytes.as_ref()).chars().take(300).collect();
    gives_clean(sandbox, feed(sandbox, bytes, flags), &start)
}

/// Asserts that a run has left the clean rows in `y.npz`. `start` says what it was fed.
#[track_caller]
fn gives_clean(sandbox: &Sandbox, outcome: Outcome, start: &str) -> Outcome {
    assert_eq!(outcome.status, Some(0), "{start}\n{}", outcome.stderr);
    let (found, wanted) = (sandbox.load("y.npz", "y").values(), clean_rows());
    assert_eq!(found.len(), wanted.len(), "{start}\n{}", outcome.stderr);
    for (at, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        assert!(
            (found - wanted).abs() <= 1e-6 * wanted.abs(),
            "value {at} is {found}, not {wanted}: {start}\n{}",
            outcome.stderr
        );
    }
    outcome
}

/// The clean file with another header, and each row respelled from its number and cells.
fn rewritten(header: &str, row: impl Fn(usize, &[&str]) -> String) -> String {
    let line = |(index, line): (usize, &str)| row(index, &line.split(',').collect::<Vec<_>>()) + "\n";
    format!("{header}{}", clean().lines().skip(1).enumerate().map(line).collect::<String>())
}
