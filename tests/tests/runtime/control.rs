//! `tickwell ctl` against a running sum of ones, whose output says how many ticks its state has seen.

use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;

use crate::support::{Running, assert_clean_ticks, number, save_inputs, summing, sums};

fn counting(flags: &str) -> (Sandbox, Running) {
    let sandbox = summing("[tick]\nrate_hz = 1000\nring = 12");
    save_inputs(&sandbox, &[1.0; 300_000]);
    let run =
        sandbox.command(&format!("run app.toml --input x.npz --output y.npz --pace live --json {flags}"));
    (sandbox, Running::start(run))
}

#[test]
fn commands_apply_between_the_ticks_that_they_name_and_replay() {
    let (sandbox, mut run) = counting("--store s --record flight");
    let ctl = |line: &str| sandbox.run(&format!("ctl --store ./s {line} --json"));
    let tick = |line: &str| number(&ctl(line).ok().json()["tick"]) as usize;
    let status = run.reach(&sandbox, "--store s", 20);
    assert_eq!([&status["pid"], &status["rewindable_ticks"]], [run.pid(), 10]);
    assert!(status["app"] == "sum" && status["model_id"].is_string() && status["step_ns"]["max"].is_u64());
    assert!(status["store"]["saved"].is_null() && status["store"]["trouble"].is_null());

    let saved = tick("snapshot save alice");
    ctl("rewind 11").refused(&["holds 10"]);
    let mut after = |line: &str| {
        let tick = tick(line);
        run.reach(&sandbox, "--store s", tick as u64 + 1);
        tick
    };
    let [rewound, reset, loaded] = ["rewind 10", "reset", "snapshot load alice"].map(&mut after);
    assert!(tick("checkpoint") > loaded);
    assert!(number(&ctl("status").ok().json()["store"]["durable_tick"]) > loaded as u64);
    assert_eq!(ctl("snapshot list").ok().json()["snapshots"][0]["name"], "alice");
    ctl("snapshot delete alice").ok();
    ctl("snapshot load alice").refused(&["alice"]);

    let summary = run.end(libc::SIGTERM).ok().json();
    assert_clean_ticks(&summary);
    let sum_before = |tick: usize| match tick {
        _ if tick >= loaded => saved + tick - loaded,
        _ if tick >= reset => tick - reset,
        _ if tick >= rewound => tick - 10,
        _ => tick,
    };
    let want: Vec<f32> =
        (0..number(&summary["ticks"]) as usize).map(|tick| sum_before(tick) as f32 + 1.0).collect();
    assert_eq!(sandbox.load("y.npz", "y").values(), want);
    ctl("status").refused(&["no app is listening"]);

    let replayed = sandbox.run("replay app.toml flight --output again.npz --json").ok().json();
    assert_eq!(sandbox.load("again.npz", "y").values(), want);
    assert_eq!(replayed["commands"][0], serde_json::json!({ "tick": rewound, "command": "rewind 10" }));
    assert_eq!(replayed["commands"].as_array().unwrap().len(), 3);
    assert_eq!(sums(&sandbox, &[1.0], "--store s").0, [want[want.len() - 1] + 1.0]);
}

#[test]
fn the_socket_is_private_and_outlasts_bad_clients() {
    let (sandbox, mut run) = counting("--control socket");
    run.reach(&sandbox, "--control socket", 1);
    assert_eq!(sandbox.path("socket").metadata().unwrap().mode() & 0o177, 0);
    let _silent = UnixStream::connect(sandbox.path("socket")).unwrap();
    for line in [&b"\xff\xfe\n"[..], b"{\"command\": \"rewind\", \"ticks\": -1}\n"] {
        let (mut client, mut reply) = (UnixStream::connect(sandbox.path("socket")).unwrap(), String::new());
        client.write_all(line).unwrap();
        client.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("{\"error\":\"not a command"), "{reply}");
    }
    sandbox.run("ctl --control socket checkpoint").refused(&["--store"]);
    sandbox.run("demo --ticks 1 --control socket").refused(&["listening"]);
    sandbox.run("ctl status").exits(2, &["--store"]);

    run.end(libc::SIGKILL);
    sandbox.run("ctl --control socket status").refused(&["no app is listening"]);
    sandbox.run("demo --ticks 1 --control socket").ok();
    assert!(!sandbox.path("socket").exists());
}

#[test]
fn an_app_that_ticks_once_a_day_still_answers_and_stops() {
    let (sandbox, mut run) = counting("--rate 0.0000116 --store s");
    run.reach(&sandbox, "--store s", 1);
    assert_eq!(sandbox.run("ctl --store s checkpoint").ok().stdout, "durable to tick 1\n");
    assert_eq!(run.end(libc::SIGINT).ok().json()["ticks"], 1);
}

#[test]
fn a_hangup_ends_the_run_in_order_unless_it_is_ignored() {
    let (sandbox, mut run) = counting("--store s");
    run.reach(&sandbox, "--store s", 5);
    let summary = run.end(libc::SIGHUP).ok().json();
    assert_eq!(summary["store"]["durable_tick"], summary["ticks"]);
    assert_eq!(summary["ticks"], sandbox.load("y.npz", "y").values().len());

    let mut command = sandbox.command("run app.toml --input x.npz --pace live --store s");
    // SAFETY: the hook makes one async-signal-safe call.
    unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGHUP, libc::SIG_IGN))) };
    let mut run = Running::start(command);
    let ticks = number(&run.reach(&sandbox, "--store s", 1)["ticks"]);
    // SAFETY: the process is our own child, and has not been waited for.
    unsafe { libc::kill(run.pid() as i32, libc::SIGHUP) };
    run.reach(&sandbox, "--store s", ticks + 500);
    run.end(libc::SIGTERM).ok();
}

#[test]
fn a_stalled_disk_is_announced_and_holds_up_no_reset() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("demo --ticks 600000 --store s --store-interval 1ms --control socket");
    command.env("TICKWELL_STORE_STALL_MS", "3600000");
    let mut run = Running::start(command);
    run.reach(&sandbox, "--control socket", 1);
    let mut waiting = UnixStream::connect(sandbox.path("socket")).unwrap();
    waiting.write_all(b"{\"command\": \"checkpoint\"}\n").unwrap();
    sandbox.run("ctl --control socket reset").ok();
    waiting.set_nonblocking(true).unwrap();
    assert!(waiting.read(&mut [0]).is_err(), "the reset waited for the checkpoint's answer");
    waiting.set_nonblocking(false).unwrap();
    let mut reply = String::new();
    waiting.read_to_string(&mut reply).unwrap();
    assert!(reply.contains("was dropped"), "{reply}");
    run.end(libc::SIGKILL).stderr.find("warning: store s: the disk has stalled").expect("a warning");
}

#[test]
fn a_snapshot_outside_the_states_range_is_not_loaded() {
    let sandbox = summing("[tick]\nrate_hz = 1000\n[state.h_in]\nrange = [0, 10]");
    sums(&sandbox, &[1.0], "--store s");
    sandbox.save("h.npz", &[("h_in", Array::f32(&[1, 1], &[11.0]))]);
    sandbox.run("state import s h.npz --snapshot far").ok();
    save_inputs(&sandbox, &[0.0; 300_000]);
    let mut run = Running::start(sandbox.command("run app.toml --input x.npz --pace live --store s --json"));
    run.reach(&sandbox, "--store s", 1);
    sandbox.run("ctl --store s snapshot load far").refused(&["`far`", "h_in[0] is 11.0", "[state.h_in]"]);
    assert_eq!(run.end(libc::SIGTERM).ok().json()["rejected_ticks"], 0);
}
