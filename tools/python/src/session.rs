//! A stepper with its clock and its row of inputs. Nothing here needs the GIL.

use std::time::Duration;

use pyo3::PyResult;
use tickwell_bundle::Quantity;
use tickwell_bundle::devices::is_measured;
use tickwell_disk::Pages;
use tickwell_runtime::{Bundle, ErrorKind, Fault, Port, Stepper};

use crate::arrays::Array;
use crate::ports::Given;
use crate::{InputError, failed};

/// What the caller has to be told after some ticks.
#[derive(Default)]
pub struct News {
    /// A rejection of each kind that the app has not had before.
    pub warnings: Vec<String>,
    /// Why the app's policy asks for the run to end.
    pub stop: Option<String>,
}

pub struct Session {
    pub stepper: Stepper,
    bundle: Bundle,
    row: Pages<f32>,
    /// The main task's `dt` inputs, by their numbers, with the nanoseconds in their units.
    dt: Vec<(usize, f64)>,
    /// Each other task that takes samples, with the number of one of its inputs.
    sampled: Vec<(String, usize)>,
    last_ns: Option<u64>,
    pub rejected_ticks: u64,
    warned: Vec<Fault>,
}

impl Session {
    pub fn new(bundle: &Bundle, mut stepper: Stepper) -> PyResult<Self> {
        let (app, mut dt, mut sampled) = (bundle.app(), Vec::new(), Vec::<(String, _)>::new());
        for (index, input) in app.inputs.iter().enumerate() {
            let task = app.task_of_input(&input.port.name);
            let name = app.task_name(task);
            if task == 0 && input.meaning.quantity == Some(Quantity::Dt) {
                dt.push((index, input.meaning.effective_unit().map_or(1.0, |unit| unit.si) * 1e9));
            } else if task > 0 && is_measured(input) && sampled.iter().all(|(other, _)| other != name) {
                stepper.sample_apart(name).map_err(failed)?;
                sampled.push((name.into(), index));
            }
        }
        let row = Pages::zeroed(bundle.input_reach()).map_err(failed)?;
        let (bundle, warned) = (bundle.clone(), Vec::new());
        Ok(Self { stepper, bundle, row, dt, sampled, last_ns: None, rejected_ticks: 0, warned })
    }

    /// Runs a tick on row `index` of the inputs, and fills that row of the outputs.
    pub fn tick(
        &mut self,
        (inputs, outputs): (&Given, &mut [Array]),
        index: usize,
        time_ns: Option<i64>,
        news: &mut News,
    ) -> PyResult<()> {
        let lent = match &inputs[..] {
            [Some(only)] if self.dt.is_empty() => {
                only.words(index).filter(|words| words.len() == self.row.len())
            }
            _ => None,
        };
        for (port, array) in self.bundle.inputs().iter().zip(inputs).filter(|_| lent.is_none()) {
            match array {
                Some(array) => array.copy_to(index, port.span(), &mut self.row),
                // A task with no new sample does not look at its inputs, and a picture would be slow to clear.
                None if port.elements() > 1 => {}
                None => self.row[port.words()].fill(0.0),
            }
        }
        let time_ns = self.time_ns(inputs, time_ns)?;
        let (time, row) = (Duration::from_nanos(time_ns), lent.unwrap_or(&self.row));
        for (task, _) in self.sampled.iter().filter(|(_, input)| inputs[*input].is_some()) {
            self.stepper.sample(task, time, row).map_err(failed)?;
        }
        self.stepper.give_dt(self.dt.iter().all(|&(input, _)| inputs[input].is_some()));
        let step = self.stepper.step(time, row).map_err(failed)?;
        self.last_ns = Some(time_ns);
        fill(outputs, index, self.bundle.outputs(), self.stepper.output());

        self.rejected_ticks += u64::from(step.fault.is_some());
        let words = || self.stepper.describe_fault().unwrap_or_else(|| "another task has failed".into());
        if step.stop {
            news.stop = Some(format!("the app's policy stops the run at tick {}: {}", step.tick, words()));
        } else if let Some(fault) = self.stepper.fault().filter(|fault| !self.warned.contains(fault)) {
            news.warnings.push(format!("tick {} was rejected: {}", step.tick, words()));
            self.warned.push(fault);
        }
        Ok(())
    }

    /// The time of the sample in the row. Unless it is `stated`, it follows the last by its `dt`, or by the period.
    fn time_ns(&self, inputs: &Given, stated: Option<i64>) -> PyResult<u64> {
        if let Some(time_ns) = stated {
            let least = self.last_ns.unwrap_or(0);
            return u64::try_from(time_ns).ok().filter(|&time_ns| time_ns >= least).ok_or_else(|| {
                InputError::new_err(format!(
                    "time_ns is {time_ns}, and must be at least {least}; times start from 0 or later, and go \
                     back only after `reset`"
                ))
            });
        }
        let ports = self.bundle.inputs();
        let given = self.dt.iter().find(|&&(input, _)| inputs[input].is_some());
        let given_ns = given.map(|&(input, unit_ns)| {
            (ports[input].span().get(&self.row, 0).to_f64() * unit_ns).round() as u64
        });
        match (given_ns.or(self.bundle.app().tick.period_ns), self.dt.first()) {
            (None, Some(&(input, _))) => Err(InputError::new_err(format!(
                "the app has no rate, so nothing feeds the input `{}`\nhelp: give it, or time_ns; or load with rate=HZ",
                ports[input].name
            ))),
            (step_ns, _) => Ok(self.last_ns.map_or(0, |last_ns| {
                // A `dt` too long for the clock, such as infinity, must not take it to its end.
                last_ns
                    .checked_add(step_ns.unwrap_or(0))
                    .filter(|&ns| ns < i64::MAX as u64)
                    .unwrap_or(last_ns)
            })),
        }
    }

    pub fn reset(&mut self) {
        self.stepper.reset();
        self.last_ns = None;
    }

    /// Replaces the tensors of the state that are given.
    pub fn set_state(&mut self, given: &Given) -> PyResult<()> {
        let mut row = self.stepper.state().to_vec();
        for (port, array) in self.bundle.state().iter().zip(given) {
            array.iter().for_each(|array| array.copy_to(0, port.span(), &mut row));
        }
        self.stepper.set_state(&row).map_err(|error| match error.kind() {
            ErrorKind::Usage => InputError::new_err(error.to_string()),
            _ => failed(error),
        })
    }
}

/// Fills row `index` of an array for each of `ports`.
pub fn fill(arrays: &mut [Array], index: usize, ports: &[Port], row: &[f32]) {
    arrays.iter_mut().zip(ports).for_each(|(array, port)| array.fill(index, port.span(), row));
}
