//! The policies under `[clock]`. Gaps are judged by the samples' own times, so a recording obeys them as a
//! device does, whatever the pace.

use std::time::Duration;

use tickwell_bundle::devices::{Gap, GapAction};
use tickwell_bundle::{App, Input, Quantity};

use super::tick::Sample;
use crate::summary::Nanoseconds;
use crate::sys::clock::nanoseconds;
use crate::{Error, ErrorKind};

/// Why a policy ended the run.
#[derive(Clone, Copy, Debug)]
pub(super) enum Halt {
    Gap { length_ns: u64, at: Duration },
    Stale { sensor: usize },
    Overrun,
}

impl Halt {
    pub(super) fn error(self, app: &App) -> Error {
        let (kind, message) = match self {
            Self::Gap { length_ns, at } => {
                let (length, at) = (Nanoseconds(length_ns), at.as_secs_f64());
                (ErrorKind::Health, format!("`gap` stopped the run: no sample for {length} before {at} s"))
            }
            Self::Stale { sensor } => {
                let sensor = &app.devices.sensors[sensor];
                let (name, limit) = (&sensor.name, Nanoseconds(sensor.stale_ns(app)));
                (
                    ErrorKind::Sensor,
                    format!("`on_stale` stopped the run: sensor `{name}` was silent for {limit}"),
                )
            }
            Self::Overrun => {
                (ErrorKind::Timing, "`overrun` stopped the run: the ticks fell behind their clock".into())
            }
        };
        Error::new(kind, message)
    }
}

/// An input that holds a duration, in its own unit.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimeInput {
    offset: usize,
    unit_ns: f64,
}

impl TimeInput {
    #[inline]
    pub(super) fn set(self, row: &mut [f32], duration_ns: u64) {
        row[self.offset] = (duration_ns as f64 / self.unit_ns) as f32;
    }
}

pub(super) fn time_inputs<'a>(
    inputs: impl IntoIterator<Item = &'a Input>,
    quantity: Quantity,
) -> Vec<TimeInput> {
    let of = |input: &Input| TimeInput {
        offset: input.port.offset,
        unit_ns: input.meaning.effective_unit().map_or(1.0, |unit| unit.si) * 1e9,
    };
    inputs.into_iter().filter(|input| input.meaning.quantity == Some(quantity)).map(of).collect()
}

pub(super) struct GapWatch {
    policy: Gap,
    dt: Vec<TimeInput>,
    last_time: Option<Duration>,
    pub(super) gaps: u64,
}

impl GapWatch {
    pub(super) fn new(app: &App) -> Option<Self> {
        let dt = time_inputs(&app.inputs, Quantity::Dt);
        Some(Self { policy: app.devices.clock.gap?, dt, last_time: None, gaps: 0 })
    }

    /// Applies the policy to the next sample, and says whether the state is to be reset before it.
    pub(super) fn admit(&mut self, sample: &mut Sample) -> Result<bool, Halt> {
        if sample.is_stale {
            return Ok(false);
        }
        let last = self.last_time.replace(sample.time);
        let length_ns = last.map_or(0, |last| nanoseconds(sample.time.saturating_sub(last)));
        if length_ns <= self.policy.over_ns {
            return Ok(false);
        }
        self.gaps += 1;
        match self.policy.action {
            GapAction::Pass => {}
            GapAction::Clamp | GapAction::Reset => {
                self.dt.iter().for_each(|input| input.set(&mut sample.values, self.policy.over_ns));
            }
            GapAction::Stop => return Err(Halt::Gap { length_ns, at: sample.time }),
        }
        Ok(self.policy.action == GapAction::Reset)
    }
}
