//! Models that other runtimes get wrong or cannot load, each with the values that it must give.

use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::{ANY, DataType, Graph};
use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::{AttributeProto, TensorProto};

/// More ways to build a graph. Attributes go to its last node.
pub trait Build: Sized {
    fn attribute(self, name: &str, kind: AttributeType, value: AttributeProto) -> Self;
    fn integers(self, name: &str, dtype: DataType, shape: &[i64], values: &[i64]) -> Self;

    fn list(self, name: &str, values: &[i64]) -> Self {
        self.integers(name, DataType::Int64, &[values.len() as i64], values)
    }

    fn float(self, name: &str, f: f32) -> Self {
        self.attribute(name, AttributeType::Float, AttributeProto { f, ..Default::default() })
    }

    fn text(self, name: &str, text: &str) -> Self {
        self.attribute(name, AttributeType::String, AttributeProto { s: text.into(), ..Default::default() })
    }

    fn texts(self, name: &str, texts: &[&str]) -> Self {
        let strings = texts.iter().map(|&text| text.into()).collect();
        self.attribute(name, AttributeType::Strings, AttributeProto { strings, ..Default::default() })
    }

    fn graph(self, name: &str, graph: Graph) -> Self {
        self.attribute(name, AttributeType::Graph, AttributeProto { g: Some(graph.0), ..Default::default() })
    }
}

