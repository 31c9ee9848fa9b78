//! IIO and PWM, on plain files laid out as the kernel's.

use tickwell_tests::Sandbox;

use crate::support::{Live, Wire, echoing, eventually, make_pipe, rows, summing};

fn attribute(sandbox: &Sandbox, name: &str) -> String {
    String::from_utf8(sandbox.read(name)).unwrap().trim().into()
}

#[test]
fn iio_scans_are_unpacked_scaled_and_timed() {
    let settings = "[input.gyro]\nquantity = 'angular_rate'\n[input.accel]\nquantity = 'acceleration'\nunit = 'g'\n\
                    [sensor.imu]\nkind = 'iio'\npath = 'iio'\nnode = 'node'\ntrigger = 'imu-dev0'\nrate_hz = 104\n";
    let sandbox = echoing(&[("gyro", 3), ("accel", 3)], settings);
    let axes = |kind, scan| ["x", "y", "z"].map(|axis| (format!("{kind}_{axis}"), scan));
    let others = [("temp".into(), "le:s16/16>>0"), ("timestamp".into(), "le:s64/64>>0")];
    let elements =
        axes("accel", "le:s12/16>>4").into_iter().chain(axes("anglvel", "be:s16/16>>0")).chain(others);
    for (index, (name, scan)) in elements.enumerate() {
        for (suffix, text) in [("en", "1"), ("type", scan), ("index", &index.to_string())] {
            sandbox.write(&format!("iio/scan_elements/in_{name}_{suffix}"), text);
        }
    }
    let attributes = [
        ("in_accel_scale", "0.0980665"),
        ("in_anglvel_scale", "0.5"),
        ("in_anglvel_z_offset", "10"),
        ("sampling_frequency", "12.500000"),
        ("buffer/enable", "0"),
        ("trigger/current_trigger", ""),
    ];
    attributes.iter().for_each(|(name, text)| sandbox.write(&format!("iio/{name}"), text));
    make_pipe(&sandbox, "node");

    let run = Live::start(&sandbox, "--output - --ticks 1");
    let settings =
        ["buffer/enable", "scan_elements/in_temp_en", "trigger/current_trigger", "sampling_frequency"];
    assert_eq!(
        settings.map(|name| attribute(&sandbox, &format!("iio/{name}"))),
        ["1", "0", "imu-dev0", "104"]
    );
    let accel = [100i16, -200, 50].map(|raw| (raw << 4 | 0xf).to_le_bytes()).concat();
    let gyro = [2i16, -4, 6].map(i16::to_be_bytes).concat();
    let mut node = Wire::pipe(&sandbox, "node", true);
    node.send([accel, gyro, vec![0xee; 4], 1_500_000_000i64.to_le_bytes().into()].concat());
    assert_eq!(rows(&run.wait().ok().stdout), [[1.5, 1.0, -2.0, 8.0, 1.0, -2.0, 0.5]]);
    assert_eq!(attribute(&sandbox, "iio/buffer/enable"), "0");
}

#[test]
fn a_servo_follows_its_output_and_ends_at_its_safe_pulse() {
    let servo = "[actuator.servo]\nkind = 'pwm'\npath = 'chip'\nchannel = 1\nperiod = '20ms'\n\
                 range = [-1, 1]\npulse = ['1ms', '2ms']\ntimeout = '60s'\n";
    let sandbox = summing(servo);
    ["period", "duty_cycle", "enable"]
        .iter()
        .for_each(|name| sandbox.write(&format!("chip/pwm1/{name}"), "0\n"));
    make_pipe(&sandbox, "in");
    let state =
        || ["period", "duty_cycle", "enable"].map(|name| attribute(&sandbox, &format!("chip/pwm1/{name}")));

    let run = Live::start(&sandbox, "--sensor pipe:in");
    assert_eq!(state(), ["20000000", "1000000", "1"]);
    let mut wire = Wire::pipe(&sandbox, "in", true);
    for (line, pulse) in [("0.5\n", "1750000"), ("9\n", "2000000")] {
        wire.send(line);
        eventually(|| (state()[1] == pulse).then_some(()));
    }
    run.stop();
    assert_eq!(state(), ["20000000", "1000000", "1"]);
}

