//! The flight recorder, and replays of it.

use tickwell_runtime::replay;
use tickwell_runtime::{Bundle, Sink, Step};
use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::{ANY, Graph};

use crate::support::{NAN, Running, assert_clean_ticks, eventually, number, save_inputs, summing, sums};

const REWIND: &str = "[fault]\naction = 'rewind'\nrewind_ticks = 2\n";
/// The sum under [`REWIND`], on 1, 2, 4, NaN, 8, 16, 32, NaN, 64, 128, in two segments.
const VERSION_1: &[u8] = include_bytes!("flight-v1.rec");
const VERSION_1_OUTPUTS: [f32; 10] = [1.0, 3.0, 7.0, 7.0, 9.0, 25.0, 57.0, 57.0, 73.0, 201.0];

#[test]
fn a_bounded_record_replays_its_newest_ticks_faults_included() {
    let (sandbox, mut random) = (summing(REWIND), fastrand::Rng::with_seed(3));
    let inputs: Vec<f32> = (0..5000).map(|_| if random.u8(..4) == 0 { NAN } else { random.f32() }).collect();
    let (outputs, summary) = sums(&sandbox, &inputs, "--record flight --record-limit 20kB");
    assert_eq!(summary["dropped_records"], 0);
    assert_clean_ticks(&summary);
    assert!(sandbox.read("flight").len() <= 20_000);
    let replayed = sandbox.run("replay app.toml flight --output again.npz --json").ok().json();
    assert_eq!(replayed["warnings"], serde_json::json!([]));
    assert!((350..460).contains(&number(&replayed["ticks"])), "{replayed}");
    assert_eq!(sandbox.load("again.npz", "y").values(), outputs[number(&replayed["first_tick"]) as usize..]);
}

#[test]
fn a_resumed_demo_replays_without_its_store() {
    let sandbox = Sandbox::new();
    sandbox.run("demo --pace max --ticks 300 --store s").ok();
    sandbox.run("demo --pace max --ticks 200 --store s --record flight --output y.npz").ok();
    assert_eq!(sandbox.run("replay demo flight --output again.npz --json").ok().json()["first_tick"], 300);
    assert_eq!(sandbox.load("again.npz", "orientation"), sandbox.load("y.npz", "orientation"));
}

#[test]
fn a_replay_names_the_first_tick_that_differs() {
    let sandbox = summing("");
    sums(&sandbox, &[1.0, 2.0, 3.0, -1.0, 1.0], "--record flight");
    let rectified = (Graph::default().input("x", &[1, 1]).input("h_in", &[1, 1]))
        .node("Relu", &["x"], &["positive"])
        .node("Add", &["positive", "h_in"], &["h_out"])
        .node("Identity", &["h_out"], &["y"]);
    sandbox.write("sum.onnx", rectified.output("y", &[1, 1]).output("h_out", &[1, 1]).bytes());
    sandbox.run("replay app.toml flight").refused(&["another model", "first differ at tick 3", "2 of 5"]);
    sandbox.run("replay demo flight").refused(&["x"]);
}

#[test]
fn a_record_gives_a_bare_model_its_shapes() {
    let sandbox = Sandbox::new();
    let graph = Graph::default().input("x", &[ANY]).node("Neg", &["x"], &["y"]).output("y", &[ANY]);
    sandbox.write("m.onnx", graph.bytes());
    sandbox.save("x.npz", &[("x", Array::f32(&[1, 3], &[1.0, 2.0, 3.0]))]);
    sandbox.run("run m.onnx --input x.npz --record flight").ok();
    assert_eq!(sandbox.run("replay m.onnx flight --json").ok().json()["ticks"], 1);
}

#[test]
fn a_killed_run_leaves_a_record_that_a_restart_keeps() {
    let sandbox = Sandbox::new();
    let run = Running::start(sandbox.command("demo --ticks 600000 --control socket --record flight"));
    eventually(|| sandbox.path("flight").metadata().ok().filter(|file| file.len() > 20_000));
    sandbox.run("demo --ticks 1 --store other --record flight").refused(&["in use"]);
    sandbox.run("demo --ticks 1 --store other --output flight").refused(&["in use"]);
    run.end(libc::SIGKILL);
    sandbox
        .run("demo --ticks 1 --control socket --record flight --store flight.previous")
        .refused(&["also uses"]);
    for ticks in [0, 0, 1] {
        sandbox.run(&format!("demo --ticks {ticks} --control socket --record flight")).ok();
    }
    let replayed = sandbox.run("replay demo flight.previous --json").exits(0, &["breaks off"]).json();
    assert!(number(&replayed["ticks"]) > 100 && replayed["complete"] == true);
    for _ in 0..3 {
        sandbox.run("demo --ticks 1 --control socket --record flight").ok();
    }
    assert_eq!(sandbox.run("replay demo flight.crash --json").json()["ticks"], replayed["ticks"]);
}

