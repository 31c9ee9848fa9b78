//! `tickwell demo`: `run demo` with defaults that suit a first look, and the score of its estimate.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs, io};

use serde::Serialize;
use tickwell_board::SimulatedImu;
use tickwell_bundle::{App, Bundle};
use tickwell_models::{FIRST_DEMO_ID, is_demo};
use tickwell_store::offline;

use super::run::Flags;
use crate::target::{Target, Tuning};
use crate::{Result, note, warning};

const DURATION_NS: u64 = 5_000_000_000;
/// The demo's output: a quaternion, wxyz.
const ORIENTATION: &str = "orientation";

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

/// Whether the app is the demo and the store is its first model's, whose state it carries over unasked.
pub fn inherits(bundle: &Bundle, store: Option<&Path>) -> bool {
    let is_first = |store| offline::catalog(store).is_ok_and(|catalog| catalog.model == FIRST_DEMO_ID);
    is_demo(bundle) && store.is_some_and(is_first)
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

/// Scores estimates against the simulation's truth.
pub struct Inclination {
    imu: SimulatedImu,
    offset: usize,
    ticks: u64,
    squares: f64,
    max: f64,
}

/// In degrees.
#[derive(Clone, Copy, Serialize)]
pub struct InclinationError {
    rms: f64,
    max: f64,
}

impl Inclination {
    pub fn new(imu: SimulatedImu, app: &App) -> Option<Self> {
        let mut ports = app.outputs.iter().map(|output| &output.port);
        let port = ports.find(|port| port.name == ORIENTATION && port.elements() == 4)?;
        Some(Self { imu, offset: port.offset, ticks: 0, squares: 0.0, max: 0.0 })
    }

    pub fn add(&mut self, tick: u64, output: &[f32]) {
        let error =
            self.imu.inclination_error_degrees(tick, std::array::from_fn(|i| output[self.offset + i]));
        self.ticks += 1;
        self.squares += error * error;
        self.max = self.max.max(error);
    }

    pub fn error(&self) -> Option<InclinationError> {
        (self.ticks > 0)
            .then(|| InclinationError { rms: (self.squares / self.ticks as f64).sqrt(), max: self.max })
    }
}

impl fmt::Display for InclinationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "estimate  inclination error {:.2}° RMS, {:.2}° at most, against the simulation",
            self.rms, self.max
        )
    }
}