#[test]
fn a_channel_that_was_left_inversed_gets_the_polarity_of_the_manifest() {
    for (key, left, wanted) in [("", "inversed", "normal"), ("polarity = 'inversed'", "normal", "inversed")] {
        let settings =
            "[actuator.fan]\nkind = 'pwm'\npath = 'chip'\nchannel = 0\nperiod = '1ms'\nrange = [-2, 2]\n";
        let sandbox = summing(&format!("{settings}{key}"));
        let names = ["period", "duty_cycle", "enable", "polarity"].map(|name| format!("chip/pwm0/{name}"));
        names.iter().zip(["1000000", "900000", "1", left]).for_each(|(name, text)| sandbox.write(name, text));
        make_pipe(&sandbox, "in");
        Live::start(&sandbox, "--sensor pipe:in").stop();
        assert_eq!(names.map(|name| attribute(&sandbox, &name)), ["1000000", "250000", "1", wanted]);
    }
}

/// What `channels` give for one scan of `elements`, each with its raw value, on a device with `attributes`.
fn scanned(elements: &[(&str, i16)], attributes: &[(&str, &str)], channels: &[&str]) -> Vec<f64> {
    let settings =
        format!("[sensor.a]\nkind = 'iio'\npath = 'iio'\nnode = 'node'\nchannels = {channels:?}\n");
    let sandbox = echoing(&[("x", channels.len() as i64)], &settings);
    for (index, (name, _)) in elements.iter().enumerate() {
        for (suffix, text) in [("en", "0"), ("type", "le:s16/16>>0"), ("index", &index.to_string())] {
            sandbox.write(&format!("iio/scan_elements/in_{name}_{suffix}"), text);
        }
    }
    let buffer = [("buffer/enable", "0"), ("buffer/watermark", "64")];
    attributes.iter().chain(&buffer).for_each(|(name, text)| sandbox.write(&format!("iio/{name}"), text));
    make_pipe(&sandbox, "node");
    let run = Live::start(&sandbox, "--output - --ticks 1");
    assert_eq!(attribute(&sandbox, "iio/buffer/watermark"), "1");
    let enabled = elements
        .iter()
        .filter(|(name, _)| attribute(&sandbox, &format!("iio/scan_elements/in_{name}_en")) == "1");
    let mut node = Wire::pipe(&sandbox, "node", true);
    node.send(enabled.flat_map(|(_, raw)| raw.to_le_bytes()).collect::<Vec<_>>());
    rows(&run.wait().ok().stdout)[0][1..].into()
}

#[test]
fn an_iio_scale_is_found_wherever_the_kernel_puts_it() {
    let elements = [("voltage0", 8), ("voltage1", 8), ("voltage0-voltage1", 8), ("temp", 8)];
    let attributes = [
        ("in_voltage1_scale", "2"),
        ("in_voltage_scale", "3"),
        ("in_voltage-voltage_scale", "0.5"),
        ("scale", "10"),
        ("in_offset", "2"),
    ];
    assert_eq!(scanned(&elements, &attributes, &elements.map(|(name, _)| name)), [30.0, 20.0, 5.0, 100.0]);
}

#[test]
fn iio_axes_are_turned_by_the_mount_matrix() {
    let elements = [("accel_x", 1), ("accel_y", 2), ("accel_z", 3)];
    for name in ["in_accel_mount_matrix", "in_mount_matrix", "mount_matrix"] {
        let attributes = [(name, "0, 1, 0; 0, 0, -1; -1, 0, 0\n"), ("in_accel_y_scale", "10")];
        assert_eq!(scanned(&elements, &attributes, &elements.map(|(name, _)| name)), [20.0, -3.0, -1.0]);
        assert_eq!(scanned(&elements, &attributes, &["accel_x"]), [20.0]);
    }
}
