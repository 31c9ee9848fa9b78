//! Recordings that could be misread. Each is read right, or refused with a flag that makes it so.

use super::loggers::logged;
use super::*;

/// The flags in a refusal's first line of help.
fn offered(outcome: Outcome) -> String {
    let stderr = outcome.refused(&["help: "]).stderr;
    let help = stderr.lines().find(|line| line.starts_with("help: ")).unwrap();
    help[help.find("--").unwrap()..].replace('\'', "")
}

#[track_caller]
fn settled_by(sandbox: &Sandbox, bytes: impl AsRef<[u8]>, flags: &str) {
    assert_eq!(offered(feed(sandbox, &bytes, "--store s")), flags);
    assert!(!sandbox.path("s").exists());
    as_clean(sandbox, bytes, flags);
}

/// The clean rows, with their acceleration and their rates multiplied.
fn scaled(header: &str, accel: f64, gyro: f64) -> String {
    rewritten(header, |_, cells| {
        let factors = [1.0, accel, accel, accel, gyro, gyro, gyro];
        let cells = cells
            .iter()
            .zip(factors)
            .map(|(cell, factor)| (cell.parse::<f64>().unwrap() * factor).to_string());
        cells.collect::<Vec<_>>().join(",")
    })
}

const HEADER: &str = "t,ax,ay,az,gx,gy,gz\n";

#[test]
fn the_loggers_files_give_their_results() {
    let sandbox = apps();
    for name in [
        "realsense-two-topics",
        "ros2-split",
        "ros2-db3",
        "mcap-out-of-order.mcap",
        "mcap-ros2idl.mcap",
        "px4-plotjuggler.csv",
    ] {
        std::os::unix::fs::symlink(path(&format!("loggers/imu-{name}")), sandbox.path(name)).unwrap();
        gives_clean(&sandbox, sandbox.run(&format!("run imu.bundle --input {name} --output y.npz")), name);
    }
    for (name, flags) in [
        ("gyroflow-scaled.gcsv", "--unit accel=0.00001g --unit gyro=0.00001rad/s"),
        ("crazyflie.csv", "--unit accel=g --unit gyro=deg/s"),
        ("openlog-artemis.csv", "--unit accel=mg --unit gyro=deg/s"),
        ("headerless-gyro-first.txt", "--columns accel=5,6,7 --columns gyro=2,3,4"),
        ("ardupilot-two-instances.csv", "--where I=0"),
        ("witmotion-two-devices.txt", "--where DeviceName=WT901(00:00:00:00:00:01)"),
    ] {
        settled_by(&sandbox, file(&format!("loggers/imu-{name}")), flags);
    }
    let rows = |name: &str| {
        feed(&sandbox, file(&format!("loggers/imu-xsens-mt-40hz.{name}")), "").ok();
        sandbox.load("y.npz", "y")
    };
    assert_eq!(rows("txt"), rows("right.csv"));
}

#[test]
fn units_and_scales_that_are_not_stated() {
    let (sandbox, degrees) = (apps(), 1_f64.to_degrees());
    settled_by(&sandbox, scaled(HEADER, 1.0 / 0.3048, 1.0), "--unit accel=ft/s^2");
    settled_by(&sandbox, scaled(HEADER, 1.0, degrees), "--unit gyro=deg/s");
    settled_by(
        &sandbox,
        scaled(HEADER, 16384.0 / 9.80665, 1e3),
        "--unit accel=0.00006103515625g --unit gyro=mrad/s",
    );
    let lines = format!("Gyro sensitivity: 64 LSB/dps\n{HEADER}");
    settled_by(&sandbox, scaled(&lines, 1.0, 64.0 * degrees), "--unit gyro=0.015625deg/s");
    // These only record what has been applied, or what the sensor can measure.
    as_clean(
        &sandbox,
        format!("# accel_scale = 0.0006\n# gyro_scale = 0.001\n# range: 2000 dps\n{}", clean()),
        "",
    );
    let still = format!("# units: s, m/s^2, deg/s\n{}", scaled(HEADER, 1.0, 0.1));
    assert_eq!(offered(feed(&sandbox, still, "")), "--unit gyro=deg/s");
    feed(&sandbox, scaled(HEADER, 0.1, 1.0), "--unit accel=m/s^2").ok();
    feed(&sandbox, scaled("t,ax (m/s^2),ay,az,gx,gy,gz\n", 0.1, 1.0), "")
        .exits(0, &["warning", "the unit that it states"]);
}

