//! The spellings, streams and exit statuses that scripts depend on.

use std::io::{BufRead, BufReader};

use serde_json::json;
use tickwell_tests::npz::{self, Array};
use tickwell_tests::onnx::Graph;
use tickwell_tests::{Outcome, Sandbox};

use crate::{SUMS, summing, y_of};

#[test]
fn a_run_gives_outputs_and_one_json_object() {
    let sandbox = summing();
    let summary = sandbox.run("run sum.onnx --input x.npz --output y.npz --pace max --json").ok().json();
    let arrays = npz::decode(&sandbox.read("y.npz"));
    assert_eq!(arrays, [("y".into(), Array::f32(&[3, 1, 2], &SUMS))].into());
    for (key, value) in
        [("ticks", 3), ("first_tick", 0), ("rejected_ticks", 0), ("deadline_misses", 0), ("allocations", 0)]
    {
        assert_eq!(summary[key], value, "{key}");
    }
    assert!(summary["page_faults"].is_u64());
    assert!(["avx512", "avx2", "sse", "neon", "scalar"].contains(&summary["simd"].as_str().unwrap()));
    assert!(["p50", "p99", "p999", "max"].map(|key| summary["step_ns"][key].as_u64().unwrap()).is_sorted());
    assert_eq!(summary.get("store"), Some(&json!(null)));
}

#[test]
fn a_run_starts_at_the_top_of_its_file_with_the_stored_state() {
    let sandbox = summing();
    assert_eq!(y_of(&sandbox, "sum.onnx --input x.npz --store s --ticks 2"), SUMS[..4]);
    let summary =
        sandbox.run("run sum.onnx --input x.npz --output y.npz --store s --ticks 9 --json").ok().json();
    assert_eq!(sandbox.load("y.npz", "y").values(), [4., 40., 6., 60., 9., 90.]);
    assert_eq!([&summary["ticks"], &summary["first_tick"], &summary["store"]["durable_tick"]], [3, 2, 5]);
    assert!(summary["store"]["backend"].is_string() && summary["store"]["bytes_written"].as_u64() > Some(0));
}

#[test]
fn a_rejected_tick_repeats_the_last_good_row() {
    let sandbox = summing();
    sandbox.save("nan.npz", &[("x", Array::f32(&[3, 2], &[1., 10., f32::NAN, 0., 2., 20.]))]);
    let summary = sandbox.run("run sum.onnx --input nan.npz --output y.npz --json").ok().json();
    assert_eq!(sandbox.load("y.npz", "y").values(), [1., 10., 1., 10., 3., 30.]);
    assert_eq!(summary["rejected_ticks"], 1);
}

#[test]
fn live_pace_needs_a_rate_and_gives_the_same_rows() {
    let sandbox = summing();
    sandbox.run("run sum.onnx --input x.npz --pace live").refused(&["--rate HZ"]);
    assert_eq!(y_of(&sandbox, "sum.onnx --input x.npz --pace live --rate 500"), SUMS);
}

#[test]
fn zero_ticks_give_empty_arrays() {
    let sandbox = summing();
    sandbox.run("run sum.onnx --input x.npz --output y.npz --ticks 0").ok();
    assert_eq!(sandbox.load("y.npz", "y").shape, [0, 1, 2]);
}

#[test]
fn an_app_without_inputs_runs_without_a_file() {
    let sandbox = Sandbox::new();
    let counter = (Graph::default().input("n", &[1]).weights("one", &[1], &[1.]))
        .node("Add", &["n", "one"], &["n_next"])
        .node("Neg", &["n"], &["y"]);
    sandbox.write("count.onnx", counter.output("y", &[1]).output("n_next", &[1]).bytes());
    assert_eq!(y_of(&sandbox, "count.onnx --pace max --ticks 3"), [0., -1., -2.]);
}

#[test]
fn wrong_usage_exits_with_2() {
    let sandbox = summing();
    sandbox.run("").exits(2, &["Usage"]);
    sandbox.run("compile sum.onnx").exits(2, &["--output"]);
    for flags in [
        "--pace fast",
        "--ticks -1",
        "--state h_in",
        "--state h_in=a --state h_in=b",
        "--shape x=1x0",
        "--shape x=two",
        "--const x=one",
        "--precision f8",
        "--rate 0",
        "--rate nan",
        "--store-interval 5",
        "--on-mismatch maybe",
        "--no-such-flag",
    ] {
        assert_eq!(sandbox.run(&format!("run sum.onnx --input x.npz {flags}")).exits(2, &[]).stdout, "");
    }
}

#[test]
fn the_demo_needs_no_files_and_says_that_it_resumed() {
    let sandbox = Sandbox::new();
    let first = sandbox.run("demo --ticks 200").exits(0, &["cold start", ".local/state/tickwell"]);
    assert!(first.stdout.contains("p99") && first.stdout.contains("inclination error"), "{}", first.stdout);
    let second = sandbox.run("demo --pace max --json").exits(0, &["resumed at tick 200"]).json();
    assert_eq!([&second["first_tick"], &second["ticks"]], [200, 5000]);
    assert!(second["inclination_error_degrees"]["rms"].as_f64().unwrap() < 3.0, "{second}");
}

