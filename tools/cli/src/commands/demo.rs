//! `tickwell demo`: `run demo` with defaults that suit a first look.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::{env, fs, io};

use tickwell_bundle::App;
use tickwell_models::FIRST_DEMO_ID;
use tickwell_store::offline;

use super::run::Flags;
use crate::target::{Target, Tuning};
use crate::{Result, note, warning};

const DURATION_NS: u64 = 5_000_000_000;

#[derive(clap::Args)]
#[command(
    after_help = "Without --input it runs for five live seconds, with a store in ~/.local/state/tickwell."
)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    tuning: Tuning,
}

pub fn run(Args { mut flags, tuning }: Args) -> Result {
    let (loaded, recording) = flags.open(&Target::demo(tuning))?;
    // The default store follows the simulated head, which a recording or a sensor neither starts from nor continues.
    if recording.is_none() && !flags.devices.feeds() {
        let app = loaded.bundle.app();
        flags.ticks = flags.ticks.or(app.tick.period_ns.map(|period| DURATION_NS.div_ceil(period)));
        flags.store = flags.store.or_else(|| {
            let warn = |error: &io::Error| {
                warning!("no state folder ({error}), so nothing is stored; give --store PATH")
            };
            default_store(app).inspect_err(warn).ok()
        });
        note!("estimating head orientation from a simulated IMU");
    }
    flags.run(loaded, recording.as_ref())
}

/// Named after the model, so that another release's demo neither refuses this store nor resets it.
/// The rate is in the name too, since the tick count and the rate together say where the simulated head is.
/// A new store starts as a copy of the first model's, if there is one.
fn default_store(app: &App) -> io::Result<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = absolute("XDG_STATE_HOME").or_else(|| Some(absolute("HOME")?.join(".local/state")));
    let folder = base.ok_or_else(|| io::Error::other("HOME is not set"))?.join("tickwell");
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let rate_hz = app.tick.period_ns.map_or(0.0, |period| 1e9 / period as f64);
    let path = |model: &str| folder.join(format!("demo-{model:.8}-{rate_hz}hz.store"));
    let store = path(&app.model_id.to_string());
    if !store.exists()
        && let Err(error) = offline::copy(&path(FIRST_DEMO_ID), &store)
    {
        warning!("the demo's earlier store is left as it is, and not resumed: {error}");
    }
    Ok(store)
}
