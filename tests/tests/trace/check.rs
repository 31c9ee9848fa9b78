//! `check` and `doctor`. Budgets are absurdly long or short, so that no verdict depends on the machine.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use tickwell_tests::npz::Array;
use tickwell_tests::{Outcome, Sandbox};

use crate::support::{Running, number, report, two_models};

#[test]
fn the_exit_status_says_whether_the_budget_held() {
    let sandbox = Sandbox::new();
    let check = |flags: &str| sandbox.run(&format!("check demo --seconds 0.1 --json {flags}"));
    let held = check("--budget 60s").ok().json();
    assert!(held["passed"] == true && held["store"]["durable_tick"] == held["ticks"], "{held}");
    assert_eq!(number(&held["margin_ns"]) + number(&held["latency_ns"]["max"]), 60_000_000_000);
    let missed = check("--budget 1ns --allow 50%").exits(3, &["missed the budget"]).json();
    assert!(missed["passed"] == false && missed["margin_ns"].as_i64() < Some(0));
    assert_eq!(number(&missed["allowed_misses"]), number(&missed["deadline_misses"]) / 2);
    check("--budget 1ns --allow 100%").ok();
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 0, "it leaves nothing behind");
    for flags in ["--allow 0.5", "--budget 0s", "--load gpu"] {
        check(flags).exits(2, &[]);
    }
}

#[test]
fn it_makes_its_own_load_and_loops_a_recording() {
    let sandbox = two_models("tick = { rate_hz = 1000, budget = '60s' }");
    sandbox.save("x.npz", &[("x", Array::f32(&[1, 1, 1], &[1.0]))]);
    let line = "check app.toml --seconds 0.4 --input x.npz --load --store s --trace t --html h --json";
    let checked = sandbox.run(line).ok().json();
    assert!(checked["load"].as_object().unwrap().values().all(|amount| number(amount) > 0), "{checked}");
    assert!(number(&checked["ticks"]) > 1 && report(&sandbox, "t")["ticks"] == checked["ticks"]);
    assert!(sandbox.path("h").exists() && !sandbox.path("s").exists());
}

#[test]
fn an_app_without_a_rate_takes_its_recordings() {
    let sandbox = two_models("");
    sandbox.write("x.csv", "time_s,x\n0.00,1\n0.02,1\n0.04,1\n0.06,1\n");
    let checked = sandbox.run("check app.toml --seconds 0.1 --input x.csv --allow 100% --json").ok().json();
    let budget_ns = checked["margin_ns"].as_i64().unwrap() + checked["latency_ns"]["max"].as_i64().unwrap();
    assert_eq!(budget_ns, 20_000_000);
}

#[test]
fn a_run_that_proves_nothing_does_not_pass() {
    let sandbox = two_models("");
    sandbox.run("check app.toml --seconds 1").refused(&["--rate"]);
    sandbox.save("x.npz", &[("x", Array::f32(&[1, 1, 1], &[f32::NAN]))]);
    sandbox
        .run("check app.toml --seconds 0.1 --rate 1000 --budget 60s --input x.npz")
        .refused(&["were rejected"]);
    let run = Running::start(&sandbox, "check app.toml --seconds 600 --rate 1000 --budget 60s --trace t", 1);
    run.end(libc::SIGINT).refused(&["noise feeds it", "proves nothing"]);
}

#[test]
fn a_sensor_that_falls_silent_does_not_pass() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("check demo --sensor stdin --seconds 60 --budget 60s");
    let mut run = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut pipe = run.stdin.take().unwrap();
    pipe.write_all(b"0,0,9.8,0,0,0\n").unwrap();
    Outcome::from(run.wait_with_output().unwrap()).refused(&["no tick came for 1s"]);
}

/// Checks an app of 50 Hz whose sensor sends `lines` in turn, one every `gap`, with every miss of the budget allowed.
fn check_fed(lines: &[&str], gap: Duration, meanwhile: impl FnOnce(&Sandbox, i32) + Send) -> Outcome {
    let sandbox = two_models("tick = { rate_hz = 50, budget = '60s' }");
    let mut command =
        sandbox.command("check app.toml --sensor stdin --seconds 2 --allow 100% --trace t --json");
    let mut run = command.stdin(Stdio::piped()).spawn().unwrap();
    let (mut pipe, id) = (run.stdin.take().unwrap(), run.id() as i32);
    thread::scope(|scope| {
        scope.spawn(|| meanwhile(&sandbox, id));
        for line in lines.iter().cycle().take_while(|_| run.try_wait().unwrap().is_none()) {
            _ = writeln!(pipe, "{line}");
            thread::sleep(gap);
        }
    });
    run.wait_with_output().unwrap().into()
}

