//! Timestamps, and the intervals that are taken from them.

use tickwell_tests::npz::Array;

use super::*;

fn timed(heading: &str, time: impl Fn(u64) -> String) -> String {
    rewritten(&format!("{heading},ax,ay,az,gx,gy,gz\n"), |row, cells| {
        format!("{},{}", time(row as u64), cells[1..].join(","))
    })
}

#[test]
fn the_unit_comes_from_the_heading_or_the_steps() {
    let sandbox = apps();
    for (heading, first, step) in [
        ("millis", 0, 5),
        ("time", 12, 5),
        ("timestamp", 1_700_000_000_000, 5),
        ("timestamp", 1_700_000_000, 5_000),
        ("timestamp", 1_700_000_000_123_456_789, 5_000_000),
        ("SampleTimeFine", 7, 50),
    ] {
        as_clean(&sandbox, timed(heading, |row| (first + row * step).to_string()), "");
    }
    as_clean(
        &sandbox,
        timed("micros", |row| ((u64::from(u32::MAX) - 99_000 + row * 5_000) as u32).to_string()),
        "",
    );
    for day in ["2024-02-29T", "2024-02-29 ", "29/02/2024 ", "2/29/24 ", "29.02.2024 ", ""] {
        as_clean(&sandbox, timed("time", |row| format!("{day}10:00:00.{:03}", 5 * row)), "");
    }
    let midnight = |row| {
        if row < 20 {
            format!("23:59:59.{}", 900 + 5 * row)
        } else {
            format!("00:00:00.{:03}", 5 * row - 100)
        }
    };
    as_clean(&sandbox, timed("time", midnight), "");
    feed(&sandbox, timed("time (ticks)", |row| (50 * row).to_string()), "")
        .refused(&["not known", "--time-unit"]);
    as_clean(&sandbox, timed("time (ticks)", |row| (50 * row).to_string()), "--time-unit 100us");
    feed(&sandbox, timed("time (s)", |row| (5 * row).to_string()), "")
        .exits(0, &["0.2 Hz is an unlikely rate"]);
    feed(&sandbox, timed("t", |row| row.to_string()), "").refused(&["ambiguous", "--time-unit"]);
    as_clean(&sandbox, timed("t", |row| row.to_string()), "--time-column none --rate 200");
    as_clean(&sandbox, timed("clock", |row| (5 * row).to_string()), "--time-column clock --time-unit ms");
}

#[test]
fn intervals_follow_uneven_times() {
    let sandbox = apps();
    feed(
        &sandbox,
        "t,ax,ay,az,gx,gy,gz\n-0.01,0,0,9,0,0,0\n0,0,0,9,0,0,0\n0.01,0,0,9,0,0,0\n0.04,0,0,9,0,0,0\n",
        "",
    )
    .ok();
    let intervals: Vec<f32> = sandbox.load("y.npz", "y").values().into_iter().skip(6).step_by(7).collect();
    assert_eq!(intervals, [0.01, 0.01, 0.01, 0.03]);
    sandbox.run("run imu.bundle --input x.csv --output y.csv").ok();
    let text = String::from_utf8(sandbox.read("y.csv")).unwrap();
    assert_eq!(
        text.lines().map(|line| line.split(',').next().unwrap()).collect::<Vec<_>>(),
        ["t", "-0.01", "0.0", "0.01", "0.04"]
    );
}

#[test]
fn doubtful_times_give_no_intervals() {
    let sandbox = apps();
    feed(&sandbox, timed("t_ms", |row| (5 * (row % 50)).to_string()), "").refused(&[
        "`t_ms`",
        "backwards at line 52",
        "--rate",
    ]);
    feed(&sandbox, timed("t_ms", |row| (row / 4 * 20).to_string()), "").refused(&["too coarse", "--rate"]);
    feed(&sandbox, timed("t", |_| "noon".into()), "").refused(&["neither numbers", "line 2"]);
    let untimed = rewritten("ax,ay,az,gx,gy,gz\n", |_, cells| cells[1..].join(","));
    feed(&sandbox, &untimed, "").refused(&["no times", "--rate"]);
    as_clean(&sandbox, &untimed, "--rate 200");
    sandbox.run("demo --input x.csv").refused(&["no times", "--rate"]);
    as_clean(&sandbox, timed("dt (ms)", |_| "5".into()), "");
}

