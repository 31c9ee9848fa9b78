//! What was learned stays with its owner: it is private, is dropped only on purpose, and is then gone for good.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use serde_json::json;
use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;

use crate::support::Running;
use crate::{column, holds, noise, recalling, run};

/// With a largest element of 1, a key is stored as it is.
const KEY: [f32; 4] = [1.0, 0.371_293, -0.640_117, 0.208_533];
const VALUE: [f32; 4] = [0.918_273, -0.564_738, 0.192_837, 0.746_501];
const TICKS: usize = 30_000;

/// An app that recalls [`VALUE`] on every tick once its first has taught that, and keeps it in its state too.
fn recalling_a_secret() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.toml",
        "input = { key.shape = [4], value.shape = [4], label.shape = [1] }\n\
         output = { m = {}, last = {} }\n\
         stage.m = { kind = 'recall', from = 'key', value = 'value', label = 'label', capacity = 4 }\n\
         stage.last = { kind = 'previous', from = 'm' }\n\
         tick.rate_hz = 500",
    );
    let after_first =
        |first: &[f32], rest: &[f32], width| Array::f32(&[TICKS, width], &[first, &rest[width..]].concat());
    let (key, value) =
        (after_first(&KEY, &noise(1, 4 * TICKS), 4), after_first(&VALUE, &vec![0.0; 4 * TICKS], 4));
    sandbox.save(
        "x.npz",
        &[("key", key), ("value", value), ("label", after_first(&[7.0], &vec![-1.0; TICKS], 1))],
    );
    fs::create_dir(sandbox.path("logs")).unwrap();
    sandbox
}

fn start(sandbox: &Sandbox) -> Running {
    let line = "run app.toml --input x.npz --store s --pace live --record logs/flight";
    let mut run = Running::start(sandbox.command(line));
    run.reach(sandbox, "--store s", 5);
    run
}

/// The files, but for the recording, that hold the key or the value.
fn holders(sandbox: &Sandbox) -> Vec<String> {
    let files =
        ["", "logs"].into_iter().flat_map(|folder| fs::read_dir(sandbox.path(folder)).unwrap().flatten());
    let is_holder = |path: &Path| {
        let bytes = fs::read(path).unwrap_or_default();
        [KEY, VALUE].iter().any(|secret| holds(&bytes, &Array::f32(&[4], secret).data))
    };
    let mut names: Vec<_> = files
        .filter(|file| is_holder(&file.path()))
        .map(|file| file.file_name().into_string().unwrap())
        .collect();
    names.retain(|name| name != "x.npz");
    names.sort();
    names
}

#[test]
fn forgetting_reaches_snapshots_and_every_flight_record() {
    for is_live in [true, false] {
        let sandbox = recalling_a_secret();
        start(&sandbox).end(libc::SIGKILL);
        let mut app = Some(start(&sandbox));
        sandbox.run("ctl --store s snapshot save ada").ok();
        app.take_if(|_| !is_live).map(|app| app.end(libc::SIGTERM).ok());
        assert_eq!(holders(&sandbox), ["flight", "flight.crash", "flight.previous", "s"]);
        let forgot = sandbox.run("memory forget s --label 7 --json").ok().json();
        assert_eq!(forgot["erased_records"].as_array().unwrap().len(), if is_live { 2 } else { 3 });
        assert_eq!(holders(&sandbox), [""; 0]);
        if let Some(mut app) = app {
            let ticks = app.reach(&sandbox, "--store s", 0)["ticks"].as_u64().unwrap();
            app.reach(&sandbox, "--store s", ticks + 5);
            app.end(libc::SIGTERM).ok();
            assert_eq!(sandbox.run("replay app.toml logs/flight --json").ok().json()["differing_ticks"], 0);
        }
        assert_eq!(holders(&sandbox), [""; 0]);
        assert_eq!(sandbox.run("state verify s --json").ok().json()["snapshots"][0]["name"], "ada");
    }
}

