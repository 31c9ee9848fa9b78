//! What the store costs. docs/reference/store.md has the figures.
//!
//!     cargo test --release --workspace --bench store -- [step] [resume] [region] [memory]

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tickwell_bundle::{Dtype, Port, StoreSettings};
use tickwell_store::{Checkpoint, Opened, Options, RegionSpec, Regions, Schema, Store};
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::Graph;
use tickwell_tests::{Outcome, Sandbox};

/// 100 KiB of state.
const FLOATS: usize = 25_600;
const PAGE: usize = 4096;

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let benchmarks =
        [("step", step as fn(&Sandbox)), ("resume", resume), ("region", region), ("memory", memory)];
    for (name, benchmark) in benchmarks {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            benchmark(&Sandbox::new());
        }
    }
}

/// The value that `fraction` of `values` lie below.
fn quantile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * fraction).round() as usize]
}

/// The real loop, with the demo and with a model whose every tick rewrites 100 KiB of state.
fn step(sandbox: &Sandbox) {
    let width = FLOATS as i64;
    let wide = (Graph::default().input("x", &[1, 1]).input("h_in", &[1, width]))
        .weights("w", &[width, 4], &[0.001; 4 * FLOATS])
        .node("Add", &["x", "h_in"], &["sum"])
        .node("Tanh", &["sum"], &["h_out"])
        .node("MatMul", &["h_out", "w"], &["y"])
        .output("y", &[1, 4])
        .output("h_out", &[1, width]);
    sandbox.write("wide.onnx", wide.bytes());
    sandbox.save("x.npz", &[("x", Array::f32(&[1000, 1, 1], &[0.5; 1000]))]);
    compare(sandbox, "demo --ticks 1000 --pace live");
    compare(sandbox, "wide.onnx --input x.npz --rate 1000 --pace live");
    compare(sandbox, "demo --ticks 50000 --pace max");
}

/// Each round runs every case, and a ratio is taken within its round, so that a noisy minute hits
/// both sides. The store is off twice, which shows how far two equal cases differ.
fn compare(sandbox: &Sandbox, target: &str) {
    const ROUNDS: usize = 31;
    const ON: &str = "--store-interval 100ms --on-mismatch reset --store s";
    const CASES: [(&str, &str, &str); 4] =
        [("off", "", "0"), ("on", ON, "0"), ("stalled", ON, "500"), ("off again", "", "0")];
    let mut runs = CASES.map(|_| Vec::new());
    for round in 0..ROUNDS {
        for case in (0..CASES.len()).map(|turn| (turn + round) % CASES.len()) {
            let (_, flags, stall_ms) = CASES[case];
            let mut command = sandbox.command(&format!("run {target} --json {flags}"));
            let output = command.env("TICKWELL_STORE_STALL_MS", stall_ms).output().unwrap();
            runs[case].push(Outcome::from(output).ok().json());
        }
    }
    let column = |case: usize, key: &str| -> Vec<f64> {
        runs[case].iter().map(|run| run.pointer(key).and_then(Value::as_f64).unwrap_or(0.0)).collect()
    };
    println!("step, {target}: medians of {ROUNDS} rounds");
    for (case, (name, ..)) in CASES.iter().enumerate() {
        let keys =
            ["/step_ns/p50", "/step_ns/p99", "/store/checkpoints_written", "/store/checkpoints_skipped"];
        let [p50, p99, written, skipped] = keys.map(|key| quantile(&column(case, key), 0.5));
        let ratios: Vec<_> =
            column(case, keys[1]).iter().zip(column(0, keys[1])).map(|(a, b)| a / b).collect();
        let [low, ratio, high] = [0.25, 0.5, 0.75].map(|fraction| quantile(&ratios, fraction));
        print!("  {name:10} p50 {p50:6} ns  p99 {p99:6} ns  {ratio:.2}x (quartiles {low:.2} to {high:.2})");
        println!("  checkpoints: {written} written, {skipped} skipped");
    }
}

fn open(path: &Path, floats: usize, region_bytes: u64) -> (Opened, Regions) {
    let schema = Schema {
        app: "bench".into(),
        model: "00".into(),
        state: vec![Port::new("h", Dtype::F32, &[floats], 0)],
        extra: Vec::new(),
        regions: vec![RegionSpec { name: "memory".into(), bytes: region_bytes, recall: None }],
    };
    let settings = StoreSettings { interval_ns: Some(3600 * 1_000_000_000), ..StoreSettings::default() };
    let options = Options { settings, ..Options::default() };
    let mut regions = Regions::zeroed(&schema.regions).unwrap();
    let initial = Checkpoint { state: vec![0.0; floats], ..Checkpoint::default() };
    (Store::open(path, &schema, (initial, &mut regions), &options).unwrap(), regions)
}

