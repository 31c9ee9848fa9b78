//! Making a signed update of an app, with the rows of its self-test.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tickwell_board::SimulatedImu;
use tickwell_bundle::App;
use tickwell_bundle::devices::Devices;
use tickwell_firmware::update::{
    PACKAGE_BYTES, PACKAGE_MAGIC, Package, PublicKey, Source, Terms, record_vectors,
};
use tickwell_runtime::Sensor;

use crate::error::{Error, Result, at};
use crate::keys::secret_key;

/// Signs an app with the key in the file that `key` gives, which is asked only if the app can be signed.
///
/// The first of `rows` become the self-test. Without them, rows are made up.
pub fn sign(
    compiled: &tickwell_bundle::Bundle,
    terms: Terms,
    rows: Option<Box<dyn Sensor>>,
    key: impl FnOnce() -> Result<PathBuf>,
) -> Result<(Package, PathBuf)> {
    let app = compiled.app();
    check_runs_alone(app, terms.source)?;
    let bytes = compiled.to_bytes().map_err(Error::new)?;
    let bundle = tickwell_runtime::Bundle::from_bytes(&bytes).map_err(Error::new)?;
    let mut rows = match rows {
        Some(rows) => rows,
        None if terms.source == Source::Simulation => {
            Box::new(SimulatedImu::new(&bundle, 0).map_err(Error::new)?)
        }
        None => Box::new(RandomInputs {
            app: app.clone(),
            random: fastrand::Rng::with_seed(1),
            time: Duration::ZERO,
        }),
    };
    let (vectors, key) = (record_vectors(&bundle, &mut rows)?, key()?);
    Ok((Package::sign(&secret_key(&key)?, terms, &vectors, &bytes)?, key))
}

/// Refuses what would only fail on the board.
pub(crate) fn check_runs_alone(app: &App, source: Source) -> Result {
    if source != Source::Link && app.tick.period_ns.is_none() && app.devices.clock_sensor().is_none() {
        let name = &app.name;
        return Err(Error::new(format!(
            "`{name}` has no rate to tick at; give --rate HZ, or `rate_hz` under [tick]"
        )));
    }
    let has_samples =
        |index: &usize| app.task(*index).inputs.iter().any(tickwell_bundle::devices::is_measured);
    if let Some(task) = (1..app.task_count()).find(has_samples).filter(|_| source != Source::Sensors) {
        return Err(Error::new(format!(
            "task `{}` has inputs of its own, and the link feeds only the main task; give the app its sensors in the manifest",
            app.task_name(task)
        )));
    }
    if tickwell_board::reads_stdin(app) {
        return Err(Error::new(
            "a sensor reads standard input, which a board has not; name a device, or no sensor at all",
        ));
    }
    let drives = matches!(source, Source::Sensors | Source::Timer);
    let checked =
        tickwell_board::check(app).and_then(|()| if drives { Devices::check_driving(app) } else { Ok(()) });
    checked.map_err(|misfit| Error::new(misfit.message))
}

/// Seeded rows within each input's range.
struct RandomInputs {
    app: App,
    random: fastrand::Rng,
    time: Duration,
}

impl Sensor for RandomInputs {
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Duration>> {
        for input in &self.app.inputs {
            for index in 0..input.port.elements() {
                let range = input.range.as_ref().map(|range| (range.low.at(index), range.high.at(index)));
                let (low, high) = range.unwrap_or((f32::MIN, f32::MAX));
                // Small and positive suits most inputs, times and counts among them.
                let value = if input.port.dtype.is_float() {
                    let start = 0f32.clamp(low, low.max(high - 1.0));
                    (start + self.random.f32() * (high - start).min(1.0)).clamp(low, high)
                } else {
                    f32::from(self.random.u8(..2)).max(low.ceil()).min(high.floor())
                };
                input.port.span().set(row, index, value.into()).map_err(io::Error::other)?;
            }
        }
        self.time += Duration::from_nanos(self.app.tick.period_ns.unwrap_or(1_000_000));
        Ok(Some(self.time))
    }
}

/// Whether there is a signed update at `path`.
pub fn is_update(path: &Path) -> bool {
    let mut magic = [0; 8];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == PACKAGE_MAGIC
}

/// Reads and checks an update file, whose signer must be `trusted` if that is given.
pub fn read_update(path: &Path, trusted: Option<PublicKey>) -> Result<Package> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(PACKAGE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(at(path))?;
    Package::verify(bytes, trusted).map_err(at(path))
}