#[test]
fn forgetting_reaches_a_key_that_waits_in_a_layers_queue() {
    let layer = "[stage.a]\nkind = 'adapt'\nfrom = 'key'\ntarget = 'm.scores'\ndelay = 3";
    let sandbox = recalling(4, &format!("capacity = 4\n{layer}"));
    let app = String::from_utf8(sandbox.read("app.toml")).unwrap();
    sandbox.write("app.toml", app.replace("m = {},", "m = {}, a = {},"));
    run(&sandbox, &[KEY, VALUE].concat(), &[7.0, -1.0], "");
    sandbox.run("memory forget s --label 7").ok();
    let held = [KEY, VALUE].map(|key| holds(&sandbox.read("s"), &Array::f32(&[4], &key).data));
    assert_eq!(held, [false, true]);
}

#[test]
fn forgetting_leaves_the_records_of_another_store() {
    let sandbox = recalling(2, "capacity = 4");
    run(&sandbox, &[1.0, 0.0], &[3.0], "--record ours");
    sandbox.run("run app.toml --input x.npz --store other --record theirs").ok();
    sandbox.run("run app.toml --input x.npz --record storeless").ok();
    sandbox.run("memory forget s --id 1").exits(0, &["erased the flight record"]);
    assert_eq!(["ours", "theirs", "storeless"].map(|name| sandbox.path(name).exists()), [false, true, true]);
}

#[test]
fn a_reset_of_the_store_needs_force_once_anything_is_learned() {
    let sandbox = recalling(2, "capacity = 4");
    run(&sandbox, &[1.0, 0.0], &[-1.0], "");
    sandbox.run("state reset s").ok();
    run(&sandbox, &[1.0, 0.0], &[3.0], "");
    sandbox.run("state reset s").refused(&["`m` has learned", "--force"]);
    assert_eq!(column(&sandbox, "label"), json!([3]));
    sandbox.run("state reset s --force").ok();

    let stage = "stage.m = { kind = 'adapt', from = 'key', target = 'key' }";
    sandbox.write("app.toml", format!("input = {{ key.shape = [2], label.shape = [1] }}\noutput = {{ m = {{}}, l.from = 'label' }}\n{stage}"));
    run(&sandbox, &[1.0, 0.0], &[3.0], "");
    sandbox.run("state reset s").refused(&["`m` has learned", "--force"]);
}

#[test]
fn files_are_the_owners_alone_and_older_ones_become_so() {
    let sandbox = recalling(2, "capacity = 4");
    let write_all = || {
        run(&sandbox, &[1.0, 0.0], &[3.0], "--record flight --trace trace");
        sandbox.run("fs --store s write /note text").ok();
    };
    let names = ["s", "s.fs", "flight", "flight.previous", "trace", "trace.previous"];
    let modes = || names.map(|name| sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777);
    (0..2).for_each(|_| write_all());
    assert_eq!(modes(), [0o600; 6]);
    names
        .iter()
        .for_each(|name| fs::set_permissions(sandbox.path(name), Permissions::from_mode(0o644)).unwrap());
    write_all();
    assert_eq!(modes(), [0o600; 6]);
    for command in ["state", "memory"] {
        sandbox.run(&format!("{command} export s {command}.npz")).ok();
        let mode = sandbox.path(&format!("{command}.npz")).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
}

#[test]
fn short_of_memory_a_large_memory_is_refused_with_the_amount() {
    let sandbox = recalling(1024, "capacity = 65536\n[store]\ngenerations = 2");
    sandbox.run("compile app.toml -o app.bundle").ok();
    let limited = |line: &str, mib: u64| {
        let (mut command, limit) =
            (sandbox.command(line), libc::rlimit { rlim_cur: mib << 20, rlim_max: mib << 20 });
        // SAFETY: `setrlimit` may be called between fork and exec.
        unsafe { command.pre_exec(move || Ok(_ = libc::setrlimit(libc::RLIMIT_DATA, &limit))) };
        let output = command.output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains("needs 263 MiB"), "{line}: {message}");
    };
    limited("run app.bundle --store s --ticks 0", 200);
    limited("run app.bundle --store s --ticks 0", 450);
    sandbox.run("run app.bundle --store s --ticks 0").ok();
    for line in ["memory list s", "memory freeze s", "state verify s"] {
        limited(line, 200);
    }
}
