//! The results as Markdown.

use crate::measure::{Figures, Measured};

/// The most characters of tract's reason for not running a model.
const REASON_WIDTH: usize = 200;

/// A heading, and how to fill a cell under it.
type Column = (&'static str, fn(&Measured) -> String);

const SPEED: &[Column] = &[
    ("ONNX Runtime, µs", |case| micros(case.onnxruntime.ns)),
    ("tract, µs", |case| of_tract(case, |tract| micros(tract.ns))),
    ("tickwell, µs", |case| micros(case.tickwell.ns)),
    ("Against ONNX Runtime", |case| ratio(case.speed(&case.tickwell))),
    ("Against tract", |case| of_tract(case, |tract| ratio(tract.ns / case.tickwell.ns))),
    ("Floor, µs", |case| micros(case.floor_ns)),
    ("Allocations: ONNX Runtime", |case| allocations(&case.onnxruntime)),
    ("tract", |case| of_tract(case, allocations)),
    ("tickwell", |case| allocations(&case.tickwell)),
];

const WEIGHTS: &[Column] = &[
    ("f16, µs", |case| micros(case.f16.ns)),
    ("Against f32", |case| ratio(case.tickwell.ns / case.f16.ns)),
    ("int8, µs", |case| micros(case.int8.ns)),
    ("Against f32", |case| ratio(case.tickwell.ns / case.int8.ns)),
    ("Error: f32", |case| format!("{:.0e}", case.tickwell.error)),
    ("f16", |case| format!("{:.0e}", case.f16.error)),
    ("int8", |case| format!("{:.0e}", case.int8.error)),
    ("Load, ms", |case| format!("{:.1}", case.load_ns / 1e6)),
];

pub fn print(cases: &[Measured]) {
    print_table(cases, SPEED);
    let against_tract: Vec<_> =
        cases.iter().filter_map(|case| Some(case.tract.as_ref().ok()?.ns / case.tickwell.ns)).collect();
    print_mean("ONNX Runtime", &cases.iter().map(|case| case.speed(&case.tickwell)).collect::<Vec<_>>());
    print_mean("tract", &against_tract);
    for case in cases {
        if let Err(error) = &case.tract {
            let reason = format!("{error:#}").replace(char::is_control, " ");
            println!("- tract has no figures for {}: {reason:.REASON_WIDTH$}", case.name);
        }
    }
    println!();
    print_table(cases, WEIGHTS);
}

fn print_table(cases: &[Measured], columns: &[Column]) {
    let headings: Vec<_> = columns.iter().map(|column| column.0).collect();
    println!("| Model | {} |\n|---|{}", headings.join(" | "), "--:|".repeat(columns.len()));
    for case in cases {
        let cells: Vec<_> = columns.iter().map(|(_, cell)| cell(case)).collect();
        println!("| {} | {} |", case.name, cells.join(" | "));
    }
    println!();
}

fn print_mean(peer: &str, ratios: &[f64]) {
    if !ratios.is_empty() {
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        println!("- Geometric mean against {peer}: {}, over {} of the models", ratio(mean), ratios.len());
    }
}

fn of_tract(case: &Measured, cell: impl Fn(&Figures) -> String) -> String {
    case.tract.as_ref().map_or("fails".into(), cell)
}

fn micros(ns: f64) -> String {
    format!("{:.*}", usize::from(ns < 1e5), ns / 1e3)
}

fn ratio(ratio: f64) -> String {
    format!("{ratio:.2}×")
}

/// Rounded up, so that only an engine that never allocates shows 0.
fn allocations(engine: &Figures) -> String {
    engine.allocations.ceil().to_string()
}
