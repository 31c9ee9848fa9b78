//! A trace in another format.

use std::io::{self, Write};
use std::ops::RangeInclusive;

use super::Trace;
use super::analysis::{caveats, profile};
use super::csv::Csv;
use super::format::{Counter, Event};
use super::perfetto::Perfetto;
use crate::Failure;

pub trait Exporter {
    fn begin(&mut self, out: &mut dyn Write) -> io::Result<()>;
    fn add(&mut self, event: &Event, out: &mut dyn Write) -> io::Result<()>;
}

#[derive(Clone, Copy)]
pub enum Format {
    Perfetto,
    Csv,
}

/// Writes the events of `window`, a time since the run began. Gives the count of ticks, and the file's caveats.
pub fn export(
    trace: &Trace,
    format: Format,
    window: &RangeInclusive<u64>,
    out: &mut dyn Write,
) -> io::Result<(u64, Vec<String>)> {
    let unreadable = |failure: Failure| io::Error::other(failure.message);
    let judge = profile(trace).map_err(unreadable)?.judge(&trace.header);
    let mut exporter: Box<dyn Exporter> = match format {
        Format::Perfetto => Box::new(Perfetto::new(trace, &judge)),
        Format::Csv => Box::new(Csv { trace, judge: &judge }),
    };
    let (mut kept, mut written, mut dropped) = (0, 0, 0u64);
    let mut result = exporter.begin(out);
    let scan = trace.scan(0, |event| {
        let is_tick = u64::from(matches!(event, Event::Tick(_)));
        kept += is_tick;
        if let Event::Count { counter: Counter::DroppedEvents, amount, .. } = event {
            dropped = dropped.saturating_add(amount);
        }
        if result.is_ok() && window.contains(&trace.since_start(event.at_ns())) {
            written += is_tick;
            result = exporter.add(&event, out);
        }
    });
    result.and_then(|()| out.flush())?;
    Ok((written, caveats(trace, &scan?, kept, dropped)))
}
