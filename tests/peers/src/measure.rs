//! Measuring one case: first that the engines agree, and then their ticks, in alternating rounds.

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use ort::environment::Environment;
use tickwell_runtime::Port;

use crate::case::Case;
use crate::engines::Engine;
use crate::engines::onnxruntime::OnnxRuntime;
use crate::engines::tickwell::Tickwell;
use crate::engines::tract::Tract;
use crate::heap;

/// The error that an engine with f32 weights may have, as a share of the output's peak.
const TOLERANCE: f64 = 2e-4;
/// A turn opens with ticks that are not measured, as the turns before it have taken over the caches.
const WARM_UP_TICKS: usize = 5;
const LEAST_TICKS: usize = 10;
const TURN: Duration = Duration::from_millis(30);
const LOADS: usize = 9;

/// One engine's figures on one case.
#[derive(Clone, Copy)]
pub struct Figures {
    /// The median of the rounds' median ticks.
    pub ns: f64,
    /// The mean for a tick.
    pub allocations: f64,
    /// The largest difference from ONNX Runtime, as a share of that output's peak.
    pub error: f64,
}

pub struct Measured {
    pub name: String,
    pub onnxruntime: Figures,
    /// Or why it could not run the model correctly.
    pub tract: Result<Figures>,
    pub tickwell: Figures,
    pub f16: Figures,
    pub int8: Figures,
    pub floor_ns: f64,
    pub load_ns: f64,
    pub simd: String,
}

impl Measured {
    /// How many times as fast as ONNX Runtime an engine is.
    pub fn speed(&self, engine: &Figures) -> f64 {
        self.onnxruntime.ns / engine.ns
    }
}

/// `binary` is the `tickwell` command.
pub fn measure(case: &Case, binary: &Path, environment: &Environment, rounds: u32) -> Result<Measured> {
    let folder = tempfile::tempdir()?;
    let compile = |precision| Tickwell::compile(binary, case, precision, folder.path());
    let (tickwell, f16, int8) = (compile("f32")?, compile("f16")?, compile("int8")?);
    let bench = tickwell.bench(binary, case)?;
    let load_ns = median((0..LOADS).map(|_| tickwell.load_ns()).collect::<Result<_>>()?);

    let bundle = tickwell.bundle.clone();
    let read =
        |engine: &Tickwell| case.rows(&engine.bundle).with_context(|| case.recording.display().to_string());
    let (rows, f16_rows, int8_rows) = (read(&tickwell)?, read(&f16)?, read(&int8)?);
    let mut onnxruntime = OnnxRuntime::load(environment, case, &bundle, &rows[0]).context("ONNX Runtime")?;
    let reference = Reference::record(&mut onnxruntime, &rows, bundle.outputs()).context("ONNX Runtime")?;

    let mut tract = panic::catch_unwind(AssertUnwindSafe(|| {
        let engine = Tract::load(&case.model, &onnxruntime.inputs).context("it cannot load the model")?;
        reference.admit(engine, &rows)?.exact()
    }))
    .unwrap_or_else(|_| Err(anyhow!("it panics")));
    let mut onnxruntime = Entrant::new(onnxruntime, &rows, 0.0);
    let mut tickwell = reference.admit(tickwell, &rows)?.exact().context("tickwell")?;
    let (mut f16, mut int8) = (reference.admit(f16, &f16_rows)?, reference.admit(int8, &int8_rows)?);

    let mut order = vec![&mut onnxruntime, &mut tickwell, &mut f16, &mut int8];
    order.extend(tract.as_mut().ok());
    for _ in 0..rounds {
        order.iter_mut().try_for_each(|entrant| entrant.take_turn())?;
        order.rotate_left(1);
    }
    Ok(Measured {
        name: case.name.clone(),
        onnxruntime: onnxruntime.figures(),
        tract: tract.map(Entrant::figures),
        tickwell: tickwell.figures(),
        f16: f16.figures(),
        int8: int8.figures(),
        floor_ns: bench.floor.ns,
        load_ns,
        simd: bench.simd,
    })
}

/// Each output's values over the whole recording.
struct Reference<'a> {
    ports: &'a [Port],
    outputs: Vec<Vec<f32>>,
}

impl<'a> Reference<'a> {
    fn record(engine: &mut dyn Engine, rows: &[Vec<f32>], ports: &'a [Port]) -> Result<Self> {
        ensure!(!ports.is_empty(), "the model has no output but its state, so there is nothing to compare");
        let mut outputs = vec![Vec::new(); ports.len()];
        for row in rows {
            engine.prepare(row)?;
            engine.step(row)?;
            for (port, values) in ports.iter().zip(&mut outputs) {
                values.extend(engine.output(port.name())?);
            }
        }
        Ok(Self { ports, outputs })
    }

    /// Runs a new engine over the recording, and notes how far it is from this.
    fn admit(&self, mut engine: impl Engine + 'static, rows: &'a [Vec<f32>]) -> Result<Entrant<'a>> {
        let theirs = Self::record(&mut engine, rows, self.ports)?;
        let errors = theirs.outputs.iter().zip(&self.outputs).map(|(got, want)| relative_error(got, want));
        Ok(Entrant::new(engine, rows, errors.fold(0.0, f64::max)))
    }
}

/// Infinite if the lengths differ, or if either has a NaN.
fn relative_error(got: &[f32], want: &[f32]) -> f64 {
    let differences = || got.iter().zip(want).map(|(got, want)| (got - want).abs());
    if got.len() != want.len() || differences().any(f32::is_nan) {
        return f64::INFINITY;
    }
    let peak = want.iter().map(|value| value.abs()).fold(1e-6, f32::max);
    f64::from(differences().fold(0.0, f32::max) / peak)
}

/// An engine that goes round and round the recording, and what has been measured of it so far.
struct Entrant<'a> {
    engine: Box<dyn Engine>,
    rows: &'a [Vec<f32>],
    next: usize,
    error: f64,
    medians_ns: Vec<f64>,
    ticks: usize,
    allocations: u64,
}

impl<'a> Entrant<'a> {
    fn new(engine: impl Engine + 'static, rows: &'a [Vec<f32>], error: f64) -> Self {
        Self {
            engine: Box::new(engine),
            rows,
            next: 0,
            error,
            medians_ns: Vec::new(),
            ticks: 0,
            allocations: 0,
        }
    }

    fn exact(self) -> Result<Self> {
        let error = self.error;
        ensure!(error <= TOLERANCE, "it differs from ONNX Runtime by {error:.1e} of an output's peak");
        Ok(self)
    }

    /// Gives the tick's time and allocations.
    fn tick(&mut self) -> Result<(Duration, u64)> {
        let row = &self.rows[self.next];
        self.next = (self.next + 1) % self.rows.len();
        self.engine.prepare(row)?;
        let (before, start) = (heap::allocations(), Instant::now());
        self.engine.step(row)?;
        Ok((start.elapsed(), heap::allocations() - before))
    }

    fn take_turn(&mut self) -> Result<()> {
        for _ in 0..WARM_UP_TICKS {
            self.tick()?;
        }
        let (mut times, start) = (Vec::new(), Instant::now());
        while times.len() < LEAST_TICKS || start.elapsed() < TURN {
            let (time, allocations) = self.tick()?;
            times.push(time.as_nanos() as f64);
            self.allocations += allocations;
        }
        self.ticks += times.len();
        self.medians_ns.push(median(times));
        Ok(())
    }

    fn figures(self) -> Figures {
        let allocations = self.allocations as f64 / self.ticks as f64;
        Figures { ns: median(self.medians_ns), allocations, error: self.error }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