#[test]
fn a_sensor_that_is_slower_than_the_app_does_not_pass() {
    let checked =
        check_fed(&["1"], Duration::from_millis(500), |_, _| {}).exits(3, &["that its rate calls for"]);
    assert_eq!(checked.json()["passed"], false);
}

#[test]
fn lost_samples_do_not_pass() {
    check_fed(&["1", "1", "1,2,3,4"], Duration::from_millis(10), |_, _| {})
        .exits(3, &["samples were dropped"]);
}

#[test]
fn a_frozen_process_does_not_pass() {
    let freeze = |sandbox: &Sandbox, id| {
        let has_ticked =
            || sandbox.run("trace report --json t").stdout.contains("\"step_ns\":{").then_some(());
        tickwell_tests::eventually(has_ticked);
        for signal in [libc::SIGSTOP, libc::SIGCONT] {
            // SAFETY: the process is this test's child.
            unsafe { libc::kill(id, signal) };
            thread::sleep(Duration::from_millis(600));
        }
    };
    check_fed(&["1"], Duration::from_millis(10), freeze).exits(3, &["frozen"]);
}

#[test]
fn many_rejected_ticks_do_not_pass() {
    let sandbox = two_models("tick = { rate_hz = 1000, budget = '60s' }");
    sandbox.save("x.npz", &[("x", Array::f32(&[3, 1, 1], &[1.0, f32::NAN, 1.0]))]);
    sandbox.run("check app.toml --seconds 0.3 --allow 100% --input x.npz").exits(3, &["were rejected"]);
    sandbox.save("x.npz", &[("x", Array::f32(&[1, 1, 1], &[f32::NAN]))]);
    sandbox.run("bench app.toml --seconds 0.01 --input x.npz").refused(&["were rejected"]);
}

#[test]
fn a_check_starts_from_the_store_and_leaves_it_as_it_was() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("disk")).unwrap();
    sandbox.run("demo --ticks 7 --pace max --store disk/s").ok();
    let before = sandbox.read("disk/s");
    let checked = sandbox.run("check demo --seconds 0.1 --budget 60s --store disk/s --json").ok().json();
    assert!(checked["first_tick"] == 7 && number(&checked["store"]["durable_tick"]) > 7, "{checked}");
    assert!(sandbox.read("disk/s") == before && fs::read_dir(sandbox.path("disk")).unwrap().count() == 1);
}

/// An empty memory finds nothing, and this app then rejects the tick.
#[test]
fn a_memory_is_timed_full() {
    let sandbox = Sandbox::new();
    let stage =
        "stage.m = { kind = 'recall', from = 'key', label = 'label', capacity = 64, threshold = -1.0 }";
    let ports = "input = { key.shape = [4], label.shape = [1] }\noutput = { 'm.ids'.range = [1, 1e6] }";
    sandbox.write("app.toml", format!("tick = {{ rate_hz = 1000, budget = '60s' }}\n{ports}\n{stage}"));
    sandbox
        .save("x.npz", &[("key", Array::f32(&[1, 4], &[1.0; 4])), ("label", Array::f32(&[1, 1], &[-1.0]))]);
    sandbox.run("run app.toml --input x.npz").refused(&["rejected"]);
    for command in ["check", "bench"] {
        sandbox.run(&format!("{command} app.toml --seconds 0.05 --input x.npz")).ok();
    }
}

#[test]
fn the_doctor_agrees_with_what_a_run_is_granted() {
    let sandbox = Sandbox::new();
    let doctor = sandbox.run("doctor --json").ok().json();
    // Other tests' runs take cores meanwhile, so the default one may change.
    let summary =
        sandbox.run(&format!("demo --ticks 1 --store s --json --cpu {}", doctor["cpu"])).ok().json();
    let findings = doctor["findings"].as_array().unwrap();
    let is_ok = |name: &str| findings.iter().find(|finding| finding["name"] == name).unwrap()["ok"] == true;
    assert_eq!(doctor["cpu"], summary["guarantees"]["cpu"]);
    assert_eq!(is_ok("isolated_core"), summary["guarantees"]["isolated"]);
    assert_eq!(is_ok("priority_limit"), summary["guarantees"]["priority"].is_u64());
    assert!(is_ok("io_uring") || summary["store"]["backend"] == "pwrite");
    let text = sandbox.run(&format!("doctor --cpu {}", doctor["cpu"])).ok().stdout;
    for finding in findings.iter().filter(|finding| finding["ok"] == false) {
        assert!(text.contains(finding["remedy"].as_str().unwrap()), "{finding}");
    }
    sandbox.run("doctor --cpu 5000").refused(&["no CPU 5000"]);
}
