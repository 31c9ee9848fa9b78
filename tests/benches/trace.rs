//! What tracing adds to a tick. docs/reference/trace.md has the figures.
//!
//!     cargo test --release --workspace --bench trace -- [BUNDLE...]

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, io};

use tickwell_runtime::{Bundle, Options, Pace, Runner, Sensor};
use tickwell_tests::{Sandbox, onnx};

const TICKS: usize = 4000;
const ROUNDS: usize = 41;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
/// When each tick began. From one to the next is the whole loop, with all that tracing does outside the step.
static BEGAN_NS: [AtomicU64; TICKS] = [const { AtomicU64::new(0) }; TICKS];

struct Steady;

impl Sensor for Steady {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        input.fill(0.25);
        Ok(Some(Duration::ZERO))
    }
}

fn quantile(mut values: Vec<i64>, fraction: f64) -> i64 {
    values.sort_unstable();
    values[(values.len() as f64 * fraction) as usize]
}

/// The median time from one tick to the next, back to back.
fn loop_ns(bundle: &Bundle, options: &Options) -> i64 {
    BEGAN_NS.iter().for_each(|began| began.store(EPOCH.elapsed().as_nanos() as u64, Relaxed));
    let mut runner = Runner::new(bundle, options).unwrap();
    runner.set_probe(|tick| BEGAN_NS[tick as usize].store(EPOCH.elapsed().as_nanos() as u64, Relaxed));
    // The probe makes the run strict, and a page that the kernel moves then fails it.
    let summary = runner.run(Steady, &mut ()).unwrap_or_else(|error| error.summary().unwrap().clone());
    assert_eq!((summary.ticks, summary.rejected_ticks, summary.dropped_events), (TICKS as u64, 0, 0));
    quantile(
        BEGAN_NS.windows(2).map(|pair| (pair[1].load(Relaxed) - pair[0].load(Relaxed)) as i64).collect(),
        0.5,
    )
}

fn main() {
    let sandbox = Sandbox::new();
    let mut paths: Vec<_> =
        env::args().skip(1).filter(|word| !word.starts_with('-')).map(Into::into).collect();
    if paths.is_empty() {
        sandbox.run("compile demo -o demo.bundle").ok();
        paths.push(sandbox.path("demo.bundle"));
        // So short a step that the cost of each further span stands clear of the noise.
        let link =
            |n: usize| format!("model.m{n} = {{ file = 'sum.onnx', feed = {{ x = 'm{}.y' }} }}\n", n - 1);
        let links: String = (2..=8).map(link).collect();
        sandbox.write("app.toml", format!("name = 'eight stages'\nmodel.m1.file = 'sum.onnx'\n{links}"));
        sandbox.write("sum.onnx", onnx::accumulator(1024).bytes());
        sandbox.run("compile app.toml -o chain.bundle").ok();
        paths.push(sandbox.path("chain.bundle"));
    }
    for path in paths {
        let bundle = Bundle::open(path).unwrap();
        let mut plain = Options::default();
        (plain.pace, plain.ticks) = (Pace::Max, Some(TICKS as u64));
        let mut stages = plain.clone();
        stages.trace = Some(sandbox.path("trace"));
        let mut kernels = stages.clone();
        kernels.trace_kernels = true;
        let rounds: Vec<_> = (0..ROUNDS)
            .map(|_| [&plain, &stages, &kernels].map(|options| loop_ns(&bundle, options)))
            .collect();
        let untraced = quantile(rounds.iter().map(|round| round[0]).collect(), 0.5);
        println!("{}: {untraced} ns a tick without a trace", bundle.name());
        for (index, flag) in [(1, "--trace"), (2, "--trace-kernels")] {
            let added =
                |fraction| quantile(rounds.iter().map(|round| round[index] - round[0]).collect(), fraction);
            println!(
                "  {flag:16} adds {} ns (quartiles of {ROUNDS} rounds: {} to {})",
                added(0.5),
                added(0.25),
                added(0.75)
            );
        }
    }
}
