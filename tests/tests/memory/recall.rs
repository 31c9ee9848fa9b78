//! `recall` in an app: what a tick gives, what is stored, and what is refused.

use std::time::Duration;

use serde_json::json;
use tickwell_runtime::{Bundle, Fault, Stepper};
use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::Graph;

use crate::support::{NAN, assert_clean_ticks, number};
use crate::{column, noise, recalling, run, write_app};

#[test]
fn what_one_tick_teaches_the_next_recalls_and_so_does_the_next_run() {
    for precision in ["f32", "f16", "int8"] {
        let sandbox = recalling(2, &format!("capacity = 4\ntop = 2\nprecision = '{precision}'"));
        let (labels, summary) =
            run(&sandbox, &[1.0, 0.0, 2.0, 0.1, 0.0, 1.0, 0.1, 2.0], &[7.0, -1.0, 3.0, -1.0], "");
        assert_eq!(labels, [-1.0, 7.0, 7.0, 3.0]);
        assert_eq!(sandbox.load("y.npz", "m.ids").values(), [0.0, 0.0, 1.0, 0.0, 1.0, 0.0, 2.0, 1.0]);
        assert_clean_ticks(&summary);
        assert_eq!(run(&sandbox, &[3.0, 4.0], &[-1.0], "").0, [3.0]);
        let scores = sandbox.load("y.npz", "scores").values();
        assert!((scores[0] - 0.8).abs() < 1e-6 && (scores[1] - 0.6).abs() < 1e-6, "{scores:?}");
    }
}

