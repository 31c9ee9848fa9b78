//! The aarch64 half of `tests/neon/run`: replays a flight record on NEON, and fails unless every tick that
//! the host ran gives the host's outputs.

use std::error::Error;
use std::process::ExitCode;

use tickwell_plan::Isa;
use tickwell_runtime::Bundle;
use tickwell_runtime::replay;

fn compare() -> Result<u64, Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [bundle, record, ticks] = &args[..] else {
        return Err("usage: tickwell-neon BUNDLE RECORD TICKS".into());
    };
    let (ticks, simd) = (ticks.parse()?, Isa::detect().name());
    if simd != "neon" {
        return Err(format!("this CPU runs {simd}, not neon").into());
    }
    let found = replay(&Bundle::open(bundle)?, record.as_ref(), &mut ())?;
    let problem = if let Some(tick) = found.first_difference {
        format!(
            "outputs first differ at tick {tick}; {} of {} ticks differ",
            found.differing_ticks, found.ticks
        )
    } else if found.ticks != ticks {
        format!("the record holds {} of the host's {ticks} ticks", found.ticks)
    } else if found.rejected_ticks == ticks {
        "every tick was rejected, so no result was compared".into()
    } else {
        return Ok(ticks);
    };
    Err(problem.into())
}

fn main() -> ExitCode {
    match compare() {
        Ok(ticks) => {
            println!("{ticks:4} ticks, the same bits on neon");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
