//! The threads that carry samples from the sensor and outputs to the sink.
//!
//! In a live run each side rings the other's bell. A recording at full pace goes in batches instead, and they poll.

use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use tickwell_tick::{Admission, Command, Intake, Offer};

use super::samples::{self, Receiver, Sample, Sender};
use super::schedule::{POLL_NS, Timer};
use crate::bundle::Bundle;
use crate::error::{Error, ErrorKind};
use crate::handle::{Flag, Signals};
use crate::io::{Sensor, Sink, Step};
use crate::options::SINK_PRIORITY;
use crate::queue::{End, queue, rows_within};
use crate::sys::memory::touched_floats;
use crate::sys::{clock, sched};

/// The sample and output queues are kept small, since they pass through the tick's cache.
const QUEUE_BYTES: usize = 128 << 10;
const QUEUE_ROWS: usize = 256;
pub(super) const LONGEST_NAP_NS: u64 = 10_000_000;

/// A row of outputs.
#[derive(Debug, Default)]
pub(super) struct Output {
    pub(super) step: Step,
    pub(super) command: Command,
    /// The number of the motion that it belongs to.
    pub(super) motion: u64,
    /// When its tick was due.
    pub(super) due_ns: u64,
    /// When its sample arrived.
    pub(super) arrival_ns: u64,
    pub(super) values: Vec<f32>,
    /// Its tick's inputs, if the sink is to see them, and else empty.
    pub(super) input: Vec<f32>,
}

/// A queue for rows of `len` outputs and `inputs` inputs. The tick thread takes the first end.
pub(super) fn output_queue(len: usize, inputs: usize) -> (End<Output>, End<Output>) {
    let output =
        || Output { values: touched_floats(len), input: touched_floats(inputs), ..Output::default() };
    queue(rows_within(QUEUE_BYTES, len + inputs, QUEUE_ROWS), output)
}

/// Runs the user's code, and makes an error of its failure or panic.
fn contain(kind: ErrorKind, name: &str, work: impl FnOnce() -> io::Result<()>) -> Result<(), Error> {
    fn text(panic: &(dyn Any + Send)) -> &str {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
    }
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|error| Error::new(kind, format!("the {name} failed: {error}"))),
        Err(panic) => Err(Error::new(kind, format!("the {name} panicked: {}", text(&*panic)))),
    }
}

/// What a sensor's thread tells the tick thread, besides samples.
#[derive(Debug, Default)]
pub(super) struct Flow {
    /// It has queued its last sample.
    pub(super) ended: Flag,
    /// It has done so because of an error.
    pub(super) failed: Flag,
    /// Samples that found the queue full, and frames that newer ones replaced.
    pub(super) overflowed: AtomicU64,
}

/// A sensor thread's end of a run.
pub(super) struct Feed {
    samples: Sender,
    /// What the sensor writes to. It is swapped for an empty buffer of the queue.
    spare: Sample,
    /// Words in a row of inputs.
    len: usize,
    /// Whether a sample that does not fit the queue is dropped. Otherwise the sensor waits for room.
    pub(super) drops: bool,
    /// How many samples a sensor that waits is asked for.
    pub(super) limit: u64,
    /// What passes over those of a recording's samples that are too many for its task.
    pub(super) thinning: Option<Intake>,
    /// Its thread's SCHED_FIFO priority, if it must come before other programs and a task on the same core.
    pub(super) priority: Option<u8>,
    /// Whether it wakes the tick thread for each sample.
    pub(super) rings: bool,
    pub(super) flow: Arc<Flow>,
}

impl Feed {
    /// One for `sensor`, and the tick thread's end of it.
    pub(super) fn new(bundle: &Bundle, sensor: &impl Sensor) -> (Self, Receiver) {
        let len = bundle.input_len();
        let (samples, taken) = match sensor.is_camera() && sensor.is_live() {
            true => samples::newest(bundle),
            false => samples::in_order(bundle, rows_within(QUEUE_BYTES, len, QUEUE_ROWS)),
        };
        (
            Self {
                samples,
                spare: Sample::new(bundle),
                len,
                drops: true,
                limit: u64::MAX,
                thinning: None,
                priority: None,
                rings: false,
                flow: Arc::default(),
            },
            taken,
        )
    }

