//! `tickwell state`, and what a run does with a store that is not its own.

use serde_json::json;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::accumulator;

use crate::{RUN, damage, sandbox, stored};

#[test]
fn show_lists_tensors_and_generations() {
    let sandbox = sandbox();
    sandbox.run(RUN).ok();
    sandbox.run(RUN).ok();
    let before = sandbox.read("s");
    let shown = sandbox.run("state show s --json").ok().json();
    assert_eq!(shown["tick"], 6);
    assert_eq!(shown["state"], json!([{"name": "h_in", "dtype": "f32", "shape": [1, 2]}]));
    let text = sandbox.run("state show s").ok().stdout;
    assert!(text.contains("f32 1x2") && text.contains("tick 6") && text.contains("tick 3"), "{text}");
    assert!(sandbox.run("state verify s").ok().stdout.contains("whole"));
    let generations = shown["generations"].as_array().unwrap();
    let older = &generations.iter().find(|generation| generation["tick"] == 3).unwrap()["generation"];
    assert_eq!(stored(&sandbox, &format!("--generation {older}")), (3, vec![3.0, 6.0]));
    sandbox.run("state export s h.npz --generation 99").refused(&["no whole generation 99"]);
    sandbox.run("state export s s").refused(&["not replaced"]);
    assert!(sandbox.read("s") == before, "reading wrote");
}

#[test]
fn verify_reports_damage_and_a_run_falls_back() {
    let sandbox = sandbox();
    sandbox.run(RUN).ok();
    sandbox.run(RUN).ok();
    damage(&sandbox, 6);
    let tick =
        sandbox.run("state verify s --json").refused(&["damaged", "will resume"]).json()["tick"].clone();
    assert!((3..6).contains(&tick.as_u64().unwrap()));
    assert_eq!(sandbox.run(RUN).exits(0, &["damaged"]).json()["first_tick"], tick);
    sandbox.run("state verify s").ok();
}

#[test]
fn a_run_resumes_what_was_imported() {
    let sandbox = sandbox();
    sandbox.run(&format!("{RUN} --ticks 0")).ok();
    // NumPy's default type is taken too.
    let doubles = [10.0f64, 20.0].into_iter().flat_map(f64::to_le_bytes);
    sandbox.save("new.npz", &[("h_in", Array::raw("<f8", &[1, 2], doubles))]);
    sandbox.run("state import s new.npz --snapshot ada").ok();
    assert_eq!(stored(&sandbox, ""), (0, vec![0.0, 0.0]));
    assert_eq!(stored(&sandbox, "--snapshot ada"), (0, vec![10.0, 20.0]));
    sandbox.run("state import s h.npz --tick 10").ok();
    assert_eq!(sandbox.run(RUN).ok().json()["first_tick"], 10);
    assert_eq!(stored(&sandbox, ""), (13, vec![13.0, 26.0]));
}

#[test]
fn a_wrong_import_changes_nothing() {
    let sandbox = sandbox();
    sandbox.run(RUN).ok();
    let before = sandbox.read("s");
    for (name, array, words) in [
        ("h", Array::f32(&[1, 2], &[0.0; 2]), "`h_in` (f32 1x2) is missing; `h` is not state"),
        ("h_in", Array::f32(&[2], &[0.0; 2]), "is f32 2 and must be f32 1x2"),
        ("h_in", Array::f32(&[1, 2], &[0.0, f32::NAN]), "NaN is not a finite"),
    ] {
        sandbox.save("new.npz", &[(name, array)]);
        sandbox.run("state import s new.npz").refused(&[words, "state export"]);
    }
    sandbox.run("state import s m.onnx").refused(&["m.onnx"]);
    assert!(sandbox.read("s") == before);
}

