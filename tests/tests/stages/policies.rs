//! `tickwell init` on a robot's policy whose export has metadata.

use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::Graph;

/// As mjlab spells it. A tick has 3 + 3 + 2 × 2 + 2 + 2 + 3 + 1 observations.
const METADATA: [(&str, &str); 11] = [
    ("joint_names", "hip,knee"),
    ("joint_stiffness", "40.000,60.000"),
    ("joint_damping", "1.000,2.000"),
    ("default_joint_pos", "-0.250,0.500"),
    ("command_names", "twist"),
    ("observation_names", "base_ang_vel,projected_gravity,joint_pos,joint_vel,actions,command,height"),
    ("observation_terms_scale", "0.500,1.000,1.000,0.100;0.200,1.000,1.000,2.000"),
    ("observation_terms_clip", "-inf;inf,-inf;inf,-inf;inf,-inf;inf,-inf;inf,-inf;inf,-1.000;1.000"),
    ("observation_terms_history_length", "0.000,0.000,2.000,0.000,0.000,0.000,0.000"),
    ("observation_terms_flatten_history_dim", "1.000,1.000,1.000,1.000,1.000,1.000,1.000"),
    ("action_scale", "0.500,0.250"),
];

/// A policy whose actions are its first two observations. A change with no value removes its key.
fn exported(changes: &[(&str, &str)]) -> Sandbox {
    let weights: Vec<f32> = (0..36).map(|at| f32::from(at == 0 || at == 3)).collect();
    let graph = (Graph::default().input("obs", &[1, 18]).weights("w", &[18, 2], &weights))
        .node("MatMul", &["obs", "w"], &["actions"])
        .output("actions", &[1, 2]);
    let kept = METADATA.iter().filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
    let metadata: Vec<_> = kept.chain(changes).copied().filter(|(_, value)| !value.is_empty()).collect();
    let sandbox = Sandbox::new();
    sandbox.write("2026-walk.onnx", graph.bytes_with(&metadata));
    sandbox
}

#[test]
fn the_controller_computes_what_training_did() {
    let sandbox = exported(&[]);
    assert!(sandbox.run("init 2026-walk.onnx --rate 50").ok().stdout.contains("which compiles"));
    // This robot gives its knee first.
    let manifest = String::from_utf8(sandbox.read("app.toml")).unwrap();
    let (own, robots) = ("columns = \"joints\"", "columns = ['knee', 'hip']");
    // Its motors must not be sent each other's targets unawares.
    sandbox.write("app.toml", manifest.replace(own, robots));
    sandbox.run("inspect app.toml").refused(&["has `knee` as element 0"]);
    let manifest = manifest.replacen(own, robots, 2).replace("\"1s\"", "'0s'");
    sandbox.write("app.toml", manifest + "[output.observation]");
    let half = 0.5_f32.sqrt();
    sandbox.save(
        "x.npz",
        &[
            ("joint_pos", Array::f32(&[2, 2], &[1., 0., 2., 1.])),
            ("joint_vel", Array::f32(&[2, 2], &[10., 30., 0., 0.])),
            ("gyro", Array::f32(&[2, 3], &[2., 4., 6., 0., 0., 0.])),
            ("orientation", Array::f32(&[2, 4], &[1., 0., 0., 0., half, half, 0., 0.])),
            ("command", Array::f32(&[2, 3], &[0.5, 0., 0.25, 0., 0., 0.])),
            ("height", Array::f32(&[2, 1], &[0.25, 7.])),
        ],
    );
    sandbox.run("run app.toml --arm --input x.npz --output y.npz").ok();
    let observations = [
        [1., 2., 3., 0., 0., -1., 0.25, 0.5, 0.25, 0.5, 3., 2., 0., 0., 0.5, 0., 0.25, 0.5],
        [0., 0., 0., 0., -1., 0., 0.25, 0.5, 1.25, 1.5, 0., 0., 1., 2., 0., 0., 0., 2.],
    ];
    for (name, wanted) in [
        ("observation", observations.as_flattened()),
        ("target", &[0.25, 1., -0.25, 0.5]),
        ("stiffness", &[40., 60., 40., 60.]),
        ("damping", &[1., 2., 1., 2.]),
    ] {
        let got: Vec<f32> = sandbox.load("y.npz", name).values();
        let is_close = got.len() == wanted.len() && got.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-6);
        assert!(is_close, "{name}: {got:?}");
    }
    sandbox.run("run app.toml --input x.npz --output y.npz").ok();
    assert_eq!(sandbox.load("y.npz", "stiffness").values(), [0.; 4], "it was never armed");
    sandbox.write("app.toml", String::from_utf8(sandbox.read("app.toml")).unwrap().replace("'0s'", "'1s'"));
    sandbox.run("run app.toml --arm --input x.npz --output y.npz").ok();
    assert_eq!(sandbox.load("y.npz", "target").values()[..2], [0., 1.], "the measured hip and knee");
}

#[test]
fn what_the_metadata_leaves_open_does_not_compile() {
    let no_history = [("observation_terms_history_length", "")];
    for (flags, changes, open) in [
        ("", &[][..], "rate_hz = \"?\""),
        ("--rate 50", &[("observation_terms_scale", "")], "gyro * ?"),
        ("--rate 50", &no_history, "length = \"?\""),
        ("--rate 50", &[("command_names", "motion")], "shape = [\"?\"]"),
        ("--rate 50", &[("joint_damping", "")], "expr = \"?\""),
        ("--rate 50", &[("action_offset", "0,0")], "the joints' targets"),
    ] {
        let sandbox = exported(changes);
        let done =
            sandbox.run(format!("init 2026-walk.onnx {flags}").trim()).exits(0, &["does not settle", open]);
        assert!(done.stdout.contains("does not compile yet"), "{open}");
        sandbox.run("inspect app.toml").refused(&["?"]);
    }
}

#[test]
fn metadata_that_contradicts_the_model_is_not_used() {
    for (change, why) in [
        (("joint_stiffness", "40"), "has 1 values, for 2 joints"),
        (("joint_names", "hip,hip"), "listed twice"),
        (("default_joint_pos", "0,nan"), "finite numbers"),
        (("observation_terms_scale", "1,1"), "has 2 entries, for 7 observations"),
        (("observation_history_lengths", "1,1,3,1,1,1,1"), "two lengths of history"),
        (("observation_terms_flatten_history_dim", "1,1,0,1,1,1,1"), "not flattened"),
        (
            (
                "observation_names",
                "base_ang_vel,projected_gravity,joint_pos,joint_vel,actions,command,base_lin_vel",
            ),
            "takes 18",
        ),
    ] {
        let done =
            exported(&[change]).run("init 2026-walk.onnx --rate 50 -o -").exits(0, &["is not used", why]);
        assert!(!done.stdout.contains("[names]"), "{why}");
    }
}

#[test]
fn names_from_the_metadata_stay_names() {
    let terms = "base_ang_vel,projected_gravity,joint_pos,joint_vel,actions,command,9\"] # `é-";
    let sandbox = exported(&[("joint_names", "h\"\"\"ip\\,'] # knée"), ("observation_names", terms)]);
    assert!(sandbox.run("init 2026-walk.onnx --rate 50").ok().stdout.contains("which compiles"));
    let report = sandbox.run("inspect app.toml --json").ok().json();
    assert_eq!(report["outputs"][0]["columns"], serde_json::json!(["h\"\"\"ip\\", "'] # knée"]));
}
