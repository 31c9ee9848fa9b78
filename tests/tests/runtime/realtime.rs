//! The tick thread, as seen from outside its process.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use tickwell_tests::{Outcome, Sandbox, binary};

use crate::support::{Running, assert_clean_ticks, number, summing, sums};

const NOBODY: u32 = 65534;

/// One line of a `status` file in /proc.
fn field(status: &str, name: &str) -> String {
    status
        .lines()
        .find_map(|line| line.strip_prefix(name))
        .unwrap()
        .trim_start_matches([':', '\t', ' '])
        .into()
}

fn cpus(list: &str) -> Vec<u64> {
    let span = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        first.parse::<u64>().unwrap()..=last.parse().unwrap()
    };
    list.split(',').flat_map(span).collect()
}

fn own_cpus() -> Vec<u64> {
    cpus(&field(&fs::read_to_string("/proc/thread-self/status").unwrap(), "Cpus_allowed_list"))
}

#[test]
fn the_tick_thread_has_a_core_to_itself() {
    let sandbox = Sandbox::new();
    let mut run = Running::start(sandbox.command("demo --ticks 600000 --store s --record flight --json"));
    run.reach(&sandbox, "--store s", 10);
    sandbox.run("ctl --store s checkpoint").ok();
    let tasks = fs::read_dir(format!("/proc/{}/task", run.pid())).unwrap();
    let statuses = tasks.filter_map(|task| fs::read_to_string(task.unwrap().path().join("status")).ok());
    let threads: Vec<_> =
        statuses.map(|s| (field(&s, "Name"), cpus(&field(&s, "Cpus_allowed_list")))).collect();
    let cpu = number(&run.end(libc::SIGINT).ok().json()["guarantees"]["cpu"]);
    assert!(threads.contains(&("tick".into(), vec![cpu])), "{threads:?}");
    let sharing = threads.iter().filter(|(_, cpus)| cpus.contains(&cpu)).count();
    assert!(sharing == 1 || own_cpus().len() == 1, "{threads:?}");
    sandbox.run("demo --ticks 1 --cpu 5000").refused(&["CPU 5000"]);
}

#[test]
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
fn heap_calls_counted_from_outside_do_not_grow_with_the_run() {
    let sandbox = Sandbox::new();
    sandbox.write("shim.c", include_str!("heap_shim.c"));
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"]).args(["shim.so", "shim.c"].map(|name| sandbox.path(name)));
    Outcome::from(cc.output().unwrap()).ok();
    let calls = |ticks: u64| {
        let mut demo = sandbox.command(&format!("demo --ticks {ticks} --store s{ticks} --record r{ticks}"));
        let outcome = Outcome::from(demo.env("LD_PRELOAD", sandbox.path("shim.so")).output().unwrap()).ok();
        outcome.stderr.lines().last().unwrap().parse::<u64>().unwrap()
    };
    let short = calls(500);
    assert!(short > 0, "the shim must see the thread set itself up");
    assert_eq!(calls(3000), short);
}

#[test]
fn memory_stays_flat() {
    let sandbox = Sandbox::new();
    let mut run = Running::start(sandbox.command("demo --pace max --ticks 4000000000 --store s"));
    let mut kilobytes_after = |ticks| {
        let now = number(&run.reach(&sandbox, "--store s", ticks)["ticks"]);
        let status = fs::read_to_string(format!("/proc/{}/status", run.pid())).unwrap();
        (now, field(&status, "RssAnon").trim_end_matches(" kB").parse::<u64>().unwrap())
    };
    let (ticks, early) = kilobytes_after(20_000);
    let (_, late) = kilobytes_after(ticks + 300_000);
    assert!(late < early + 300, "{early} kB grew to {late} kB");
    run.end(libc::SIGTERM).ok();
}

/// Runs the command as a user who may neither lock memory nor take a real-time priority.
fn unprivileged(sandbox: &Sandbox, line: &str) -> Outcome {
    fs::set_permissions(sandbox.path(""), Permissions::from_mode(0o777)).unwrap();
    // That user may not be able to reach the command by its path.
    let file = File::open(binary()).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
    command.args(line.split_whitespace()).current_dir(sandbox.path(""));
    let limit = || {
        for (resource, most) in [(libc::RLIMIT_MEMLOCK, 64 << 10), (libc::RLIMIT_RTPRIO, 0)] {
            // SAFETY: the pointer is valid for the call.
            unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) };
        }
        Ok(())
    };
    // SAFETY: `geteuid` has no conditions, and `limit` makes only async-signal-safe calls.
    unsafe {
        if libc::geteuid() == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.pre_exec(limit);
    }
    command.output().unwrap().into()
}

