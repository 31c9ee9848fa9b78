//! A real process on a real disk that is killed, shared, slow, dead or full.

use std::fs;
use std::io::{self, BufRead};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use tickwell_tests::{Outcome, Sandbox};

use crate::{RUN, rows, sandbox, stored};

/// Runs for a minute, with a checkpoint at every chance.
const LONG_RUN: &str =
    "run m.onnx --input long.npz --store s --rate 1000 --pace live --store-interval 1ms --json";

/// A process that is killed when it is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn long_sandbox() -> Sandbox {
    let sandbox = sandbox();
    sandbox.save("long.npz", &[("x", rows(60_000))]);
    sandbox
}

/// Waits until the running app reports a durable tick beyond `tick`, and returns its report.
fn durable_beyond(sandbox: &Sandbox, tick: u64) -> Value {
    let start = Instant::now();
    loop {
        let status = sandbox.run("ctl --store s status --json");
        if status.status == Some(0) && status.json()["store"]["durable_tick"].as_u64().unwrap() > tick {
            return status.json()["store"].clone();
        }
        assert!(start.elapsed() < Duration::from_secs(30), "{status:?}");
        sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_kill_at_any_moment_is_followed_by_a_resume() {
    let sandbox = long_sandbox();
    let mut rng = fastrand::Rng::with_seed(9);
    let mut promised = 0;
    for round in 0..60 {
        // Some kills then fall into the first formatting.
        if round % 4 == 0 && round > 0 {
            fs::remove_file(sandbox.path("s")).unwrap();
            promised = 0;
        }
        let backend = if round % 3 == 0 { "pwrite" } else { "io_uring" };
        let running =
            Running(sandbox.command(LONG_RUN).env("TICKWELL_STORE_BACKEND", backend).spawn().unwrap());
        if round % 2 == 1 {
            promised = durable_beyond(&sandbox, promised)["durable_tick"].as_u64().unwrap();
        }
        sleep(Duration::from_micros(rng.u64(..30_000)));
        drop(running);
        let resumed = sandbox.run(RUN).ok().json()["first_tick"].as_u64().unwrap();
        assert!(resumed >= promised, "round {round}: resumed {resumed}, and {promised} was durable");
        promised = resumed + 3;
        assert_eq!(stored(&sandbox, ""), (promised, vec![promised as f32, 2.0 * promised as f32]));
    }
}

#[test]
fn a_running_store_can_be_read_and_not_written() {
    let sandbox = long_sandbox();
    let _running = Running(sandbox.command(LONG_RUN).spawn().unwrap());
    durable_beyond(&sandbox, 0);
    for _ in 0..20 {
        let (tick, state) = stored(&sandbox, "");
        assert_eq!(state, [tick as f32, 2.0 * tick as f32]);
    }
    let writers =
        [RUN, "state reset --force s", "state import s h.npz"].map(|line| sandbox.command(line).spawn());
    for writer in writers {
        Outcome::from(writer.unwrap().wait_with_output().unwrap()).refused(&["in use"]);
    }
}

#[test]
#[ignore = "needs two CPUs"]
fn the_store_and_its_workers_keep_off_the_ticks_cpu() {
    let sandbox = long_sandbox();
    let running = Running(sandbox.command(LONG_RUN).spawn().unwrap());
    let report = durable_beyond(&sandbox, 0);
    // A worker takes its name and its CPUs as it starts; by another flush it has done so.
    durable_beyond(&sandbox, report["durable_tick"].as_u64().unwrap());
    let tasks = fs::read_dir(format!("/proc/{}/task", running.0.id())).unwrap();
    let tasks: Vec<_> =
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok()).collect();
    let masks = |name: &str| -> Vec<Vec<u32>> {
        let named = tasks.iter().filter(|status| status.starts_with(&format!("Name:\t{name}")));
        let masks =
            named.filter_map(|status| status.lines().find_map(|line| line.strip_prefix("Cpus_allowed:\t")));
        masks
            .map(|mask| mask.split(',').map(|word| u32::from_str_radix(word, 16).unwrap()).collect())
            .collect()
    };
    let (tick, store, workers) = (masks("tick\n").remove(0), masks("store\n"), masks("iou-wrk"));
    assert_eq!((store.len(), !workers.is_empty()), (1, report["backend"] == "io_uring"));
    for mask in store.iter().chain(&workers) {
        assert!(mask.iter().zip(&tick).all(|(a, b)| a & b == 0), "{mask:x?} meets {tick:x?}");
    }
}

#[test]
fn the_environment_chooses_the_backend() {
    let sandbox = sandbox();
    let run = |name, value| Outcome::from(sandbox.command(RUN).env(name, value).output().unwrap());
    assert_eq!(run("TICKWELL_STORE_BACKEND", "pwrite").ok().json()["store"]["backend"], "pwrite");
    assert_eq!(run("TICKWELL_STORE_DIRECT", "0").ok().json()["store"]["direct"], false);
    run("TICKWELL_STORE_BACKEND", "aio").refused(&["io_uring or pwrite"]);
    assert_eq!(stored(&sandbox, ""), (6, vec![6.0, 12.0]));
}

#[test]
fn a_dead_disk_costs_no_ticks_and_the_run_says_so() {
    let sandbox = long_sandbox();
    let mut command = sandbox.command(&format!("{LONG_RUN} --ticks 200"));
    let outcome = Outcome::from(command.env("TICKWELL_STORE_STALL_MS", "3600000").output().unwrap());
    let summary = outcome.refused(&["not saved", "did not answer"]).json();
    assert!(summary["ticks"] == 200 && summary["allocations"] == 0, "{summary}");
    let store = &summary["store"];
    assert!(store["durable_tick"] == 0 && store["checkpoints_skipped"].as_u64() > Some(0), "{store}");
}

#[test]
fn a_full_disk_is_reported_and_the_state_kept() {
    let sandbox = sandbox();
    let run_within = |bytes: u64| {
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
        // SAFETY: the pointer is valid for the call.
        let set = move || match unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        };
        let mut command = sandbox.command(RUN);
        // SAFETY: the hook makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(set) };
        Outcome::from(command.output().unwrap())
    };
    run_within(20_480).refused(&["free space"]);
    sandbox.run(RUN).ok();
    let summary = run_within(20_480).refused(&["not saved", "still has tick 3"]).json();
    assert!(summary["store"]["checkpoints_failed"].as_u64() > Some(0), "{summary}");
    assert_eq!(stored(&sandbox, ""), (3, vec![3.0, 6.0]));
}

