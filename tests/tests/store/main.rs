//! The store and `tickwell state`, through the command.

mod faults;
mod state;
mod typed;

use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::accumulator;

/// Adds `[1, 2]` to the state three times, so after tick `n` the state is `[n, 2n]`.
const RUN: &str = "run m.onnx --input x.npz --store s --json";

/// A folder with the files for [`RUN`].
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", accumulator(2).bytes());
    sandbox.save("x.npz", &[("x", rows(3))]);
    sandbox
}

fn rows(ticks: usize) -> Array {
    Array::f32(&[ticks, 1, 2], &[1.0, 2.0].repeat(ticks))
}

/// The tick count and the state in the store, as `state export` with `flags` gives them.
#[track_caller]
fn stored(sandbox: &Sandbox, flags: &str) -> (u64, Vec<f32>) {
    let done = sandbox.run(&format!("state export s h.npz --json {flags}")).ok().json();
    (done["tick"].as_u64().unwrap(), sandbox.load("h.npz", "h_in").values())
}

/// Flips a bit of the newest record, which is found by the state that it holds after `tick`.
fn damage(sandbox: &Sandbox, tick: u16) {
    let state = [tick, 2 * tick].map(|value| f32::from(value).to_le_bytes()).concat();
    let mut bytes = sandbox.read("s");
    let at = bytes.windows(8).position(|window| window == state).unwrap();
    bytes[at] ^= 1;
    sandbox.write("s", bytes);
}
