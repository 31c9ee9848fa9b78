//! A live run between two serial ports.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Live, SAFE, Wire, eventually, frame, make_pipe, summing};

/// Long enough that a busy machine does not make a good output late.
const MOTOR: &str = "[actuator.motor]\nkind = 'serial'\npath = 'motor'\ntimeout = '700ms'\n";

#[test]
fn garbage_a_stall_and_a_reconnection_give_the_safe_value_and_then_recovery() {
    let sandbox =
        summing(&format!("[sensor.dial]\nkind = 'serial'\npath = 'dial'\nstale_after = '350ms'\n{MOTOR}"));
    let (mut dial, mut motor) = (Wire::terminal(&sandbox, "dial"), Wire::terminal(&sandbox, "motor"));
    let mut run = Live::start(&sandbox, "--json --store sum.store --output y.npz");
    motor.reaches(&[SAFE]);

    dial.send(b"1\r\n\xff\xfe\x00\x03\x04\x11\x13\x1a 7\nboot: ok\n5,5\nnan\n2\n");
    // Nothing more is sent: a stall.
    motor.reaches(&[3.0, SAFE]);
    dial.send("4\n");
    motor.reaches(&[SAFE, 4.0, SAFE]);

    // Half a line must not join the first one from the new port.
    dial.send("9");
    dial.unplug(&sandbox, "dial");
    run.says("sensor `dial` was lost", 1);
    let mut dial = Wire::terminal(&sandbox, "dial");
    // A port that is joined may be in the middle of a line, so its first may be passed over.
    eventually(|| {
        dial.send("0\n");
        motor.values().ends_with(&[SAFE, 4.0, SAFE, 0.0]).then_some(())
    });
    dial.send("8\n");
    eventually(|| motor.values().contains(&8.0).then_some(()));

    let summary = run.stop().exits(0, &["is back", "went safe", "skipped and counted"]).json();
    motor.reaches(&[SAFE]);
    assert_eq!(motor.values(), [SAFE, 1.0, 3.0, SAFE, 4.0, SAFE, 0.0, 8.0, SAFE]);
    let (sensor, actuator) = (&summary["sensors"][0], &summary["actuators"][0]);
    assert_eq!([&sensor["malformed"], &sensor["reopens"], &summary["rejected_ticks"]], [3, 1, 1]);
    assert!(sensor["stalls"].as_u64() >= Some(2) && actuator["timeouts"].as_u64() >= Some(2), "{summary}");
    assert_eq!([&actuator["left_safe"], &summary["allocations"]], [&json!(true), &json!(0)]);
    assert_eq!(summary["store"]["durable_tick"], summary["ticks"]);
    let written = sandbox.load("y.npz", "y").values();
    assert_eq!((&written[..4], written.last()), (&[1.0, 1.0, 3.0, 4.0][..], Some(&8.0)));
}

#[test]
fn one_port_carries_frames_both_ways() {
    let port = "kind = 'serial'\npath = 'port'\nbaud = 250000\nformat = 'frames'\n";
    let sandbox = summing(&format!("[sensor.in]\n{port}[actuator.out]\n{port}timeout = '60s'\n"));
    let mut port = Wire::terminal(&sandbox, "port");
    let run = Live::start(&sandbox, "--json --ticks 2");
    let mut damaged = frame(20, &[100.0]);
    damaged[13] ^= 1;
    port.send([frame(10, &[1.0]), damaged, frame(25, &[1.0, 1.0]), frame(30, &[2.0])].concat());
    assert_eq!(run.wait().ok().json()["sensors"][0]["malformed"], 1);
    let expected = [frame(0, &[SAFE]), frame(10, &[1.0]), frame(30, &[3.0]), frame(0, &[SAFE])].concat();
    eventually(|| (port.received().len() >= expected.len()).then_some(()));
    assert_eq!(port.received(), expected);
}

#[test]
fn an_actuator_that_returns_is_made_safe_before_it_is_driven() {
    let sandbox = summing(&format!("[sensor.dial]\nkind = 'pipe'\npath = 'dial'\n{MOTOR}"));
    make_pipe(&sandbox, "dial");
    let motor = Wire::terminal(&sandbox, "motor");
    let mut run = Live::start(&sandbox, "--json");
    let mut dial = Wire::pipe(&sandbox, "dial", true);
    motor.unplug(&sandbox, "motor");
    dial.send("5\n");
    run.says("actuator `motor` was lost", 1);
    let mut motor = Wire::terminal(&sandbox, "motor");
    eventually(|| {
        dial.send("1\n");
        (motor.values().len() > 1).then_some(())
    });
    assert_eq!(motor.values()[..2], [SAFE, 1.0]);

    motor.unplug(&sandbox, "motor");
    run.says("actuator `motor` was lost", 2);
    run.signal(Signal::INT);
    let summary = run.wait().refused(&["actuator `motor` may not be safe"]).json();
    assert_eq!(
        [&summary["actuators"][0]["reopens"], &summary["actuators"][0]["left_safe"]],
        [&json!(1), &json!(false)]
    );
}

#[test]
fn rejected_ticks_do_not_keep_an_actuator_from_its_safe_value() {
    let sandbox = summing(&format!("[sensor.dial]\nkind = 'pipe'\npath = 'dial'\n{MOTOR}"));
    make_pipe(&sandbox, "dial");
    let mut motor = Wire::terminal(&sandbox, "motor");
    let run = Live::start(&sandbox, "");
    let mut dial = Wire::pipe(&sandbox, "dial", true);
    dial.send("5\n");
    eventually(|| {
        dial.send("inf\n");
        motor.values().ends_with(&[5.0, SAFE]).then_some(())
    });
    dial.send("inf\n1\n");
    eventually(|| motor.values().contains(&1.0).then_some(()));
    run.stop();
    assert_eq!(motor.values(), [SAFE, 5.0, SAFE, 1.0, SAFE]);
}

#[test]
fn a_line_that_is_slower_than_the_app_gets_only_the_newest_output() {
    let sandbox =
        summing("[actuator.motor]\nkind = 'serial'\npath = 'motor'\nbaud = 300\ntimeout = '600s'\n");
    make_pipe(&sandbox, "dial");
    let mut motor = Wire::terminal(&sandbox, "motor");
    let run = Live::start(&sandbox, "--sensor pipe:dial,stale_after=600s");
    let mut dial = Wire::pipe(&sandbox, "dial", true);
    dial.send("1\n".repeat(50));
    motor.reaches(&[50.0]);
    // The line would need eight seconds for all of them.
    assert!(motor.values().len() < 50, "{:?}", motor.values());
    run.stop();
}