fn milliseconds<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64() * 1e3)
}

/// From the path to the state in hand, with the store's thread running. The peer reads as many
/// bytes from a plain file that is not in the page cache, and checks nothing.
fn resume(sandbox: &Sandbox) {
    const ROUNDS: u64 = 201;
    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for round in 0..=ROUNDS {
        let ((Opened { store, checkpointer, checkpoint: state, .. }, mut regions), took) =
            milliseconds(|| open(&sandbox.path("s"), FLOATS, 0));
        assert!(state.tick == round && state.state[FLOATS - 1] == round as f32);
        ours.extend((round > 0).then_some(took));
        let next = Checkpoint { tick: round + 1, state: vec![(round + 1) as f32; FLOATS], ..state };
        assert_eq!(store.finish(checkpointer, &mut regions, |state| *state = next).saved, Some(true));

        sandbox.write("plain", vec![1; 4 * FLOATS]);
        let mut file = File::open(sandbox.path("plain")).unwrap();
        file.sync_all().unwrap();
        // SAFETY: the descriptor is open, and the call takes no pointer.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
        plain.push(milliseconds(|| file.read_to_end(&mut Vec::new()).unwrap()).1);
    }
    let [median, p99, peer] = [quantile(&ours, 0.5), quantile(&ours, 0.99), quantile(&plain, 0.5)];
    println!(
        "resume, 100 KiB: median {median:.2} ms, p99 {p99:.2} ms; {:.1}x a plain read's {peer:.2} ms",
        median / peer
    );
}

/// A full region, of which one page in a hundred then changes, at random.
fn region(sandbox: &Sandbox) {
    const BYTES: usize = 64 << 20;
    let (Opened { store, mut checkpointer, .. }, mut regions) = open(&sandbox.path("s"), 16, BYTES as u64);
    let client = store.client();
    let mut offers = Vec::with_capacity(1 << 20);
    let mut checkpoint = |regions: &mut Regions| {
        let before = client.report().bytes_written;
        offers.clear();
        // The changes were not made in one tick, and must not count as one tick's.
        checkpointer.offer(regions, |_| unreachable!("no checkpoint is wanted yet"));
        thread::scope(|scope| {
            let done = scope.spawn(|| client.checkpoint().unwrap());
            while !done.is_finished() {
                offers.push(milliseconds(|| checkpointer.offer(regions, |state| state.tick += 1)).1);
                thread::sleep(Duration::from_micros(100));
            }
        });
        (client.report().bytes_written - before, quantile(&offers, 1.0))
    };
    let mut rng = fastrand::Rng::with_seed(1);
    rng.fill(regions.region_mut(0, 0..BYTES));
    let (whole, _) = checkpoint(&mut regions);
    for page in rng.choose_multiple(0..BYTES / PAGE, (BYTES / PAGE).div_ceil(100)) {
        rng.fill(regions.region_mut(0, page * PAGE..(page + 1) * PAGE));
    }
    let (part, longest) = checkpoint(&mut regions);
    drop(store);
    let (again, took) = milliseconds(|| open(&sandbox.path("s"), 16, BYTES as u64));
    assert!(again.1.region(0) == regions.region(0));
    let percent = |bytes: u64| 100.0 * bytes as f64 / BYTES as f64;
    println!(
        "region, 64 MiB: all changed writes {:.2}%, 1% changed writes {:.2}%",
        percent(whole),
        percent(part)
    );
    println!("  longest offer in the second {:.0} us; resume {took:.0} ms", longest * 1e3);
}

/// The demo at full speed with a hundred checkpoints a second, watched from outside.
fn memory(sandbox: &Sandbox) {
    let line = "run demo --ticks 10000000 --pace max --store s --store-interval 10ms --json";
    let mut child = sandbox.command(line).spawn().unwrap();
    let mut resident = Vec::new();
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
        resident.extend(field.map(|kib| kib.parse::<u64>().unwrap()));
        thread::sleep(Duration::from_millis(50));
    }
    let summary = Outcome::from(child.wait_with_output().unwrap()).ok().json();
    let (ticks, checkpoints) = (&summary["ticks"], &summary["store"]["checkpoints_written"]);
    let at = [5, 25, 50, 75, 95].map(|percent| resident[resident.len() * percent / 100]);
    println!(
        "memory, {ticks} ticks and {checkpoints} checkpoints: KiB resident at 5, 25, 50, 75, 95% of the run: {at:?}"
    );
}