/// A sensor that nods while it is shaken, at `hz`. `time` gives the start of each row.
fn nodding(header: &str, hz: f64, time: impl Fn(u32) -> String) -> String {
    let row = |row| {
        let t = f64::from(row) / hz;
        let (angle, rate, shake) = (0.5 * (3.0 * t).sin(), 1.5 * (3.0 * t).cos(), (170.0 * t).sin());
        format!("{}{shake},{},{},{rate},0,0\n", time(row), 9.81 * angle.sin() + shake, 9.81 * angle.cos())
    };
    format!("{header}ax,ay,az,gx,gy,gz\n{}", (0..(2.0 * hz) as u32 + 200).map(row).collect::<String>())
}

#[test]
fn the_motion_shows_what_a_counter_counts() {
    let sandbox = apps();
    let counted = |hz, step| nodding("time,", hz, |row| format!("{},", row * step));
    for (hz, step) in [(200.0, 50), (400.0, 25), (40.0, 250)] {
        feed(&sandbox, counted(hz, step), "").refused(&["--time-unit 100us"]);
    }
    for (hz, step) in [(12.5, 80), (20.0, 50), (40.0, 25), (4000.0, 250)] {
        feed(&sandbox, counted(hz, step), "").ok();
        assert_eq!(sandbox.load("y.npz", "y").values()[13], (1.0 / hz) as f32);
    }
    let days = timed("time", |row| format!("{:.12}", 45_000.0 + row as f64 / 200.0 / 86_400.0));
    feed(&sandbox, days, "").refused(&["count days", "--rate 200"]);
}

#[test]
fn rows_with_no_times_come_at_the_manifests_rate_unless_they_contradict_it() {
    let sandbox = apps();
    sandbox.write("imu.toml", format!("{IMU}[tick]\nrate_hz = 200\n"));
    sandbox.run("compile imu.toml -o imu.bundle").ok();
    let untimed =
        |title: &str| rewritten(&format!("{title}ax,ay,az,gx,gy,gz\n"), |_, cells| cells[1..].join(","));
    as_clean(&sandbox, untimed(""), "").exits(0, &["200 Hz, the app's rate"]);
    as_clean(&sandbox, untimed("Sample rate: 200 Hz\n"), "");
    feed(&sandbox, untimed("Sample rate: 100 Hz\n"), "").refused(&["--rate 100"]);
    feed(&sandbox, nodding("", 200.0, |_| String::new()), "").ok();
    for hz in [50.0, 100.0, 400.0] {
        feed(&sandbox, nodding("", hz, |_| String::new()), "").refused(&["does not fit", "--rate"]);
    }
}

#[test]
fn arrays_may_have_times_in_place_of_intervals() {
    let sandbox = apps();
    let part = |at: usize| {
        let values: Vec<f32> = clean_rows().chunks(7).flat_map(|row| row[at..at + 3].to_vec()).collect();
        Array::f32(&[80, 3], &values)
    };
    let nanoseconds: Vec<i64> = (0..80).map(|row| 1_700_000_000_123_456_789 + row * 5_000_000).collect();
    let seconds = Array::raw("<f8", &[80], (0..80).flat_map(|row| (f64::from(row) * 0.005).to_le_bytes()));
    for time in [
        ("timestamp", Array::i64(&[80], &nanoseconds)),
        ("t", seconds),
        ("dt", Array::f32(&[80], &[0.005; 80])),
    ] {
        sandbox.save("x.npz", &[("accel", part(0)), ("gyro", part(3)), time]);
        as_clean(&sandbox, sandbox.read("x.npz"), "");
    }
}

#[test]
fn an_app_with_no_rate_is_paced_by_its_recording() {
    as_clean(&apps(), clean(), "--pace live");
}
