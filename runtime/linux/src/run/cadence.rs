//! Keeping a timer's ticks in phase with their sensors.
//!
//! A sample that just misses a release on the timer's grid waits a whole period. So each point of the grid goes to
//! the sample that is nearest to it, and the tick is released as that arrives. The grid itself never moves: the rate
//! and `dt` stay the timer's, and ticks go on when the sensor falls silent.

use tickwell_bundle::App;

/// An actuator's timeout must be this many periods, since two releases can be over two periods apart.
const LEAST_TIMEOUT_PERIODS: u64 = 4;

/// When the samples of a sensor that releases follow have come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cadence {
    tick_period_ns: u64,
    /// The usual time between samples, which is no longer.
    period_ns: u64,
    last_ns: u64,
    /// The two latest times between samples.
    spacings_ns: [u64; 2],
}

impl Cadence {
    /// One for each sensor that is to be followed: of those that are `vital` and keep the app's rate, the slowest.
    /// None is if the manifest asks for the timer.
    pub(super) fn choose(app: &App, timeout_ns: Option<u64>, vital: &[bool]) -> Vec<Option<Self>> {
        let tick_period_ns = app.tick.period_ns.filter(|&period_ns| {
            app.devices.clock.by.is_none()
                && timeout_ns.is_none_or(|ns| ns >= period_ns.saturating_mul(LEAST_TIMEOUT_PERIODS))
        });
        let all = app.devices.sensors.iter().zip(vital).map(|(sensor, &is_vital)| {
            let (tick_period_ns, period_ns) = tick_period_ns.zip(sensor.usual_period_ns(app))?;
            (is_vital && period_ns <= tick_period_ns).then_some(Self::new(tick_period_ns, period_ns))
        });
        let slowest_ns = all.clone().flatten().map(|cadence| cadence.period_ns).max();
        all.map(|cadence| cadence.filter(|cadence| Some(cadence.period_ns) == slowest_ns)).collect()
    }

    fn new(tick_period_ns: u64, period_ns: u64) -> Self {
        Self { tick_period_ns, period_ns, last_ns: 0, spacings_ns: [u64::MAX; 2] }
    }

    #[inline]
    pub(super) fn note(&mut self, arrival_ns: u64) {
        self.spacings_ns = [arrival_ns.saturating_sub(self.last_ns), self.spacings_ns[0]];
        self.last_ns = arrival_ns;
    }

    /// When the tick for `grid_ns` is due, as far as is known now, unless the sensor is not keeping its rate.
    /// `is_unused` says that no tick has had its last sample.
    #[inline]
    pub(super) fn due_ns(&self, grid_ns: u64, is_unused: bool) -> Option<u64> {
        let Self { tick_period_ns, period_ns, last_ns, spacings_ns } = *self;
        // One gap is a stall, and two are a slow sensor.
        let is_steady = spacings_ns.iter().any(|&ns| ns <= tick_period_ns + tick_period_ns / 2);
        let is_silent = last_ns + tick_period_ns + 2 * period_ns < grid_ns;
        // The window is wider than a period, so that jitter at its edge costs one sample and not many.
        let latest_ns = if is_silent { grid_ns } else { grid_ns + period_ns - period_ns / 4 };
        let has_come = is_unused && last_ns + period_ns / 2 >= grid_ns;
        is_steady.then_some(if has_come { last_ns.min(latest_ns) } else { latest_ns })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: u64 = 1000;
    const START: u64 = 1_000_000;
    const TICKS: u64 = 2000;

    /// Each tick's release, and the age of its sample then, for a sensor whose usual period is `period`.
    fn releases(period: u64, arrivals: impl IntoIterator<Item = u64>) -> Vec<(u64, u64)> {
        let (mut cadence, mut arrivals) = (Cadence::new(PERIOD, period), arrivals.into_iter().peekable());
        let release = |tick| {
            let (grid, mut is_unused) = (START + tick * PERIOD, false);
            let follows = cadence.due_ns(grid, false).is_some();
            loop {
                let due = cadence.due_ns(grid, is_unused).filter(|_| follows).unwrap_or(grid);
                let Some(arrival) = arrivals.next_if(|&arrival| arrival <= due) else {
                    return (due, due.saturating_sub(cadence.last_ns));
                };
                cadence.note(arrival);
                is_unused = true;
            }
        };
        (0..TICKS).map(release).collect()
    }

    #[test]
    fn a_sensor_near_the_rate_releases_nearly_every_tick_whatever_its_phase_and_drift() {
        let mut random = fastrand::Rng::with_seed(1);
        for (period, spacing) in [(1000, 1000), (1000, 998), (1000, 1002), (250, 250), (600, 601)] {
            for phase in (0..1000).step_by(50) {
                let ticks =
                    releases(period, (0..).map(|n| START + phase + n * spacing + random.u64(..period / 10)));
                let waited = ticks.iter().filter(|&&(_, age)| age > 0).count();
                assert!(waited < 20, "{spacing} apart from {phase}: {waited}");
                assert!(ticks.windows(2).all(|pair| pair[1].0 - pair[0].0 <= 9 * PERIOD / 4));
            }
        }
    }

    #[test]
    fn a_sensor_that_is_slow_or_falls_silent_leaves_the_ticks_on_the_grid() {
        let is_on_grid = |ticks: &[(u64, u64)]| ticks.iter().all(|(release, _)| release % PERIOD == 0);
        assert!(is_on_grid(&releases(PERIOD, (0..).map(|n| START + 300 + n * 2 * PERIOD))));
        let ticks = releases(PERIOD, (0..100).map(|n| START + 300 + n * PERIOD));
        assert!(ticks[99].0 % PERIOD == 300 && is_on_grid(&ticks[103..]));
    }
}
