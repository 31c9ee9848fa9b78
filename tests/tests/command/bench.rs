//! What `bench` reports, apart from how large the times are.

use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::Graph;

/// A layer of 32 by 48 with a ReLU, and then a logarithm that is finite only for positive inputs.
fn layer() -> Sandbox {
    let graph = (Graph::default().input("x", &[1, 32]).weights("w", &[32, 48], &[0.25; 32 * 48]))
        .node("MatMul", &["x", "w"], &["p"])
        .node("Relu", &["p"], &["r"])
        .node("Log", &["r"], &["y"]);
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", graph.output("y", &[1, 48]).bytes());
    sandbox
}

#[test]
fn it_names_each_kernels_nodes_and_derives_the_floor_from_what_it_measured() {
    let report = layer().run("bench m.onnx --rate 1000 --seconds 0.05 --json").ok().json();
    let kernels = report["kernels"].as_array().unwrap();
    let nodes: Vec<usize> = kernels.iter().map(|kernel| kernel["nodes"].as_array().unwrap().len()).collect();
    assert_eq!(nodes, [2, 1]);
    assert_eq!([&kernels[0]["multiply_adds"], &kernels[0]["weight_bytes"]], [32 * 48, 4 * 32 * 48]);
    assert_eq!([&report["at_rate"]["ticks"], &report["at_rate"]["allocations"]], [50, 0]);
    assert_eq!(report["back_to_back"]["rejected_ticks"], 0);

    let floor = |key: &str| report["floor"][key].as_f64().unwrap();
    assert_eq!(floor("multiply_adds"), 32.0 * 48.0);
    let reading = floor("weight_bytes") / floor("bytes_per_ns");
    let greater = reading.max(floor("multiply_adds") / floor("multiply_adds_per_ns"));
    assert!((floor("ns") / greater - 1.0).abs() < 1e-9);
}

#[test]
fn it_says_when_there_is_no_rate_and_when_ticks_were_cut_short() {
    let sandbox = layer();
    sandbox.save("bad.npz", &[("x", Array::f32(&[2, 32], &[-1.0; 64]))]);
    sandbox.run("bench m.onnx --input bad.npz --seconds 0.02").refused(&["ticks were rejected"]);
    sandbox.save("x.npz", &[("x", Array::f32(&[2, 32], [[-1.0; 32], [1.0; 32]].as_flattened()))]);
    let outcome = sandbox.run("bench m.onnx --input x.npz --seconds 0.02 --kernels 1").ok();
    for words in ["back to back", "give --rate HZ", "floor", "1 more"] {
        assert!(outcome.stdout.contains(words), "{words}: {}", outcome.stdout);
    }
    assert!(outcome.stderr.contains("ticks were rejected"), "{}", outcome.stderr);
    sandbox.run("bench m.onnx --seconds 0").exits(2, &["0.01 to 3600"]);
}
