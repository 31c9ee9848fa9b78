//! An app of two models, and traces whose every number the test chooses.

use std::fs::File;
use std::process::{Child, Command};

use serde_json::Value;
use tickwell_log::trace::{Appender, Event, Header, Span, Tick};
pub use tickwell_tests::eventually;
use tickwell_tests::{Outcome, Sandbox, onnx};

pub const US: u64 = 1_000;
pub const MS: u64 = 1_000_000;

/// A folder with `app.toml`, whose spans are `input check`, `first`, `second` and `commit`.
pub fn two_models(settings: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("sum.onnx", onnx::accumulator(1).bytes());
    let models = "model.first = { file = 'sum.onnx' }\nmodel.second = { file = 'sum.onnx', feed = { x = 'first.y' } }\n";
    sandbox.write("app.toml", format!("{models}{settings}"));
    sandbox
}

#[track_caller]
pub fn report(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox.run(&format!("trace report --json {arguments}")).ok().json()
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().expect("a whole number")
}

/// The rows of a trace's export to CSV, below the heading.
pub fn rows(sandbox: &Sandbox, arguments: &str) -> Vec<Vec<String>> {
    sandbox.run(&format!("trace export --csv rows.csv {arguments}")).ok();
    let text = String::from_utf8(sandbox.read("rows.csv")).unwrap();
    text.lines().skip(1).map(|line| line.split(',').map(String::from).collect()).collect()
}

pub fn tick_numbers(sandbox: &Sandbox, arguments: &str) -> Vec<u64> {
    rows(sandbox, arguments).iter().map(|row| row[0].parse().unwrap()).collect()
}

/// Writes a trace at 1 kHz with a budget of 500 µs. A tick wakes in 1 µs, and its spans take 1, 20, 10 and 1 µs,
/// until `change` has had its say.
pub fn forge(sandbox: &Sandbox, name: &str, ticks: u64, mut change: impl FnMut(&mut Tick)) {
    let span = |stage: &str| Span { stage: stage.into(), ..Span::default() };
    let header = Header {
        app: "forged".into(),
        period_ns: Some(MS),
        budget_ns: Some(500 * US),
        segments: 1000,
        spans: ["input check", "first", "second", "commit"].map(span).into(),
        ..Header::default()
    };
    let mut file = Appender::new(File::create(sandbox.path(name)).unwrap(), &header).unwrap();
    for number in 0..ticks {
        let spans_ns = vec![US, 20 * US, 10 * US, US];
        let mut tick = Tick {
            number,
            release_ns: number * MS,
            wake_ns: US,
            spans_ns,
            has_evidence: true,
            ..Tick::default()
        };
        change(&mut tick);
        file.add(&Event::Tick(tick));
    }
    file.flush(None);
}

/// A run in the background. It is killed if a test fails before ending it.
pub struct Running(Option<Child>);

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    /// Waits for it to end by itself.
    pub fn status(mut self) -> Option<i32> {
        eventually(|| self.0.as_mut().unwrap().try_wait().unwrap()).code()
    }

    /// Returns once the trace `t` holds `ticks`.
    pub fn start(sandbox: &Sandbox, line: &str, ticks: u64) -> Self {
        let run = Self::spawn(&mut sandbox.command(line));
        eventually(|| {
            let outcome = sandbox.run("trace report --json t");
            (outcome.status == Some(0) && number(&outcome.json()["ticks"]) >= ticks).then_some(())
        });
        run
    }

    pub fn end(mut self, signal: i32) -> Outcome {
        let child = self.0.take().unwrap();
        // SAFETY: the process is our own child, and has not been waited for.
        unsafe { libc::kill(child.id() as i32, signal) };
        child.wait_with_output().unwrap().into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            _ = (child.kill(), child.wait());
        }
    }
}
