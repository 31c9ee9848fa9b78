//! Times tickwell beside ONNX Runtime and tract, in one process, and counts their allocations.

mod case;
mod engines;
mod heap;
mod measure;
mod plot;
mod table;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use ort::logging::LogLevel;

use crate::engines::tickwell::{LOAD_FLAG, print_load_time};

const PLOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/performance.svg");

/// Times tickwell beside ONNX Runtime and tract, prints Markdown tables and draws a plot
#[derive(Parser)]
struct Args {
    /// The cases file
    cases: PathBuf,
    /// Only these cases
    names: Vec<String>,
    /// How many turns each engine takes on each case
    #[arg(long, value_name = "N", default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Where to write the plot [default: docs/performance.svg, unless cases are named]
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// The `tickwell` command
    #[arg(long, value_name = "FILE")]
    tickwell: PathBuf,
    /// ONNX Runtime's shared library
    #[arg(long, value_name = "FILE")]
    onnxruntime: PathBuf,
}

fn main() -> Result<()> {
    if let [_, flag, bundle] = &env::args_os().collect::<Vec<_>>()[..]
        && flag == LOAD_FLAG
    {
        return print_load_time(Path::new(bundle));
    }
    let args = Args::parse();
    heap::check_interposed()?;
    let cases = case::load(&args.cases, &args.names).with_context(|| args.cases.display().to_string())?;
    let builder = ort::init_from(&args.onnxruntime).map_err(|error| anyhow!("{error}"))?;
    let environment = builder.with_telemetry(false).build()?;
    environment.set_log_level(LogLevel::Error);

    let mut results = Vec::new();
    for case in &cases {
        eprintln!("measuring {}", case.name);
        match measure::measure(case, &args.tickwell, &environment, args.rounds) {
            Ok(measured) => results.push(measured),
            Err(error) => eprintln!("{} failed: {error:#}", case.name),
        }
    }
    if let Some(first) = results.first() {
        table::print(&results);
        let library = args.onnxruntime.file_name().unwrap_or_default().display();
        println!("{}, {}; {library}; {} rounds", processor(), first.simd, args.rounds);
    }
    let failed = cases.len() - results.len();
    ensure!(failed == 0, "{failed} of {} cases failed, so no plot was drawn", cases.len());

    if let Some(path) = args.plot.or(args.names.is_empty().then(|| PLOT.into())) {
        fs::write(&path, plot::svg(&results)).with_context(|| path.display().to_string())?;
        eprintln!("wrote {}", path.canonicalize()?.display());
    }
    Ok(())
}

fn processor() -> String {
    let text = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = text.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or(env::consts::ARCH, |(_, name)| name.trim()).into()
}
