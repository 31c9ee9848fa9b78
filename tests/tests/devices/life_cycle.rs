//! The life cycle on the samples' own times: in a stepper, on a recording, and in its store.

use std::time::Duration;

use tickwell_runtime::{Bundle, Mode, OnMismatch, Stepper};
use tickwell_tests::{Sandbox, onnx};

/// A joint. Its planner is a slower task, which wants it at `goal`, and works out `far` only while the app runs.
const JOINT: &str = "
name = 'joint'
tick = { rate_hz = 100 }
input.angle = { columns = ['angle'] }
input.goal = { columns = ['goal'] }
input.button = { columns = ['button'] }
task.planner = { rate_hz = 50, budget = '10ms', runs = ['far', 'wanted'], safe = { wanted = 0 } }
stage.far = { kind = 'scale', from = 'goal', multiply = 2, when = 'mode.running' }
stage.wanted = 'goal'
stage.target = { kind = 'ramp_in', from = 'wanted', start = 'angle' }
stage.lean = 'sqrt(100 - angle) > 50'
output.target = { safe = 0, ramp_to_safe = '40ms' }
output.grip = { from = 'goal', safe = 1 }
output.far = {}
output.mode = { from = 'mode.number' }
guard.limit = { from = 'angle', range = [-5, inf] }
guard.lean = { mode = 'disarmed' }

[mode]
arm = 'button'
ramp_in = '40ms'
";

fn compiled(manifest: &str) -> (Sandbox, Bundle) {
    let sandbox = Sandbox::new();
    sandbox.write("app.toml", manifest);
    sandbox.run("compile app.toml -o app.bundle").ok();
    let bundle = Bundle::open(sandbox.path("app.bundle")).unwrap();
    (sandbox, bundle)
}

/// The four outputs of a tick on `angle`, `goal` and `button`.
fn step(bundle: &Bundle, stepper: &mut Stepper, sample: [f32; 3]) -> [f32; 4] {
    let mut row = vec![0.0; bundle.input_len()];
    bundle.inputs().iter().zip(sample).for_each(|(port, value)| row[port.offset] = value);
    stepper.step(Duration::from_millis(10 * stepper.tick()), &row).unwrap();
    std::array::from_fn(|output| stepper.output()[bundle.outputs()[output].offset])
}

