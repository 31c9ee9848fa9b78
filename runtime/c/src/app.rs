//! `tickwell_app`: a stepper, with rows whose addresses never change.

use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::time::Duration;

use tickwell_bundle::devices::is_measured;
use tickwell_disk::Pages;
use tickwell_runtime::{Bundle, OnMismatch, Stepper};

use crate::boundary::{OK, REJECTED, Result, STOP, c_string};
use crate::ports::{INPUT, OUTPUT, Ports};

/// The values of `tickwell_mismatch`.
const MISMATCHES: [OnMismatch; 3] = [OnMismatch::Refuse, OnMismatch::Carry, OnMismatch::Reset];

/// What the header calls `tickwell_app`.
pub struct App {
    pub(crate) bundle: Bundle,
    pub(crate) stepper: Stepper,
    pub(crate) ports: Ports,
    input: Pages<f32>,
    /// A copy, since the stepper's own output moves between two buffers.
    output: Pages<f32>,
    /// The inputs that need values, and that the caller has not looked up.
    unfed: Vec<String>,
    last_ns: u64,
    /// Whether a call that changes it has begun and not returned.
    pub(crate) is_changing: bool,
    /// Texts that the caller has been given.
    pub(crate) warnings: CString,
    pub(crate) fault: Option<CString>,
    pub(crate) cause: Option<CString>,
    pub(crate) trouble: Option<CString>,
}

impl App {
    pub(crate) fn new(bundle: Bundle, store: Option<&Path>, on_mismatch: c_int) -> Result<Box<Self>> {
        let unknown = || format!("{on_mismatch} is not a tickwell_mismatch");
        let on_mismatch = *MISMATCHES.get(on_mismatch as usize).ok_or_else(unknown)?;
        let (input, output) = (Pages::zeroed(bundle.input_reach())?, Pages::zeroed(bundle.output_len())?);
        let stepper = match store {
            Some(store) => Stepper::with_store(&bundle, store, on_mismatch)?,
            None => Stepper::new(&bundle)?,
        };
        let measured = bundle.app().inputs.iter().filter(|input| is_measured(input));
        let mut app = Box::new(Self {
            ports: Ports::new(&bundle),
            input,
            output,
            unfed: measured.map(|input| input.port.name.clone()).collect(),
            last_ns: 0,
            is_changing: false,
            warnings: c_string(
                &stepper.warnings().iter().map(|line| format!("{line}\n")).collect::<String>(),
            ),
            fault: None,
            cause: None,
            trouble: None,
            stepper,
            bundle,
        });
        app.show_output();
        Ok(app)
    }

    pub(crate) fn input(&mut self, name: &str, dtype: c_int, count: usize) -> Result<*mut f32> {
        let offset = self.ports.checked(INPUT, name, dtype, count)?.offset;
        self.unfed.retain(|other| other != name);
        Ok(self.input[offset..].as_mut_ptr())
    }

    pub(crate) fn output(&self, name: &str, dtype: c_int, count: usize) -> Result<*const f32> {
        Ok(self.output[self.ports.checked(OUTPUT, name, dtype, count)?.offset..].as_ptr())
    }

    pub(crate) fn show_output(&mut self) {
        self.output.copy_from_slice(self.stepper.output());
    }

    pub(crate) fn step(&mut self, time_ns: u64) -> Result<c_int> {
        if time_ns < self.last_ns {
            let last_ns = self.last_ns;
            let help = "times go back only after tickwell_reset";
            return Err(
                format!("the time is {time_ns} ns, before the last step's {last_ns} ns; {help}").into()
            );
        }
        let step = self.stepper.step(self.checked(time_ns)?, &self.input)?;
        self.last_ns = time_ns;
        self.show_output();
        Ok(if step.stop { STOP } else { step.fault.map_or(OK, |_| REJECTED) })
    }

    pub(crate) fn sample(&mut self, task: &str, time_ns: u64) -> Result {
        Ok(self.stepper.sample(task, self.checked(time_ns)?, &self.input)?)
    }

    /// The time of the sample in the row, if that is whole.
    fn checked(&self, time_ns: u64) -> Result<Duration> {
        match (self.unfed.first(), time_ns.cast_signed()) {
            (Some(name), _) => {
                Err(format!("nothing feeds the input `{name}`; look it up with tickwell_input").into())
            }
            (_, negative @ ..0) => {
                Err(format!("the time is {negative} ns; times start from 0 or later").into())
            }
            _ => Ok(Duration::from_nanos(time_ns)),
        }
    }

    pub(crate) fn reset(&mut self) {
        self.stepper.reset();
        self.last_ns = 0;
    }
}

/// Keeps `text` in `slot`, and gives its address or NULL.
pub fn keep(slot: &mut Option<CString>, text: Option<String>) -> *const c_char {
    *slot = text.as_deref().map(c_string);
    slot.as_deref().map_or(std::ptr::null(), |text| text.as_ptr())
}
