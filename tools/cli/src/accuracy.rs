//! The error that narrower weights cause on the user's own recording.
//!
//! Both plans run from the initial state, each fed its own state back, so error that builds up over
//! time is counted.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;
use tickwell_bundle::{Bundle, Port, Precision};
use tickwell_recordings::{Recording, Rows};
use tickwell_runtime::{Sensor, Stepper};

use crate::target::{Loaded, Target};
use crate::{Failure, Result, progress};

/// How far an app's outputs are from those of the same app with f32 weights.
#[derive(Serialize)]
pub struct Accuracy {
    /// Ticks that both plans accepted. The others are left out of the errors.
    ticks: u64,
    /// Ticks that only one of them rejected.
    disputed_ticks: u64,
    outputs: Vec<OutputError>,
}

#[derive(Default, Serialize)]
struct OutputError {
    name: String,
    max_error: f64,
    rms_error: f64,
    /// The largest magnitude of the f32 output, for scale.
    peak: f64,
}

/// `None` if the weights are f32 or there is no recording. A recording is checked against the app in any case.
pub fn measure(target: &Target, loaded: &Loaded, recording: Option<&Recording>) -> Result<Option<Accuracy>> {
    let Some(recording) = recording else { return Ok(None) };
    if loaded.bundle.app().precision == Precision::F32 {
        return Ok(recording.rows(loaded.bundle.app()).map(|_| None)?);
    }
    let sides = [Side::new(&loaded.bundle, recording)?, Side::new(&target.reference(recording)?, recording)?];
    let done = AtomicU64::new(0);
    let accuracy =
        progress::during(Some(sides[0].rows.ticks()), || done.load(Relaxed), || compare(sides, &done))?;
    if accuracy.ticks == 0 {
        return Err(Failure::at(
            recording.path(),
            "every tick is rejected, so no error can be measured; check its values",
        ));
    }
    Ok(Some(accuracy))
}

/// What to say about narrower weights: the measurement, or that there is none.
pub fn describe(precision: Precision, accuracy: Option<&Accuracy>) -> Option<String> {
    match (precision, accuracy) {
        (Precision::F32, _) => None,
        (_, Some(accuracy)) => Some(format!("error of {precision} weights against f32, {accuracy}")),
        (_, None) => Some(format!(
            "the error of {precision} weights was not measured; give --input FILE to measure it"
        )),
    }
}

/// One plan, with a pass of its own over the recording.
struct Side {
    stepper: Stepper,
    rows: Rows,
    input: Vec<f32>,
    ports: Vec<Port>,
}

impl Side {
    fn new(bundle: &Bundle, recording: &Recording) -> Result<Self> {
        let (app, loaded) = (bundle.app(), tickwell_runtime::Bundle::try_from(bundle.clone())?);
        let ports = app.outputs.iter().map(|output| output.port.clone()).collect();
        let mut stepper = Stepper::new(&loaded)?;
        stepper.assume_running();
        Ok(Self { stepper, rows: recording.rows(app)?, input: vec![0.0; loaded.input_len()], ports })
    }

    /// Whether the tick was accepted, or `None` at the end.
    fn step(&mut self) -> Result<Option<bool>> {
        let Some(time) = self.rows.read(&mut self.input)? else { return Ok(None) };
        Ok(Some(self.stepper.step(time, &self.input)?.fault.is_none()))
    }

    fn output(&self, index: usize) -> impl Iterator<Item = f64> {
        self.ports[index].span().values(self.stepper.output()).map(|value| value.to_f64())
    }
}

fn compare([mut narrow, mut exact]: [Side; 2], done: &AtomicU64) -> Result<Accuracy> {
    let blank = |port: &Port| OutputError { name: port.name.clone(), ..OutputError::default() };
    let mut accuracy =
        Accuracy { ticks: 0, disputed_ticks: 0, outputs: exact.ports.iter().map(blank).collect() };
    let mut squares = vec![0.0; exact.ports.len()];
    while let (Some(narrow_accepts), Some(exact_accepts)) = (narrow.step()?, exact.step()?) {
        done.fetch_add(1, Relaxed);
        accuracy.disputed_ticks += u64::from(narrow_accepts != exact_accepts);
        if !(narrow_accepts && exact_accepts) {
            continue;
        }
        accuracy.ticks += 1;
        for (index, error) in accuracy.outputs.iter_mut().enumerate() {
            for (got, wanted) in narrow.output(index).zip(exact.output(index)) {
                let difference = (got - wanted).abs();
                error.max_error = error.max_error.max(difference);
                error.peak = error.peak.max(wanted.abs());
                squares[index] += difference * difference;
            }
        }
    }
    for ((error, squares), port) in accuracy.outputs.iter_mut().zip(squares).zip(&exact.ports) {
        error.rms_error = (squares / (accuracy.ticks as f64 * port.elements() as f64)).sqrt();
    }
    Ok(accuracy)
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "over {} ticks", self.ticks)?;
        for OutputError { name, max_error, rms_error, peak } in &self.outputs {
            write!(f, "\n  {name}: max {max_error:.2e}, RMS {rms_error:.2e}, of values up to {peak:.2e}")?;
        }
        match self.disputed_ticks {
            0 => Ok(()),
            count => write!(f, "\n  {count} more ticks were rejected at one precision and not at the other"),
        }
    }
}