#[test]
fn a_stepper_a_recording_and_its_replay_go_through_the_same_modes() {
    let (sandbox, bundle) = compiled(JOINT);
    let (mut samples, mut wanted) = (Vec::new(), Vec::new());
    for (sample, outputs) in [
        // The button is held at the start, let go, and pressed.
        ([1.0, 9.0, 1.0], [0.0, 1.0, 0.0, 0.0]),
        ([1.0, 9.0, 0.0], [0.0, 1.0, 0.0, 0.0]),
        ([1.0, 9.0, 1.0], [0.0, 1.0, 0.0, 0.0]),
        // The ramp waits at the measured angle, until the planner has started again.
        ([2.0, 9.0, 1.0], [2.0, 1.0, 0.0, 1.0]),
        ([2.0, 9.0, 1.0], [2.0, 1.0, 0.0, 1.0]),
        ([1.0, 9.0, 1.0], [1.0, 1.0, 0.0, 1.0]),
        ([4.0, 9.0, 1.0], [3.0, 3.0, 0.0, 1.0]),
        ([4.0, 9.0, 1.0], [5.0, 5.0, 0.0, 1.0]),
        ([4.0, 9.0, 1.0], [7.0, 7.0, 0.0, 1.0]),
        ([4.0, 9.0, 1.0], [9.0, 9.0, 0.0, 2.0]),
        ([4.0, 9.0, 1.0], [9.0, 9.0, 0.0, 2.0]),
        ([4.0, 9.0, 1.0], [9.0, 9.0, 18.0, 2.0]),
        // A guard trips, and the button no longer arms.
        ([-6.0, 9.0, 1.0], [6.75, 1.0, 18.0, 2.0]),
        ([4.0, 9.0, 0.0], [4.5, 1.0, 18.0, 3.0]),
        ([4.0, 9.0, 0.0], [2.25, 1.0, 18.0, 3.0]),
        ([4.0, 9.0, 0.0], [0.0, 1.0, 18.0, 3.0]),
        ([4.0, 9.0, 1.0], [0.0, 1.0, 18.0, 3.0]),
        ([4.0, 9.0, 1.0], [0.0, 1.0, 18.0, 3.0]),
    ] {
        samples.push(sample);
        wanted.push(outputs);
    }
    let mut stepper = Stepper::new(&bundle).unwrap();
    assert_eq!(samples.iter().map(|&sample| step(&bundle, &mut stepper, sample)).collect::<Vec<_>>(), wanted);
    assert_eq!(
        stepper.arm().unwrap_err().to_string(),
        "cannot arm: the app is stopped (guard `limit`); `clear` it first"
    );

    let rows: String =
        samples.iter().map(|[angle, goal, button]| format!("{angle},{goal},{button}\n")).collect();
    sandbox.write("in.csv", format!("angle,goal,button\n{rows}"));
    let run =
        sandbox.run("run app.toml --input in.csv --output out.npz --record r --trace t --json").ok().json();
    assert_eq!((&run["mode"]["mode"], &run["allocations"]), (&"stopped".into(), &0.into()));
    for (column, name) in ["target", "grip", "far", "mode"].into_iter().enumerate() {
        assert!(
            sandbox.load("out.npz", name).values().into_iter().eq(wanted.iter().map(|row| row[column])),
            "{name}"
        );
    }
    for line in ["replay app.toml r --json", "trace report t --json"] {
        let found = sandbox.run(line).ok().json();
        let modes =
            found["modes"].as_array().unwrap().iter().map(|it| format!("{} {}", it["tick"], it["mode"]));
        let expected = [r#"0 "disarmed""#, r#"3 "ramping_in""#, r#"10 "running""#, r#"13 "stopped""#];
        assert_eq!(modes.collect::<Vec<_>>(), expected, "{line}");
        assert_eq!(found["modes"][3]["cause"], "guard `limit`");
    }
    let rows = sandbox.run("trace export t --csv -").ok().stdout;
    let spells = [("mode", 1), ("disarmed", 3), ("ramping_in", 7), ("running", 3), ("stopped", 5)];
    let modes = spells.into_iter().flat_map(|(mode, rows)| std::iter::repeat_n(mode, rows));
    assert!(rows.lines().filter_map(|row| row.rsplit(',').next()).eq(modes), "{rows}");
    let top = sandbox.run("trace top t --once").ok().stdout;
    assert!(top.contains("mode: stopped (guard `limit`), since tick 13"), "{top}");
    sandbox.write("still.csv", "angle,goal,button\n1,9,0\n1,9,0\n");
    sandbox.run("run app.toml --input still.csv").exits(0, &["give --arm"]);
    assert_eq!(
        sandbox.run("run app.toml --input still.csv --arm --json").ok().json()["mode"]["mode"],
        "ramping_in"
    );
}

#[test]
fn the_mode_chooses_between_two_policies() {
    let sandbox = Sandbox::new();
    sandbox.write("sum.onnx", onnx::accumulator(1).bytes());
    let policy = |name, mode| {
        format!(
            "model.{name} = {{ file = 'sum.onnx', state = {{ h_in = 'h_out' }}, when = 'mode.{mode}' }}\n"
        )
    };
    let app = "tick = { rate_hz = 100 }\nmode = { ramp_in = '30ms' }\noutput.y = { safe = 0, ramp_in = false }\n\
               stage.y = 'where(mode.running, 10 * walk.y, stand.y)'\n";
    sandbox.write("app.toml", policy("stand", "ramping_in") + &policy("walk", "running") + app);
    sandbox.write("in.csv", "x\n1\n1\n1\n1\n1\n");
    sandbox.run("run app.toml --input in.csv --arm --output y.npz").ok();
    assert_eq!(sandbox.load("y.npz", "y").values(), [1.0, 2.0, 3.0, 10.0, 20.0]);
}

#[test]
fn a_guard_on_another_task_is_watched_from_that_tasks_first_result() {
    for ramp_in in ["40ms", "0s"] {
        // The planner's safe value is outside the range.
        let guarded = format!("ramp_in = '{ramp_in}'\n[guard.wanted]\nrange = [5, 10]");
        let (_sandbox, bundle) = compiled(&JOINT.replace("ramp_in = '40ms'", &guarded));
        for (goals, ends) in [
            ([9.0, 9.0], "running (by request)"),
            ([9.0, 11.0], "stopped (guard `wanted`)"),
            ([4.0, 9.0], "stopped (guard `wanted`)"),
        ] {
            let mut stepper = Stepper::new(&bundle).unwrap();
            stepper.arm().unwrap();
            let samples = goals.into_iter().flat_map(|goal| [[1.0, goal, 0.0]; 10]);
            let targets: Vec<_> = samples.map(|sample| step(&bundle, &mut stepper, sample)[0]).collect();
            assert_eq!(stepper.mode_report().unwrap().to_string(), ends, "{ramp_in}, {goals:?}");
            // It starts at the measured angle, and no result that the guard refuses goes out.
            assert!(targets[0] == 1.0 && targets.iter().all(|&it| it <= 9.0 && it != 4.0), "{targets:?}");
        }
    }
}

#[test]
fn a_nan_in_a_guard_trips_it() {
    let (_sandbox, bundle) = compiled(JOINT);
    let mut stepper = Stepper::new(&bundle).unwrap();
    stepper.arm().unwrap();
    // The guard compares the root of a negative number.
    [1.0, 1.0, 101.0].into_iter().for_each(|angle| _ = step(&bundle, &mut stepper, [angle, 9.0, 0.0]));
    let report = stepper.mode_report().unwrap();
    assert_eq!(
        (report.mode, report.cause.as_str(), report.ramping_out),
        (Mode::Disarmed, "guard `lean`", true)
    );
}

#[test]
fn a_stop_outlasts_whatever_becomes_of_the_state() {
    let (sandbox, bundle) = compiled(JOINT);
    let open = |bundle: &Bundle, on_mismatch| Stepper::with_store(bundle, sandbox.path("s"), on_mismatch);
    let why = |stepper: &Stepper| stepper.mode_report().unwrap().to_string();
    let mut stepper = open(&bundle, OnMismatch::Refuse).unwrap();
    stepper.arm().unwrap();
    step(&bundle, &mut stepper, [1.0, 9.0, 0.0]);
    drop(stepper);
    let mut stepper = open(&bundle, OnMismatch::Refuse).unwrap();
    assert_eq!(why(&stepper), "disarmed (the run started)");
    stepper.arm().unwrap();
    [1.0, -6.0].into_iter().for_each(|angle| _ = step(&bundle, &mut stepper, [angle, 9.0, 0.0]));
    stepper.reset();
    drop(stepper);
    sandbox.run("state export s state.npz").ok();
    sandbox.run("state import s state.npz").ok();
    assert_eq!(why(&open(&bundle, OnMismatch::Refuse).unwrap()), "stopped (guard `limit`)");
    let (_other, renamed) =
        compiled(&JOINT.replace("guard.limit", "guard.travel").replace("start = 'angle'", "start = 'goal'"));
    assert_eq!(why(&open(&renamed, OnMismatch::Carry).unwrap()), "stopped (in an earlier run)");
    assert_eq!(open(&bundle, OnMismatch::Reset).unwrap().mode(), Some(Mode::Stopped));
    let (_plain, plain) =
        compiled("input.x = { shape = [1] }\nstage.y = { kind = 'previous', from = 'x' }\noutput.y = {}");
    assert!(open(&plain, OnMismatch::Reset).unwrap_err().to_string().contains("it holds a stop"));
    sandbox.run("state reset s").refused(&["a stop that has not been cleared"]);

    // The newest checkpoint, which alone holds a stop, is damaged.
    sandbox.run("state reset s --force").ok();
    let mut stepper = open(&bundle, OnMismatch::Refuse).unwrap();
    stepper.stop().unwrap();
    drop(stepper);
    let mut bytes = sandbox.read("s");
    let is_stop = |block: &&mut [u8]| block.starts_with(b"TWRECORD") && block[56] != 0;
    bytes.chunks_mut(4096).filter(is_stop).for_each(|block| block[56] = 0);
    sandbox.write("s", bytes);
    assert_eq!(why(&open(&bundle, OnMismatch::Refuse).unwrap()), "stopped (the store was damaged or lost)");
}

#[test]
fn mistakes_are_refused_at_their_line() {
    let sandbox = Sandbox::new();
    let app = "tick = { rate_hz = 100 }\ninput.x = { shape = [2] }\ninput.b = { shape = [1] }\n\
               stage.old = { kind = 'previous', from = 'b' }\noutput.old = {}\noutput.y = { from = 'x', safe = 0 }\n";
    let keep = "clock = { by = 'timer' }\nsensor.pad = { kind = 'stdin', on_stale = 'keep' }";
    for (more, words) in [
        ("guard.b = {}", "add a [mode] table"),
        ("output.m = { from = 'mode.running' }", "add a [mode] table"),
        ("output.z = { from = 'x', safe = 0, ramp_to_safe = '1s' }", "add a [mode] table"),
        ("mode = {}\noutput.z = { from = 'x', ramp_to_safe = '1s' }", "no safe value"),
        ("mode = { arm = 'x' }", "needs one number"),
        ("mode = { arm = 'old' }", "present inputs alone"),
        ("mode = { dead_man = 'mode.armed' }", "present inputs alone"),
        ("mode = { needs = ['policy'] }", "no [task.policy]"),
        ("mode = { armed = 'b' }", "`arming`, `arm`"),
        ("mode = {}\nguard.x = { range = [1, 0] }", "[low, high]"),
        ("mode = {}\nguard.x = { mode = 'running' }", "stopped"),
        ("mode = {}\nguard.x = { during = [] }", "must list"),
        ("mode = {}\noutput.r = {}\nstage.r = { kind = 'ramp_in', from = 'x', start = 'b' }", "has shape 1"),
        (
            "mode = {}\noutput.r = {}\nstage.r = { kind = 'ramp_in', from = 'x', start = 'x', when = 'b' }",
            "every tick",
        ),
        (&format!("mode = {{ dead_man = 'b' }}\n{keep}"), "an old sample cannot stand for it"),
    ] {
        sandbox.write("app.toml", format!("{app}{more}\n"));
        sandbox.run("inspect app.toml").refused(&[words, more.lines().last().unwrap()]);
    }
    for (part, words) in
        [("tick = { rate_hz = 100 }", "needs a rate"), (", safe = 0", "no output has a safe value")]
    {
        sandbox.write("app.toml", app.replace(part, "") + "[mode]\n");
        sandbox.run("inspect app.toml").refused(&[words]);
    }
}
