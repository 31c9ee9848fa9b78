//! A running sum as the app, and a run in the background.

use std::process::{Child, Command};

use serde_json::Value;
pub use tickwell_tests::eventually;
use tickwell_tests::npz::Array;
use tickwell_tests::{Outcome, Sandbox, onnx};

pub const NAN: f32 = f32::NAN;

/// A folder with `app.toml`, which has `settings` and whose output `y` is the sum of its inputs `x`.
pub fn summing(settings: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("sum.onnx", onnx::accumulator(1).bytes());
    let model = "name = 'sum'\n[model.sum]\nfile = 'sum.onnx'\nstate = { h_in = 'h_out' }\n";
    sandbox.write("app.toml", format!("{model}{settings}"));
    sandbox
}

pub fn save_inputs(sandbox: &Sandbox, inputs: &[f32]) {
    sandbox.save("x.npz", &[("x", Array::f32(&[inputs.len(), 1, 1], inputs))]);
}

/// Runs the sum on `inputs`, and gives its outputs and summary.
#[track_caller]
pub fn sums(sandbox: &Sandbox, inputs: &[f32], flags: &str) -> (Vec<f32>, Value) {
    save_inputs(sandbox, inputs);
    let summary =
        sandbox.run(&format!("run app.toml --input x.npz --output y.npz --json {flags}")).ok().json();
    (sandbox.load("y.npz", "y").values(), summary)
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().expect("a whole number")
}

/// Fails if a tick allocated, or touched memory that was not ready.
#[track_caller]
pub fn assert_clean_ticks(summary: &Value) {
    assert_eq!([&summary["allocations"], &summary["page_faults"]], [0, 0], "{summary}");
}

/// A run in the background. It is killed if a test fails before stopping it.
pub struct Running(Option<Child>);

impl Running {
    pub fn start(mut command: Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    pub fn pid(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    /// Waits until `ctl` with `flags` reports that this run has made at least `ticks`, and gives the status.
    #[track_caller]
    pub fn reach(&mut self, sandbox: &Sandbox, flags: &str, ticks: u64) -> Value {
        eventually(|| {
            if self.0.as_mut().unwrap().try_wait().unwrap().is_some() {
                panic!("the run has ended: {:?}", self.0.take().unwrap().wait_with_output());
            }
            let outcome = sandbox.run(&format!("ctl {flags} status --json"));
            (outcome.status == Some(0))
                .then(|| outcome.json())
                .filter(|status| number(&status["ticks"]) >= ticks)
        })
    }

    pub fn end(mut self, signal: i32) -> Outcome {
        // SAFETY: the process is our own child, and has not been waited for.
        unsafe { libc::kill(self.pid() as i32, signal) };
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
