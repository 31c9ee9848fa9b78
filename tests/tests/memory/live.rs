//! Teaching and changing an app that runs.

use serde_json::json;
use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;

use crate::support::{NAN, Running, assert_clean_ticks, number};
use crate::{column, holds, listed, noise, recalling, save};

const TICKS: usize = 100_000;

fn start(sandbox: &Sandbox, flags: &str) -> Running {
    let line = format!("run app.toml --input x.npz --store s --pace live --json {flags}");
    let mut run = Running::start(sandbox.command(&line));
    run.reach(sandbox, "--store s", 3);
    run
}

#[test]
fn teaching_and_forgetting_are_stored_and_replayed() {
    let sandbox = recalling(4, "capacity = 3\ntop = 2\n[tick]\nrate_hz = 500");
    save(&sandbox, &noise(1, 4 * TICKS), &vec![-1.0; TICKS]);
    let run = start(&sandbox, "--record flight");
    let teach = |words: &str| sandbox.run(&format!("ctl --store s --json teach {words}"));
    assert_eq!(
        teach("secret-cup --pin").ok().json(),
        json!({"id": 1, "label": 0, "merged": false, "warnings": []})
    );
    assert_eq!(teach("41 --pin").ok().json()["label"], 41);
    assert_eq!(teach("secret-cup --pin").ok().json()["label"], 0);
    teach("pen").refused(&["full"]);
    teach("99999999").refused(&["0 to 16777215"]);
    teach("pen --stage n").refused(&["`m`"]);
    assert_eq!(column(&sandbox, "name"), json!(["secret-cup", null, "secret-cup"]));
    assert!(holds(&sandbox.read("s"), b"secret-cup"));
    assert!(
        sandbox.run("replay app.toml flight --json").json().to_string().contains("teach secret-cup --pin")
    );
    assert_eq!(sandbox.run("memory forget s --label secret-cup --json").ok().json()["forgotten"], 2);
    assert!(!holds(&sandbox.read("s"), b"secret-cup") && !holds(&sandbox.read("flight"), b"secret-cup"));
    sandbox.run("memory freeze s").ok();
    teach("pen").refused(&["frozen"]);
    sandbox.run("memory freeze s --off").ok();
    assert_eq!(teach("pen").ok().json()["label"], 42);
    for line in ["snapshot save ada", "reset", "snapshot load ada"] {
        sandbox.run(&format!("ctl --store s {line}")).ok();
    }
    sandbox.run("memory export s out.npz").ok();
    sandbox.run("memory import s out.npz").refused(&["in use"]);
    assert_clean_ticks(&run.end(libc::SIGTERM).ok().json());
    assert_eq!(column(&sandbox, "label"), json!([41, 42]));
    let replayed = sandbox.run("replay app.toml flight --json").ok().json();
    let commands = replayed["commands"].to_string();
    assert!(commands.contains("teach pen") && commands.contains("memory freeze --off"), "{replayed}");
    assert!(!holds(&sandbox.read("flight"), b"secret-cup"));
}

#[test]
fn a_lesson_is_durable_when_teach_returns() {
    let sandbox = recalling(1, "capacity = 3\n[tick]\nrate_hz = 500\n[store]\ninterval = '60s'");
    save(&sandbox, &noise(1, TICKS), &vec![-1.0; TICKS]);
    let run = start(&sandbox, "");
    sandbox.run("ctl --store s teach cup").ok();
    run.end(libc::SIGKILL);
    assert_eq!(column(&sandbox, "name"), json!(["cup"]));
}

#[test]
fn a_lesson_on_a_rejected_tick_is_refused() {
    let sandbox = recalling(1, "capacity = 3\n[tick]\nrate_hz = 500");
    save(&sandbox, &vec![NAN; TICKS], &vec![-1.0; TICKS]);
    let _run = start(&sandbox, "");
    sandbox.run("ctl --store s teach cup").refused(&["rejected"]);
    assert_eq!(column(&sandbox, "id"), json!([]));
}

#[test]
fn a_killed_run_leaves_the_memory_of_its_stored_tick() {
    let sandbox = recalling(600, "capacity = 16\n[tick]\nrate_hz = 200\n[store]\ninterval = '3ms'");
    save(&sandbox, &noise(1, 600 * 3000), &[0.0; 3000]);
    for _ in 0..5 {
        // Every tick adds an entry, as a run's keys are evicted before the next run brings them again.
        let mut run = start(&sandbox, "");
        run.reach(&sandbox, "--store s", 20);
        sandbox.run("ctl --store s checkpoint").ok();
        run.end(libc::SIGKILL);
        let list = sandbox.run("memory list s --json").ok().json();
        let entries = list["stages"][0]["entries"].as_array().unwrap();
        assert_eq!(entries.last().unwrap()["id"], list["tick"]);
        sandbox.run("memory reset s").ok();
    }
}

#[test]
fn a_reset_ends_though_every_tick_teaches() {
    // Entries this large are erased one between two ticks, which is no faster than they come.
    let sandbox = recalling(16_384, "capacity = 8\n[tick]\nrate_hz = 50");
    save(&sandbox, &noise(1, 16_384 * 500), &[0.0; 500]);
    let mut run = start(&sandbox, "");
    let before = number(&run.reach(&sandbox, "--store s", 8)["ticks"]);
    assert!(number(&sandbox.run("memory reset s --json").ok().json()["forgotten"]) <= 8);
    assert!(column(&sandbox, "id").as_array().unwrap().iter().all(|id| number(id) > before));
}

#[test]
fn a_layer_is_frozen_and_reset_while_it_runs() {
    let sandbox = Sandbox::new();
    let stage = "stage.m = { kind = 'adapt', from = 'x', target = 'x', rule = 'nlms' }";
    sandbox.write("app.toml", format!("input.x.shape = [2]\noutput.m = {{}}\n{stage}\ntick.rate_hz = 500"));
    sandbox.save("x.npz", &[("x", Array::f32(&[TICKS, 2], &noise(1, 2 * TICKS)))]);
    let mut run = start(&sandbox, "--record flight");
    sandbox.run("ctl --store s teach cup").refused(&["no `recall` stage"]);
    sandbox.run("memory freeze s").ok();
    let frozen = listed(&sandbox);
    let ticks = number(&run.reach(&sandbox, "--store s", 0)["ticks"]);
    run.reach(&sandbox, "--store s", ticks + 5);
    assert!(listed(&sandbox) == frozen && number(&frozen["updates"]) >= 3, "{frozen}");
    sandbox.run("ctl --store s reset").ok();
    assert_eq!(listed(&sandbox), frozen);
    sandbox.run("ctl --store s reset --force").ok();
    assert_eq!(listed(&sandbox)["frozen"], false);
    sandbox.run("memory freeze s").ok();
    sandbox.run("memory reset s").ok();
    sandbox.run("memory export s out.npz").ok();
    assert_eq!(sandbox.load("out.npz", "weights").values(), [0.0; 6]);
    let ticks = number(&run.reach(&sandbox, "--store s", 0)["ticks"]);
    run.reach(&sandbox, "--store s", ticks + 5);
    run.end(libc::SIGTERM).ok();
    assert_eq!(sandbox.run("replay app.toml flight --json").ok().json()["commands"][0]["command"], "memory");
}
