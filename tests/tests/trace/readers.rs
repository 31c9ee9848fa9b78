//! The report, the exports and the comparison, on traces whose right answers are known.

use std::fs::File;

use serde_json::json;
use tickwell_tests::npz::Array;
use tickwell_tests::{Outcome, Sandbox, onnx};

use crate::support::{MS, US, forge, number, report, tick_numbers};

#[test]
fn percentiles_and_the_worst_ticks_are_those_of_the_events() {
    let sandbox = Sandbox::new();
    // A shuffle of 1 to 1,000 µs.
    forge(&sandbox, "t", 1000, |tick| tick.wake_ns = (1 + tick.number * 7 % 1000) * US);
    let report = report(&sandbox, "t --worst 3");
    for (key, wanted) in [("p50", 500 * US), ("p99", 990 * US), ("p999", 999 * US), ("max", MS)] {
        assert!((wanted..=wanted + wanted / 1000).contains(&number(&report["wake_ns"][key])), "{key}");
    }
    assert_eq!([&report["deadline_misses"], &report["step_ns"]["max"]], [532, 32_000]);
    let worst: Vec<_> = report["worst"].as_array().unwrap().iter().map(|tick| &tick["tick"]).collect();
    assert_eq!(json!(worst), json!([857, 714, 571]));

    let text = sandbox.run("trace report t").ok().stdout;
    let counts = |text: &str| -> u64 {
        let rows = text.lines().filter(|line| line.starts_with("  ≤"));
        rows.map(|line| line.split_whitespace().nth(3).unwrap().parse::<u64>().unwrap()).sum()
    };
    assert!(
        text.contains("532 of 1000 ticks missed the budget of 500 µs") && text.contains("─ budget ─"),
        "{text}"
    );
    assert_eq!(counts(&text), 1000);
    assert!(tick_numbers(&sandbox, "t --from 100ms --to 0.2s").into_iter().eq(100..=200));
}

#[test]
fn a_name_with_markup_stays_text_everywhere() {
    const NAME: &str = "=1+1,\"<script>alert('x')</script>\x1b[2J";
    let sandbox = Sandbox::new();
    let mut graph = onnx::accumulator(1);
    graph.0.node[0].name = NAME.into();
    sandbox.write("m.onnx", graph.bytes());
    sandbox.write("app.toml", "name = '<b>app</b>'\nmodel.m.file = 'm.onnx'\ntick.budget = '1ns'");
    sandbox.save("x.npz", &[("x", Array::f32(&[5, 1, 1], &[1.0; 5]))]);
    sandbox.run("run app.toml --input x.npz --trace t --trace-kernels").ok();
    let text = sandbox.run("trace report t --html page.html").ok().stdout;
    assert!(text.contains("<script>") && !text.contains('\x1b'));
    let page = String::from_utf8(sandbox.read("page.html")).unwrap();
    assert!(page.contains("&#60;script&#62;alert") && !page.contains("<script") && !page.contains("<b>"));
    sandbox.run("trace export t --csv t.csv").ok();
    let csv = String::from_utf8(sandbox.read("t.csv")).unwrap();
    assert!(csv.contains(&format!(",\"span1_ns:m:{}\",", NAME.replace('"', "\"\""))), "{csv}");
}

#[test]
fn an_output_replaces_only_its_own_kind() {
    let sandbox = Sandbox::new();
    forge(&sandbox, "t", 10, |_| ());
    forge(&sandbox, "other", 10, |_| ());
    sandbox.write("notes", "precious");
    for _ in 0..2 {
        sandbox.run("trace export t --perfetto p.pftrace --csv rows.csv").exits(0, &["wrote 10 ticks to p"]);
        sandbox.run("trace report t --html h.html").ok();
    }
    for flag in ["export t --perfetto", "export t --csv", "report t --html"] {
        sandbox.run(&format!("trace {flag} t")).refused(&["also uses"]);
        for name in ["other", "notes"] {
            sandbox.run(&format!("trace {flag} {name}")).refused(&["not replaced"]);
        }
        let log = File::create(sandbox.path("log")).unwrap();
        let printed = sandbox.command(&format!("trace {flag} /dev/stdout")).stdout(log).output();
        Outcome::from(printed.unwrap()).refused(&["prints to"]);
    }
    assert_eq!(sandbox.run("trace export t --csv -").ok().stdout.as_bytes(), sandbox.read("rows.csv"));
    for line in ["trace export t --perfetto -", "trace report t --html -", "demo --store s --trace -"] {
        sandbox.run(line).refused(&["name a file"]);
    }
    sandbox.run("trace export t --perfetto new --csv new").refused(&["also uses"]);
    sandbox.run("trace export t").exits(2, &["--perfetto", "--csv"]);
}

#[test]
fn a_comparison_fails_on_a_regression_and_not_on_chance() {
    let sandbox = Sandbox::new();
    let jittered = |name, seed, step_us: u64, misses: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        forge(&sandbox, name, 3000, |tick| {
            tick.spans_ns[1] = step_us * US + random.u64(..4 * US);
            tick.wake_ns = if tick.number < misses { MS } else { random.u64(..10 * US) };
        });
    };
    jittered("base", 1, 20, 2);
    jittered("again", 2, 20, 4);
    jittered("slower", 3, 40, 2);
    jittered("missing", 4, 20, 15);
    let regressions = |arguments: &str| {
        let outcome = sandbox.run(&format!("trace diff --json {arguments}"));
        let rows = outcome.json()["metrics"].as_array().unwrap().clone();
        let worse: Vec<_> = rows
            .iter()
            .filter(|row| row["regressed"] == true)
            .map(|row| row["metric"].as_str().unwrap())
            .collect();
        outcome.exits(if worse.is_empty() { 0 } else { 3 }, &worse);
        worse.join(" ")
    };
    assert_eq!(regressions("base again"), "");
    assert_eq!(regressions("slower base"), "");
    assert_eq!(regressions("base slower --gate p50"), "step_ns.p50 latency_ns.p50");
    assert_eq!(regressions("base slower --tolerance 100%"), "");
    assert_eq!(regressions("base slower --floor 30us"), "");
    assert_eq!(regressions("base missing"), "miss_rate");
    forge(&sandbox, "empty", 0, |_| ());
    sandbox.run("trace diff base empty").refused(&["no ticks"]);
    sandbox.run("trace report empty --html page.html").exits(0, &["holds no ticks"]);
}
