//! Devices in a stored bundle.

use std::time::Duration;

use tickwell_board::Devices;
use tickwell_runtime::{Bundle, Stepper};
use tickwell_tests::Sandbox;

#[test]
fn a_rate_limit_of_version_1_drives_no_actuator() {
    let drives = |file: &[u8]| {
        Stepper::new(&Bundle::from_bytes(file).unwrap()).unwrap().drive_actuators(Duration::from_secs(1))
    };
    drives(include_bytes!("../../fixtures/v2-stages.bundle")).unwrap();
    drives(include_bytes!("../../fixtures/v1-devices.bundle")).unwrap();
    let old = include_bytes!("../../fixtures/v1-ramp.bundle");
    let opened = tickwell_board::open(Devices::new(&Bundle::from_bytes(old).unwrap())).map(drop);
    for refusal in [drives(old), opened] {
        assert!(refusal.unwrap_err().to_string().contains("`tickwell compile OLD -o NEW`"));
    }
}

#[test]
fn a_bundle_of_version_1_keeps_every_kind_of_device() {
    let sandbox = Sandbox::new();
    sandbox.write("old.bundle", include_bytes!("../../fixtures/v1-devices.bundle"));
    let listing = sandbox.run("inspect old.bundle").ok().stdout;
    let lines = [
        "mic: PCM from standard input; feeds a, and is the clock",
        "i2c: LSM6DSO at 0x6b on i2c; feeds b",
        "spi: LSM6DSO on spi; feeds c",
        "adc: IIO device iio; feeds d; stale after 2s",
        "port: text from tty at 9600 baud; feeds e",
        "own: a program's own driver; feeds f",
        "net: frames to UDP 127.0.0.1:9001; takes y; safe at 0.25 after 100ms",
        "fifo: text to the pipe fifo",
        "servo: PWM channel 1 of chip",
        "relay: GPIO line 4 of gpio",
    ];
    let squeezed = |text: &str| text.replace(' ', "");
    lines.iter().for_each(|line| assert!(squeezed(&listing).contains(&squeezed(line)), "{line}\n{listing}"));
}
