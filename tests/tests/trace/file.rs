//! The file that a run writes: what it holds, its bound, and what is left after a crash or damage.

use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use serde_json::{Value, json};
use tickwell_runtime::{Bundle, Options, Pace, Runner, Sensor};
use tickwell_tests::npz::Array;
use tickwell_tests::{Outcome, Sandbox};

use crate::support::{Running, forge, number, report, rows, tick_numbers, two_models};

fn with_inputs(settings: &str, inputs: &[f32]) -> Sandbox {
    let sandbox = two_models(settings);
    sandbox.save("x.npz", &[("x", Array::f32(&[inputs.len(), 1, 1], inputs))]);
    sandbox
}

fn keys(object: &Value) -> impl Iterator<Item = &String> {
    object.as_object().unwrap().keys()
}

#[test]
fn the_report_has_the_summary_and_its_ticks_add_up_to_it() {
    let mut inputs = [1.0; 400];
    inputs[7] = f32::NAN;
    let sandbox = with_inputs("tick = { rate_hz = 5000, budget = '3us' }", &inputs);
    sandbox.run("run app.toml --input x.npz --store s").ok();
    let summary =
        sandbox.run("run app.toml --input x.npz --store s --pace live --trace t --json").ok().json();
    let whole = report(&sandbox, "t");
    keys(&summary).for_each(|key| assert_eq!(whole[key], summary[key], "{key}"));
    assert_eq!(
        (&whole["complete"], &whole["kept_ticks"], &whole["caveats"]),
        (&json!(true), &json!(400), &json!([]))
    );
    let stages: Vec<_> = whole["stages"].as_array().unwrap().iter().map(|stage| &stage["name"]).collect();
    assert_eq!(json!(stages), json!(["input check", "first", "second", "commit"]));
    assert!(whole["store_flush_ns"].is_object() && whole["store_write_ns"].is_object());
    assert!(number(&whole["sensor_to_output_ns"]["max"]) >= number(&whole["latency_ns"]["max"]));
    assert_eq!(rows(&sandbox, "t")[7][11], "input_not_finite");

    // Without its last byte the file has no summary, so these come from the events alone.
    let bytes = sandbox.read("t");
    sandbox.write("cut", &bytes[..bytes.len() - 1]);
    let cut = report(&sandbox, "cut");
    for key in
        ["ticks", "first_tick", "rejected_ticks", "deadline_misses", "step_ns", "wake_ns", "overruns", "simd"]
    {
        assert_eq!(cut[key], summary[key], "{key}");
    }
    assert!(keys(&cut).eq(keys(&whole)) && cut["allocations"].is_null() && cut["complete"] == false);
}

#[test]
fn kernels_have_spans_of_their_own_on_request() {
    let sandbox = with_inputs("", &[1.0; 10]);
    sandbox.run("run app.toml --input x.npz --trace t --trace-kernels").ok();
    let kernels = report(&sandbox, "t")["kernels"].as_array().unwrap().clone();
    for stage in ["first", "second"] {
        assert!(
            kernels.iter().any(|kernel| kernel["stage"] == stage && kernel["nodes"][0] == "make_h_out"),
            "{kernels:?}"
        );
    }
    for row in rows(&sandbox, "t") {
        let spans: Vec<u64> = row[13..].iter().map(|cell| cell.parse().unwrap()).collect();
        assert_eq!((spans.len(), spans.iter().sum::<u64>().to_string()), (kernels.len() + 2, row[4].clone()));
    }
}

#[test]
fn a_trace_keeps_to_its_limit_and_still_counts_every_tick() {
    let sandbox = with_inputs("", &vec![0.0; 90_000]);
    let summary = sandbox.run("run app.toml --input x.npz --trace t --trace-limit 1MiB --json").ok().json();
    assert!(sandbox.read("t").len() <= 1 << 20);
    let (report, kept) = (report(&sandbox, "t"), tick_numbers(&sandbox, "t"));
    assert_eq!([&report["ticks"], &summary["dropped_events"]], [90_000, 0]);
    assert_eq!(report["latency_ns"]["max"], summary["step_ns"]["max"]);
    assert!((10_000..90_000).contains(&kept.len()) && report["kept_ticks"] == kept.len());
    assert!(kept.iter().copied().eq(90_000 - kept.len() as u64..90_000));
    assert_eq!(report["caveats"].as_array().unwrap().len(), 1, "{}", report["caveats"]);
}

