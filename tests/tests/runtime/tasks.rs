//! Apps of several tasks, made of running sums, so that each value says which ticks led to it.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tickwell_runtime::{Bundle, Mode, OnMismatch, Options, Runner, Sensor, Sink, Step, Stepper};
use tickwell_tests::npz::Array;
use tickwell_tests::{Sandbox, onnx};

use crate::support::{Running, assert_clean_ticks, eventually, number};

/// The main task counts its ticks. The slow one adds up the counts that it sees, and the main one doubles that.
const PAIR: &str = "
name = 'pair'
tick = { rate_hz = 1000 }
input.x = { shape = [1, 1] }
model.count = { file = 'sum.onnx', state = { h_in = 'h_out' }, feed = { x = 'x' } }
model.total = { file = 'sum.onnx', state = { h_in = 'h_out' }, feed = { x = 'count.y' } }
stage.double = { kind = 'scale', from = 'total.y', multiply = 2 }
output.count = { from = 'count.y' }
output.double = {}
output.age = { from = 'slow.age' }

[task.slow]
rate_hz = 100
budget = '4ms'
runs = ['total']
safe = { 'total.y' = -7 }
";

/// The slow task adds up samples of its own, and the main one passes that on.
const SAMPLED: &str = "
name = 'sampled'
tick = { rate_hz = 1000 }
input.x = { shape = [1, 1], columns = ['x'] }
input.z = { shape = [1, 1], columns = ['z'] }
model.count = { file = 'sum.onnx', state = { h_in = 'h_out' }, feed = { x = 'x' } }
model.total = { file = 'sum.onnx', state = { h_in = 'h_out' }, feed = { x = 'z' } }
output.count = { from = 'count.y' }
output.total = { from = 'total.y', safe = -7, range = [-7, 1000] }

[task.slow]
rate_hz = 50
inputs = ['z']
runs = ['total']
stale_after = '50ms'
";

fn app(manifest: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("sum.onnx", onnx::accumulator(1).bytes());
    sandbox.write("app.toml", manifest);
    sandbox
}

fn bundle(sandbox: &Sandbox) -> Bundle {
    sandbox.run("compile app.toml -o app.bundle").ok();
    Bundle::open(sandbox.path("app.bundle")).unwrap()
}

fn ones(sandbox: &Sandbox, ticks: usize) {
    sandbox.save("x.npz", &[("x", Array::f32(&[ticks, 1, 1], &vec![1.0; ticks]))]);
}

/// Runs the app, and gives its summary and these outputs.
#[track_caller]
fn outputs<const N: usize>(sandbox: &Sandbox, flags: &str, names: [&str; N]) -> (Value, [Vec<f32>; N]) {
    let summary = sandbox.run(&format!("run app.toml --output y.npz --json {flags}")).ok().json();
    (summary, names.map(|name| sandbox.load("y.npz", name).values()))
}

/// What [`PAIR`] gives as `double` and `age`. The slow task's tick at 10k ms sees a count of 10k + 1, and its result
/// appears one budget later.
fn expected(ticks: usize) -> [Vec<f32>; 2] {
    let result = |tick: usize| tick.checked_sub(4).map(|ms| ms / 10);
    let double = |tick| result(tick).map_or(-14.0, |last| (0..=last).map(|k| 20.0 * k as f32 + 2.0).sum());
    let age = |tick| result(tick).map_or(0.1, |last| ((tick - 10 * last) as f64 / 1e3) as f32);
    [(0..ticks).map(double).collect(), (0..ticks).map(age).collect()]
}

fn value(bundle: &Bundle, row: &[f32], output: &str) -> f32 {
    row[bundle.outputs().iter().find(|port| port.name() == output).unwrap().range()][0]
}

/// Steps the app on ones at each of these milliseconds, and gives one output of each step.
fn step(stepper: &mut Stepper, bundle: &Bundle, times: impl Iterator<Item = u64>, output: &str) -> Vec<f32> {
    let row = vec![1.0; bundle.input_len()];
    let step = |ms| {
        stepper.step(Duration::from_millis(ms), &row).unwrap();
        value(bundle, stepper.output(), output)
    };
    times.map(step).collect()
}