#[test]
fn without_privileges_it_runs_without_faults_and_says_what_is_missing() {
    let (sandbox, remedies) = (Sandbox::new(), ["CAP_SYS_NICE", "CAP_IPC_LOCK"]);
    let line = "demo --ticks 300 --store s --store-interval 20ms --control socket --record flight --json";
    let summary = unprivileged(&sandbox, line).exits(0, &remedies).json();
    assert_eq!(summary["store"]["durable_tick"], 300);
    assert_clean_ticks(&summary);
    assert!(summary["guarantees"]["priority"].is_null() && summary["guarantees"]["memory_locked"] == false);
    unprivileged(&sandbox, "demo --strict --store t --control socket").refused(&remedies);
    assert!(!sandbox.path("t").exists());
}

#[test]
#[ignore = "needs CAP_SYS_NICE and CAP_IPC_LOCK"]
fn a_strict_run_is_clean_under_its_filter() {
    let sandbox = Sandbox::new();
    let line = "demo --strict --ticks 600000 --store s --store-interval 10ms --record flight --json";
    let mut run = Running::start(sandbox.command(line));
    run.reach(&sandbox, "--store s", 100);
    for command in ["snapshot save a", "rewind 1", "reset", "snapshot load a"] {
        sandbox.run(&format!("ctl --store s {command}")).ok();
    }
    let summary = run.end(libc::SIGTERM).ok().json();
    assert_clean_ticks(&summary);
    assert_eq!([&summary["guarantees"]["seccomp"], &summary["store"]["saved"]], [true, true]);
}

#[test]
#[ignore = "needs CAP_IPC_LOCK"]
fn a_sigsys_that_no_filter_raised_is_not_taken_for_a_system_call() {
    let sandbox = Sandbox::new();
    let mut run = Running::start(sandbox.command("demo --strict --ticks 600000 --store s"));
    run.reach(&sandbox, "--store s", 1);
    assert_eq!(run.end(libc::SIGSYS).status, None, "it ends the process, as it would without --strict");
}

#[test]
fn a_core_that_another_run_has_is_avoided_or_else_mentioned() {
    let sandbox = Sandbox::new();
    let cpu = *own_cpus().last().unwrap();
    let mut first = Running::start(sandbox.command(&format!("demo --ticks 600000 --store s --cpu {cpu}")));
    first.reach(&sandbox, "--store s", 1);
    let shared = format!("another tickwell run has its ticks on CPU {cpu}");
    sandbox.run(&format!("demo --ticks 1 --cpu {cpu}")).exits(0, &[&shared]);
    // Other tests may have the other cores.
    let second = sandbox.run("demo --ticks 1 --json").ok();
    assert_eq!(second.json()["guarantees"]["cpu"] == cpu, second.stderr.contains(&shared), "{second:?}");
}

#[test]
fn a_live_paced_file_loses_no_row_even_at_a_rate_that_it_cannot_hold() {
    let sandbox = summing("[tick]\nrate_hz = 1000000\nbudget = '1ns'");
    let (got, summary) = sums(&sandbox, &[1.0; 20_000], "--pace live");
    assert!(got.iter().copied().eq((1..=20_000).map(|sum| sum as f32)));
    assert_eq!([&summary["deadline_misses"], &summary["dropped_inputs"]], [20_000, 0]);
    assert!(number(&summary["overruns"]) + number(&summary["idle_releases"]) > 0);
}

#[test]
fn the_instruction_set_can_be_narrowed() {
    let sandbox = Sandbox::new();
    let demo = |simd| {
        Outcome::from(sandbox.command("demo --ticks 5 --json").env("TICKWELL_SIMD", simd).output().unwrap())
    };
    let base = if cfg!(target_arch = "aarch64") { "neon" } else { "sse" };
    assert_eq!(demo(base).ok().json()["simd"], base);
    demo("mmx").refused(&["TICKWELL_SIMD", base]);
}
