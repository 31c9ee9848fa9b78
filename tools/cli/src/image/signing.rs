//! Keys on disk, and the making of a signed update from a target.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tickwell_board::SimulatedImu;
use tickwell_bundle::{App, Dtype};
use tickwell_firmware::update::{
    Mismatch, PACKAGE_BYTES, PACKAGE_MAGIC, Package, PublicKey, SecretKey, Source, Terms, record_vectors,
};
use tickwell_models::internal::{decode_text, is_demo, units};
use tickwell_runtime::Sensor;

use super::{at, own_folder};
use crate::recording::ReadFlags;
use crate::target::Target;
use crate::{Failure, Result, note};

const KEY_BYTES: u64 = 4096;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Signing {
    #[command(flatten)]
    target: Target,
    /// The secret key [default: ~/.config/tickwell/update.key]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// A recording whose first rows become the self-test [default: made-up rows]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    #[command(flatten)]
    reading: ReadFlags,
    /// If the board's state belongs to another model: refuse, carry it over, or reset it [default: refuse]
    #[arg(long, value_name = "refuse|carry|reset", value_parser = mismatch)]
    on_mismatch: Option<Mismatch>,
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Trial {
    /// How long the update must run before it is kept
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = trial)]
    trial: u64,
    /// The share of deadlines that it may miss in that time
    #[arg(long, value_name = "PERCENT", default_value = "0.1%", value_parser = percent)]
    allow_misses: f64,
}

impl Trial {
    /// The first app of an image has no trial, unless it is sent as an update later.
    pub const USUAL: Self = Self { trial: 10_000, allow_misses: 0.1 };
}

fn mismatch(text: &str) -> std::result::Result<Mismatch, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "choose refuse, carry or reset")
}

fn trial(text: &str) -> std::result::Result<u64, String> {
    let milliseconds = Some(units::duration_ns(text)? / 1_000_000);
    milliseconds.filter(|ms| (100..=86_400_000).contains(ms)).ok_or("it must be from 100ms to a day".into())
}

fn percent(text: &str) -> std::result::Result<f64, &'static str> {
    let number =
        text.strip_suffix('%').and_then(|number| number.trim().parse().ok()).or((text == "0").then_some(0.0));
    number
        .filter(|number| (0.0..=100.0).contains(number))
        .ok_or("expected a share from 0% to 100%, such as 0.1%")
}

/// A signed app, and the files that it was made from.
pub struct Signed {
    pub package: Package,
    pub files: Vec<PathBuf>,
}

impl Signing {
    /// For an image: the target may be signed already, and then needs no key. A missing default key is made.
    pub fn first_app(&self) -> Result<Signed> {
        let (path, mut magic) = (self.target.path(), [0; 8]);
        let is_read =
            path.is_file() && fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok();
        if !is_read || magic != PACKAGE_MAGIC {
            return self.sign_with(&Trial::USUAL, true);
        }
        if self.target.has_flags() || self.input.is_some() || self.on_mismatch.is_some() {
            let why =
                "it is signed already, so no flag can change its app; give those to `tickwell image sign`";
            return Err(Failure::at(path, why));
        }
        let trusted = self.key.as_deref().map(public_key).transpose()?;
        Ok(Signed { package: read_update(path, trusted)?, files: vec![path.into()] })
    }

    pub fn sign(&self, trial: &Trial) -> Result<Signed> {
        self.sign_with(trial, false)
    }

    fn sign_with(&self, trial: &Trial, may_make_key: bool) -> Result<Signed> {
        let recording = self.target.recording(self.input.as_deref(), &self.reading)?;
        let loaded = self.target.load(recording.as_ref())?;
        let (app, bundle) = (loaded.bundle.app(), loaded.runtime()?);
        let source = Source::of(app, is_demo(&loaded.bundle));
        check_runs_alone(app, source)?;
        let mut sensor: Box<dyn Sensor> = match &recording {
            Some(recording) => Box::new(recording.rows(app)?),
            None if source == Source::Simulation => Box::new(SimulatedImu::new(&bundle, 0)?),
            None => Box::new(MadeUp {
                app: app.clone(),
                random: fastrand::Rng::with_seed(1),
                time: Duration::ZERO,
            }),
        };
        let vectors = record_vectors(&bundle, &mut sensor)?;
        let path = self.key.clone().map_or_else(|| default_key(may_make_key), Ok)?;
        let terms = Terms {
            source,
            on_mismatch: self.on_mismatch.unwrap_or(Mismatch::Refuse),
            trial_ms: trial.trial,
            allowed_miss_percent: trial.allow_misses,
        };
        let package = Package::sign(&secret_key(&path)?, terms, &vectors, loaded.bundle.as_bytes())?;
        if source == Source::Link {
            note!(
                "note: `{}` names no sensor, so the board will wait for rows from `tickwell serial PORT feed`",
                app.name
            );
        }
        Ok(Signed { package, files: loaded.files.into_iter().chain([path]).collect() })
    }
}

