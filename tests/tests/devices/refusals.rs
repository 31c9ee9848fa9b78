//! Mistakes in a manifest or a flag, and devices that cannot be opened.

use crate::support::{echoing, socket, summing};

#[test]
fn a_mistake_in_a_table_is_named() {
    let pwm = "[actuator.a]\nkind = 'pwm'\npath = 'p'\nchannel = 0\nperiod = '1ms'\n";
    let cases = [
        ("[sensor]\nkind = 'stdin'", "[sensor.imu]"),
        ("[sensor.a]\nkind = 'usb'", "serial"),
        ("[sensor.a]\nkind = 'serial'", "needs a `path`"),
        ("[sensor.a]\nkind = 'serial'\npath = 'p'\nbuad = 9600", "did you mean `baud`"),
        ("[sensor.a]\nkind = 'serial'\npath = 'p'\nbaud = 9", "| baud = 9"),
        ("[sensor.a]\nkind = 'stdin'\nfeeds = 'z'", "no input `z`"),
        ("[sensor.a]\nkind = 'stdin'\nunits = 'g'", "no `unit`"),
        ("[sensor.a]\nkind = 'stdin'\ntime = 'weeks'", "`time` must"),
        ("[sensor.a]\nkind = 'stdin'\nformat = 'pcm'", "audio"),
        ("[sensor.a]\nkind = 'stdin'\non_stale = 'keep'", "timer"),
        ("[sensor.a]\nkind = 'stdin'\n[sensor.b]\nkind = 'driver'", "fed twice"),
        ("[sensor.a]\nkind = 'stdin'\n[clock]\nby = 'b'", "the sensors are `a`"),
        ("[sensor.a]\nkind = 'stdin'\n[clock]\nby = 'timer'", "no rate"),
        ("[sensor.a]\nkind = 'udp'\nport = 1\nhost = 'localhost'", "IP address"),
        ("[sensor.a]\nkind = 'lsm6dso'\npath = 'p'", "acceleration"),
        ("[clock]\ngap = { over = '1s' }", "no `action`"),
        ("[clock]\ngap = { over = 0.5, action = 'stop' }", "a duration is"),
        ("[sensor.a]\nkind = 'stdin'\nstale_after = 5", "a duration is"),
        ("[actuator.a]\nkind = 'driver'\ntimeout = 100", "a duration is"),
        ("[actuator.a]\nkind = 'driver'\nfrom = 'z'", "no output `z`"),
        ("[actuator.a]\nkind = 'driver'\nelement = 1", "counts from 0"),
        (pwm, "safe value of -1 is outside"),
    ];
    for (settings, words) in cases {
        summing(settings).run("compile app.toml -o app.bundle").refused(&[words, "app.toml"]);
    }
}

#[test]
fn a_device_that_cannot_be_opened_is_refused_before_anything_is_written() {
    let (sandbox, (_taken, port)) = (summing(""), socket());
    sandbox.write("notes.txt", "keep");
    let cases = [
        ("--sensor serial:absent", "absent"),
        ("--sensor serial:notes.txt", "--input"),
        (&format!("--sensor udp:{port}"), "choose another"),
        ("--sensor iio:absent,node=absent,channels=voltage0", "absent"),
        ("--sensor serial:absent,9600", "KEY=VALUE"),
        ("--sensor stdin --actuator udp:x", "--actuator udp:x: actuator `udp`: `port`"),
        ("--sensor stdin --actuator pipe:notes.txt", "--output"),
        ("--sensor stdin --actuator serial:absent", "actuator `serial`"),
        ("--sensor stdin --actuator gpio:absent,line=3", "GPIO line 3"),
    ];
    for (flags, words) in cases {
        sandbox.run(&format!("run app.toml --store s.store --output y.npz {flags}")).refused(&[words]);
    }
    assert!(["absent", "s.store", "y.npz"].iter().all(|name| !sandbox.path(name).exists()));
    assert_eq!(sandbox.read("notes.txt"), b"keep");

    let imu = echoing(&[("accel", 3)], "[input.accel]\nquantity = 'acceleration'\n");
    imu.run("run app.toml --sensor lsm6dso:absent,address=0x6b").refused(&["0x6b on absent"]);
    imu.run("run app.toml --sensor lsm6dso:absent,bus=spi").refused(&["LSM6DSO on absent"]);
}

#[test]
fn flags_that_contradict_are_wrong_usage() {
    summing("").run("run app.toml --input x.npz --sensor stdin").exits(2, &["keep one"]);
    summing("").run("run app.toml --input - --output - --json").exits(2, &["keep one"]);
}
