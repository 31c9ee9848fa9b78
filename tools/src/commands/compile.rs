//! `tickwell compile`: writes a bundle.

use std::io::Write;
use std::path::PathBuf;

use tickwell_models::internal::units;

use crate::atomic::AtomicFile;
use crate::recording::Recording;
use crate::target::Target;
use crate::{Result, accuracy, out};

#[derive(clap::Args)]
pub struct Args {
    /// The bundle to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// A recording: it fixes shapes, and the error of f16 or int8 weights is measured on it
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args) -> Result {
    let recording = args.input.as_deref().map(Recording::open).transpose()?;
    let loaded = args.target.load(recording.as_ref())?;
    let file = AtomicFile::prepare(&args.output, &loaded.files)?;
    let accuracy = accuracy::measure(&args.target, &loaded, recording.as_ref())?;
    let (app, bytes) = (loaded.bundle.app(), loaded.bundle.as_bytes());
    file.write(|file| file.write_all(bytes))?;
    out!("wrote {}: `{}`, {}", args.output.display(), app.name, units::size_text(bytes.len() as u64));
    accuracy::describe(app.precision, accuracy.as_ref()).iter().for_each(|text| out!("{text}"));
    Ok(())
}
