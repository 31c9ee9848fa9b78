//! The tick thread's end of the sensors: it moves their samples into the step's row of inputs.
//!
//! Every sensor has its own thread and queue, so none can delay another, or the timer. Each tick takes one
//! sample of the clock, if a sensor is the clock, and the latest of every other. A camera's picture is not
//! moved: the tick runs on the camera's row, and the other inputs go there.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tickwell_bundle::App;
use tickwell_tick::{Admission, Dt, Halt, Intake, IntakeRules, Moment, Offer};

use super::cadence::Cadence;
use super::pumps::Flow;
use super::samples::{Receiver, Sample};
use crate::engine::Machine;
use crate::sys::clock;

/// One sensor's queue.
pub(super) struct Source {
    samples: Receiver,
    flow: Arc<Flow>,
    /// The words of a row that it fills.
    words: Vec<Range<usize>>,
    /// When the latest sample that was taken came.
    arrival_ns: Option<u64>,
    /// Whether the actuators' timeouts count from then, though it is not the clock.
    pub(super) starts_timeout: bool,
    /// How its samples have come, if a timer's releases follow them.
    pub(super) cadence: Option<Cadence>,
    /// Whether a tick has yet to use the latest.
    is_unused: bool,
    unused: u64,
}

impl Source {
    pub(super) fn new(samples: Receiver, flow: Arc<Flow>, words: Vec<Range<usize>>) -> Self {
        let (arrival_ns, cadence) = (None, None);
        Self { samples, flow, words, arrival_ns, starts_timeout: false, cadence, is_unused: false, unused: 0 }
    }

    /// Passes over the oldest samples until no more than `most` wait, and counts them.
    fn keep_newest(&mut self, most: usize) -> u64 {
        let count = self.samples.waiting().saturating_sub(most) as u64;
        (0..count).for_each(|_| self.pass_over());
        count
    }

    fn pass_over(&mut self) {
        self.samples.pass(|_| self.unused += 1);
    }

    /// Moves the oldest sample into `row`, if there is one.
    #[inline]
    fn take(&mut self, row: &mut [f32]) {
        self.samples.pass(|sample| {
            copy(&self.words, sample.row(), row);
            self.arrival_ns = Some(sample.arrival_ns);
            self.cadence.iter_mut().for_each(|cadence| cadence.note(sample.arrival_ns));
            self.unused += u64::from(std::mem::replace(&mut self.is_unused, true));
        });
    }

    /// Samples that found the queue full.
    fn overflowed(&self) -> u64 {
        self.flow.overflowed.load(Relaxed)
    }
}

#[inline]
fn copy(words: &[Range<usize>], from: &[f32], to: &mut [f32]) {
    words.iter().for_each(|at| to[at.clone()].copy_from_slice(&from[at.clone()]));
}

/// The camera on whose rows the ticks run.
struct Lender {
    source: usize,
    picture: Range<usize>,
}

impl Lender {
    /// The camera that feeds the app's last picture, if a camera does. It then moves that picture no more.
    fn choose(app: &App, sources: &mut [Source]) -> Option<Self> {
        let picture = app.pictures().last()?.0.words();
        let source = sources.iter().position(|source| source.words.contains(&picture))?;
        sources[source].samples.frame()?;
        sources[source].words.retain(|words| *words != picture);
        Some(Self { source, picture })
    }
}

/// How a run's sensors are taken.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Feeding {
    /// The sensor that gives each tick a sample, if the timer does not release them alone.
    pub(super) clock: Option<usize>,
    /// Whether the sensors are the app's own, which the step watches.
    pub(super) is_watched: bool,
    /// Whether samples come at the world's pace, so that what does not fit a queue is dropped.
    pub(super) is_live: bool,
    /// Whether the clock's samples grow old, if the sensor says when they arrived.
    pub(super) may_age: bool,
    /// The most samples of the clock that may wait at a tick, if older ones are passed over.
    pub(super) backlog: Option<usize>,
    pub(super) stops_on_overrun: bool,
    pub(super) intake: IntakeRules,
    pub(super) dt: Dt,
}