#[test]
fn tasks_that_feed_each_other_give_the_same_bits_at_any_pace_in_a_stepper_and_in_a_replay() {
    let sandbox = app(PAIR);
    ones(&sandbox, 200);
    for flags in ["--pace live", "--record flight --trace trace --store s"] {
        let (summary, found) = outputs(&sandbox, &format!("--input x.npz {flags}"), ["double", "age"]);
        assert_eq!(found, expected(200), "{flags}");
        assert_eq!(
            (&summary["tasks"][0]["name"], number(&summary["tasks"][0]["ticks"])),
            (&"slow".into(), 20)
        );
        [&summary, &summary["tasks"][0]].into_iter().for_each(assert_clean_ticks);
    }
    let (bundle, [double, _]) = (bundle(&sandbox), expected(200));
    let mut stepper = Stepper::new(&bundle).unwrap();
    for _episode in 0..2 {
        assert_eq!(step(&mut stepper, &bundle, 0..200, "double"), double);
        let state = bundle.state().iter().map(|port| stepper.state()[port.range()][0]);
        assert_eq!(state.collect::<Vec<_>>(), [200.0, double[199] / 2.0]);
        stepper.reset();
    }

    // A later run moves both files aside.
    outputs(&sandbox, "--input x.npz --record flight --ticks 3", []);
    let replayed = sandbox.run("replay app.toml flight.previous --output again.npz --json").ok().json();
    assert_eq!(sandbox.load("again.npz", "double").values(), double);
    assert_eq!(replayed["results_read"]["slow"], serde_json::json!({ "start": 0, "end": 19 }));
    assert_eq!([&replayed["tasks"]["slow"]["ticks"], &replayed["tasks"]["slow"]["differing_ticks"]], [20, 0]);
    sandbox.run("replay app.toml flight.task-slow").refused(&["main task's"]);
    sandbox.write("other.toml", PAIR.replace("x = 'count.y'", "x = 'x'"));
    sandbox.run("replay other.toml flight.previous").refused(&["main/count.y", "main/x"]);
    std::fs::remove_file(sandbox.path("flight.task-slow.previous")).unwrap();
    sandbox.run("replay app.toml flight.previous").exits(0, &["\"slow\" is not replayed"]);

    let report = sandbox.run("trace report trace --json").ok().json();
    assert_eq!((&report["tasks"][0]["name"], number(&report["tasks"][0]["ticks"])), (&"slow".into(), 20));
    assert!(report["tasks"][0]["sensor_to_output_ns"]["max"].is_u64());
}

#[test]
fn tracing_pages_of_results_costs_the_main_task_no_page_fault() {
    let sandbox = app(&PAIR.replace("rate_hz = 100\nbudget = '4ms'", "rate_hz = 1000"));
    ones(&sandbox, 600);
    let (summary, []) = outputs(&sandbox, "--input x.npz --trace trace", []);
    assert_eq!(summary["tasks"][0]["ticks"], 600);
    assert_clean_ticks(&summary);
}

#[test]
fn a_run_that_stops_anywhere_resumes_bit_for_bit() {
    let sandbox = app(PAIR);
    let (bundle, [double, _]) = (bundle(&sandbox), expected(60));
    // Before the first result, with one on its way, and with a slow tick due at the last tick and at the next.
    let (mut run, mut stepped, mut start) = (Vec::new(), Vec::new(), 0);
    for end in [2, 12, 21, 30, 37, 60] {
        ones(&sandbox, end - start);
        let (_, [part]) = outputs(&sandbox, "--input x.npz --store s", ["double"]);
        run.extend(part);
        let mut stepper = Stepper::with_store(&bundle, sandbox.path("own"), OnMismatch::Refuse).unwrap();
        stepped.extend(step(&mut stepper, &bundle, start as u64..end as u64, "double"));
        start = end;
    }
    assert_eq!([run, stepped], [double.clone(), double]);
}

