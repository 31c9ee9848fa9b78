//! What follows a bad sample or a bad result.

use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::{DataType, Graph};

use crate::support::{NAN, assert_clean_ticks, save_inputs, summing, sums};

#[test]
fn each_policy_gives_its_outputs() {
    const SAFE: &str = "[output.y]\nsafe = -1\n";
    let inputs = [1.0, 1.0, 1.0, NAN, NAN, 1.0, f32::INFINITY, 1.0];
    let cases = [
        ("", "", [1, 2, 3, 3, 3, 4, 4, 5]),
        (SAFE, "action = 'hold'", [1, 2, 3, 3, 3, 4, 4, 5]),
        (SAFE, "action = 'safe'", [1, 2, 3, -1, -1, 4, -1, 5]),
        ("", "action = 'rewind'\nrewind_ticks = 2", [1, 2, 3, 3, 3, 2, 2, 2]),
        (SAFE, "action = 'reset'", [1, 2, 3, -1, -1, 1, -1, 1]),
        ("[state.h_in]\ninitial = 10\n", "action = 'reset'", [11, 12, 13, 13, 13, 11, 11, 11]),
        (SAFE, "escalate = { after = 2, action = 'reset' }", [1, 2, 3, 3, -1, 1, 1, 2]),
    ];
    for (ports, fault, want) in cases {
        let (got, summary) = sums(&summing(&format!("{ports}[fault]\n{fault}")), &inputs, "");
        assert_eq!(got, want.map(|value: i8| f32::from(value)), "{ports}{fault}");
        assert_eq!(summary["rejected_ticks"], 3);
        assert_clean_ticks(&summary);
    }
}

#[test]
fn ranges_reject_and_name_the_value() {
    let sandbox = summing("[input.x]\nrange = [-5, 5]\n[state.h_in]\nrange = [0, 9]\n");
    let (got, summary) = sums(&sandbox, &[5.0, 5.5, 4.0, 1.0, -5.0], "");
    assert_eq!(got, [5.0, 5.0, 9.0, 9.0, 4.0]);
    assert_eq!(
        summary["warnings"][0],
        "the first rejected tick was 1: an input is out of range (x[0] is 5.5)"
    );
}

#[test]
fn state_that_overflows_is_not_committed() {
    assert_eq!(sums(&summing(""), &[3e38, 3e38, -3e38], "").0, [3e38, 3e38, 0.0]);
}

#[test]
fn an_index_outside_its_table_rejects_the_tick() {
    let sandbox = Sandbox::new();
    let graph =
        Graph::default().typed_input("i", DataType::Int64, &[1]).weights("table", &[3], &[7.0, 8.0, 9.0]);
    sandbox.write("m.onnx", graph.node("Gather", &["table", "i"], &["y"]).output("y", &[1]).bytes());
    sandbox.save("i.npz", &[("i", Array::i64(&[3, 1], &[1, 3, 2]))]);
    let summary = sandbox.run("run m.onnx --input i.npz --output y.npz --json").ok().json();
    assert_eq!(sandbox.load("y.npz", "y").values(), [8.0, 8.0, 9.0]);
    assert_eq!(summary["rejected_ticks"], 1);
}

#[test]
fn stop_ends_the_run_with_its_state_and_outputs_saved() {
    let sandbox = summing("[fault]\nescalate = { after = 2, action = 'stop' }");
    save_inputs(&sandbox, &[1.0, NAN, 1.0, NAN, NAN, 1.0]);
    sandbox.run("run app.toml --input x.npz --output y.npz --store s").refused(&["tick 4", "x[0] is NaN"]);
    assert_eq!(sandbox.load("y.npz", "y").values(), [1.0, 1.0, 2.0, 2.0, 2.0]);
    let (got, summary) = sums(&sandbox, &[1.0], "--store s");
    assert_eq!((got, &summary["first_tick"]), (vec![3.0], &5.into()));
}
