//! The life of a run's threads, from the first tick to the summary.
//!
//! However a run ends, the ticks stop first, the state is saved next, and only then is the user's sink
//! waited for. A sensor that is blocked in a read is not waited for.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::{Builder, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use tickwell_bundle::App;
use tickwell_store::Store;

use super::schedule::POLL_NS;
use super::task::Task;
use super::thread::{Guards, TickThread};
use super::tick::Ticker;
use super::{pumps, report};
use crate::control::Server;
use crate::error::Error;
use crate::handle::{RaiseOnDrop, Signals};
use crate::io::Sink;
use crate::summary::Summary;
use crate::sys::clock;
use crate::trace::{self, TimedSink};
use crate::{record, saving};

/// How long the end of a run waits for the sensors to return from their reads.
const SENSOR_GRACE: Duration = Duration::from_millis(200);

/// A task whose sensors and files have their threads.
struct Served<'scope> {
    start: Summary,
    trace: Option<ScopedJoinHandle<'scope, trace::Writer>>,
    record: Option<ScopedJoinHandle<'scope, record::Writer>>,
    sensed: Vec<Receiver<Result<(), Error>>>,
}

/// Runs tasks that have been given their sensors, until the ticks end.
pub(super) fn run(
    app: &App,
    mut tasks: Vec<Task>,
    (store, server): (Option<Store>, Option<Server>),
    sink: &mut (impl Sink + ?Sized),
) -> Result<Summary, Error> {
    let mut traces = tasks.iter_mut().map(Task::start_trace).collect::<Result<Vec<_>, _>>()?;
    let reporter = traces[0].as_ref().map(trace::Writer::reporter);
    store.iter().zip(reporter.clone()).for_each(|(store, reporter)| reporter.observe(store));
    let mut sink = TimedSink(sink, traces[0].as_mut().and_then(trace::Writer::deliveries));
    let is_live = tasks[0].ticker.is_prompt;
    for (results, trace) in tasks[0].ticker.results.iter_mut().zip(&mut traces[1..]) {
        results.trace = trace.as_mut().and_then(trace::Writer::deliveries);
    }
    let signals: Vec<_> = tasks.iter().map(|task| task.ticker.signals.clone()).collect();
    let mut outputs: Vec<_> = tasks.iter_mut().filter_map(|task| task.outputs.take()).collect();
    // These outlive every other thread.
    let mut threads = Vec::new();
    std::thread::scope(|scope| {
        // If a thread cannot start, this ends those that did.
        let _done: Vec<_> =
            signals.iter().flat_map(|own| [&own.ticks_done, &own.quiet]).map(RaiseOnDrop).collect();
        let output = spawn(scope, "output", || pumps::drain(&mut outputs, &mut sink, &signals, is_live))?;
        let control = server.map(|server| spawn(scope, "control", || server.serve(&signals, reporter)));
        let (control, mut served, mut tickers) = (control.transpose()?, Vec::new(), Vec::new());
        for ((task, trace), signals) in tasks.into_iter().zip(traces).zip(&signals) {
            let Task { thread, start, ticker, record, feeds, .. } = task;
            threads.push(thread);
            let trace = trace.map(|trace| spawn(scope, "trace", || trace.run(signals))).transpose()?;
            let record = record.map(|record| spawn(scope, "record", || record.run(signals))).transpose()?;
            let sensed =
                feeds.into_iter().map(|(feed, sensor)| feed.spawn(sensor, ticker.timer, signals.clone()));
            served.push(Served { start, trace, record, sensed: sensed.collect::<Result<_, _>>()? });
            tickers.push(ticker);
        }

        let mut ended = tick(&threads, tickers, &signals);
        let saved = ended
            .iter_mut()
            .filter_map(|(ticker, _)| Some((ticker.checkpointer.take()?, &mut ticker.engine)));
        let store = store.map(|store| saving::finish(store, saved));
        let since = Instant::now();
        let grace = || SENSOR_GRACE.saturating_sub(since.elapsed());
        let sensed = served.iter().flat_map(|task| &task.sensed);
        let mut results: Vec<_> = sensed.map(|end| end.recv_timeout(grace()).unwrap_or(Ok(()))).collect();
        control.map(join);
        results.push(join(output));
        signals.iter().for_each(|signals| signals.quiet.raise());

        let mut errors = Vec::from_iter(store.as_ref().and_then(|report| saving::check(report).err()));
        errors.extend(ended.iter().flat_map(|(ticker, guards)| report::errors(app, ticker, guards)));
        errors.extend(results.into_iter().filter_map(Result::err));
        let traces: Vec<_> = served.iter_mut().map(|task| task.trace.take().map(join)).collect();
        let own = served.iter().zip(&ended).zip(&traces).map(|((task, (ticker, guards)), trace)| Summary {
            dropped_events: trace.as_ref().map_or(0, trace::Writer::dropped),
            ..report::summary(&task.start, ticker, guards)
        });
        let summary = Summary { store, ..report::joined(app, own.collect(), &ended[0].0) };
        let (has_devices, has_failed) = (!app.devices.is_empty(), !errors.is_empty());
        for ((task, trace), own) in served.into_iter().zip(traces).zip(summary.each_task()) {
            errors.extend(task.record.and_then(|record| join(record).finish(has_failed).err()));
            errors.extend(trace.and_then(|trace| trace.finish(own, has_devices, has_failed).err()));
        }
        Error::conclude(summary, errors)
    })
}

/// Runs every task's loop to its end. The main task starts last, so that no other's warming up delays its ticks.
fn tick(
    threads: &[TickThread],
    mut tickers: Vec<Box<Ticker>>,
    signals: &[Arc<Signals>],
) -> Vec<(Box<Ticker>, Guards)> {
    threads[1..].iter().zip(tickers.split_off(1)).for_each(|(thread, ticker)| thread.begin(ticker));
    while signals[1..].iter().any(|own| !own.warm.is_raised() && !own.ticks_done.is_raised()) {
        clock::nap(POLL_NS);
    }
    threads[0].begin(tickers.remove(0));
    threads.iter().map(TickThread::end).collect()
}

fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>, Error> {
    Builder::new().name(name.into()).spawn_scoped(scope, work).map_err(Error::no_thread)
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