#[test]
fn recordings_at_two_rates_are_joined_by_time_and_a_task_that_stops_gives_its_safe_values() {
    let sandbox = app(SAMPLED);
    let table = |column: &str, times: &mut dyn Iterator<Item = u64>| {
        let rows: String = times.map(|ms| format!("{},1\n", 1_700_000_000_000 + ms)).collect();
        sandbox.write(&format!("{column}.csv"), format!("time_ms,{column}\n{rows}"));
    };
    table("x", &mut (0..200));
    // Twice the task's rate, from 5 ms to 95.
    table("z", &mut (5..100).step_by(10));
    let total = |tick: usize| if (25..=135).contains(&tick) { ((tick - 5) / 20).min(5) as f32 } else { -7.0 };
    let wanted: Vec<_> = (0..200).map(total).collect();
    for pace in ["max", "live"] {
        let (summary, [found]) =
            outputs(&sandbox, &format!("--input x.csv --input z.csv --pace {pace}"), ["total"]);
        assert_eq!(found, wanted, "{pace}");
        assert_eq!([&summary["rejected_ticks"], &summary["tasks"][0]["stalls"]], [0, 1]);
    }

    assert!(!sandbox.run("run app.toml --input x.csv --input z.csv").ok().stderr.contains("still one tick"));

    let bundle = bundle(&sandbox);
    let (mut stepper, row) = (Stepper::new(&bundle).unwrap(), vec![1.0; bundle.input_len()]);
    stepper.sample_apart("slow").unwrap();
    let mut found = Vec::new();
    for ms in 0..200 {
        if ms < 100 && ms % 10 == 5 {
            stepper.sample("slow", Duration::from_millis(ms), &row).unwrap();
        }
        found.extend(step(&mut stepper, &bundle, ms..ms + 1, "total"));
    }
    assert_eq!(found, wanted);
    assert!(stepper.sample("main", Duration::ZERO, &row).is_err());

    sandbox.write("app.toml", format!("{SAMPLED}on_stale = 'keep'"));
    assert_eq!(outputs(&sandbox, "--input x.csv --input z.csv", ["total"]).1[0][199], 5.0);
    sandbox.write("app.toml", format!("{SAMPLED}on_stale = 'stop'"));
    sandbox.run("run app.toml --input x.csv --input z.csv").refused(&["task `slow` is over 50.00 ms old"]);
    table("z", &mut (7_200_000..7_200_100).step_by(20));
    sandbox.run("run app.toml --input x.csv --input z.csv").refused(&["another clock"]);
}

#[test]
fn a_bad_result_is_its_own_tasks_fault() {
    let sandbox = app(&format!("{SAMPLED}fault = {{ escalate = {{ after = 2, action = 'stop' }} }}"));
    let z: Vec<f32> = (0..100).map(|ms| if ms < 40 { 1.0 } else { 5000.0 }).collect();
    sandbox
        .save("x.npz", &[("x", Array::f32(&[100, 1, 1], &[1.0; 100])), ("z", Array::f32(&[100, 1, 1], &z))]);
    sandbox.run("run app.toml --input x.npz").refused(&["task `slow`", "out of range"]);
}

#[test]
fn a_slow_ramp_starts_again_whenever_the_actuators_have_had_its_safe_value() {
    let sandbox = app("
        tick = { rate_hz = 1000 }
        input = { x = { shape = [1] }, z = { shape = [1] } }
        stage.goal = { kind = 'scale', from = 'z', multiply = 100 }
        stage.ramp = { kind = 'rate_limit', from = 'goal', per_tick = 1 }
        output = { ramp = { safe = 5 }, x = { from = 'x' } }
        task.slow = { rate_hz = 100, inputs = ['z'], runs = ['goal', 'ramp'], stale_after = '30ms' }");
    let bundle = bundle(&sandbox);
    let (mut stepper, row) = (Stepper::new(&bundle).unwrap(), vec![1.0; bundle.input_len()]);
    stepper.drive_actuators(Duration::from_millis(50)).unwrap();
    let mut commands = Vec::new();
    for ms in 0..600 {
        // First the slow task has no samples for a while, and then the main one.
        if ms % 10 == 0 && !(100..200).contains(&ms) {
            stepper.sample("slow", Duration::from_millis(ms), &row).unwrap();
        }
        match (300..400).contains(&ms) {
            true => commands.push(5.0),
            false => commands.extend(step(&mut stepper, &bundle, ms..ms + 1, "ramp")),
        }
    }
    assert!(commands.windows(2).all(|pair| pair[1] <= pair[0] + 1.0), "{commands:?}");
    assert_eq!([99, 150, 299, 400, 599].map(|ms| commands[ms]), [14.0, 5.0, 14.0, 5.0, 24.0]);
}

/// A live sensor of ones.
struct Ones(u64);

impl Sensor for Ones {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        std::thread::sleep(Duration::from_millis(1));
        input.fill(1.0);
        self.0 += 1;
        Ok(Some(Duration::from_millis(self.0)))
    }

    fn is_live(&self) -> bool {
        true
    }
}

