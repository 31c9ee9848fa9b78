//! A trace in another format.

mod csv;
mod perfetto;

use std::io::{self, Write};
use std::ops::RangeInclusive;

use tickwell_log::trace::{Counter, Event, Trace};

use self::perfetto::Perfetto;
use crate::analysis::{caveats, profile};

/// What a trace can be exported as.
#[derive(Clone, Copy)]
pub enum Format {
    /// Track events, in protobuf.
    Perfetto,
    /// A row for each tick.
    Csv,
}

/// Writes the events of `window`, a time since the run began. Gives the count of ticks, and the file's caveats.
pub fn export(
    trace: &Trace,
    format: Format,
    window: &RangeInclusive<u64>,
    out: &mut dyn Write,
) -> io::Result<(u64, Vec<String>)> {
    let judge = profile(trace)?.judge(&trace.header);
    let mut perfetto = matches!(format, Format::Perfetto).then(|| Perfetto::new(trace, &judge));
    let mut has_modes = false;
    match &mut perfetto {
        Some(perfetto) => perfetto.begin(out)?,
        None => {
            trace.scan(0, |event| has_modes |= matches!(event, Event::Mode { .. }))?;
            csv::write_head(trace, has_modes, out)?;
        }
    }
    let (mut kept, mut written, mut dropped) = (0, 0, 0u64);
    let (mut result, mut mode) = (Ok(()), "");
    let scan = trace.scan(0, |event| {
        let is_tick = u64::from(matches!(event, Event::Tick(_)));
        kept += is_tick;
        if let Event::Count { counter: Counter::DroppedEvents, amount, .. } = event {
            dropped = dropped.saturating_add(amount);
        }
        if let Event::Mode { mode: next, .. } = event {
            mode = next.name();
        }
        if result.is_ok() && window.contains(&trace.since_start(event.at_ns())) {
            written += is_tick;
            result = match (&mut perfetto, &event) {
                (Some(perfetto), _) => perfetto.add(&event, out),
                (None, Event::Tick(tick)) => {
                    csv::write_row(trace, &judge, tick, has_modes.then_some(mode), out)
                }
                (None, _) => Ok(()),
            };
        }
    });
    result.and_then(|()| out.flush())?;
    Ok((written, caveats(trace, &scan?, kept, dropped)))
}