#[test]
fn a_run_that_fails_keeps_its_record_and_trace_through_restarts() {
    let sandbox = summing("[fault]\naction = 'stop'");
    let line = "run app.toml --input x.npz --record flight --trace trace";
    save_inputs(&sandbox, &[1.0, 2.0, NAN]);
    sandbox.run(line).refused(&["stopped the run"]);
    save_inputs(&sandbox, &[1.0]);
    (0..3).for_each(|_| _ = sandbox.run(line).ok());
    assert_eq!(sandbox.run("replay app.toml flight.crash --json").ok().json()["ticks"], 3);
    assert_eq!(sandbox.run("trace report trace.crash --json").ok().json()["ticks"], 3);
    assert!(!sandbox.path("flight.crash.2").exists() && !sandbox.path("trace.crash.2").exists());
}

#[test]
fn other_files_and_small_limits_are_refused() {
    let sandbox = summing("");
    save_inputs(&sandbox, &[1.0]);
    sandbox.write("notes", "precious");
    sandbox.run("run app.toml --input x.npz --record notes").refused(&["not be overwritten"]);
    assert_eq!(sandbox.read("notes"), b"precious");
    sandbox
        .run("run app.toml --input x.npz --record flight --record-limit 100B")
        .refused(&["--record-limit"]);
    sandbox.run("replay app.toml notes").refused(&["not a flight record"]);
    sandbox.write("later", [&VERSION_1[..8], &[3], &VERSION_1[9..]].concat());
    sandbox.run("replay app.toml later").refused(&["version 3"]);
}

#[test]
fn version_1_replays() {
    let sandbox = summing(REWIND);
    sandbox.write("flight", VERSION_1);
    sandbox.run("replay app.toml flight --output y.npz").ok();
    assert_eq!(sandbox.load("y.npz", "y").values(), VERSION_1_OUTPUTS);
}

struct Expecting;

impl Sink for Expecting {
    fn write(&mut self, step: &Step, output: &[f32]) -> std::io::Result<()> {
        assert_eq!(output[0], VERSION_1_OUTPUTS[step.tick as usize]);
        Ok(())
    }
}

#[test]
fn damage_anywhere_is_reported_and_never_replayed() {
    let sandbox = summing(REWIND);
    sandbox.run("compile app.toml -o app.bundle").ok();
    let bundle = Bundle::open(sandbox.path("app.bundle")).unwrap();
    let play = |bytes: &[u8]| {
        sandbox.write("flight", bytes);
        replay(&bundle, &sandbox.path("flight"), &mut Expecting)
    };
    let whole = play(VERSION_1).unwrap();
    for at in 0..VERSION_1.len() {
        let mut flipped = VERSION_1.to_vec();
        flipped[at] ^= 1 << (at % 8);
        let unnoticed = play(&flipped).is_ok_and(|found| found.complete && found.ticks < whole.ticks);
        assert!(!unnoticed, "byte {at}");
        assert!(play(&VERSION_1[..at]).into_iter().all(|cut_off| cut_off.complete), "byte {at}");
        for found in [play(&flipped), play(&VERSION_1[..at])].into_iter().flatten() {
            assert_eq!(found.first_difference, None, "byte {at}");
            assert!(found.ticks == whole.ticks || found.warnings.len() > whole.warnings.len(), "byte {at}");
        }
    }
}

#[test]
fn damage_in_the_middle_fails_the_replay() {
    let sandbox = summing("");
    for limit in ["64MiB", "20kB"] {
        sums(&sandbox, &[1.0; 2000], &format!("--record flight --record-limit {limit}"));
        let mut bytes = sandbox.read("flight");
        bytes[8000..9000].fill(0);
        sandbox.write("damaged", bytes);
        assert_eq!(sandbox.run("replay app.toml flight --json").ok().json()["complete"], true);
        assert_eq!(
            sandbox.run("replay app.toml damaged --json").refused(&["damaged"]).json()["complete"],
            false
        );
    }
}

#[test]
fn a_replay_names_the_recorded_precision() {
    let sandbox = summing("");
    sums(&sandbox, &[1.0], "--record flight --precision f16");
    sandbox.run("replay app.toml flight").exits(0, &["--precision f16"]);
    let replayed = sandbox.run("replay app.toml flight --precision f16 --json").ok().json();
    assert_eq!(replayed["warnings"], serde_json::json!([]));
    assert_eq!(replayed["model_id"], sandbox.run("inspect app.toml --json").ok().json()["model_id"]);
}