#[test]
fn times_that_fit_two_units() {
    let sandbox = apps();
    for (first, step, flags) in
        [(7_340_000_u64, 250, "--time-unit 100us"), (1_700_000_000_000, 1000, "--time-unit ms")]
    {
        let text =
            rewritten(HEADER, |row, cells| format!("{},{}", first + step * row as u64, cells[1..].join(",")));
        assert_eq!(offered(feed(&sandbox, &text, "")), flags);
        feed(&sandbox, &text, flags).ok();
        assert_eq!(sandbox.load("y.npz", "y").values()[13], if step == 250 { 0.025 } else { 1.0 });
    }
    let tenths = rewritten(HEADER, |row, cells| format!("{},{}", 50 * row, cells[1..].join(",")));
    settled_by(&sandbox, &tenths, "--time-unit 100us");
    as_clean(&sandbox, format!("Sample rate: 200 Hz\nFilter: 20 Hz\n{tenths}"), "");
    as_clean(&sandbox, format!("tscale,0.0001\n{tenths}"), "");
}

#[test]
fn two_devices_are_told_apart_by_any_column() {
    let (sandbox, header) = (apps(), "t,ax,ay,az,gx,gy,gz,k\n");
    settled_by(&sandbox, logged(header, "{t},{a},{w},7\n{t},{a},{w},3"), "--where k=7");
    settled_by(&sandbox, logged(header, "{t},{a},{w},left\n{t}5,{3},{1},{2},{w},right"), "--where k=left");
    as_clean(&sandbox, rewritten(header, |row, cells| format!("{},{}", cells.join(","), row % 2)), "");
}

#[test]
fn halves_and_files_are_joined_by_time() {
    let sandbox = apps();
    for (header, row) in [
        (HEADER, "{t},{a},,,\n{t},,,,{w}"),
        (HEADER, "{t},0,0,0,{w}\n{t}4,{a},0,0,0"),
        ("t,sensor,x,y,z\n", "{t},ACC,{a}\n{t},GYR,{w}"),
    ] {
        as_clean(&sandbox, logged(header, row), "");
    }
    let flags = "--where accel:type=1 --where gyro:type=4";
    as_clean(
        &sandbox,
        logged("t,type,x,y,z\n", "{t},1,{a}\n{t},4,{w}"),
        &format!("{flags} --columns accel=3-5 --columns gyro=3-5"),
    );
    sandbox.write("phone/Accelerometer.csv", logged("time,z,y,x\n", "{t}4,{3},{2},{1}"));
    sandbox.write("phone/Gyroscope.csv", logged("time,x,y,z\n", "{t},{w}"));
    for inputs in ["phone", "phone/Gyroscope.csv --input phone/Accelerometer.csv"] {
        gives_clean(
            &sandbox,
            sandbox.run(&format!("run imu.bundle --input {inputs} --output y.npz")),
            inputs,
        );
    }
    sandbox.run("run imu.bundle --input phone --output phone/Gyroscope.csv").refused(&["also uses"]);
    // An accelerometer that has stopped does not stand in for the rest.
    sandbox.write("phone/Accelerometer.csv", "time,x,y,z\n0,0,0,9.8\n0.005,0,0,9.8\n");
    assert_eq!(
        sandbox.run("run imu.bundle --input phone --json").exits(0, &["68 samples of `gyro`"]).json()["ticks"],
        12
    );
}