    /// Starts the sensor's thread, which says how it ended. It is not scoped, because a read may never return.
    pub(super) fn spawn(
        mut self,
        sensor: impl Sensor + 'static,
        timer: Option<Timer>,
        signals: Arc<Signals>,
    ) -> Result<mpsc::Receiver<Result<(), Error>>, Error> {
        let (report, result) = mpsc::channel();
        let work = move || {
            self.priority.into_iter().for_each(sched::raise_priority);
            _ = report.send(self.run(sensor, timer, &signals).inspect_err(|_| self.flow.failed.raise()));
            self.flow.ended.raise();
            signals.bell.ring();
        };
        std::thread::Builder::new().name("sensor".into()).spawn(work).map_err(Error::no_thread)?;
        Ok(result)
    }

    /// Reads the sensor until it or the run ends.
    fn run(&mut self, mut sensor: impl Sensor, timer: Option<Timer>, signals: &Signals) -> Result<(), Error> {
        // A full queue holds at least four periods.
        let nap_ns = timer.map_or(POLL_NS, |timer| timer.period_ns.clamp(POLL_NS, LONGEST_NAP_NS));
        contain(ErrorKind::Sensor, "sensor", move || {
            let mut queued = 0;
            while (self.drops || queued < self.limit) && !signals.ticks_done.is_raised() {
                // A live sample read before the loop starts would only go stale.
                if !(if self.drops { signals.warm.is_raised() } else { self.samples.is_ready() }) {
                    clock::nap(nap_ns);
                    continue;
                }
                let sample = &mut self.spare;
                let Some(time) = sensor.read(&mut sample.values[..self.len])? else { break };
                (sample.time_ns, sample.origin) = (clock::nanoseconds(time), sensor.origin());
                let offer = Offer { stamp_ns: Some(sample.time_ns), arrival_ns: None, has_newer: false };
                if self.thinning.as_mut().is_some_and(|intake| intake.admit(offer, 0) != Admission::Run) {
                    continue;
                }
                sample.arrival_ns = sample.origin.arrival.map_or_else(clock::now_ns, clock::ns_at);
                sample.lent = sensor.lend();
                if sample.row().len() < sample.values.len() {
                    return Err(io::Error::other("it lent a row that is shorter than Bundle::input_reach"));
                }
                if self.samples.send(sample) {
                    queued += 1;
                } else {
                    signals.overflowed_inputs.fetch_add(1, Relaxed);
                    self.flow.overflowed.fetch_add(1, Relaxed);
                }
                if self.rings {
                    signals.bell.ring();
                }
            }
            Ok(())
        })
    }
}

/// Gives the sink every queued output, until the ticks end. A failure stops the run.
///
/// There is a queue for the main task and perhaps for each of the others, and there are `signals` for them all.
pub(super) fn drain(
    outputs: &mut [End<Output>],
    sink: &mut (impl Sink + ?Sized),
    signals: &[Arc<Signals>],
    is_live: bool,
) -> Result<(), Error> {
    if is_live && sink.is_urgent() {
        sched::raise_priority(SINK_PRIORITY);
    }
    let result = contain(ErrorKind::Sink, "output", || {
        loop {
            // This is read before the queues, so that whatever was queued before it is seen.
            let done = signals.iter().all(|signals| signals.ticks_done.is_raised());
            for (task, outputs) in outputs.iter_mut().enumerate() {
                let mut write = |Output { step, values, input, .. }: &mut Output| {
                    if task > 0 {
                        return sink.see_task(task, step, input, values);
                    } else if !input.is_empty() {
                        sink.see_input(input);
                    }
                    sink.write(step, values)
                };
                while let Some(written) = outputs.pass(&mut write) {
                    written?;
                }
            }
            if done {
                return Ok(());
            }
            signals[0].sink_bell.wait(clock::now_ns() + if is_live { LONGEST_NAP_NS } else { POLL_NS });
        }
    });
    result.inspect_err(|_| signals[0].stop.raise())
}
