//! The life cycle of a live run, as its actuator and `tickwell ctl` see it.

use rustix::process::Signal;
use serde_json::Value;
use tickwell_tests::Sandbox;

use crate::support::{Live, Wire, eventually, make_pipe};

/// Each sample is a tick, and a quarter of either ramp. Its time is stated, so no load on the machine shows.
const APP: &str = "
tick = { rate_hz = 100 }
input.x = { shape = [1] }
input.dt = { quantity = 'dt' }
stage.y = { kind = 'scale', from = 'x', multiply = 1 }
output.y = { safe = 0, ramp_to_safe = '40ms' }
output.step = { from = 'dt' }
store = { interval = '1h' }
sensor.dial = { kind = 'pipe', path = 'in', rate_hz = 100, stale_after = '600s' }
actuator.motor = { kind = 'pipe', path = 'out', timeout = '600s' }

[mode]
ramp_in = '40ms'
";

struct Rig {
    sandbox: Sandbox,
    motor: Wire,
}

fn status(sandbox: &Sandbox) -> Value {
    eventually(|| Some(sandbox.run("ctl --store s status --json")).filter(|it| it.status == Some(0))).json()
}

impl Rig {
    fn new(manifest: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("app.toml", manifest);
        ["in", "out"].iter().for_each(|name| make_pipe(&sandbox, name));
        Self { motor: Wire::pipe(&sandbox, "out", false), sandbox }
    }
}

/// Sends samples of 8, each once the one before has had its tick.
fn feed(sandbox: &Sandbox, dial: &mut Wire, samples: u64) {
    let first = status(sandbox)["ticks"].as_u64().unwrap();
    for ticks in first + 1..=first + samples {
        dial.send("8\n");
        eventually(|| (status(sandbox)["ticks"] == ticks).then_some(()));
    }
}

#[test]
fn ctl_arms_stops_and_holds_and_the_record_replays() {
    let Rig { sandbox, mut motor } = Rig::new(APP);
    let (live, ctl) = (Live::start(&sandbox, "--store s --record r --trace t --json"), |it| {
        sandbox.run(&format!("ctl --store s {it}"))
    });
    let mut dial = Wire::pipe(&sandbox, "in", true);
    assert_eq!(status(&sandbox)["mode"]["mode"], "disarmed");
    ctl("arm").refused(&["no sample comes"]);
    feed(&sandbox, &mut dial, 1);
    ctl("hold").ok();
    ctl("arm").refused(&["`release` it first"]);
    ["release", "arm"].into_iter().for_each(|it| _ = ctl(it).ok());
    feed(&sandbox, &mut dial, 5);
    motor.reaches(&[8.0]);
    ["hold", "reset", "rewind 1"].into_iter().for_each(|it| _ = ctl(it).refused(&["`disarm` it first"]));
    ctl("stop").ok();
    assert_eq!(status(&sandbox)["mode"]["ramping_out"], true);
    feed(&sandbox, &mut dial, 4);
    motor.reaches(&[0.0]);
    ctl("arm").refused(&["`clear` it first"]);
    ["clear", "arm"].into_iter().for_each(|it| _ = ctl(it).ok());
    feed(&sandbox, &mut dial, 5);
    motor.reaches(&[8.0]);

    // The end of the run waits for the ramp.
    live.signal(Signal::TERM);
    eventually(|| (status(&sandbox)["mode"]["ramping_out"] == true).then_some(()));
    feed(&sandbox, &mut dial, 3);
    motor.reaches(&[2.0]);
    dial.send("8\n");
    let summary = live.wait().ok().json();
    assert_eq!([&summary["allocations"], &summary["actuators"][0]["timeouts"]], [0, 0]);
    motor.reaches(&[2.0, 0.0]);
    let replayed = sandbox.run("replay app.toml r --json --output y.npz").ok().json();
    let commands = replayed["commands"].as_array().unwrap().iter().map(|it| it["command"].as_str().unwrap());
    assert!(
        commands.filter(|it| *it != "reset").eq(["hold", "release", "arm", "stop", "clear", "arm", "disarm"])
    );
    let traced = sandbox.run("trace report t --json").ok().json();
    let changes = |report: &Value| -> Vec<_> {
        report["modes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{} {}", it["tick"], it["mode"]))
            .collect()
    };
    assert_eq!(changes(&traced).last(), changes(&replayed).last());
    let motion = [0.0, 2.0, 4.0, 6.0, 8.0, 6.0, 4.0, 2.0, 0.0];
    assert_eq!(sandbox.load("y.npz", "y").values(), [&[0.0][..], &motion, &motion].concat());
}

#[test]
fn a_run_that_is_killed_goes_safe_and_comes_back_stopped() {
    let Rig { sandbox, mut motor } = Rig::new(&format!("{APP}arming = 'automatic'\n"));
    let (live, mut dial) = (Live::start(&sandbox, "--store s"), Wire::pipe(&sandbox, "in", true));
    feed(&sandbox, &mut dial, 6);
    sandbox.run("ctl --store s disarm").ok();
    feed(&sandbox, &mut dial, 1);
    motor.reaches(&[6.0]);
    drop((live, dial));
    motor.reaches(&[6.0, 0.0]);

    let (live, mut dial) = (Live::start(&sandbox, "--store s"), Wire::pipe(&sandbox, "in", true));
    feed(&sandbox, &mut dial, 3);
    assert_eq!(status(&sandbox)["mode"]["cause"], "an earlier run died while armed");
    ["clear", "stop"].into_iter().for_each(|it| _ = sandbox.run(&format!("ctl --store s {it}")).ok());
    drop((live, dial));
    sandbox.run("run app.toml --store s --arm").refused(&["stopped (by request)"]);
    assert!(motor.values().ends_with(&[6.0, 0.0]));
}

#[test]
fn arming_is_saved_at_once_and_a_lost_actuator_disarms() {
    let Rig { sandbox, motor } = Rig::new(APP);
    let (_live, mut dial) = (Live::start(&sandbox, "--store s"), Wire::pipe(&sandbox, "in", true));
    feed(&sandbox, &mut dial, 1);
    sandbox.run("ctl --store s arm").ok();
    eventually(|| (status(&sandbox)["store"]["durable_tick"] == 1).then_some(()));
    sandbox.write("died", sandbox.read("s"));
    sandbox.run("run app.toml --store died --arm").refused(&["died while armed"]);
    drop(motor);
    eventually(|| {
        dial.send("8\n");
        (status(&sandbox)["mode"]["cause"] == "an actuator was lost or timed out").then_some(())
    });
}

#[test]
fn a_silent_sensor_disarms_between_ticks() {
    let Rig { sandbox, mut motor } = Rig::new(&APP.replace("timeout = '600s'", "timeout = '500ms'"));
    let (live, mut dial) = (Live::start(&sandbox, "--store s"), Wire::pipe(&sandbox, "in", true));
    eventually(|| {
        dial.send("8\n");
        sandbox.run("ctl --store s arm");
        motor.values().contains(&8.0).then_some(())
    });
    eventually(|| (status(&sandbox)["mode"]["mode"] == "disarmed").then_some(()));
    motor.reaches(&[0.0]);
    let (ticks, seen) = (status(&sandbox)["ticks"].as_u64().unwrap(), motor.values().len());
    eventually(|| (dial.send("8\n"), status(&sandbox)["ticks"].as_u64()).1.filter(|&now| now > ticks + 3));
    live.stop();
    assert_eq!(motor.values().len(), seen);
}