struct Ones;

impl Sensor for Ones {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        input.fill(1.0);
        Ok(Some(Duration::ZERO))
    }
}

#[test]
fn only_the_ticks_around_each_miss_are_kept_on_request() {
    let sandbox = two_models("tick = { budget = '100ms' }");
    sandbox.run("compile app.toml -o b").ok();
    let mut options = Options::default();
    (options.pace, options.ticks) = (Pace::Max, Some(2000));
    (options.trace, options.trace_misses_only) = (Some(sandbox.path("t")), true);
    let mut runner = Runner::new(&Bundle::open(sandbox.path("b")).unwrap(), &options).unwrap();
    runner.set_span_probe(|tick, span| {
        if [500, 510, 1990].contains(&tick) && span == 0 {
            std::thread::sleep(Duration::from_millis(101));
        }
    });
    let summary = runner.run(Ones, &mut ()).unwrap();
    let rows = rows(&sandbox, "t");
    let missed: Vec<u64> =
        rows.iter().filter(|row| row[10] == "1").map(|row| row[0].parse().unwrap()).collect();
    assert!(
        [500, 510, 1990].iter().all(|tick| missed.contains(tick))
            && missed.len() as u64 == summary.deadline_misses
    );
    let near = (0..2000).filter(|tick: &u64| missed.iter().any(|miss| miss.abs_diff(*tick) <= 32));
    assert_eq!(tick_numbers(&sandbox, "t"), near.collect::<Vec<_>>());
    assert_eq!(report(&sandbox, "t")["ticks"], 2000);
}

#[test]
fn a_killed_run_leaves_its_ticks_and_commands_and_the_next_run_keeps_them() {
    let sandbox = Sandbox::new();
    let run = Running::start(&sandbox, "demo --ticks 600000 --store s --control c --trace t", 50);
    sandbox.run("ctl --control c reset").ok();
    crate::support::eventually(|| (report(&sandbox, "t")["commands"] == 1).then_some(()));
    for view in ["t", "--control c"] {
        let shown = sandbox.run(&format!("trace top {view}")).ok().stdout;
        assert!(shown.contains("running") && shown.contains("sensor to output"), "{shown}");
    }
    run.end(libc::SIGKILL);
    let left = sandbox.run("trace report t --json").exits(0, &["no end"]).json();
    assert!(tick_numbers(&sandbox, "t").into_iter().eq(0..number(&left["ticks"])));
    assert!(sandbox.run("trace top t").ok().stdout.contains("killed"));

    // A run without ticks does not displace it.
    for ticks in [0, 5] {
        sandbox.run(&format!("demo --ticks {ticks} --store s2 --trace t")).ok();
        assert_eq!(report(&sandbox, "t")["ticks"], ticks);
    }
    assert_eq!(report(&sandbox, "t.previous")["ticks"], left["ticks"]);
}

#[test]
fn truncation_and_damage_cost_only_the_frames_that_they_touch() {
    let sandbox = Sandbox::new();
    forge(&sandbox, "t", 12_000, |_| ());
    let (bytes, mut random) = (sandbox.read("t"), fastrand::Rng::with_seed(1));
    assert!(bytes.len() > 256 << 10, "it must have a second segment");
    for _ in 0..4 {
        let at = random.usize(2000..bytes.len() - 2000);
        sandbox.write("cut", &bytes[..at]);
        let ticks = number(&report(&sandbox, "cut")["ticks"]);
        assert!(ticks.abs_diff((12_000 * at / bytes.len()) as u64) < 150, "{ticks} ticks in {at} bytes");

        let mut damaged = bytes.clone();
        damaged[at] ^= 1 << random.u8(..8);
        sandbox.write("damaged", damaged);
        let report = sandbox.run("trace report damaged --json").exits(0, &["lacks 1 of its frames"]).json();
        assert!((11_900..12_000).contains(&number(&report["ticks"])));
    }
    let mut newer = bytes.clone();
    newer[8] = 2;
    let mut bad_header = bytes.clone();
    bad_header[30] ^= 1;
    let refusals: [(&[u8], _); 6] = [
        (&[], "not a trace"),
        (b"tick,step_ns\n", "not a trace"),
        (&bytes[..12], "inside its header"),
        (&bytes[..60], "inside its header"),
        (&newer, "version 2"),
        (&bad_header, "header is damaged"),
    ];
    for (bytes, words) in refusals {
        sandbox.write("bad", bytes);
        sandbox.run("trace report bad").refused(&["bad", words]);
    }
    sandbox.run("trace report .").refused(&["not a regular file"]);
    sandbox.run("trace top absent").refused(&["no such file"]);
}