/// Refuses what would only fail on the board.
fn check_runs_alone(app: &App, source: Source) -> Result {
    if source != Source::Link && app.tick.period_ns.is_none() && app.devices.clock_sensor().is_none() {
        let name = &app.name;
        return Err(Failure::new(format!(
            "`{name}` has no rate to tick at; give --rate HZ, or `rate_hz` under [tick]"
        )));
    }
    match app.devices.sensors.iter().find(|sensor| sensor.is_stdin()) {
        Some(sensor) => Err(Failure::new(format!(
            "[sensor.{}] reads standard input, which a board has not; name a device, or no sensor at all",
            sensor.name
        ))),
        None => Ok(()),
    }
}

/// Seeded rows within each input's range.
struct MadeUp {
    app: App,
    random: fastrand::Rng,
    time: Duration,
}

impl Sensor for MadeUp {
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Duration>> {
        for input in &self.app.inputs {
            for (index, value) in row[input.port.offset..][..input.port.elements()].iter_mut().enumerate() {
                let range = input.range.as_ref().map(|range| (range.low.at(index), range.high.at(index)));
                let (low, high) = range.unwrap_or((f32::MIN, f32::MAX));
                *value = match input.port.dtype {
                    Dtype::F32 => {
                        // Small and positive suits most inputs, times and counts among them.
                        let start = 0f32.clamp(low, low.max(high - 1.0));
                        (start + self.random.f32() * (high - start).min(1.0)).clamp(low, high)
                    }
                    _ => f32::from(self.random.u8(..2)).max(low.ceil()).min(high.floor()),
                };
            }
        }
        self.time += Duration::from_nanos(self.app.tick.period_ns.unwrap_or(1_000_000));
        Ok(Some(self.time))
    }
}

/// Reads and checks an update file.
pub fn read_update(path: &Path, trusted: Option<PublicKey>) -> Result<Package> {
    Package::verify(read_up_to(path, PACKAGE_BYTES)?, trusted).map_err(at(path))
}

fn read_up_to(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)).map_err(at(path))?;
    Ok(bytes)
}

fn key_text(path: &Path) -> Result<String> {
    Ok(decode_text(&read_up_to(path, KEY_BYTES)?).unwrap_or_default())
}

fn secret_key(path: &Path) -> Result<SecretKey> {
    let refuse = || Failure::at(path, "it is not a secret key; `tickwell image keygen FILE` makes one");
    SecretKey::parse(&key_text(path)?).ok_or_else(refuse)
}

fn public_key(path: &Path) -> Result<PublicKey> {
    PublicKey::parse(&key_text(path)?).map_or_else(|| Ok(secret_key(path)?.public()), Ok)
}

fn default_key(may_make: bool) -> Result<PathBuf> {
    let path = own_folder("XDG_CONFIG_HOME", ".config")?.join("update.key");
    match (path.exists(), may_make) {
        (true, _) => {}
        (false, false) => {
            return Err(Failure::at(&path, "no such key; give the --key that the image was built with"));
        }
        (false, true) => {
            make_key(&path)?;
            note!(
                "note: made the key {}; back it up, since boards take only updates that it signs",
                path.display()
            );
        }
    }
    Ok(path)
}

/// Writes a new secret key that only its owner can read.
pub fn make_key(path: &Path) -> Result<PublicKey> {
    let mut seed = [0; 32];
    fs::File::open("/dev/urandom")?.read_exact(&mut seed)?;
    let key = SecretKey::new(seed);
    let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    let mut file = created.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => {
            Failure::at(path, "it exists, and is not replaced; choose another name")
        }
        _ => Failure::at(path, error),
    })?;
    writeln!(file, "{}", key.text()).and_then(|()| file.sync_all()).map_err(at(path))?;
    Ok(key.public())
}
