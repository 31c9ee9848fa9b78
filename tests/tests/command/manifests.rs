//! Manifests against a real model. Mistakes that need no model are tested beside the parser.

use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;

use crate::{SUMS, summing, y_of};

const MODEL: &str = "[model.sum]\nfile = \"sum.onnx\"\n";

fn with_manifest(rest: &str) -> Sandbox {
    let sandbox = summing();
    sandbox.write("app.toml", format!("{MODEL}{rest}\n"));
    sandbox
}

#[test]
fn ranges_safe_values_and_initial_state_reach_the_run() {
    let sandbox = with_manifest(
        "[input.x]\nrange = [-inf, [2, 99]]\n[output.y]\nsafe = [-1, -2]\n\
         [state.h_in]\ninitial = 100\n[fault]\naction = \"safe\"",
    );
    assert_eq!(y_of(&sandbox, "app.toml --input x.npz"), [101., 110., 103., 130., -1., -2.]);
}

#[test]
fn initial_state_comes_from_a_file_and_travels_in_the_bundle() {
    let warm = Array::raw("<f8", &[2], [100f64, 200.].into_iter().flat_map(f64::to_le_bytes));
    for (name, file) in
        [("h.npy", warm.to_npy()), ("h.npz", tickwell_tests::npz::encode(&[("h_in", warm)], true))]
    {
        let sandbox = with_manifest(&format!("[state.h_in]\ninitial = \"{name}\""));
        sandbox.write(name, file);
        sandbox.run("compile app.toml -o b").ok();
        std::fs::remove_file(sandbox.path(name)).unwrap();
        for arguments in ["b", "b --precision f16"] {
            assert_eq!(y_of(&sandbox, &format!("{arguments} --input x.npz --ticks 1")), [101., 210.]);
        }
    }
}

#[test]
fn mistakes_that_only_the_model_reveals_point_at_their_line() {
    for (rest, words) in [
        ("state = { h_ni = \"h_out\" }", "did you mean `h_in`?"),
        ("state = { h_in = \"hout\" }", "did you mean `h_out`?"),
        ("shape = { x = [2] }", "1x2"),
        ("const = { h_in = [1, 2, 3] }", "broadcasts"),
        ("const = { h_in = inf }", "finite"),
        ("[input.X]", "did you mean `x`?"),
        ("[input.h_in]", "[state]"),
        ("[output.h_out]", "`y`"),
        ("[input.x]\nrange = [[0, 5], 1]", "5 is above 1"),
        ("[output.y]\nsafe = [1, 2, 3]", "1x2"),
        ("[output.y]\nsafe = 1e300", "finite"),
        ("[state.h_in]\nrange = [0, 1]\ninitial = 2", "outside its range"),
        ("[state.h_in]\ninitial = \"absent.npy\"", "absent.npy"),
        ("[state.h_in]\ninitial = \"x.npz\"", "no array `h_in`"),
        ("[state.h_in]\ninitial = \"wide.npy\"", "1x2"),
        ("[state.h_in]\ninitial = \"nan.npy\"", "finite"),
    ] {
        let sandbox = with_manifest(rest);
        sandbox.write("wide.npy", Array::f32(&[3], &[0.; 3]).to_npy());
        sandbox.write("nan.npy", Array::f32(&[2], &[0., f32::NAN]).to_npy());
        let place = format!("app.toml:{}:", 2 + rest.lines().count());
        sandbox.run("inspect app.toml").refused(&[&place, rest.lines().last().unwrap(), words]);
    }
}

#[test]
fn a_manifest_from_another_editor_or_folder_is_the_same_app() {
    let sandbox = summing();
    sandbox.write("app/app.toml", "\u{feff}[model.sum]\r\nfile = \"../sum.onnx\" # é\r\n");
    for target in ["app/app.toml", "app"] {
        assert_eq!(y_of(&sandbox, &format!("{target} --input x.npz")), SUMS);
    }
}

#[test]
fn weights_are_looked_for_where_the_flag_says() {
    let sandbox = summing();
    sandbox.write("app/app.toml", "[model.sum]\nfile = \"nets/sum.onnx\"\n");
    sandbox.write("tree/nets/sum.onnx", sandbox.read("sum.onnx"));
    sandbox.run("inspect app").refused(&["app.toml:2:", "app/nets/sum.onnx", "--weights DIR"]);
    sandbox.run("inspect app --weights absent").refused(&["absent", "no such folder"]);
    for folder in [".", "tree"] {
        assert_eq!(y_of(&sandbox, &format!("app --weights {folder} --input x.npz")), SUMS);
    }
}

#[test]
fn flags_override_the_manifest_and_a_recording_does_not() {
    let sandbox = with_manifest("const = { h_in = 1 }\n[tick]\nrate_hz = 10");
    assert_eq!(y_of(&sandbox, "app.toml --input x.npz --const h_in=2 --ticks 1"), [3., 12.]);
    assert_eq!(sandbox.run("inspect app.toml --rate 20 --json").ok().json()["period_ns"], 50_000_000);
    sandbox.save("batch.npz", &[("x", Array::f32(&[1, 2, 2], &[0.; 4]))]);
    sandbox.run("run app.toml --input batch.npz").refused(&["2x2", "1x2"]);
}

#[test]
fn the_example_in_the_reference_compiles() {
    let reference = include_str!("../../../docs/reference/manifest.md");
    let example = reference.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0;
    let graph = (tickwell_tests::onnx::Graph::default().input("imu", &[-1, -1, 3]).input("h0", &[1, 1, 3]))
        .input("gain", &[])
        .node("Add", &["imu", "h0"], &["hn"])
        .node("Mul", &["hn", "gain"], &["torque"]);
    let sandbox = Sandbox::new();
    sandbox.write("balance.onnx", graph.output("torque", &[1, 1, 3]).output("hn", &[1, 1, 3]).bytes());
    sandbox.write("warm.npy", Array::f32(&[3], &[0.5; 3]).to_npy());
    sandbox.write("app.toml", example);
    assert_eq!(sandbox.run("inspect app.toml --json").ok().json()["app"], "balance");
}