#[test]
fn a_model_makes_the_key_and_another_takes_the_value() {
    let sandbox = Sandbox::new();
    let model =
        |op| Graph::default().input("x", &[1, 2]).node(op, &["x"], &["y"]).output("y", &[1, 2]).bytes();
    sandbox.write("first.onnx", model("Abs"));
    sandbox.write("second.onnx", model("Neg"));
    sandbox.write(
        "app.toml",
        "input = { seen.shape = [2], told.shape = [2], now.shape = [1] }\n\
         model.first = { file = 'first.onnx', feed.x = 'seen' }\n\
         model.second = { file = 'second.onnx', feed.x = 'm' }\n\
         [stage.m]\nkind = 'recall'\nfrom = 'first.y'\nvalue = 'told'\nteach = 'now'\ncapacity = 8\n\
         metric = 'l2'\ntop = 2\nthreshold = 1.5",
    );
    let seen = Array::f32(&[5, 2], &[1.0, 0.0, 3.0, 0.0, -1.0, 0.0, -2.0, 0.0, 9.0, 9.0]);
    let told = Array::f32(&[5, 2], &[10.0, 20.0, 30.0, 40.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    sandbox.save(
        "x.npz",
        &[("seen", seen), ("told", told), ("now", Array::f32(&[5, 1], &[1.0, 1.0, 0.0, 0.0, 0.0]))],
    );
    sandbox.run("run app.toml --input x.npz --output y.npz").ok();
    assert_eq!(
        sandbox.load("y.npz", "second.y").values(),
        [0.0, 0.0, 0.0, 0.0, -10.0, -20.0, -20.0, -30.0, 0.0, 0.0]
    );
}

#[test]
fn a_rejected_tick_learns_nothing_and_a_rewind_unlearns_nothing() {
    // The plan asks the memory, and only then does the state leave its range.
    let guard = "[stage.p]\nkind = 'previous'\nfrom = 'key'\n[state.p]\nrange = [-5, 5]";
    let sandbox = recalling(1, &format!("capacity = 4\nmetric = 'l2'\n{guard}"));
    let text = String::from_utf8(sandbox.read("app.toml")).unwrap();
    sandbox.write("app.toml", text.replace("m = {},", "m = {}, p = {},"));
    let (_, summary) = run(&sandbox, &[1.0, 9.0, NAN, 2.0, 3.0], &[1.0, 2.0, 3.0, 0.5, 4.0], "");
    assert_eq!((&summary["rejected_ticks"], column(&sandbox, "label")), (&json!(3), json!([1, 4])));
    assert_eq!(column(&sandbox, "recalled"), json!([1, 0]));

    sandbox.run("compile app.toml -o app.bundle").ok();
    let bundle = Bundle::open(sandbox.path("app.bundle")).unwrap();
    let mut stepper = Stepper::new(&bundle).unwrap();
    let step = |stepper: &mut Stepper, label: f32| {
        let mut row = vec![0.0; bundle.input_len()];
        row[bundle.inputs()[1].range()].fill(label);
        (stepper.step(Duration::ZERO, &row).unwrap().fault, stepper.output()[bundle.outputs()[0].range()][0])
    };
    assert_eq!(step(&mut stepper, 6.0), (None, -1.0));
    assert!(stepper.rewind(1));
    stepper.reset();
    assert_eq!(step(&mut stepper, -1.0), (None, 6.0));
    assert_eq!(step(&mut stepper, 1.5).0, Some(Fault::RecallInput));
}

#[test]
fn a_split_run_equals_an_unbroken_one_and_its_record_replays() {
    let app = "capacity = 40\ntop = 3\nprecision = 'int8'\nnovelty = 0.5\nmerge = 0.8";
    let (keys, labels) =
        (noise(1, 3000 * 8), noise(2, 3000).iter().map(|x| (x * 3.0).floor()).collect::<Vec<_>>());
    let (whole, split) = (recalling(8, app), recalling(8, app));
    let (expected, _) = run(&whole, &keys, &labels, "");
    let (mut outputs, _) = run(&split, &keys[..800], &labels[..100], "");
    let (rest, summary) = run(&split, &keys[800..], &labels[100..], "--record flight --record-limit 100kB");
    outputs.extend(rest);
    assert_eq!((outputs, column(&split, "id")), (expected.clone(), column(&whole, "id")));
    assert_clean_ticks(&summary);
    let replayed = split.run("replay app.toml flight --output again.npz --json").ok().json();
    let first = number(&replayed["first_tick"]) as usize;
    assert!(first > 1000 && replayed["warnings"] == json!([]), "{replayed}");
    assert_eq!(split.load("again.npz", "m").values(), expected[first..]);
    write_app(&split, 8, &app.replace("40", "41"));
    split.run("replay app.toml flight").refused(&["memories", "41"]);
}

#[test]
fn only_changed_pages_are_stored() {
    let sandbox = recalling(256, "capacity = 1024");
    run(&sandbox, &noise(1, 300 * 256), &[0.0; 300], "");
    let (_, summary) = run(&sandbox, &noise(2, 256), &[1.0], "");
    assert!(number(&summary["store"]["bytes_written"]) <= 10 * 4096, "{summary}");
}

#[test]
fn tuning_keeps_a_store_and_another_layout_is_refused() {
    let sandbox = recalling(2, "capacity = 4");
    run(&sandbox, &[1.0, 0.0], &[7.0], "");
    write_app(&sandbox, 2, "capacity = 4\ntop = 3\nthreshold = 0.5\n[store]\ngenerations = 2");
    assert_eq!(run(&sandbox, &[1.0, 0.5, 0.0, 1.0], &[-1.0; 2], "").0, [7.0, -1.0]);
    write_app(&sandbox, 2, "capacity = 4\nmetric = 'l2'");
    sandbox
        .run("run app.toml --input x.npz --store s --on-mismatch carry")
        .refused(&["`m`", "another size or form"]);
}

#[test]
fn inspect_states_the_worst_case() {
    let sandbox = recalling(20, "capacity = 128\nprecision = 'f16'");
    let worst = sandbox.run("inspect app.toml --json").ok().json()["recall"][0]["worst_case"].take();
    assert_eq!((&worst["multiply_adds"], &worst["read_bytes"]), (&json!(128 * 32), &json!(128 * 64)));
    assert!(sandbox.run("inspect app.toml").ok().stdout.contains("worst case"));
}

#[test]
fn mistakes_in_the_manifest_are_named() {
    for (len, keys, words) in [
        (2, "", "no `capacity`"),
        (2, "capacity = 0", "from 1 to 1048576"),
        (65_536, "capacity = 5000", "1 to 4096"),
        (65_537, "capacity = 1", "1 to 65536 elements"),
        (2, "capacity = 4\ntop = 65", "from 1 to 64"),
        (2, "capacity = 4\nthreshold = 2", "from -1 to 1"),
        (2, "capacity = 4\nmerge = 0.5\nnovelty = 0.9", "at least as close"),
        (2, "capacity = 4\nteach = 'key'", "one number"),
        (2, "capacity = 4\nvalue = 'm.score'", "m.scores"),
        (2, "capacity = 4\nvalue = 'm.scores'", "cycle"),
    ] {
        recalling(len, keys).run("inspect app.toml").refused(&[words]);
    }
}
