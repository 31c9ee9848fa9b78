//! `tickwell embed`: writes an app as source for a Cortex-M firmware of the user's own.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use tickwell_bundle::text::size_text;
use tickwell_thumb::{Bound, CYCLE_MODEL, Program, stack_bytes};

use crate::target::Target;
use crate::{Failure, Result, out};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write app.rs and weights.bin in
    #[arg(short, long, value_name = "FOLDER")]
    output: PathBuf,
    /// Also give the share of the budget that a tick can take at this clock
    #[arg(long, value_name = "MHZ", value_parser = clap::value_parser!(u64).range(1..=10_000))]
    mhz: Option<u64>,
    /// Also give the deepest stack of a firmware that has been linked with the app
    #[arg(long, value_name = "FILE")]
    elf: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args) -> Result {
    let bundle = args.target.load(None)?.bundle;
    let (app, program) = (bundle.app(), Program::new(&bundle)?);
    let stack = |path: &PathBuf| {
        stack_bytes(&fs::read(path).map_err(|error| Failure::at(path, error))?)
            .map_err(|error| Failure::at(path, error))
    };
    let stack = args.elf.as_ref().map(stack).transpose()?;
    program.write(&args.output).map_err(|error| Failure::at(&args.output, error))?;
    let (weights, memory) = (program.weight_bytes() as u64, program.memory_bytes() as u64);
    let bound @ Bound { instructions, cycles, allowed } = program.bound();
    let budget = args.mhz.zip(app.tick.budget_ns.or(app.tick.period_ns));
    let share = budget.map(|(mhz, budget_ns)| bound.share(mhz * 1_000_000, budget_ns));
    if args.json {
        let bound = json!({"instructions": instructions, "allowed": allowed, "cycles": cycles, "budget_share": share});
        out!(
            "{}",
            json!({"weight_bytes": weights, "memory_bytes": memory, "stack_bytes": stack, "bound": bound})
        );
        return Ok(());
    }
    out!(
        "wrote {}: `{}`, with {} of weights and {} of RAM",
        args.output.display(),
        app.name,
        size_text(weights),
        size_text(memory)
    );
    out!("a tick takes at most {instructions} instructions, of which {allowed} are a measured allowance");
    out!("they take at most {cycles} cycles, with {CYCLE_MODEL}");
    share
        .zip(args.mhz)
        .into_iter()
        .for_each(|(share, mhz)| out!("that is {:.0}% of its budget at {mhz} MHz", 100.0 * share));
    stack.into_iter().for_each(|bytes| out!("the firmware's stack takes at most {bytes} bytes"));
    Ok(())
}
