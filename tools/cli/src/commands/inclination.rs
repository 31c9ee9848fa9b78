//! The error of the demo's estimate, on the simulated IMU.

use std::fmt;

use serde::Serialize;
use tickwell_board::SimulatedImu;
use tickwell_bundle::App;

/// The demo's output: a quaternion, wxyz.
const ORIENTATION: &str = "orientation";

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
