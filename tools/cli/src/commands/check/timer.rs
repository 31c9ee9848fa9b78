//! Watching a check's run by the wall clock, and ending it.

use std::thread;
use std::time::{Duration, Instant};

use tickwell_runtime::Handle;

/// How long the first tick may take to come.
const START_PATIENCE: Duration = Duration::from_secs(10);
/// How long any later one may: this many periods, and no less than that time.
const SILENT_PERIODS: u32 = 10;
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(5);

/// Why a check's run came to an end.
#[derive(Clone, Copy, Default)]
pub enum Ending {
    Lasted,
    /// No tick came for this long.
    Silent(Duration),
    #[default]
    Early,
}

#[derive(Default)]
pub struct Observed {
    pub ending: Ending,
    /// From the first tick.
    pub length: Duration,
    /// The longest time with no tick.
    pub longest_pause: Duration,
}

/// Stops the run once it has ticked for `length`, or has fallen silent.
pub fn stop_after(run: &Handle, length: Duration, period_ns: Option<u64>) -> Observed {
    let period = Duration::from_nanos(period_ns.unwrap_or(0));
    let longest_gap = period_ns.map_or(START_PATIENCE, |_| (period * SILENT_PERIODS).max(LEAST_PATIENCE));
    let (mut ticks, mut silence, mut seen) = (0, Duration::ZERO, Observed::default());
    let mut first_and_last = None::<(Instant, Instant)>;
    seen.ending = loop {
        let patience = if ticks > 0 { longest_gap } else { longest_gap.max(START_PATIENCE) };
        if seen.length >= length {
            break Ending::Lasted;
        } else if run.is_ticking_over() {
            break Ending::Early;
        } else if silence >= patience {
            break Ending::Silent(patience);
        }
        thread::sleep(POLL);
        // Counting polls keeps a pause of the whole machine from being laid to the sensor.
        silence += POLL;
        let (now, new_ticks) = (Instant::now(), run.ticks() - ticks);
        if let Some((first, last)) = first_and_last {
            // If only this thread was held up, the ticks went on meanwhile.
            let ticking = period.mul_f64(new_ticks.saturating_sub(1) as f64);
            seen.longest_pause = seen.longest_pause.max((now - last).saturating_sub(ticking));
            seen.length = now - first;
        }
        if new_ticks > 0 {
            (ticks, silence) = (ticks + new_ticks, Duration::ZERO);
            first_and_last.get_or_insert((now, now)).1 = now;
        }
    };
    run.stop();
    seen
}
