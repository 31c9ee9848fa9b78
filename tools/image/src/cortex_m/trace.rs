//! A trace of a microcontroller's ticks.
//!
//! The board has room for only its latest few, so they are collected while it runs. Those that the line was too slow
//! for are counted, and the summary has the board's own counts of its whole run.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;
use tickwell_cortex_m::link::{Order, Timing};
use tickwell_firmware::serial::Client;
use tickwell_log::trace::{
    Appender, Counter, Event, Header, Span, TRAILER_DIGITS, Tick, Totals, Trailer, rejection_number,
};

use super::remote::{PAUSE, Remote, fault, order, read, status};

const DURATION: Duration = Duration::from_secs(2);
/// Room for more ticks than any line carries in that time.
const SEGMENTS: u64 = 16;

impl Remote {
    pub(super) fn trace(&self, client: &mut Client) -> io::Result<Vec<u8>> {
        let (start, mut timings) = (Instant::now(), BTreeMap::new());
        loop {
            let next = timings.last_key_value().map_or(0, |(tick, _): (&u64, _)| tick.saturating_add(1));
            let bytes = order(client, Order::Timings, next, &[])?;
            for timing in bytes.chunks(size_of::<Timing>()).map(read::<Timing>) {
                timing.map(|timing| timings.insert(timing.tick, timing))?;
            }
            if start.elapsed() > DURATION {
                break;
            }
            std::thread::sleep(if bytes.is_empty() { PAUSE } else { Duration::ZERO });
        }
        let counts = status(client, Order::Status, 0)?.counts;
        timings.extend((counts.ticks > 0).then_some((counts.worst.tick, counts.worst)));

        let app = &self.described.running.app;
        let summary = json!({
            "app": app.name, "simd": "Cortex-M", "bare_metal": true, "ticks": counts.ticks, "rejected_ticks": counts.rejected_ticks,
            "deadline_misses": counts.deadline_misses, "overruns": counts.overruns, "dropped_inputs": counts.dropped_inputs,
        });
        let header = Header {
            app: app.name.clone(),
            started_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            period_ns: app.tick.period_ns.filter(|_| self.described.is_timed),
            budget_ns: app.tick.budget_ns.or(app.tick.period_ns),
            segments: SEGMENTS,
            spans: vec![Span { stage: app.name.clone(), ..Span::default() }],
            summary: summary.as_object().cloned().unwrap_or_default(),
            ..Header::default()
        };
        let file = tempfile::NamedTempFile::new()?;
        let (mut appender, mut totals) =
            (Appender::new(file.reopen()?, &header)?, Totals::new(TRAILER_DIGITS));
        let amount = counts.ticks.saturating_sub(timings.len() as u64);
        let at_ns = timings.values().last().map_or(0, |timing| timing.release_ns);
        let dropped = (amount > 0).then_some(Event::Count { at_ns, counter: Counter::DroppedEvents, amount });
        let mut last_mode = None;
        let events = timings.values().flat_map(|timing| {
            let mode = timing.mode.get().filter(|status| last_mode.replace(status.mode) != Some(status.mode));
            let change = app.modes.as_ref().zip(mode).map(|(modes, status)| {
                let (at_ns, tick, cause) = (timing.release_ns, timing.tick, modes.report(status).cause);
                Event::Mode { at_ns, tick, mode: status.mode, cause }
            });
            [event(timing)].into_iter().chain(change)
        });
        for event in events.chain(dropped) {
            appender.add(&event);
            totals.add(&event, header.budget_ns);
        }
        appender.flush(Some(&Trailer::encode(&totals, summary.to_string().as_bytes())));
        std::fs::read(file)
    }
}

fn event(timing: &Timing) -> Event {
    Event::Tick(Tick {
        number: timing.tick,
        sensor_ns: timing.time_ns,
        release_ns: timing.release_ns,
        wake_ns: timing.wake_ns.into(),
        age_ns: timing.age_ns.into(),
        spans_ns: vec![timing.step_ns.into()],
        output_ns: Some(timing.output_ns.into()),
        // No other thread takes the core, and no page faults.
        has_evidence: true,
        rejection: fault(timing.fault).map_or(0, rejection_number),
        ..Tick::default()
    })
}
