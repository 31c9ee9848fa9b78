//! No damage to a recording makes the command panic, or refuse it without a word.

use super::*;

#[test]
fn damaged_files_are_read_or_refused() {
    let sandbox = apps();
    sandbox.write("x.csv", clean());
    sandbox.run("run imu.bundle --input x.csv --output y.mcap --ticks 3").ok();
    let cases = [
        (file("imu-units.csv")[..400].to_vec(), "imu.bundle --output y.csv"),
        (file("imu-euroc.csv")[..400].to_vec(), "imu.bundle --output y.mcap"),
        (audio::wav(1, 16, 2, 16000, &[7; 16]), "audio.bundle --output y.wav"),
        (file("loggers/voice.flac"), "audio.bundle"),
        (file("loggers/voice.mp3"), "audio.bundle"),
        (file("loggers/imu-mcap-ros2idl.mcap")[..700].to_vec(), "imu.bundle"),
        (file("loggers/imu-gyroflow-scaled.gcsv")[..400].to_vec(), "imu.bundle"),
        (sandbox.read("y.mcap")[..1100].to_vec(), "imu.bundle --columns accel=1-3 --columns gyro=4-6"),
    ];
    let rounds = std::env::var("TICKWELL_CASES").map_or(80, |count| count.parse().unwrap());
    for seed in 0..rounds {
        let (mut random, (bytes, arguments)) =
            (fastrand::Rng::with_seed(seed), &cases[seed as usize % cases.len()]);
        let mut bytes = bytes.clone();
        for _ in 0..random.usize(1..4) {
            let (at, byte) =
                (random.usize(..bytes.len()), random.choice(*b"\0\xff\x7f\"\n\r,;e9-(#").unwrap());
            match random.u8(..8) {
                0 => bytes.truncate(at + 1),
                1 => bytes.insert(at, byte),
                2 => bytes[at] = random.u8(..),
                _ => bytes[at] = byte,
            }
        }
        sandbox.write("x", bytes);
        let Outcome { status, stderr, .. } = sandbox.run(&format!("run {arguments} --input x"));
        let is_orderly = status == Some(0) || (status == Some(1) && stderr.contains("error: "));
        assert!(is_orderly && !stderr.contains("panicked"), "seed {seed}: {status:?} {stderr}");
    }
}