impl Build for Graph {
    fn attribute(mut self, name: &str, kind: AttributeType, value: AttributeProto) -> Self {
        let attribute = AttributeProto { name: name.into(), r#type: kind as i32, ..value };
        self.0.node.last_mut().expect("a node").attribute.push(attribute);
        self
    }

    fn integers(mut self, name: &str, dtype: DataType, shape: &[i64], values: &[i64]) -> Self {
        let mut tensor = TensorProto {
            name: name.into(),
            dims: shape.into(),
            data_type: dtype as i32,
            ..Default::default()
        };
        match dtype {
            DataType::Int64 => tensor.int64_data = values.into(),
            _ => tensor.int32_data = values.iter().map(|&value| value as i32).collect(),
        }
        self.0.initializer.push(tensor);
        self
    }
}

/// A graph that declares its output `y` with a stale shape.
pub fn blank() -> Graph {
    Graph::default().output("y", &[ANY, 99])
}

/// Runs two ticks on the same `x`, since nothing but state may pass from one to the next.
#[track_caller]
fn gives(graph: Graph, shape: &[usize], x: &[f32], wanted: &[f32]) {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", graph.input("x", &vec![ANY; shape.len()]).bytes());
    sandbox.save("x.npz", &[("x", Array::f32(&[&[2], shape].concat(), &x.repeat(2)))]);
    assert_eq!(
        sandbox.run("run m.onnx --input x.npz --output y.npz --json").ok().json()["rejected_ticks"],
        0
    );
    let (got, wanted) = (sandbox.load("y.npz", "y").values(), wanted.repeat(2));
    let is_close = |(got, wanted): (&f32, &f32)| (got - wanted).abs() <= 1e-5 * wanted.abs();
    assert!(got.len() == wanted.len() && got.iter().zip(&wanted).all(is_close), "{got:?} is not {wanted:?}");
}

/// A layer of one unit whose weights are all 1.
fn layer(operator: &str, gates: usize) -> Graph {
    (blank().weights("w", &[1, gates as i64, 1], &vec![1.; gates]))
        .node(operator, &["x", "w", "w"], &["y"])
        .with("hidden_size", 1)
}

#[test]
fn recurrent_layers_honour_their_attributes_and_forget_between_ticks() {
    let sums = || layer("RNN", 1).texts("activations", &["Relu"]);
    gives(sums(), &[3, 1, 1], &[1., 2., 4.], &[1., 3., 7.]);
    gives(sums().text("direction", "reverse"), &[3, 1, 1], &[1., 2., 4.], &[7., 6., 4.]);
    gives(sums().float("clip", 2.5), &[3, 1, 1], &[1., 2., 4.], &[1., 2.5, 2.5]);
    // The update gate is 0.5, so the state is half of the candidate.
    gives(layer("GRU", 3).texts("activations", &["Relu", "Relu"]), &[1, 1, 1], &[0.5], &[0.25]);
    // The first step leaves a cell of 4 and a state of 8. In the second every gate is 10.
    let lstm = || layer("LSTM", 4).texts("activations", &["Relu"; 3]);
    gives(lstm(), &[2, 1, 1], &[2., 2.], &[8., 1400.]);
    gives(lstm().with("input_forget", 1), &[2, 1, 1], &[2., 2.], &[8., 640.]);
}

#[test]
fn pooling_and_resampling() {
    let one = |operator: &str| blank().node(operator, &["x"], &["y"]);
    gives(one("GlobalLpPool"), &[1, 1, 2], &[3., -4.], &[5.]);
    let (pixels, blocks) = ([1., 2., 3., 4., 5., 6., 7., 8.], || one("SpaceToDepth").with("blocksize", 2));
    gives(blocks(), &[1, 2, 2, 2], &pixels, &[1., 5., 2., 6., 3., 7., 4., 8.]);
    gives(blocks().text("mode", "CRD"), &[1, 2, 2, 2], &pixels, &pixels);
    let smaller = blank().weights("scale", &[1], &[0.6]).node("Resize", &["x", "", "scale"], &["y"]);
    let smaller = smaller.text("mode", "linear").text("coordinate_transformation_mode", "align_corners");
    gives(smaller, &[4], &[1., 2., 3., 4.], &[1., 4.]);
}

#[test]
fn extreme_numbers_are_not_rounded_away() {
    gives(blank().node("LogSoftmax", &["x"], &["y"]), &[2], &[0., -1000.], &[0., -1000.]);
    gives(
        blank().weights("epsilon", &[], &[1e-9]).node("Add", &["x", "epsilon"], &["y"]),
        &[1],
        &[0.],
        &[1e-9],
    );
}

#[test]
fn subnormal_weights_are_zeros() {
    let product = blank().weights("w", &[2, 2], &[1e-40, 1., 1e-41, 2.]).node("MatMul", &["x", "w"], &["y"]);
    gives(product, &[2], &[1e30, 1e30], &[0., 3e30]);
}

#[test]
fn attention_keeps_to_its_window() {
    let even = blank().weights("q", &[1, 1, 3, 1], &[0.; 3]).node("Attention", &["q", "q", "x"], &["y"]);
    gives(even.with("is_causal", 1).with("left_window_size", 1), &[1, 1, 3, 1], &[2., 4., 8.], &[2., 3., 6.]);
}

#[test]
fn negative_pads_bounds_and_indices() {
    let x = [1., 2., 3., 4.];
    let pad = blank().list("pads", &[-1, 2]).node("Pad", &["x", "pads"], &["y"]).text("mode", "reflect");
    gives(pad, &[4], &x, &[2., 3., 4., 3., 2.]);
    let bounds = blank().list("last", &[-1]).list("end", &[i64::MIN]);
    gives(bounds.node("Slice", &["x", "last", "end", "last", "last"], &["y"]), &[4], &x, &[4., 3., 2., 1.]);
    let narrow = |shape: &[i64]| {
        blank().integers("at", DataType::Int32, shape, &[-1, 0]).weights("new", &[2], &[8., 9.])
    };
    gives(narrow(&[2]).node("GatherElements", &["x", "at"], &["y"]), &[4], &x, &[4., 1.]);
    gives(narrow(&[2, 1]).node("GatherND", &["x", "at"], &["y"]), &[4], &x, &[4., 1.]);
    gives(narrow(&[2, 1]).node("ScatterND", &["x", "at", "new"], &["y"]), &[4], &x, &[9., 2., 3., 8.]);
    gives(blank().node("Einsum", &["x"], &["y"]).text("equation", "ii->i"), &[2, 2], &x, &[1., 4.]);
}

#[test]
fn a_branch_that_is_not_taken_may_hold_anything() {
    let arm = |operator: &str| Graph::default().node(operator, &["x"], &["r"]).output("r", &[7]);
    let choice = blank().integers("which", DataType::Bool, &[], &[0]).node("If", &["which"], &["y"]);
    gives(
        choice.graph("then_branch", arm("Mystery")).graph("else_branch", arm("Neg")),
        &[2],
        &[1., 2.],
        &[-1., -2.],
    );
}

#[test]
fn sequences_unroll_and_an_output_may_be_listed_twice() {
    let parts =
        blank().integers("at", DataType::Int64, &[], &[-1]).node("SplitToSequence", &["x"], &["parts"]);
    gives(
        parts.node("SequenceAt", &["parts", "at"], &["y"]).output("y", &[2]),
        &[2, 2],
        &[1., 2., 3., 4.],
        &[3., 4.],
    );
}

#[test]
fn a_bad_index_or_a_division_by_zero_fails_only_its_tick() {
    let table = || blank().typed_input("n", DataType::Int64, &[]).weights("table", &[3], &[5., 6., 7.]);
    let lookup = table().node("Gather", &["table", "n"], &["y"]);
    let scatter =
        table().list("shape", &[1]).node("Reshape", &["n", "shape"], &["at"]).weights("new", &[], &[0.]);
    let scatter =
        scatter.node("ScatterND", &["table", "at", "new"], &["all"]).node("ReduceSum", &["all"], &["y"]);
    let quotient = table().list("pole", &[5001]).list("top", &[9999]).node("Sub", &["pole", "n"], &["gap"]);
    let quotient = quotient.node("Div", &["top", "gap"], &["m"]).node("Cast", &["m"], &["y"]).with("to", 1);
    let window = table().list("one", &[1]).node("Reshape", &["n", "one"], &["from"]);
    let window =
        window.node("Add", &["from", "one"], &["to"]).node("Slice", &["table", "from", "to"], &["y"]);
    for (graph, wanted) in
        [(lookup, [6., 6., 7.]), (window, [6., 6., 7.]), (scatter, [12., 12., 11.]), (quotient, [1., 1., 2.])]
    {
        let sandbox = Sandbox::new();
        sandbox.write("m.onnx", graph.bytes());
        sandbox.save("n.npz", &[("n", Array::i64(&[3], &[1, 5001, 2]))]);
        let summary = sandbox.run("run m.onnx --input n.npz --output y.npz --json").ok().json();
        assert_eq!(
            (&summary["rejected_ticks"], sandbox.load("y.npz", "y").values()),
            (&1.into(), wanted.into())
        );
    }
}