#[test]
fn a_full_disk_costs_the_trace_and_not_the_run() {
    let sandbox = with_inputs("", &vec![0.0; 30_000]);
    let mut command = sandbox.command("run app.toml --input x.npz --trace t --json");
    let limit = || {
        // SAFETY: the pointer is valid for the call.
        unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 50_000, rlim_max: 50_000 }) };
        Ok(())
    };
    // SAFETY: `limit` makes only an async-signal-safe call.
    unsafe { command.pre_exec(limit) };
    let summary = Outcome::from(command.output().unwrap()).refused(&["cut short"]).json();
    let kept = number(&report(&sandbox, "t")["ticks"]);
    assert_eq!(summary["ticks"], 30_000);
    assert!(kept > 500 && kept + number(&summary["dropped_events"]) >= 30_000, "{kept} and {summary}");
}

#[test]
fn a_strict_run_stays_clean_while_it_is_traced() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.run("demo --strict --ticks 300 --store s --trace t --trace-kernels --json");
    if outcome.stderr.contains("needs every guarantee") {
        assert!(!sandbox.path("t").exists());
    }
    let outcome = if outcome.status == Some(1) {
        sandbox.run("demo --ticks 300 --store s --trace t --json")
    } else {
        outcome
    };
    let summary = outcome.json();
    assert_eq!([&summary["allocations"], &report(&sandbox, "t")["kept_ticks"]], [0, 300]);
    if !summary["warnings"].to_string().contains("moved pages") {
        assert_eq!(outcome.ok().json()["page_faults"], 0);
    }
}

#[test]
fn what_cannot_be_traced_is_refused_before_the_store_is_made() {
    let sandbox = with_inputs("", &[1.0; 3]);
    sandbox.write("notes", "precious");
    let refusals = [
        ("--trace notes", "not a trace"),
        ("--trace x.npz", "also uses"),
        ("--trace s", "also uses"),
        ("--trace r --record r", "also uses"),
        ("--trace absent/t", "give --trace another path"),
        ("--trace t --trace-limit 100kB", "--trace-limit 1MiB"),
        ("--trace t --trace-misses", "no budget"),
    ];
    for (flags, words) in refusals {
        sandbox.run(&format!("run app.toml --input x.npz --store s {flags}")).refused(&[words]);
    }
    assert_eq!(
        (sandbox.read("notes"), fs::read_dir(sandbox.path("")).unwrap().count()),
        (b"precious".into(), 4)
    );
    sandbox.run("run app.toml --input x.npz --trace-kernels").exits(2, &["--trace"]);
}

#[test]
fn a_trace_of_version_1_is_read() {
    let sandbox = Sandbox::new();
    sandbox.write("t", include_bytes!("version-1.trace"));
    let (report, rows) = (report(&sandbox, "t"), rows(&sandbox, "t"));
    assert_eq!(
        (&report["complete"], &report["kept_ticks"], &report["app"]),
        (&json!(true), &json!(40), &json!("head"))
    );
    assert!(report["store_flush_ns"].is_object());
    for (column, key) in [(3, "wake_ns"), (4, "step_ns")] {
        assert_eq!(
            rows.iter().map(|row| row[column].parse::<u64>().unwrap()).max(),
            report[key]["max"].as_u64()
        );
    }
    assert_eq!(rows[39][..2], ["39", "39000000"]);
}
