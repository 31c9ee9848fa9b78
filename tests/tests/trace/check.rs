//! `check` and `doctor`. Budgets are absurdly long or short, so that no verdict depends on the machine.

use std::fs;
use std::io::Write;
use std::process::Stdio;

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
    assert!(sandbox.path("h").exists() && sandbox.path("s").exists());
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

#[test]
fn the_doctor_agrees_with_what_a_run_is_granted() {
    let sandbox = Sandbox::new();
    let doctor = sandbox.run("doctor --json").ok().json();
    let summary = sandbox.run("demo --ticks 1 --store s --json").ok().json();
    let findings = doctor["findings"].as_array().unwrap();
    let is_ok = |name: &str| findings.iter().find(|finding| finding["name"] == name).unwrap()["ok"] == true;
    assert_eq!(doctor["cpu"], summary["guarantees"]["cpu"]);
    assert_eq!(is_ok("isolated_core"), summary["guarantees"]["isolated"]);
    assert_eq!(is_ok("priority_limit"), summary["guarantees"]["priority"].is_u64());
    assert!(is_ok("io_uring") || summary["store"]["backend"] == "pwrite");
    let text = sandbox.run("doctor").ok().stdout;
    for finding in findings.iter().filter(|finding| finding["ok"] == false) {
        assert!(text.contains(finding["remedy"].as_str().unwrap()), "{finding}");
    }
    sandbox.run("doctor --cpu 5000").refused(&["no CPU 5000"]);
}
