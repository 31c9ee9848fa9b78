//! The `gamepad` kind, on a file that `gamepad_shim.c` makes into an evdev device.

use std::fs;
use std::process::Command;

use tickwell_tests::{Outcome, Sandbox};

use crate::support::{Live, eventually, rows};

const APP: &str = "
tick = { rate_hz = 100 }
input.speed = { shape = [1] }
input.go = { shape = [1] }
input.grip = { shape = [1] }
stage.seen = { kind = 'join', from = ['speed', 'go', 'grip'] }
output.wheel = { from = 'speed', safe = 0 }
output.seen = {}
mode = { arm = 'go', dead_man = 'grip', ramp_in = '0s', timeout = '600s' }
clock = { by = 'timer' }

[sensor.pad]
kind = 'gamepad'
path = 'pad'
controls = ['-left_y', 'south', 'BTN_TL']
deadzone = 0.5
stale_after = '600s'
";

#[test]
fn a_gamepad_commands_arms_and_is_a_dead_mans_switch() {
    let sandbox = Sandbox::new();
    [("shim.c", include_str!("gamepad_shim.c")), ("app.toml", APP), ("pad", "")]
        .into_iter()
        .for_each(|(name, it)| sandbox.write(name, it));
    let mut cc = Command::new("cc");
    Outcome::from(
        cc.args(["-shared", "-fPIC", "-o", "shim.so", "shim.c"])
            .current_dir(sandbox.path(""))
            .output()
            .unwrap(),
    )
    .ok();
    let shimmed = |line: &str| {
        let mut command = sandbox.command(line);
        command.env("LD_PRELOAD", sandbox.path("shim.so"));
        command
    };
    let set = |controls: &str| {
        sandbox.write("next", controls);
        fs::rename(sandbox.path("next"), sandbox.path("controls")).unwrap();
    };
    // Whether the last row of `wheel`, `speed`, `go` and `grip` is this.
    let is_shown = |wanted: [f64; 4]| {
        rows(str::from_utf8(&sandbox.read("stdout")).unwrap()).pop().filter(|row| row[1..] == wanted)
    };
    let shows = |wanted| _ = eventually(|| is_shown(wanted));
    sandbox.run("run app.toml").refused(&["no evdev device"]);
    set("0 1 1");
    let mut live = Live::spawn(&sandbox, shimmed("run app.toml --output -"));
    // Nothing that is held at the start counts, until it has been let go.
    shows([0.0; 4]);
    let mut turns = ["100 0 0", "25 0 1"].into_iter().flat_map(|controls| [controls; 8]).cycle();
    eventually(|| (set(turns.next()?), is_shown([0.0, 0.5, 0.0, 1.0])).1);
    set("200 0 1");
    shows([0.0, -1.0, 0.0, 1.0]);
    set("25 1 1");
    shows([0.5, 0.5, 1.0, 1.0]);
    set("25 1 0");
    shows([0.0, 0.5, 1.0, 0.0]);
    set("25 1 1");
    shows([0.0, 0.5, 1.0, 1.0]);
    set("25 0 1");
    shows([0.0, 0.5, 0.0, 1.0]);
    set("25 1 1");
    shows([0.5, 0.5, 1.0, 1.0]);

    // It is unplugged, long before its sample would be stale, and comes back with everything held.
    fs::remove_file(sandbox.path("controls")).unwrap();
    shows([0.0; 4]);
    live.says("was lost", 1);
    set("25 1 1");
    live.says("is back", 1);
    shows([0.0; 4]);
    live.stop().exits(0, &["mode      disarmed (guard `dead_man`)"]);

    for (control, words) in
        [("east", "its controls are ABS_Y, BTN_SOUTH, BTN_TL"), ("suoth", "did you mean `south`?")]
    {
        sandbox.write("app.toml", APP.replace("south", control));
        Outcome::from(shimmed("run app.toml").output().unwrap()).refused(&[words]);
    }
}
