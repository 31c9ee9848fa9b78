//! Stages around models, chained models and `tickwell init`, through the command.
//!
//! Each stage alone is tested beside its code.

mod chains;
mod footprint;
mod init;
mod policies;
mod shipped;
mod versions;

use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::accumulator;

/// A folder with this `app.toml`, the model `sum.onnx` that adds up rows of 2, and three such rows as `x.npz`.
fn app(manifest: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("app.toml", manifest);
    sandbox.write("sum.onnx", accumulator(2).bytes());
    sandbox.save("x.npz", &[("x", Array::f32(&[3, 2], &[1., 10., 2., 20., 3., 30.]))]);
    sandbox
}

/// One output of a run with these arguments, which must not allocate.
#[track_caller]
fn output(sandbox: &Sandbox, arguments: &str, name: &str) -> Vec<f32> {
    let summary = sandbox.run(&format!("run {arguments} --output y.npz --json")).ok().json();
    assert_eq!(summary["allocations"], 0);
    sandbox.load("y.npz", name).values()
}
