//! `--plot`, with a socket of the test's own in the viewer's place.

use serde_json::{Map, Value, json};
use tickwell_tests::npz::Array;
use tickwell_tests::{Sandbox, onnx};

use crate::support::{echoing, socket};

/// The summary of `line`, and the datagrams that it sent.
fn plotted(sandbox: &Sandbox, line: &str) -> (Value, Vec<Map<String, Value>>) {
    let ((viewer, port), mut buffer) = (socket(), [0; 1400]);
    let summary = sandbox.run(&format!("{line} --plot {port} --json")).ok().json();
    viewer.set_nonblocking(true).unwrap();
    let next = || viewer.recv(&mut buffer).ok().map(|len| serde_json::from_slice(&buffer[..len]).unwrap());
    (summary, std::iter::from_fn(next).collect())
}

#[test]
fn each_tick_is_an_object_with_named_elements_and_no_nan() {
    let settings = "[tick]\nrate_hz = 100\n[output.q_seen]\ncolumns = ['hip', 'knee \"left\"']";
    let sandbox = echoing(&[("q", 2), ("x", 1)], settings);
    let [q, x] = [Array::f32(&[2, 2], &[0.1, 2.0, f32::NAN, 4.0]), Array::f32(&[2, 1], &[5.0, 6.0])];
    sandbox.save("in.npz", &[("q", q), ("x", x)]);
    let (summary, points) = plotted(&sandbox, "run app.toml --input in.npz");
    let first = json!({
        "timestamp": 0, "tick": 0, "rejected": 0, "inputs/q[0]": 0.1, "inputs/q[1]": 2.0, "inputs/x": 5.0,
        "outputs/q_seen/hip": 0.1, "outputs/q_seen/knee \"left\"": 2.0, "outputs/x_seen": 5.0,
    });
    assert_eq!(json!(points[0]), first);
    assert!(points[1]["timestamp"] == 0.01 && points[1]["rejected"] == 1, "{points:?}");
    assert!(!points[1].contains_key("inputs/q[0]") && points[1]["inputs/q[1]"] == 4.0);
    assert_eq!(summary["plot"], json!({ "sent": 2, "dropped": 0 }));
}

#[test]
fn a_wide_tick_takes_several_datagrams_and_a_large_tensor_is_left_out() {
    let sandbox = echoing(&[("a", 200), ("big", 257)], "");
    let values: Vec<_> = (0..257).map(|value| value as f32).collect();
    let [a, big] = [200, 257].map(|len| Array::f32(&[1, len], &values[..len]));
    sandbox.save("in.npz", &[("a", a), ("big", big)]);
    let (_, points) = plotted(&sandbox, "run app.toml --input in.npz");
    assert!(points.len() > 4 && points.iter().all(|point| point["timestamp"] == 0));
    let all: Map<_, _> = points.into_iter().flatten().collect();
    assert_eq!((all.len(), &all["outputs/a_seen[199]"]), (403, &json!(199.0)));
}

#[test]
fn other_tasks_show_with_their_inputs_and_as_the_main_task_reads_them() {
    let sandbox = Sandbox::new();
    sandbox.write("sum.onnx", onnx::accumulator(1).bytes());
    let app = "tick.rate_hz = 100
        task.slow = { rate_hz = 100, inputs = ['x'], runs = ['sum'], safe = { 'sum.y' = 0 } }
        model.sum = { file = 'sum.onnx', state = { h_in = 'h_out' } }
        stage.double = { kind = 'scale', from = 'sum.y', multiply = 2 }
        output.double = {}";
    sandbox.write("app.toml", app);
    sandbox.save("in.npz", &[("x", Array::f32(&[4, 1, 1], &[3.0; 4]))]);
    let all: Map<_, _> = plotted(&sandbox, "run app.toml --input in.npz").1.into_iter().flatten().collect();
    assert!(all["tasks/slow/x"] == 3.0 && all.contains_key("inputs/slow.age"), "{all:?}");
    assert_eq!(all["inputs/slow/sum.y"].as_f64().map(|sum| 2.0 * sum), all["outputs/double"].as_f64());
}

#[test]
fn the_mode_is_a_number() {
    let sandbox =
        echoing(&[("x", 1)], "[tick]\nrate_hz = 100\n[mode]\nstop = 'x'\n[output.x_seen]\nsafe = 0");
    sandbox.save("in.npz", &[("x", Array::f32(&[2, 1], &[0.0, 1.0]))]);
    let (_, points) = plotted(&sandbox, "run app.toml --input in.npz");
    assert_eq!([&points[0]["mode"], &points[1]["mode"]], [0, 3]);
}

#[test]
fn every_tick_is_sent_or_counted_and_none_waits_for_a_viewer() {
    let sandbox = Sandbox::new();
    let (summary, points) = plotted(&sandbox, "demo --pace max --ticks 5000");
    let [sent, dropped] = ["sent", "dropped"].map(|key| summary["plot"][key].as_u64().unwrap());
    assert!(sent + dropped == 5000 && summary["allocations"] == 0, "{summary}");
    assert!(points[0].contains_key("outputs/orientation/qw"));
    for place in ["0", "127.0.0.1", "70000"] {
        sandbox.run(&format!("demo --plot {place}")).exits(2, &["HOST:PORT"]);
    }
}
