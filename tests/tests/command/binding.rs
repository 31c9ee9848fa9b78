//! What feeds each input of a bare model.

use std::os::unix::fs::symlink;

use serde_json::json;
use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::{ANY, DataType, Graph};

use crate::{SUMS, X, summing, y_of};

/// The accumulator, with other names for its state and another declared shape.
fn renamed(input: &str, output: &str, shape: &[i64]) -> Vec<u8> {
    let graph = Graph::default().input("x", shape).input(input, shape).node("Add", &["x", input], &[output]);
    graph.node("Identity", &[output], &["y"]).output("y", shape).output(output, shape).bytes()
}

#[test]
fn pairs_are_proposed_from_names_and_printed() {
    let sandbox = summing();
    for (input, output) in [
        ("h_in", "h_out"),
        ("c", "c_out"),
        ("h0", "hn"),
        ("state", "stateN"),
        ("h0", "h1"),
        ("state_ins", "state_outs"),
    ] {
        sandbox.write("m.onnx", renamed(input, output, &[1, 2]));
        sandbox
            .run("run m.onnx --input x.npz --output y.npz")
            .exits(0, &[&format!("--state {input}={output}")]);
        assert_eq!(sandbox.load("y.npz", "y").values(), SUMS);
    }
}

#[test]
fn shape_alone_never_pairs_and_the_error_lists_candidates() {
    let sandbox = summing();
    sandbox.write("m.onnx", renamed("input_3", "stack_2", &[1, 2]));
    sandbox.run("compile m.onnx -o m.bundle").ok();
    for arguments in ["m.onnx --input x.npz", "m.bundle --input x.npz", "m.onnx"] {
        sandbox.run(&format!("run {arguments}")).refused(&["nothing feeds", "--state input_3=stack_2"]);
    }
    for target in ["m.onnx", "m.bundle"] {
        assert_eq!(y_of(&sandbox, &format!("{target} --input x.npz --state input_3=stack_2")), SUMS);
    }
}

#[test]
fn an_input_that_the_file_supplies_is_never_state() {
    let sandbox = summing();
    sandbox.save("both.npz", &[("x", Array::f32(&[3, 2], &X)), ("h_in", Array::f32(&[3, 2], &[1.; 6]))]);
    assert_eq!(y_of(&sandbox, "sum.onnx --input both.npz"), X.map(|x| x + 1.));
    assert_eq!(sandbox.load("y.npz", "h_out").shape, [3, 1, 2]);
    sandbox.run("run sum.onnx --input both.npz --state h_in=h_out").refused(&["`h_in`", "both.npz"]);
}

#[test]
fn a_filter_keeps_its_signal_live() {
    let sandbox = Sandbox::new();
    let graph = (Graph::default().input("wav_in", &[4]).input("cache_in", &[4]))
        .node("Add", &["wav_in", "cache_in"], &["wav_out"])
        .node("Neg", &["wav_in"], &["cache_out"]);
    sandbox.write("m.onnx", graph.output("wav_out", &[4]).output("cache_out", &[4]).bytes());
    let report = sandbox.run("inspect m.onnx --json").ok().json();
    assert_eq!([&report["inputs"][0]["name"], &report["state"][0]["name"]], ["wav_in", "cache_in"]);
}

#[test]
fn a_signal_that_passes_through_is_not_taken_for_state() {
    let sandbox = Sandbox::new();
    let write = |pairs: &[(&str, &str)]| {
        let add = |graph: Graph, (input, output): &(&str, &str)| {
            graph.input(input, &[2]).node("Neg", &[input], &[output]).output(output, &[2])
        };
        sandbox.write("m.onnx", pairs.iter().fold(Graph::default(), add).bytes());
    };
    let (emb, h, x) = (("emb", "emb_out"), ("h0", "h1"), ("x", "y"));
    for pairs in [[emb, h], [h, emb]] {
        write(&pairs);
        let report = sandbox.run("inspect m.onnx --json").ok().json();
        assert_eq!([&report["inputs"][0]["name"], &report["state"][0]["name"]], ["emb", "h0"]);
    }
    write(&[x, emb, h]);
    sandbox.run("inspect m.onnx").refused(&["likely: --state h0=h1", "possible: --state emb=emb_out"]);
    sandbox.run("inspect m.onnx --state h0=h1").ok();
    write(&[("s", "s_out"), ("z", "s_next"), x]);
    sandbox.run("inspect m.onnx").refused(&["--state s=s_out --state s=s_next"]);
}