#[test]
fn the_demo_is_a_target_like_any_other() {
    let sandbox = Sandbox::new();
    sandbox.run("compile demo -o demo.bundle").ok();
    for (target, output) in [("demo", "a.npz"), ("demo.bundle", "b.npz")] {
        sandbox.run(&format!("run {target} --pace max --ticks 50 --output {output}")).ok();
    }
    assert_eq!(sandbox.read("a.npz"), sandbox.read("b.npz"));

    let rows = |row: &[f32]| Array::f32(&[20, row.len()], &row.repeat(20));
    sandbox.save(
        "level.npz",
        &[("accel", rows(&[0., 0., 9.81])), ("gyro", rows(&[0.; 3])), ("dt", rows(&[0.01]))],
    );
    for command in ["demo", "run demo"] {
        let summary = sandbox.run(&format!("{command} --input level.npz --output q.npz --json")).ok().json();
        assert_eq!((&summary["ticks"], &summary["store"]), (&json!(20), &json!(null)));
        assert!(sandbox.load("q.npz", "orientation").values().chunks(4).all(|q| q[0].abs() > 0.999));
    }
}

#[test]
fn a_signal_saves_the_state_keeps_the_output_and_prints_the_summary() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let sandbox = Sandbox::new();
        let line = "run demo --ticks 600000 --store s --output q.npz --json";
        let mut child = sandbox.command(line).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        assert!(lines.any(|line| line.starts_with("progress: ") && line.contains("of 600000 ticks")));
        // SAFETY: `kill` touches no memory, and the child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
        let summary = Outcome::from(child.wait_with_output().unwrap()).ok().json();
        let ticks = summary["ticks"].as_u64().unwrap();
        assert!((1..600_000).contains(&ticks));
        assert_eq!(sandbox.load("q.npz", "orientation").shape[0] as u64, ticks);
        assert_eq!(sandbox.run("demo --store s --ticks 1 --json").ok().json()["first_tick"], ticks);
    }
}

#[test]
fn closed_pipes_are_no_failure_and_a_full_one_is() {
    let sandbox = summing();
    for line in ["inspect sum.onnx", "run sum.onnx --input x.npz --json", "compile sum.onnx -o b", "--help"] {
        let (_, writer) = std::io::pipe().unwrap();
        let status =
            sandbox.command(line).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(0), "{line}");
    }
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = sandbox.command("inspect sum.onnx --json").stdout(full).output().unwrap();
    Outcome::from(output).refused(&["standard output"]);
}

#[test]
fn inspect_shows_ports_and_memory() {
    let sandbox = summing();
    let report = sandbox.run("inspect sum.onnx --rate 250 --json").ok().json();
    assert_eq!(report["inputs"], json!([{"name": "x", "dtype": "f32", "shape": [1, 2]}]));
    assert_eq!(report["outputs"], json!([{"name": "y", "dtype": "f32", "shape": [1, 2]}]));
    assert_eq!(
        report["state"],
        json!([{"name": "h_in", "dtype": "f32", "shape": [1, 2], "fed_by": "h_out"}])
    );
    assert_eq!([&report["memory"]["state_bytes"], &report["period_ns"]], [8, 4_000_000]);
    let text = sandbox.run("inspect sum.onnx --rate 250").ok().stdout;
    assert!(
        ["250 Hz", "1x2", "fed by h_out", "8 B of state"].iter().all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
fn json_carries_every_warning_that_was_printed() {
    let sandbox = summing();
    sandbox.write("in/latin.txt", b"caf\xe9");
    sandbox.run("run sum.onnx --input x.npz --trace t").ok();
    let trace = sandbox.read("t");
    sandbox.write("cut", &trace[..trace.len() - 10]);
    for line in
        ["run sum.onnx --input x.npz --store-interval 1s", "fs --fs v import in /in", "trace report cut"]
    {
        let outcome = sandbox.run(&format!("{line} --json")).ok();
        let printed: Vec<_> =
            outcome.stderr.lines().filter_map(|line| line.strip_prefix("warning: ")).collect();
        assert!(!printed.is_empty(), "{line}");
        assert_eq!(outcome.json()["warnings"], json!(printed), "{line}");
    }
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let sandbox = summing();
    let name = "a\u{1b}[2J\u{9b}";
    sandbox.write(&format!("{name}.onnx"), sandbox.read("sum.onnx"));
    for line in [format!("inspect {name}.onnx"), format!("run {name}"), format!("state show {name}")] {
        let Outcome { stdout, stderr, .. } = sandbox.run(&line);
        let shown = stdout + &stderr;
        assert!(shown.contains("[2J") && !shown.contains(['\u{1b}', '\u{9b}']), "{shown:?}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let sandbox = Sandbox::new();
    let script = sandbox.run("completions bash").ok().stdout;
    let complete =
        "COMP_WORDS=(tickwell check --bud); COMP_CWORD=2; _tickwell tickwell --bud check; echo $COMPREPLY";
    sandbox.write("try", format!("{script}\n{complete}"));
    let completed = std::process::Command::new("bash").arg(sandbox.path("try")).output().unwrap();
    assert_eq!(Outcome::from(completed).ok().stdout, "--budget\n");
}

#[test]
fn the_compiler_is_not_resident_while_an_app_ticks() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.command("demo --ticks 600000 --store s").spawn().unwrap();
    tickwell_tests::eventually(|| {
        let status = sandbox.run("ctl --store s status --json");
        (status.status == Some(0) && status.json()["tick"].as_u64() > Some(0)).then_some(())
    });
    let status = std::fs::read_to_string(format!("/proc/{}/status", run.id())).unwrap();
    _ = (run.kill(), run.wait());
    let kib = |key: &str| -> u64 {
        let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        line.trim().trim_end_matches(" kB").parse().unwrap()
    };
    assert!(kib("RssFile:") < kib("VmExe:") / 2, "{status}");
}