#[test]
fn reset_asks_before_it_loses_snapshots() {
    let sandbox = sandbox();
    sandbox.run(RUN).ok();
    sandbox.run("state reset s").ok();
    assert!(sandbox.run("state show s --json").ok().json()["tick"].is_null());
    sandbox.run("state export s h.npz").refused(&["holds no state"]);
    assert_eq!(sandbox.run(RUN).ok().json()["first_tick"], 0);
    assert_eq!(stored(&sandbox, ""), (3, vec![3.0, 6.0]));
    sandbox.run("state import s h.npz --snapshot ada").ok();
    sandbox.run("state reset s").refused(&["snapshots", "--force"]);
    sandbox.run("state reset s --force").ok();
    assert_eq!(sandbox.run(RUN).ok().json()["first_tick"], 0);
}

#[test]
fn a_file_that_is_no_store_is_left_alone() {
    let sandbox = sandbox();
    sandbox.save("h.npz", &[("h_in", Array::f32(&[1, 2], &[0.0; 2]))]);
    let commands =
        ["state show s", "state verify s", "state export s out.npz", "state import s h.npz", "state reset s"];
    for line in commands {
        sandbox.run(line).refused(&["cannot open the store"]);
        assert!(!sandbox.path("s").exists());
    }
    sandbox.write("s", "my notes\n");
    for line in commands.into_iter().chain([RUN, &format!("{RUN} --on-mismatch reset")]) {
        sandbox.run(line).refused(&["not a tickwell store", "state reset --force s"]);
        assert_eq!(sandbox.read("s"), b"my notes\n");
    }
    sandbox.run("state reset --force s").ok();
    sandbox.run(RUN).ok();
}

#[test]
fn a_changed_model_is_refused_unless_the_user_chooses() {
    let sandbox = sandbox();
    sandbox.run(RUN).ok();
    let before = sandbox.read("s");
    sandbox.write("m.onnx", accumulator(2).node("Neg", &["y"], &["z"]).output("z", &[1, 2]).bytes());
    sandbox.run(RUN).refused(&["another model", "same shapes", "--on-mismatch carry", "--on-mismatch reset"]);
    assert!(sandbox.read("s") == before);
    sandbox.run(&format!("{RUN} --on-mismatch carry")).exits(0, &["carried over"]);
    assert_eq!(stored(&sandbox, ""), (6, vec![6.0, 12.0]));
    sandbox.write("m.onnx", accumulator(2).bytes());
    sandbox.run(&format!("{RUN} --on-mismatch reset")).exits(0, &["discarded"]);
    assert_eq!(stored(&sandbox, ""), (3, vec![3.0, 6.0]));
}

#[test]
fn a_refused_run_resets_no_store_and_leaves_no_record() {
    let sandbox = sandbox();
    sandbox.run(RUN).ok();
    let before = sandbox.read("s");
    sandbox.write("m.onnx", accumulator(2).node("Neg", &["y"], &["z"]).output("z", &[1, 2]).bytes());
    sandbox.write("notes", "precious");
    for flag in ["--record", "--control", "--output"] {
        for path in ["missing/file", "notes"] {
            sandbox.run(&format!("{RUN} --on-mismatch reset {flag} {path}")).refused(&[path]);
            assert!(sandbox.read("s") == before, "{flag} {path}");
        }
    }
    sandbox.run(&format!("{RUN} --record flight")).refused(&["another model"]);
    assert!(!sandbox.path("flight").exists());
}

#[test]
fn a_store_with_a_damaged_first_label_is_not_replaced() {
    let sandbox = sandbox();
    sandbox.run(RUN).ok();
    let mut damaged = sandbox.read("s");
    damaged[..4096].fill(0);
    sandbox.write("t", &damaged);
    for line in ["state export s t", "compile m.onnx -o t", "run m.onnx --input x.npz --output t"] {
        sandbox.run(line).refused(&["a store", "not replaced"]);
    }
    assert!(sandbox.read("t") == damaged);
}

#[test]
fn verify_fails_a_store_that_was_truncated_or_erased() {
    let sandbox = sandbox();
    sandbox.run(RUN).ok();
    let whole = sandbox.read("s");
    for bytes in [&[][..], &whole[..4096], &whole[..16_384], &vec![0; whole.len()]] {
        sandbox.write("s", bytes);
        sandbox.run("state verify s").refused(&["put back a copy"]);
    }
    sandbox.run("state reset --force s").ok();
    sandbox.run("state verify s").ok();
}
