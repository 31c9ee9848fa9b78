//! The stages that learn, and `tickwell memory`.

mod adapt;
mod command;
mod forgetting;
mod links;
mod live;
mod recall;
#[allow(dead_code, reason = "it is shared")]
#[path = "../runtime/support.rs"]
mod support;

use serde_json::Value;
use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;

/// A folder whose `app.toml` has a memory `m` of keys of `len`, with these further keys.
fn recalling(len: usize, keys: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    write_app(&sandbox, len, keys);
    sandbox
}

/// A tick with a label of 0 or more is taught.
fn write_app(sandbox: &Sandbox, len: usize, keys: &str) {
    let ports = format!(
        "input = {{ key.shape = [{len}], label.shape = [1] }}\n\
         output = {{ m = {{}}, scores.from = 'm.scores', 'm.ids' = {{}} }}\n"
    );
    sandbox.write(
        "app.toml",
        format!("{ports}[stage.m]\nkind = 'recall'\nfrom = 'key'\nlabel = 'label'\n{keys}"),
    );
}

fn save(sandbox: &Sandbox, keys: &[f32], labels: &[f32]) {
    let ticks = labels.len();
    let keys = Array::f32(&[ticks, keys.len() / ticks], keys);
    sandbox.save("x.npz", &[("key", keys), ("label", Array::f32(&[ticks, 1], labels))]);
}

/// Runs the app on its store `s`, and gives its main output and its summary.
#[track_caller]
fn run(sandbox: &Sandbox, keys: &[f32], labels: &[f32], flags: &str) -> (Vec<f32>, Value) {
    save(sandbox, keys, labels);
    let line = format!("run app.toml --input x.npz --output y.npz --store s --json {flags}");
    let summary = sandbox.run(&line).ok().json();
    (sandbox.load("y.npz", "m").values(), summary)
}

/// The first stage that `memory list` shows.
#[track_caller]
fn listed(sandbox: &Sandbox) -> Value {
    sandbox.run("memory list s --json").ok().json()["stages"][0].take()
}

/// One field of every entry.
#[track_caller]
fn column(sandbox: &Sandbox, field: &str) -> Value {
    listed(sandbox)["entries"].as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

/// Values from −1 to 1.
fn noise(seed: u64, count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

fn holds(file: &[u8], bytes: &[u8]) -> bool {
    file.windows(bytes.len()).any(|window| window == bytes)
}
