//! The runtime's end of the link: rows of inputs in, and the latest rows of outputs out.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use tickwell_runtime::{Bundle, Sensor, Sink, Step};

use super::events::{Event, tell};
use crate::bytes::get_u64;
use crate::error::refusal;
use crate::process::{lock, now};
use crate::serial::server::{Answer, answer, listen};
use crate::serial::{BATCH_ROWS, CHUNK_BYTES, Description, Request, get_inputs, output_row};
use crate::update::Source;

/// Outputs are kept until there are this many rows or this many bytes.
const KEPT_ROWS: usize = 4 * BATCH_ROWS;
const KEPT_BYTES: usize = 8 << 20;
const FEED_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a request for outputs waits for one.
const OUTPUT_TIMEOUT: Duration = Duration::from_millis(200);

type Sample = (Duration, Vec<f32>);

#[derive(Default)]
struct History {
    /// The latest outputs, as they are sent.
    rows: VecDeque<Vec<u8>>,
    fed: u64,
    written: u64,
    /// Whether anyone waits for a row. Waking nobody would cost a system call at every tick.
    is_awaited: bool,
}

/// The run's sink. Clones are the same one.
#[derive(Clone)]
pub(super) struct Rows {
    shared: Arc<(Mutex<History>, Condvar)>,
    samples: Option<Sender<Sample>>,
    description: Arc<Description>,
    capacity: usize,
}

/// The sensor of an app that the link feeds.
pub(super) struct Fed(Receiver<Sample>);

impl Sensor for Fed {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        Ok(self.0.recv().ok().map(|(time, values)| {
            input.copy_from_slice(&values);
            time
        }))
    }
}

impl Sink for Rows {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        let mut history = lock(&self.shared.0);
        if history.written == 0 {
            tell(&Event::FirstTick(now()));
        }
        if history.rows.len() == self.capacity {
            history.rows.pop_front();
        }
        history.rows.push_back(output_row(step, output));
        history.written += 1;
        if history.written >= history.fed && std::mem::take(&mut history.is_awaited) {
            self.shared.1.notify_all();
        }
        Ok(())
    }
}

impl Rows {
    pub(super) fn serve(
        socket: &Path,
        bundle: &Bundle,
        source: Source,
        is_stored: bool,
    ) -> io::Result<(Self, Fed)> {
        let (samples, taken) = mpsc::channel();
        let (input_len, output_len) = (bundle.input_len(), bundle.output_len());
        let rows = Self {
            shared: Arc::default(),
            samples: (source == Source::Link).then_some(samples),
            description: Arc::new(Description {
                app: bundle.app().clone(),
                input_len,
                output_len,
                is_stored,
                is_typed: true,
            }),
            capacity: (KEPT_BYTES / (4 * output_len + 1)).clamp(1, KEPT_ROWS),
        };
        let served = rows.clone();
        // Only the supervisor comes here, and it has checked the key.
        listen(socket, None, move |request, body| match request {
            Request::Describe => answer(&*served.description),
            Request::Feed => served.feed(&body),
            Request::Outputs { from_tick } => served.outputs(from_tick),
            _ => answer(()),
        })?;
        Ok((rows, Fed(taken)))
    }

    pub(super) fn is_waiting(&self) -> bool {
        let history = lock(&self.shared.0);
        self.samples.is_some() && history.written == history.fed
    }

    fn wait<T>(&self, most: Duration, is_done: impl Fn(&History) -> bool, read: impl Fn(&History) -> T) -> T {
        let waits = |history: &mut History| {
            let waits = !is_done(history);
            history.is_awaited |= waits;
            waits
        };
        let waited = self.shared.1.wait_timeout_while(lock(&self.shared.0), most, waits);
        read(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    fn feed(&self, body: &[u8]) -> Answer {
        let queue = self
            .samples
            .as_ref()
            .ok_or_else(|| refusal("the board is back on its own sensors; feed it again"))?;
        let samples = get_inputs(body, self.description.input_len)?;
        let (count, most) = (samples.len(), self.capacity.min(BATCH_ROWS));
        let mut history = lock(&self.shared.0);
        if count > most || history.fed > history.written {
            return Err(refusal(format!("feed at most {most} rows at a time, from one program")));
        }
        history.fed += count as u64;
        let end = history.fed;
        drop(history);
        samples
            .into_iter()
            .try_for_each(|sample| queue.send(sample))
            .map_err(|_| refusal("the run has ended"))?;
        let read = |history: &History| {
            let rows = history.rows.iter().skip(history.rows.len().saturating_sub(count));
            (history.written == end).then(|| rows.flatten().copied().collect())
        };
        let rows = self.wait(FEED_TIMEOUT, |history| history.written >= end, read);
        Ok((().into(), rows.ok_or_else(|| refusal("the app did not tick on every row"))?))
    }

    /// A packet's worth of the kept rows, from `from_tick` on. If that row is gone or is not given, the newest.
    fn outputs(&self, from_tick: Option<u64>) -> Answer {
        let first = |history: &History| {
            let next = get_u64(history.rows.back()?, 0) + 1;
            let kept = history.rows.iter().position(|row| Some(get_u64(row, 0)) == from_tick);
            (from_tick != Some(next)).then(|| kept.unwrap_or(history.rows.len() - 1))
        };
        let read = |history: &History| {
            let rows = history.rows.iter().skip(first(history).unwrap_or(usize::MAX));
            rows.take(CHUNK_BYTES.div_ceil(20 + 4 * self.description.output_len)).flatten().copied().collect()
        };
        Ok((().into(), self.wait(OUTPUT_TIMEOUT, |history| first(history).is_some(), read)))
    }
}