pub(super) struct Inputs {
    sources: Vec<Source>,
    lender: Option<Lender>,
    pub(super) feeding: Feeding,
    intake: Intake,
    /// When the first tick was due.
    first_due_ns: Option<u64>,
    /// The point of the timer's grid that the next tick stands for, if there is a timer.
    pub(super) grid_ns: Option<u64>,
    /// When the last tick's sample arrived: the clock's, or else the newest, unless no sensor had a new one.
    pub(super) arrival_ns: Option<u64>,
    /// The clock's samples that the loop was too slow for.
    pub(super) missed: u64,
}

impl Inputs {
    pub(super) fn new(app: &App, mut sources: Vec<Source>, feeding: Feeding) -> Self {
        let lender = Lender::choose(app, &mut sources);
        let intake = Intake::new(feeding.intake);
        Self {
            sources,
            lender,
            feeding,
            intake,
            first_due_ns: None,
            grid_ns: None,
            arrival_ns: None,
            missed: 0,
        }
    }

    fn have_others_started(&self) -> bool {
        let mut sources = self.sources.iter().enumerate();
        sources.all(|(index, source)| source.arrival_ns.is_some() || self.feeding.clock == Some(index))
    }

    /// Whether there are samples for a tick.
    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.have_others_started() && self.feeding.clock.is_none_or(|at| self.sources[at].samples.is_ready())
    }

    /// Whether some sensor has ended, and the clock has no sample left if it is that one.
    #[inline]
    pub(super) fn is_exhausted(&self) -> bool {
        self.sources.iter().enumerate().any(|(index, source)| {
            source.flow.ended.is_raised() && !(self.feeding.clock == Some(index) && source.samples.is_ready())
        })
    }

    /// Whether a sensor has ended with an error.
    pub(super) fn has_failed(&self) -> bool {
        self.sources.iter().any(|source| source.flow.failed.is_raised())
    }

    /// The time of the clock's next sample, if that is there.
    #[inline]
    pub(super) fn next_time_ns(&mut self) -> Option<u64> {
        self.sources[self.feeding.clock?].samples.peek().map(|sample| sample.time_ns)
    }

    /// When the timer's next tick is due, if it follows sensors: once each has given its sample, or is overdue.
    #[inline]
    pub(super) fn followed_release_ns(&self) -> Option<u64> {
        self.sources.iter().filter_map(|source| source.cadence?.due_ns(self.grid_ns?, source.is_unused)).max()
    }

    /// Takes in the latest sample of each watched sensor but the clock, and has the step judge their silence.
    #[inline]
    pub(super) fn collect(&mut self, machine: &mut Machine) -> Result<(), Halt> {
        if !self.feeding.is_watched {
            return Ok(());
        }
        let (now_ns, has_started) = (clock::now_ns(), self.have_others_started());
        for (index, source) in self.sources.iter_mut().enumerate() {
            if self.feeding.clock != Some(index) {
                source.keep_newest(1);
                source.take(machine.input_mut());
                source.arrival_ns.into_iter().for_each(|arrival_ns| machine.hear(index, arrival_ns));
            } else if source.samples.is_ready() {
                machine.hear(index, now_ns);
                if self.feeding.stops_on_overrun && source.overflowed() > 0 {
                    return Err(Halt::Overrun);
                }
                if self.feeding.is_live && !has_started {
                    source.keep_newest(1);
                }
            }
        }
        machine.check_sensors(now_ns)
    }

    /// Fills the row for a tick, unless no sample of the clock is to have one now.
    #[inline]
    pub(super) fn next(
        &mut self,
        machine: &mut Machine,
        release_ns: Option<u64>,
        now_ns: u64,
    ) -> Result<Option<Moment>, Halt> {
        self.collect(machine)?;
        let (time_ns, arrival_ns) = match self.feeding.clock {
            Some(clock) => {
                let Some((time_ns, arrival_ns)) = self.admit(clock, now_ns)? else { return Ok(None) };
                self.sources[clock].take(machine.input_mut());
                // A frame's age runs from its exposure, even where the camera is the clock.
                if let Some(frame) = self.sources[clock].samples.frame() {
                    machine.hear(clock, frame.arrival_ns);
                }
                (Some(time_ns), arrival_ns)
            }
            None => (None, None),
        };
        let new = self.sources.iter().filter(|source| source.is_unused);
        self.arrival_ns = match self.feeding.clock {
            Some(clock) => self.sources[clock].arrival_ns,
            None => new.filter_map(|source| source.arrival_ns).max(),
        };
        self.sources.iter_mut().for_each(|source| source.is_unused = false);
        let due_ns = release_ns.or(arrival_ns).unwrap_or(now_ns);
        let nominal_ns = self.grid_ns.unwrap_or(due_ns);
        let first_due_ns = *self.first_due_ns.get_or_insert(nominal_ns);
        let time_ns = time_ns.unwrap_or_else(|| nominal_ns - first_due_ns);
        let arrivals = self.sources.iter().filter(|source| source.starts_timeout);
        let due_ns = arrivals.filter_map(|source| source.arrival_ns).fold(due_ns, u64::min);
        Ok(Some(Moment { time_ns, due_ns, now_ns, dt: self.feeding.dt }))
    }

    /// The row that stands for the step's own, which is `input`, in a tick that has begun.
    #[inline]
    pub(super) fn lend(&mut self, input: &[f32]) -> Option<&[f32]> {
        let Lender { source, picture } = self.lender.as_ref()?;
        let row = self.sources[*source].samples.frame()?.row();
        copy(&[0..picture.start, picture.end..input.len()], input, row);
        Some(row)
    }

    /// Passes over the clock's samples until one is to run. Gives its time, and its arrival if it can grow old.
    #[inline]
    fn admit(&mut self, clock: usize, now_ns: u64) -> Result<Option<(u64, Option<u64>)>, Halt> {
        let (source, feeding) = (&mut self.sources[clock], &self.feeding);
        // What piled up before the first tick is no fault of the loop's.
        let is_running = self.first_due_ns.is_some();
        if let Some(most) = source.samples.frame().map(|_| 1).or(feeding.backlog) {
            self.missed += source.keep_newest(most) * u64::from(is_running);
        }
        while let Some(&Sample { time_ns, arrival_ns, origin, .. }) = source.samples.peek() {
            let has_age = feeding.is_live || (feeding.may_age && origin.arrival.is_some());
            let offer = Offer {
                stamp_ns: origin.is_self_timed.then_some(time_ns),
                arrival_ns: has_age.then_some(arrival_ns),
                has_newer: has_age && source.samples.waiting() > 1,
            };
            match self.intake.admit(offer, now_ns) {
                Admission::Run => return Ok(Some((time_ns, offer.arrival_ns))),
                Admission::Wait => break,
                Admission::Late if is_running && feeding.stops_on_overrun => return Err(Halt::Overrun),
                Admission::Late => self.missed += u64::from(is_running),
                Admission::Surplus => {}
            }
            source.pass_over();
        }
        Ok(None)
    }

    /// When each sensor's latest sample came.
    pub(super) fn arrivals(&self) -> impl Iterator<Item = u64> {
        self.sources.iter().map(|source| source.arrival_ns.unwrap_or(0))
    }

    /// How many samples of each sensor no tick used.
    pub(super) fn unused(&self) -> impl Iterator<Item = u64> {
        self.sources.iter().map(|source| source.unused + source.overflowed())
    }

    /// How many samples were lost because the loop was too slow.
    pub(super) fn dropped(&self) -> u64 {
        self.missed + self.sources.iter().map(Source::overflowed).sum::<u64>()
    }
}
