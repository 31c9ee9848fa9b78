//! Models and stages joined by their signals, and the state that they share.

use serde_json::json;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::{DataType, Graph, accumulator};

use crate::{app, output};

const CHAIN: &str = r#"
    model.second = { file = "sum.onnx", feed = { x = "doubled" } }
    stage.doubled = { kind = "scale", from = "first.y", multiply = 2 }
    model.first = { file = "sum.onnx" }
"#;

/// One of every kind of state: a history, a window, a fed-back output, a model's, and a rate limit.
const REMEMBERING: &str = r#"
    input.x = { shape = [2] }
    model.sum = { file = "sum.onnx", feed = { x = "fed" } }
    output.all = {}
    [stage]
    last = { kind = "previous", from = "sum.y" }
    echo = { kind = "select", from = "last", indices = [0] }
    heard = { kind = "window", from = "x", size = 5 }
    old = { kind = "select", from = "heard", indices = [0] }
    fed = { kind = "join", from = ["old", "echo"] }
    slow = { kind = "rate_limit", from = "sum.y", per_tick = 3 }
    all = { kind = "history", from = ["x", "slow"], length = 3, layout = "term" }
"#;

#[test]
fn models_chain_within_a_tick_in_any_written_order() {
    let sandbox = app(CHAIN);
    let wanted = [2., 20., 8., 80., 20., 200.];
    assert_eq!(output(&sandbox, "app.toml --input x.npz", "second.y"), wanted);
    let report = sandbox.run("inspect app.toml --json").ok().json();
    let names = |side: &str| report[side].as_array().unwrap().iter().map(|port| port["name"].clone());
    assert_eq!(json!(names("outputs").collect::<Vec<_>>()), json!(["second.y"]));
    assert_eq!(json!(names("state").collect::<Vec<_>>()), json!(["first.h_in", "second.h_in"]));

    sandbox.run("compile app.toml -o b").ok();
    std::fs::remove_file(sandbox.path("sum.onnx")).unwrap();
    for target in ["b", "b --precision f16"] {
        assert_eq!(output(&sandbox, &format!("{target} --input x.npz"), "second.y"), wanted);
    }
}

#[test]
fn flags_name_the_model_of_their_input() {
    let sandbox = app(CHAIN);
    let pinned = output(&sandbox, "app.toml --input x.npz --const second.h_in=100", "second.y");
    assert_eq!(pinned, [102., 120., 106., 160., 112., 220.]);
    sandbox.run("inspect app.toml --const h_in=100").refused(&["MODEL.INPUT", "`first`"]);
}