#[test]
fn a_failing_store_and_its_recovery_are_announced_during_the_run() {
    let sandbox = long_sandbox();
    let mut running = Running(sandbox.command(LONG_RUN).spawn().unwrap());
    durable_beyond(&sandbox, 0);
    let mut lines = io::BufReader::new(running.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    for (bytes, words) in [(4096, "warning: store s: "), (libc::RLIM_INFINITY, "store s has recovered")] {
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the process is our own child, and the pointers are valid or null as the call allows.
        let status =
            unsafe { libc::prlimit(running.0.id() as i32, libc::RLIMIT_FSIZE, &limit, std::ptr::null_mut()) };
        assert_eq!(status, 0);
        assert!(lines.any(|line| line.starts_with(words) && !line.contains("io_uring")), "no `{words}`");
    }
}

#[test]
fn the_write_budget_spaces_checkpoints_out() {
    let sandbox = long_sandbox();
    let line = format!("{LONG_RUN} --ticks 100 --store-bytes-per-day 4096KiB");
    let store = sandbox.run(&line).exits(0, &["bytes_per_day"]).json()["store"].clone();
    assert!(store["checkpoints_written"] == 1 && store["durable_tick"] == 100, "{store}");
    assert!(store["interval_ms"] == 86_400_000 / 1024 && store["wear_bytes_per_day"] == 4 << 20, "{store}");
}