#[derive(Clone, Default)]
struct Latest(Arc<Mutex<Vec<f32>>>);

impl Sink for Latest {
    fn write(&mut self, _: &Step, output: &[f32]) -> io::Result<()> {
        output.clone_into(&mut self.0.lock().unwrap());
        Ok(())
    }
}

#[test]
fn a_live_main_task_never_waits_for_a_task_that_hangs() {
    static HANGS: AtomicBool = AtomicBool::new(false);
    let sandbox = app(PAIR);
    let (bundle, latest) = (bundle(&sandbox), Latest::default());
    let mut options = Options::default();
    (options.record, options.store) = (Some(sandbox.path("flight")), Some(sandbox.path("s")));
    options.control = Some(sandbox.path("socket"));
    let mut runner = Runner::new(&bundle, &options).unwrap();
    runner.set_task_probe(1, |_| {
        while HANGS.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    let (handle, mut sink) = (runner.handle(), latest.clone());
    let run = std::thread::spawn(move || runner.run(Ones(0), &mut sink));
    let reach = |is_wanted: fn(f32) -> bool| {
        let row = || Some(latest.0.lock().unwrap().clone()).filter(|row| !row.is_empty());
        eventually(|| row().filter(|row| is_wanted(value(&bundle, row, "double"))))
    };
    reach(|double| double > 0.0);
    HANGS.store(true, Ordering::Relaxed);
    assert_eq!(value(&bundle, &reach(|double| double == -14.0), "age"), 0.1);
    let ticks = handle.ticks();
    eventually(|| (handle.ticks() > ticks + 20).then_some(()));
    let trouble = || handle.store_report().unwrap().trouble;
    eventually(|| trouble().filter(|trouble| trouble.contains("for a task to end its tick")));
    let ctl = |command: &str| sandbox.run(&format!("ctl --control socket {command}"));
    ctl("reset").refused(&["task `slow` is stuck in a tick"]);
    let status = ctl("status --json").ok().json();
    assert!(status["hung_tasks"][0] == "slow" && status["ticks"].as_u64() > Some(ticks), "{status}");
    HANGS.store(false, Ordering::Relaxed);
    reach(|double| double > 0.0);
    assert!(ctl("status --json").ok().json()["tasks"]["slow"]["ticks"].is_u64());
    eventually(|| trouble().is_none().then_some(()));
    handle.stop();
    let outcome = run.join().unwrap();
    // The probe arms the guards, which may hold its own sleep against it.
    let summary = outcome.as_ref().unwrap_or_else(|error| error.summary().unwrap());
    let slow = summary.tasks[0].task.as_ref().unwrap();
    assert!(slow.stalls > 0 && slow.sample_to_output_ns.is_some() && summary.rejected_ticks == 0);
    assert_eq!([summary.allocations, summary.tasks[0].allocations], [Some(0); 2]);
    assert!(sandbox.run("replay app.toml flight").ok().stdout.contains("bit for bit"));
}

#[test]
fn a_stop_takes_effect_while_a_task_hangs_and_is_saved_when_that_ends() {
    static HANGS: AtomicBool = AtomicBool::new(false);
    let commanded = PAIR.replace("'count.y' }\noutput.double", "'count.y', safe = -1 }\noutput.double");
    let sandbox = app(&format!("{commanded}[mode]\narming = 'automatic'\nramp_in = '0s'\n"));
    let (bundle, latest) = (bundle(&sandbox), Latest::default());
    let mut options = Options::default();
    (options.store, options.control) = (Some(sandbox.path("s")), Some(sandbox.path("socket")));
    let mut runner = Runner::new(&bundle, &options).unwrap();
    runner.set_task_probe(1, |_| {
        while HANGS.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    let (handle, mut sink) = (runner.handle(), latest.clone());
    let run = std::thread::spawn(move || runner.run(Ones(0), &mut sink));
    let reach = |name, is_wanted: fn(f32) -> bool| {
        let row = || Some(latest.0.lock().unwrap().clone()).filter(|row| !row.is_empty());
        eventually(|| row().filter(|row| is_wanted(value(&bundle, row, name))));
    };
    reach("double", |double| double > 0.0);
    HANGS.store(true, Ordering::Relaxed);
    eventually(|| handle.store_report().unwrap().trouble);
    reach("count", |count| count > 0.0);
    std::thread::scope(|scope| {
        let stop = scope.spawn(|| sandbox.run("ctl --control socket stop"));
        eventually(|| handle.mode_report().filter(|report| report.mode == Mode::Stopped));
        reach("count", |count| count == -1.0);
        HANGS.store(false, Ordering::Relaxed);
        stop.join().unwrap().ok();
    });
    sandbox.write("died", sandbox.read("s"));
    let resumed = Stepper::with_store(&bundle, sandbox.path("died"), OnMismatch::Refuse).unwrap();
    assert_eq!(resumed.mode_report().unwrap().to_string(), "stopped (by request)");
    handle.stop();
    // The probe arms the guards, which may hold its own sleep against it.
    _ = run.join().unwrap();
}

#[test]
fn a_checkpoint_never_holds_a_result_without_the_tick_that_gave_it() {
    // Each task counts its ticks, and keeps the latest count that it has read of the next.
    let task = |name: &str, next: &str| {
        format!(
            "model.{name} = {{ file = 'sum.onnx', state = {{ h_in = 'h_out' }}, feed = {{ x = 'one_{name}' }} }}
            stage.one_{name} = {{ kind = 'scale', from = 'seen_{name}', multiply = 0, add = 1 }}
            stage.seen_{name} = {{ kind = 'previous', from = '{next}.y', shape = [1, 1] }}\n"
        )
    };
    let settings = "
        tick = { rate_hz = 2000 }
        task.b = { rate_hz = 1000, runs = ['b', 'one_b', 'seen_b'], safe = { 'b.y' = 0 } }
        task.c = { rate_hz = 40, runs = ['c', 'one_c', 'seen_c'], safe = { 'c.y' = 0 } }
        output.a = { from = 'a.y' }";
    let sandbox = app(&[task("a", "b"), task("b", "c"), task("c", "a"), settings.into()].concat());
    let bundle = bundle(&sandbox);
    let mut options = Options::default();
    (options.store, options.control) = (Some(sandbox.path("s")), Some(sandbox.path("socket")));
    let runner = Runner::new(&bundle, &options).unwrap();
    let handle = runner.handle();
    let run = std::thread::spawn(move || runner.run(Ones(0), &mut ()));
    eventually(|| (handle.ticks() > 100).then_some(()));
    (0..4).for_each(|name| _ = sandbox.run(&format!("ctl --control socket snapshot save n{name}")).ok());
    handle.stop();
    run.join().unwrap().unwrap();
    for snapshot in ["--snapshot n0", "--snapshot n1", "--snapshot n2", "--snapshot n3", ""] {
        sandbox.run(&format!("state export s state.npz {snapshot}")).ok();
        let stored = |name: String| sandbox.load("state.npz", &name).values()[0];
        for (reader, giver) in [("a", "b"), ("b", "c"), ("c", "a")] {
            assert!(
                stored(format!("seen_{reader}")) <= stored(format!("{giver}.h_in")),
                "{snapshot}: {reader}"
            );
        }
    }
}

#[test]
fn commands_reach_the_task_that_they_are_about() {
    let sandbox = app("
        tick = { rate_hz = 500 }
        input.x = { shape = [1, 1] }
        stage.key = { kind = 'join', from = ['x', 'x'] }
        stage.near = { kind = 'recall', from = 'x', capacity = 4 }
        stage.far = { kind = 'recall', from = 'key', capacity = 4 }
        output = { near = {}, far = { safe = -1 } }
        task.slow = { rate_hz = 100, runs = ['key', 'far'] }");
    ones(&sandbox, 100_000);
    let line = "run app.toml --input x.npz --store s --record flight --json";
    let mut run = Running::start(sandbox.command(&format!("{line} --pace live")));
    run.reach(&sandbox, "--store s", 1);
    for (stage, label) in [("far", 3), ("near", 8), ("far", 4)] {
        sandbox.run(&format!("ctl --store s teach {label} --stage {stage}")).ok();
    }
    let status = eventually(|| {
        let status = sandbox.run("ctl --store s status --json").ok().json();
        (status["recognised"][1]["label"] == 4).then_some(status)
    });
    assert!(status["recognised"][1]["stage"] == "far" && number(&status["tasks"]["slow"]["ticks"]) > 0);
    // It is killed, so only what `teach` made durable is left.
    drop(run);
    sandbox.run("replay app.toml flight").ok();
    let last = |name| *outputs(&sandbox, "--input x.npz --store s --ticks 50", [name]).1[0].last().unwrap();
    assert_eq!(["near", "far"].map(last), [8.0, 4.0]);

    let mut run = Running::start(sandbox.command(&format!("{line} --pace live")));
    run.reach(&sandbox, "--store s", 20);
    sandbox.run("memory forget s --stage far --label 4").ok();
    sandbox.run("ctl --store s reset").ok();
    run.end(libc::SIGTERM).ok();
    assert!(!sandbox.path("flight.task-slow.previous").exists());
    assert_eq!(["near", "far"].map(last), [8.0, -1.0]);
}

#[test]
fn tasks_with_too_few_cores_share_and_say_so() {
    let sandbox = app(PAIR);
    ones(&sandbox, 30);
    let first = sandbox.run("run app.toml --input x.npz --json").ok().json();
    let cpu = &first["guarantees"]["cpu"];
    sandbox.write("app.toml", format!("{PAIR}cpu = {cpu}"));
    let run = sandbox.run(&format!("run app.toml --input x.npz --pace live --cpu {cpu} --json"));
    let summary = run.exits(0, &[&format!("task `slow` shares CPU {cpu} with task `main`")]).json();
    let [main, slow] = [&summary, &summary["tasks"][0]].map(|task| task["guarantees"]["priority"].as_u64());
    assert!(slow < main || (slow, main) == (None, None));
}

#[test]
fn inspect_bench_and_check_show_each_task() {
    let sandbox = app(PAIR);
    let tasks = &sandbox.run("inspect app.toml --json").ok().json()["tasks"];
    assert_eq!([&tasks[0]["reads"][0], &tasks[1]["reads"][0]], ["slow/total.y", "main/count.y"]);
    let bench = sandbox.run("bench app.toml --seconds 0.1 --json").ok().json();
    assert!(bench["tasks"][0]["name"] == "slow" && number(&bench["tasks"][0]["back_to_back"]["ticks"]) > 0);
    sandbox.write("app.toml", PAIR.replace("'4ms'", "'1ns'"));
    let check =
        sandbox.run("check app.toml --seconds 0.3 --budget 1s --json").exits(3, &["task `slow`", "missed"]);
    assert!(number(&check.json()["tasks"][0]["deadline_misses"]) > 0);
}

#[test]
fn mistakes_are_shown_with_their_remedies() {
    let sensor = "\n[sensor.both]\nkind = 'udp'\nport = 9000";
    let cases: [(String, &[&str]); 12] = [
        (PAIR.replace("safe = { 'total.y' = -7 }", ""), &["never waits", "safe = { \"total.y\" = 0 }"]),
        (PAIR.replace("'total.y' = -7", "'total.y' = 0, 'x' = 1"), &["no other task reads `x`"]),
        (PAIR.replace("['total']", "['totl']"), &["`totl`", "`total`"]),
        (PAIR.replace("['total']", "['total', 'total']"), &["listed twice"]),
        (PAIR.replace("rate_hz = 100\n", "rate_hz = 2000\n"), &["faster than the main task"]),
        (PAIR.replace("rate_hz = 100\n", ""), &["task `slow` has no rate"]),
        (PAIR.replace("tick = { rate_hz = 1000 }", ""), &["the main task has no rate"]),
        (PAIR.replace("budget", "bugdet"), &["unknown key `bugdet`", "`runs`"]),
        (PAIR.replace("task.slow", "task.main"), &["fastest task"]),
        (PAIR.replace("slow.age", "main.age"), &["for tasks other than `main`"]),
        (format!("{SAMPLED}safe = {{ 'total.y' = 1 }}"), &["two safe values"]),
        (format!("{SAMPLED}{sensor}"), &["a sensor feeds one task"]),
    ];
    for (manifest, words) in cases {
        app(&manifest).run("inspect app.toml").refused(words);
    }
    let sandbox = app(SAMPLED);
    let error =
        Runner::new(&bundle(&sandbox), &Options::default()).unwrap().run(Ones(0), &mut ()).unwrap_err();
    assert!(error.to_string().contains("needs a sensor of its own"));
}
