//! The apps in `models/apps`, around stand-ins that have their models' ports and pass each input through.
//!
//! `tests/apps/test_apps.py` runs them with the real weights.

use std::path::Path;

use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::Graph;

use crate::output;

fn shipped(name: &str) -> Sandbox {
    let (sandbox, apps) = (Sandbox::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../models/apps"));
    sandbox.write("app.toml", std::fs::read(apps.join(name).join("app.toml")).unwrap());
    sandbox
}

/// Each input comes out unchanged under the other name.
fn passing(ports: &[(&str, &str, &[i64])]) -> Graph {
    ports.iter().fold(Graph::default(), |graph, (input, output, shape)| {
        graph.input(input, shape).node("Identity", &[input], &[output]).output(output, shape)
    })
}

/// Asserts that noise comes out `gain` times as loud, and late by the delay that the app states.
fn assert_transparent(sandbox: &Sandbox, hop: usize, gain: f32) {
    let mut random = fastrand::Rng::with_seed(1);
    let audio: Vec<f32> = (0..8 * hop).map(|_| random.f32() - 0.5).collect();
    sandbox.save("x.npz", &[("audio", Array::f32(&[8, hop], &audio))]);
    let enhanced = output(sandbox, "app.toml --weights w --input x.npz", "enhanced");
    let delay = 512 - hop;
    assert_eq!(sandbox.run("inspect app.toml --weights w --json").ok().json()["outputs"][0]["delay"], delay);
    assert_eq!(enhanced.len(), audio.len());
    assert!(enhanced[delay..].iter().zip(&audio).all(|(y, x)| (y - gain * x).abs() < 1e-5));
}

#[test]
fn each_says_where_its_weights_come_from() {
    for (name, source) in [
        ("riann", "fetch.py"),
        ("silero-vad", "fetch.py"),
        ("gtcrn", "Xiaobin-Rong/gtcrn"),
        ("dtln", "breizhn/DTLN"),
        ("b2w", "sru-robot-deployment"),
        ("g1", "unitree_rl_lab"),
        ("g1-walk", "unitree_rl_lab"),
    ] {
        shipped(name).run("inspect app.toml").refused(&["--weights DIR", "its source: ", source]);
    }
}

#[test]
fn gtcrn_gives_back_what_its_model_leaves_alone() {
    let sandbox = shipped("gtcrn");
    let model = passing(&[
        ("mix", "enh", &[1, 257, 1, 2]),
        ("conv_cache", "conv_cache_out", &[1]),
        ("tra_cache", "tra_cache_out", &[1]),
        ("inter_cache", "inter_cache_out", &[1]),
    ]);
    sandbox.write("w/gtcrn.onnx", model.bytes());
    assert_transparent(&sandbox, 256, 1.0);
}

#[test]
fn dtln_adds_four_frames_under_a_mask_of_ones() {
    let sandbox = shipped("dtln");
    let ones = (passing(&[("input_3", "tf_op_layer_stack_2", &[1])]).input("input_2", &[1, 1, 257]))
        .node("Sign", &["input_2"], &["activation_2"])
        .output("activation_2", &[1, 1, 257]);
    sandbox.write("w/model_1.onnx", ones.bytes());
    let second = passing(&[("input_4", "conv1d_3", &[1, 1, 512]), ("input_5", "tf_op_layer_stack_5", &[1])]);
    sandbox.write("w/model_2.onnx", second.bytes());
    assert_transparent(&sandbox, 128, 4.0);
}

#[test]
fn the_robots_send_their_targets_and_never_their_actions() {
    let policy = |observed: i64, joints: i64| {
        (Graph::default().input("obs", &[1, observed]))
            .weights("w", &[observed, joints], &vec![1.0; (observed * joints) as usize])
            .node("MatMul", &["obs", "w"], &["actions"])
            .output("actions", &[1, joints])
    };
    let recurrent = |graph: Graph, [input, output]: [&str; 2]| {
        graph.input(input, &[1]).node("Identity", &[input], &[output]).output(output, &[1])
    };
    let b2w = [["h_in", "h_out"], ["c_in", "c_out"]].into_iter().fold(policy(60, 16), recurrent);
    for (name, file, model, targets) in [
        ("g1", "policy.onnx", policy(480, 29), &["joint_pos_target"][..]),
        ("g1-walk", "policy.onnx", policy(480, 29), &["torque"]),
        ("b2w", "policy_force_new.onnx", b2w, &["leg_pos_target", "wheel_vel_target"]),
    ] {
        let sandbox = shipped(name);
        sandbox.write(file, model.bytes());
        sandbox.write(
            "app.toml",
            [sandbox.read("app.toml"), b"[actuator.motors]\nkind = 'driver'".into()].concat(),
        );
        sandbox.run("compile app.toml -o b").ok();
        let bundle = tickwell_bundle::Bundle::open(&sandbox.path("b")).unwrap();
        assert_eq!(bundle.app().devices.actuators[0].from, targets);
        assert!(bundle.app().commands().all(|output| output.safe.is_some() && output.range.is_some()));
    }
}