#[test]
fn an_output_feeds_back_into_a_slice_of_an_input() {
    let sandbox = app(r#"
        input.x = { shape = [2] }
        stage.sensed = { kind = "select", from = "x", slice = [0, 1] }
        stage.last = { kind = "previous", from = "sum.y" }
        stage.action = { kind = "select", from = "last", slice = [0, 1] }
        stage.obs = { kind = "join", from = ["sensed", "action"] }
        model.sum = { file = "sum.onnx", feed = { x = "obs" } }
        output.y = {}
    "#);
    assert_eq!(output(&sandbox, "app.toml --input x.npz", "y"), [1., 0., 3., 1., 6., 4.]);
}

fn ramp(ticks: std::ops::Range<u16>) -> Vec<f32> {
    ticks.flat_map(|tick| [f32::from(tick) + 1.0, -f32::from(tick * tick)]).collect()
}

fn rows(values: &[f32]) -> [(&'static str, Array); 1] {
    [("x", Array::f32(&[values.len() / 2, 2], values))]
}

#[test]
fn a_run_split_anywhere_resumes_every_stage() {
    let sandbox = app(REMEMBERING);
    sandbox.save("x.npz", &rows(&ramp(0..8)));
    let whole = output(&sandbox, "app.toml --input x.npz", "all");
    let mut parts = Vec::new();
    for ticks in [0..1, 1..2, 2..5, 5..8] {
        sandbox.save("x.npz", &rows(&ramp(ticks)));
        parts.extend(output(&sandbox, "app.toml --input x.npz --store s", "all"));
    }
    assert_eq!(parts, whole);
    assert_ne!(output(&sandbox, "app.toml --input x.npz", "all"), whole[5 * 12..]);

    sandbox.write("app.toml", REMEMBERING.replace("\"term\"", "\"frame\""));
    sandbox.run("run app.toml --input x.npz --store s").refused(&["--on-mismatch"]);
}

#[test]
fn a_rejected_sample_reaches_no_stage() {
    let sandbox = app(REMEMBERING);
    sandbox.save("x.npz", &rows(&ramp(0..6)));
    let clean = output(&sandbox, "app.toml --input x.npz", "all");
    let bad = vec![f32::NAN, 1.0];
    sandbox.save("x.npz", &rows(&[bad.clone(), ramp(0..3), bad, ramp(3..6)].concat()));
    let got = output(&sandbox, "app.toml --input x.npz", "all");
    assert_eq!([&got[12..48], &got[60..]].concat(), clean);
}

#[test]
fn a_reset_fills_a_history_anew() {
    let sandbox = app(r#"
        input.x = { shape = [2] }
        stage.y = { kind = "history", from = "x", length = 2 }
        output.y = {}
        fault.action = "reset"
    "#);
    sandbox.save("x.npz", &rows(&[1., 2., f32::NAN, 0., 3., 4.]));
    assert_eq!(output(&sandbox, "app.toml --input x.npz", "y")[8..], [3., 4., 3., 4.]);
}

#[test]
fn integers_keep_their_type_while_they_are_only_moved() {
    let manifest = r#"
        model.pick = { file = "pick.onnx" }
        stage.last = { kind = "previous", from = "pick.class" }
        stage.recent = { kind = "history", from = "last", length = 2 }
        model.embed = { file = "embed.onnx", feed = { ids = "recent" } }
        output.recent = {}
    "#;
    let sandbox = app(manifest);
    let pick = Graph::default().input("x", &[2]).node("ArgMax", &["x"], &["class"]);
    sandbox.write("pick.onnx", pick.typed_output("class", DataType::Int64, &[1]).bytes());
    let embed = Graph::default().typed_input("ids", DataType::Int64, &[2]).weights("table", &[2], &[5., 7.]);
    sandbox.write("embed.onnx", embed.node("Gather", &["table", "ids"], &["y"]).output("y", &[2]).bytes());
    assert_eq!(output(&sandbox, "app.toml --input x.npz", "embed.y"), [5., 5., 5., 7., 7., 7.]);
    assert_eq!(sandbox.load("y.npz", "recent"), Array::i64(&[3, 2, 1], &[0, 0, 0, 1, 1, 1]));

    let scaled = r#"stage.half = { kind = "scale", from = "recent", divide = 2 }"#;
    sandbox.write("app.toml", manifest.replace("ids = \"recent\"", "ids = \"half\"") + scaled);
    sandbox.run("inspect app.toml").refused(&["app.toml:5:", "takes integers"]);
}

#[test]
fn mistakes_in_wiring_point_at_their_line() {
    for (line, words) in [
        (r#"model.b = { file = "sum.onnx", feed = { x = "a.z" } }"#, "did you mean `a.y`?"),
        (r#"model.b = { file = "sum.onnx", feed = { x = "y" } }"#, "`a.y`, `b.y`"),
        (r#"model.b = { file = "sum.onnx", feed = { x = "b.y" } }"#, "b -> b"),
        (r#"model.b = { file = "sum.onnx", feed = { z = "a.y" } }"#, "no input `z`"),
        (r#"model.b = { file = "wide.onnx", feed = { x = "a.y" } }"#, "takes 1x3"),
        (r#"model.b = { file = "wide.onnx" }"#, "takes 1x3"),
        (r#"model.b = { file = "sum.onnx", feed = { x = "a.y" }, const = { x = 1 } }"#, "keep one"),
        (r#"model.b = { file = "sum.onnx", precision = "f16" }"#, "the same `precision`"),
    ] {
        let sandbox = app(&format!("model.a = {{ file = \"sum.onnx\" }}\n{line}"));
        sandbox.write("wide.onnx", accumulator(3).bytes());
        sandbox.run("inspect app.toml").refused(&["app.toml:2:", words]);
    }
}

#[test]
fn weights_are_found_one_folder_down_unless_that_is_ambiguous() {
    let sandbox = app("[model.net]\nfile = \"net.onnx\"\nsource = \"the lab's share\"");
    sandbox.write("w/notes.txt", "");
    sandbox.run("inspect app.toml --weights w").refused(&["w/net.onnx", "the lab's share"]);
    sandbox.write("w/a/net.onnx", accumulator(2).bytes());
    sandbox.run("inspect app.toml --weights w").exits(0, &["taking net.onnx from w/a"]);
    sandbox.write("w/b/net.onnx", accumulator(3).bytes());
    sandbox.run("inspect app.toml --weights w").refused(&["w/a/net.onnx or w/b/net.onnx"]);
}

#[test]
fn an_expression_compares_integers_that_no_float_holds() {
    let sandbox = app("model.m.file = 'm.onnx'\nstage.y = 'm.count > 1099511627776'\n[output.y]");
    let graph = (Graph::default().typed_input("n", DataType::Int64, &[1]))
        .node("Identity", &["n"], &["count"])
        .typed_output("count", DataType::Int64, &[1]);
    sandbox.write("m.onnx", graph.bytes());
    sandbox.save("n.npz", &[("n", Array::i64(&[3, 1], &[(1 << 40) + 1, 1 << 40, 1 << 50]))]);
    assert_eq!(output(&sandbox, "app.toml --input n.npz", "y"), [1., 0., 1.]);
}