#[test]
fn unknown_names_get_a_suggestion() {
    let sandbox = summing();
    sandbox
        .run("inspect sum.onnx --state h_inn=h_out")
        .refused(&["no input `h_inn`", "did you mean `h_in`?"]);
    sandbox.run("inspect sum.onnx --state h_in=H_OUT").refused(&["did you mean `h_out`?"]);
    sandbox.run("inspect sum.onnx --shape audio=1x2").refused(&["`x`, `h_in`"]);
    sandbox.run("inspect sum.onnx --state h_in=h_out --const h_in=0").refused(&["both state and a constant"]);
}

#[test]
fn constants_broadcast_and_keep_their_type() {
    let sandbox = summing();
    assert_eq!(y_of(&sandbox, "sum.onnx --input x.npz --const h_in=0.5"), X.map(|x| x + 0.5));
    assert_eq!(y_of(&sandbox, "sum.onnx --input x.npz --const h_in=[-1,-10]"), [0., 0., 1., 10., 2., 20.]);
    sandbox.run("inspect sum.onnx --const h_in=[1,2,3]").refused(&["`h_in`", "1x2"]);

    let graph = (Graph::default().input("x", &[1, 2]).typed_input("k", DataType::Int64, &[]))
        .node("Cast", &["k"], &["f"])
        .with("to", DataType::Float as i64)
        .node("Mul", &["x", "f"], &["y"]);
    sandbox.write("m.onnx", graph.output("y", &[1, 2]).bytes());
    assert_eq!(y_of(&sandbox, "m.onnx --input x.npz --const k=3 --shape k="), X.map(|x| x * 3.));
    sandbox.run("inspect m.onnx --const k=0.5").refused(&["not an integer"]);
}

#[test]
fn symbolic_and_declared_sizes() {
    let sandbox = summing();
    sandbox.write("m.onnx", renamed("h_in", "h_out", &[ANY, 2]));
    let report = sandbox.run("inspect m.onnx --json").exits(0, &["?x2", "--shape x=1x2"]).json();
    assert_eq!(report["inputs"][0]["shape"], json!([1, 2]));

    sandbox.save("batch.npz", &[("x", Array::f32(&[1, 3, 2], &X))]);
    for model in ["m.onnx", "sum.onnx"] {
        assert_eq!(y_of(&sandbox, &format!("{model} --input batch.npz --shape h_in=3x2")), X);
        assert_eq!(sandbox.load("y.npz", "y").shape, [1, 3, 2]);
    }
}

#[test]
fn an_unread_input_needs_no_feed_and_may_have_one() {
    let sandbox = summing();
    sandbox.write("m.onnx", tickwell_tests::onnx::accumulator(2).input("spare", &[ANY]).bytes());
    sandbox.save("more.npz", &[("x", Array::f32(&[3, 2], &X)), ("spare", Array::f32(&[3], &[0.; 3]))]);
    sandbox.run("compile m.onnx -o m.bundle").ok();
    for arguments in ["m.onnx --input x.npz", "m.onnx --input more.npz", "m.bundle --input more.npz"] {
        assert_eq!(y_of(&sandbox, arguments), SUMS);
    }
}

#[test]
fn side_files_are_found_beside_the_model_and_nowhere_else() {
    let sandbox = summing();
    let model = |location: &str| {
        let graph = Graph::default().input("x", &[1, 2]).external_weights("w", &[2], location);
        graph.node("Mul", &["x", "w"], &["y"]).output("y", &[1, 2]).bytes()
    };
    let weights = Array::f32(&[2], &[2., -1.]).data;
    sandbox.write("outside.bin", &weights);
    sandbox.write("net/m.onnx", model("../outside.bin"));
    sandbox.run("inspect net/m.onnx").refused(&["outside.bin"]);
    sandbox.write("net/m.onnx", model("w.bin"));
    sandbox.run("inspect net/m.onnx").refused(&["w.bin"]);
    symlink("../outside.bin", sandbox.path("net/w.bin")).unwrap();
    sandbox.run("inspect net/m.onnx").refused(&["w.bin", "outside the model's folder"]);
    std::fs::remove_file(sandbox.path("net/w.bin")).unwrap();
    sandbox.write("net/w.bin", &weights[..7]);
    sandbox.run("inspect net/m.onnx").refused(&["w.bin"]);

    sandbox.write("net/w.bin", &weights);
    sandbox.run("compile net/m.onnx -o net/w.bin").refused(&["not replaced"]);
    let id = |target: &str| sandbox.run(&format!("inspect {target} --json")).ok().json()["model_id"].clone();
    sandbox.run("compile net/m.onnx -o m.bundle").ok();
    sandbox.write("net/w.bin", [0; 8]);
    assert_ne!(id("m.bundle"), id("net/m.onnx"));
    assert_eq!(y_of(&sandbox, "m.bundle --input x.npz --shape x=1x2"), [2., -10., 4., -20., 6., -30.]);
}
