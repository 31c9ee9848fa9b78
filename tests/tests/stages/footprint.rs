//! How much memory a large model takes, and what happens when there is too little.

use std::process::Command;

use tickwell_tests::npz::Array;
use tickwell_tests::onnx::Graph;
use tickwell_tests::{Outcome, Sandbox};

use crate::output;

const WIDTH: usize = 1200;
const LAYERS: usize = 6;
const MODEL_BYTES: usize = 4 * WIDTH * WIDTH * LAYERS;
const COMMANDS: [&str; 3] = [
    "compile NAME.onnx -o NAME.bundle",
    "run NAME.onnx --input NAME.npz",
    "run NAME.bundle --input NAME.npz",
];

/// Layer `n` moves each element `n` places on. Every other one is stored transposed.
fn write_model(sandbox: &Sandbox, name: &str, width: usize) {
    let side = width as i64;
    let mut graph = Graph::default().input("h0", &[1, side]);
    for layer in 1..=LAYERS {
        let (mut weights, transposed) = (vec![0.0; width * width], layer % 2);
        for from in 0..width {
            let ends = [from, (from + layer) % width];
            weights[ends[transposed] * width + ends[1 - transposed]] = 1.0;
        }
        let (matrix, before) = (format!("w{layer}"), format!("h{}", layer - 1));
        let after = if layer == LAYERS { "y".into() } else { format!("h{layer}") };
        graph = graph.weights(&matrix, &[side, side], &weights);
        graph = graph.node("Gemm", &[&before, &matrix], &[&after]).with("transB", transposed as i64);
    }
    sandbox.write(&format!("{name}.onnx"), graph.output("y", &[1, side]).bytes());
    let x: Vec<f32> = (0..width).map(|at| at as f32).collect();
    sandbox.save(&format!("{name}.npz"), &[("h0", Array::f32(&[1, width], &x))]);
}

/// Runs the command as the last arguments of a line of shell.
fn under(shell: &str, sandbox: &Sandbox, line: &str) -> Outcome {
    let (inner, mut outer) = (sandbox.command(line), Command::new("sh"));
    outer.args(["-c", &format!("{shell} \"$@\""), "sh"]).arg(inner.get_program()).args(inner.get_args());
    outer.current_dir(sandbox.path("")).env("XDG_RUNTIME_DIR", sandbox.path("")).output().unwrap().into()
}

#[test]
fn weights_that_stay_in_their_file_are_packed_right() {
    let sandbox = Sandbox::new();
    write_model(&sandbox, "large", WIDTH);
    sandbox.run("compile large.onnx --precision f16 -o large.bundle").ok();
    let moved: usize = (1..=LAYERS).sum();
    let wanted: Vec<f32> = (0..WIDTH).map(|at| ((at + WIDTH - moved) % WIDTH) as f32).collect();
    for target in ["large.bundle", "large.bundle --precision f32"] {
        assert_eq!(output(&sandbox, &format!("{target} --input large.npz"), "y"), wanted, "{target}");
    }
}

#[test]
#[ignore = "needs GNU time"]
fn the_weights_are_held_once() {
    let sandbox = Sandbox::new();
    write_model(&sandbox, "small", 8);
    write_model(&sandbox, "large", WIDTH);
    for line in COMMANDS {
        let [small, large] = ["small", "large"].map(|name| {
            under("exec /usr/bin/time -f %M -o peak", &sandbox, &line.replace("NAME", name)).ok();
            1024 * String::from_utf8(sandbox.read("peak")).unwrap().trim().parse::<usize>().unwrap()
        });
        assert!(large < small + MODEL_BYTES * 3 / 2, "{line}: {large} bytes, and {small} for a small model");
    }
}

#[test]
fn short_of_memory_the_command_refuses_with_the_amount() {
    let sandbox = Sandbox::new();
    write_model(&sandbox, "large", WIDTH);
    for line in COMMANDS.map(|line| line.replace("NAME", "large")) {
        let limited =
            |megabytes: usize| under(&format!("ulimit -d {}; exec", megabytes << 10), &sandbox, &line);
        let outcomes = (2..).map(|step| limited(12 * step)).take(20);
        let refusals = outcomes.take_while(|outcome| outcome.status != Some(0));
        let mut count = 0;
        for outcome in refusals {
            outcome.refused(&["needs", "MiB"]);
            count += 1;
        }
        assert!((1..20).contains(&count), "{line}: refused {count} times");
    }
}
