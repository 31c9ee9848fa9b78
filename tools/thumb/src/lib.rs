//! Turns a bundle into Thumb-2 code for a Cortex-M4F, M7 or M33, which `tickwell-embedded` steps.
//!
//! ```text
//! plan ─▶ a nest for each call ─▶ a routine for each shape ─▶ app.rs: assembly, and the step's rules
//!         └▶ constants, in the order that they are read ────▶ weights.bin
//! ```
//!
//! The code does the vector kernels' operations in their order, one element at a time. So it gives their bits, and
//! pays for no idle lane. Every loop has a fixed count, so its instructions are counted as they are written.
#![forbid(unsafe_code)]

// The vector kernels' mathematics imports its types from there, and `trace` has their stand-ins.
extern crate self as fearless_simd;

mod allowance;
mod code;
mod frame;
mod kernels;
mod nest;
mod routine;
mod source;
mod stack;
mod trace;

use std::path::Path;
use std::{fs, io};

use tickwell_bundle::{App, Bundle, rules};
use tickwell_plan::Sizes;
use tickwell_tick::{SMALL_CORE_SENSORS, SMALL_CORE_TIME_INPUTS};

pub use self::code::{Bound, CYCLE_MODEL};
pub use self::stack::stack_bytes;
use self::trace::vector::i32x16;

mod prelude {
    pub(crate) use crate::trace::vector::Simd;
}

/// Why an app cannot run on a microcontroller, or a firmware's stack cannot be bounded.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

/// An app as source for a firmware.
#[derive(Debug)]
pub struct Program {
    app: App,
    source: String,
    weights: Vec<u8>,
    words: usize,
    bound: Bound,
}

impl Program {
    /// Generates it. The same bundle always gives the same bytes.
    pub fn new(bundle: &Bundle) -> Result<Self, Refusal> {
        let refusal =
            |Refusal(why)| Refusal(format!("`{}` cannot run on a microcontroller: {why}", bundle.app().name));
        Self::generate(bundle).map_err(refusal)
    }

    fn generate(bundle: &Bundle) -> Result<Self, Refusal> {
        let (app, invalid) = (bundle.app(), |error: tickwell_bundle::Error| Refusal(error.to_string()));
        let require = |holds: bool, why: String| holds.then_some(()).ok_or(Refusal(why));
        require(
            app.tasks.is_empty(),
            "it has several tasks; put its stages in one, with `when` on the slow ones".into(),
        )?;
        require(
            !bundle.ramps_from_zero(),
            "its bundle has format version 1; run `tickwell compile OLD -o NEW`".into(),
        )?;
        let (packed, initial) = pack_state(bundle);
        let moves = app.state.iter().zip(&packed.state).map(|(from, to)| (from.port.words(), to.port.offset));
        let (plan, app) = (kernels::generate(bundle.plan(), moves.collect())?, &packed);
        let sizes = Sizes { state: initial.len(), scratch: plan.scratch, ..bundle.sizes() };
        let mut rules = rules::rules(app, sizes).map_err(invalid)?;
        if app.tick.ring.is_none() {
            rules.history = app.fault.rewind_ticks as usize;
        }
        let sensor = |(at, sensor)| rules::sensor_rule(app, sensor, app.devices.clock_sensor() == Some(at));
        let sensors = app
            .devices
            .sensors
            .iter()
            .enumerate()
            .map(sensor)
            .collect::<Result<Vec<_>, _>>()
            .map_err(invalid)?;
        require(
            sensors.len() <= SMALL_CORE_SENSORS,
            format!("it has more than {SMALL_CORE_SENSORS} sensors"),
        )?;
        require(
            sensors
                .iter()
                .map(|sensor| &sensor.ages)
                .chain([&rules.dt])
                .all(|times| times.len() <= SMALL_CORE_TIME_INPUTS),
            format!(
                "more than {SMALL_CORE_TIME_INPUTS} inputs take the same time; feed several models from one input"
            ),
        )?;
        let safe = rules::safe_row(app, rules.sizes.output).map_err(invalid)?;
        let (source, words) = source::write(app, &plan, &rules, &sensors, [&initial, &safe]);
        let bound = plan.code.bound + Bound::allowance(allowance::step(app, &rules, &sensors));
        Ok(Self { app: packed, source, weights: plan.weights, words, bound })
    }

    /// Writes `app.rs` and `weights.bin` into a folder, which it makes if need be. It replaces only files that it wrote.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let (source, weights) = (folder.join("app.rs"), folder.join("weights.bin"));
        if (source.exists() || weights.exists())
            && !fs::read(&source).is_ok_and(|old| old.starts_with(source::MARK.as_bytes()))
        {
            let why =
                "it holds an app.rs or a weights.bin that tickwell did not write; choose another folder";
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, why));
        }
        fs::create_dir_all(folder)?;
        fs::write(source, &self.source)?;
        fs::write(weights, &self.weights)
    }

    /// The app, with its ports where the code has them. Those of its state lie closer together than in the bundle.
    pub fn app(&self) -> &App {
        &self.app
    }

    /// The flash that its weights take.
    pub fn weight_bytes(&self) -> usize {
        self.weights.len()
    }

    /// The size of its `Memory`, but for some 600 bytes that each `recall` stage adds.
    pub fn memory_bytes(&self) -> usize {
        4 * self.words
    }

    /// The most that one call of `Stepper::step` takes.
    pub fn bound(&self) -> Bound {
        self.bound
    }
}

/// The app and its initial state, without the gaps that start each tensor of state on a vector.
fn pack_state(bundle: &Bundle) -> (App, Vec<f32>) {
    let (mut app, spread, mut row) = (bundle.app().clone(), bundle.initial_state(), Vec::new());
    for port in app.state.iter_mut().map(|state| &mut state.port) {
        row.resize(row.len().next_multiple_of(port.dtype.words(1)), 0.0);
        let words = port.words();
        port.offset = row.len();
        row.extend(&spread[words]);
    }
    (app, row)
}

fn position_or_push<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|other| *other == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
