//! `tickwell init`.

use tickwell_tests::Sandbox;
use tickwell_tests::onnx::{ANY, Graph, accumulator};

use crate::{app, output};

const SUMS: [f32; 6] = [1., 10., 3., 30., 6., 60.];

fn text(sandbox: &Sandbox, name: &str) -> String {
    String::from_utf8(sandbox.read(name)).unwrap()
}

#[test]
fn the_manifest_runs_as_written_and_from_any_folder() {
    let sandbox = app("");
    sandbox.write("nets/sum.v2.onnx", accumulator(2).bytes());
    sandbox.write("apps/one/notes.txt", "");
    let done = sandbox.run("init nets/sum.v2.onnx -o apps/one").ok();
    assert!(done.stdout.contains("apps/one/app.toml, which compiles"), "{}", done.stdout);
    let manifest = text(&sandbox, "apps/one/app.toml");
    assert!(manifest.contains("\nfile = \"../../nets/sum.v2.onnx\"\n"), "{manifest}");
    assert!(manifest.contains("\nh_in = \"h_out\"\n"), "{manifest}");
    assert_eq!(output(&sandbox, "apps/one --input x.npz", "y"), SUMS);
}

#[test]
fn the_suggested_settings_hold_once_they_are_uncommented() {
    let sandbox = app("");
    let mut manifest = sandbox.run("init sum.onnx -o -").ok().stdout;
    for key in ["precision", "[input.x]", "range", "quantity", "columns", "[output.y]", "safe", "rate_hz"] {
        assert!(manifest.contains(&format!("\n# {key}")), "{key}\n{manifest}");
        manifest = manifest.replace(&format!("\n# {key}"), &format!("\n{key}"));
    }
    sandbox.write("app.toml", manifest);
    let report = sandbox.run("inspect app.toml --json").ok().json();
    assert_eq!(report["inputs"][0]["quantity"], "acceleration");
    assert_eq!(report["outputs"][0]["columns"][1], "y1");
}

#[test]
fn nothing_is_replaced_and_nothing_is_left_after_a_refusal() {
    let sandbox = app("mine");
    sandbox.run("init sum.onnx").refused(&["app.toml", "--output"]);
    assert_eq!(text(&sandbox, "app.toml"), "mine");
    sandbox.run("init sum.onnx -o sum.onnx").refused(&[".toml"]);
    sandbox.run("init sum.onnx -o absent/new.toml").refused(&["absent", "create"]);
    for model in ["absent.onnx", "absent/sum.onnx", "x.npz", "app.toml", ".", ".."] {
        sandbox.run(&format!("init {model} -o new.toml")).refused(&[model]);
        assert!(!sandbox.path("new.toml").exists());
    }
}

#[test]
fn names_from_the_model_stay_names() {
    let (x, y) = ("in.0 \"é\"\n[tick]\\", "out\r\nrate_hz = 0 #");
    let graph = Graph::default().input(x, &[ANY, 2]).node("Neg", &[x], &[y]).output(y, &[ANY, 2]);
    let sandbox = Sandbox::new();
    sandbox.write("é'\".onnx", graph.bytes());
    assert!(sandbox.run("init é'\".onnx").ok().stdout.contains("which compiles"));
    let report = sandbox.run("inspect app.toml --json").ok().json();
    assert_eq!(report["inputs"][0]["name"], x);
    assert!(report["period_ns"].is_null());
}

#[test]
fn what_still_stops_it_compiling_is_said() {
    let sandbox = Sandbox::new();
    let graph = Graph::default().input("x", &[2]).node("NonZero", &["x"], &["y"]).output("y", &[1, ANY]);
    sandbox.write("m.onnx", graph.bytes());
    assert!(sandbox.run("init m.onnx").exits(0, &["NonZero"]).stdout.contains("does not compile yet"));
    assert!(text(&sandbox, "app.toml").contains("[model.m]"));
}
