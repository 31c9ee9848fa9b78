//! The demo with what its first model left behind. The fixtures are that model's bundle, and its store after 5,000 ticks.

use std::fs;

use tickwell_tests::Sandbox;

const FIRST_STORE: &[u8] = include_bytes!("../../fixtures/v1-demo.store");
const FIRST_DEFAULT: &str = ".local/state/tickwell/demo-4b952c2f-1000hz.store";

/// Runs 2,000 ticks of the simulated head from `first_tick`. State that was misread would show as tilt.
#[track_caller]
fn assert_continues(sandbox: &Sandbox, line: &str, first_tick: u64, words: &[&str]) {
    let summary = sandbox.run(&format!("{line} --pace max --ticks 2000 --json")).exits(0, words).json();
    assert_eq!(summary["first_tick"], first_tick);
    assert!(summary["inclination_error_degrees"]["max"].as_f64().unwrap() < 1.5, "{summary}");
}

fn with_first_default(store: &[u8]) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path(FIRST_DEFAULT).parent().unwrap()).unwrap();
    sandbox.write(FIRST_DEFAULT, store);
    sandbox
}

#[test]
fn it_goes_on_from_the_first_models_default_store_and_leaves_that_as_it_was() {
    let sandbox = with_first_default(FIRST_STORE);
    assert_continues(&sandbox, "demo", 5000, &["carried over"]);
    assert_continues(&sandbox, "demo", 7000, &[]);
    assert!(sandbox.read(FIRST_DEFAULT) == FIRST_STORE);
}

#[test]
fn it_starts_cold_beside_a_default_store_that_is_damaged() {
    let sandbox = with_first_default(&FIRST_STORE[..9000]);
    assert_continues(&sandbox, "demo", 0, &["warning", "cold start"]);
    assert!(sandbox.read(FIRST_DEFAULT) == FIRST_STORE[..9000]);
}

#[test]
fn it_carries_over_a_named_store_of_the_first_model_unless_told_to_reset() {
    let sandbox = Sandbox::new();
    for (command, first_tick) in [("demo", 5000), ("run demo", 5000), ("demo --on-mismatch reset", 0)] {
        sandbox.write("s", FIRST_STORE);
        assert_continues(&sandbox, &format!("{command} --store s"), first_tick, &[]);
    }
}

#[test]
fn a_check_carries_over_its_copy_of_the_first_models_store() {
    let sandbox = Sandbox::new();
    sandbox.write("s", FIRST_STORE);
    let check = sandbox.run("check demo --store s --seconds 0.2 --json");
    // The verdict depends on the machine's load.
    assert!(check.json()["warnings"].to_string().contains("carried over"), "{}", check.stderr);
    assert!(sandbox.read("s") == FIRST_STORE);
}

#[test]
fn the_first_models_bundle_still_runs_on_the_simulated_imu() {
    let sandbox = Sandbox::new();
    sandbox.write("first.bundle", include_bytes!("../../fixtures/v1-demo.bundle"));
    sandbox.write("s", FIRST_STORE);
    assert_continues(&sandbox, "run first.bundle --store s", 5000, &[]);
}

#[test]
fn it_refuses_the_store_of_any_other_model() {
    let sandbox = Sandbox::new();
    sandbox.write("s", include_bytes!("../../fixtures/v1-head-predict.store"));
    sandbox.run("demo --store s --ticks 1").refused(&["head-predict", "--on-mismatch reset"]);
}
