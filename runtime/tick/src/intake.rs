//! Which samples of the clock sensor get a tick.
//!
//! A loop that has fallen behind passes over its backlog, and a sensor that is faster than its app is
//! thinned to the app's rate.

/// A link may hold samples back this long and then deliver them together, without any counting as early.
const BURST_NS: u64 = 50_000_000;

/// What an [`Intake`] goes by. The default lets every sample through.
#[derive(Clone, Copy, Debug, Default)]
pub struct IntakeRules {
    /// The time between ticks, if the app cannot take them closer together.
    pub period_ns: Option<u64>,
    /// The age at which a sample gives way to newer ones.
    pub stale_ns: Option<u64>,
    /// The shortest timeout of the actuators, if there are any.
    pub timeout_ns: Option<u64>,
}

/// The oldest sample that waits.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// Its time on the sensor's own clock, if that has timestamps or a stated rate.
    pub stamp_ns: Option<u64>,
    /// When it reached the machine, on the host's clock. A recording's samples have no age.
    pub arrival_ns: Option<u64>,
    /// Whether another waits behind it.
    pub has_newer: bool,
}

/// What is to become of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It has its tick now.
    Run,
    /// It is early, and the newest. Offer it again.
    Wait,
    /// It is passed over, because the sensor is faster than the app.
    Surplus,
    /// It is passed over, because the loop has fallen behind.
    Late,
}

/// Times that lie a period apart. Each goes to the sample that is nearest to it.
#[derive(Clone, Copy, Debug, Default)]
struct Grid {
    next_ns: u64,
    last_tick_ns: Option<u64>,
    last_sample_ns: u64,
}

impl Grid {
    /// How long after the last sample this one came, up to a period.
    fn spacing_ns(&self, sample_ns: u64, period_ns: u64) -> u64 {
        sample_ns.saturating_sub(self.last_sample_ns).min(period_ns)
    }

    /// Whether the sample of `sample_ns` may tick at `at_ns`, which then counts. Ticks that a silence of up
    /// to `credit_ns` has missed may be made up for.
    fn take(&mut self, sample_ns: u64, at_ns: u64, period_ns: u64, credit_ns: u64) -> bool {
        let spacing_ns = self.spacing_ns(sample_ns, period_ns);
        if at_ns.saturating_add(spacing_ns / 2) < self.next_ns {
            return false;
        }
        let goes_on = self
            .last_tick_ns
            .is_some_and(|ns| at_ns.saturating_sub(ns) <= period_ns + spacing_ns + credit_ns);
        let this_ns = if goes_on { self.next_ns.max(at_ns.saturating_sub(credit_ns)) } else { at_ns };
        (self.next_ns, self.last_tick_ns) = (this_ns.saturating_add(period_ns), Some(at_ns));
        true
    }
}

/// The gate between the clock sensor's queue and the ticks.
#[derive(Clone, Copy, Debug)]
pub struct Intake {
    rules: IntakeRules,
    /// What arrived before this is a backlog.
    behind_at_ns: u64,
    by_stamp: Grid,
    by_arrival: Grid,
    /// Whether a sample was surplus since the last tick, and before each of the two last ticks, newest first.
    surplus: [bool; 3],
    /// The arrival of the last sample that was told to wait.
    waiting_ns: Option<u64>,
    /// Whether the sample before this one had its tick after a wait.
    has_waited: bool,
}

impl Intake {
    /// One that has seen no sample.
    pub fn new(rules: IntakeRules) -> Self {
        Self {
            rules,
            behind_at_ns: 0,
            by_stamp: Grid::default(),
            by_arrival: Grid::default(),
            surplus: [false; 3],
            waiting_ns: None,
            has_waited: false,
        }
    }

    /// Judges the oldest sample that waits. Unless it is to wait, the next offer must be the one after it.
    #[inline]
    pub fn admit(&mut self, offer: Offer, now_ns: u64) -> Admission {
        if offer.arrival_ns.is_some_and(|arrival_ns| self.is_late(arrival_ns, offer.has_newer, now_ns)) {
            return Admission::Late;
        }
        let Some(period_ns) = self.rules.period_ns else { return Admission::Run };
        // What a fast sensor sends after a pause is no burst of samples that were held back.
        let is_fast = self.surplus[1] && self.surplus[2];
        let burst_ns = if is_fast { period_ns / 8 } else { BURST_NS.max(period_ns / 2) };
        let (grid, sample_ns, at_ns, credit_ns) = match (offer.stamp_ns, offer.arrival_ns) {
            (Some(stamp_ns), _) => (&mut self.by_stamp, stamp_ns, stamp_ns, period_ns / 2),
            (_, Some(arrival_ns)) => (&mut self.by_arrival, arrival_ns, now_ns, burst_ns),
            (None, None) => return Admission::Run,
        };
        // An early sample would be old by its turn, so it gives way to the next unless that is overdue. A sender that
        // waits for each answer sends no next one: once a sample has had to wait, the one after it is not held.
        let spacing_ns = grid.spacing_ns(sample_ns, period_ns);
        let is_overdue = at_ns.saturating_sub(sample_ns) >= spacing_ns + spacing_ns / 2;
        let waits = offer.stamp_ns.is_none() && self.waiting_ns == offer.arrival_ns;
        let gives_way = waits && !self.has_waited && (offer.has_newer || !is_overdue);
        let is_due = !gives_way && grid.take(sample_ns, at_ns, period_ns, credit_ns);
        if !is_due && offer.stamp_ns.is_none() && !offer.has_newer {
            self.waiting_ns = offer.arrival_ns;
            return Admission::Wait;
        }
        (self.waiting_ns, self.has_waited) = (None, waits && is_due);
        grid.last_sample_ns = sample_ns;
        let [since, last, before] = self.surplus;
        self.surplus = if is_due { [false, since, last] } else { [true, last, before] };
        if is_due { Admission::Run } else { Admission::Surplus }
    }

    #[inline]
    fn is_late(&mut self, arrival_ns: u64, has_newer: bool, now_ns: u64) -> bool {
        let IntakeRules { stale_ns, timeout_ns, .. } = self.rules;
        let is_older =
            |limit_ns: Option<u64>| limit_ns.is_some_and(|ns| now_ns.saturating_sub(arrival_ns) >= ns);
        // At half the timeout there is still time for the next command.
        if is_older(timeout_ns)
            || (has_newer && (is_older(stale_ns) || is_older(timeout_ns.map(|ns| ns / 2))))
        {
            self.behind_at_ns = now_ns;
        }
        // More of the backlog may be on its way from the kernel, so actuators wait for a sample from after it.
        arrival_ns < self.behind_at_ns && (has_newer || timeout_ns.is_some())
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::vec::Vec;

    use super::*;

    const MS: u64 = 1_000_000;
    const AT_50_HZ: IntakeRules = IntakeRules { period_ns: Some(20 * MS), stale_ns: None, timeout_ns: None };
    const DRIVING: IntakeRules =
        IntakeRules { period_ns: None, stale_ns: Some(100 * MS), timeout_ns: Some(100 * MS) };

    /// When each tick starts, and when its sample arrived, for a loop that is busy for `busy(start)`.
    fn ticks(
        rules: IntakeRules,
        is_stamped: bool,
        arrivals: &[u64],
        busy: fn(u64) -> u64,
    ) -> Vec<(u64, u64)> {
        let (mut intake, mut now, mut next, mut ticks) = (Intake::new(rules), 0, 0, Vec::new());
        while let Some(&arrival) = arrivals.get(next) {
            now = now.max(arrival);
            let has_newer = arrivals.get(next + 1).is_some_and(|&newer| newer <= now);
            let (stamp_ns, arrival_ns) = (is_stamped.then_some(arrival * MS), Some(arrival * MS));
            match intake.admit(Offer { stamp_ns, arrival_ns, has_newer }, now * MS) {
                Admission::Wait => now += 1,
                Admission::Surplus | Admission::Late => next += 1,
                Admission::Run => {
                    ticks.push((now, arrival));
                    (now, next) = (now + busy(now), next + 1);
                }
            }
        }
        ticks
    }

    fn every(step: usize) -> Vec<u64> {
        (1000..3000).step_by(step).collect()
    }

    #[test]
    fn a_fast_sensor_is_thinned_to_the_rate_and_its_newest_sample_runs() {
        for (is_stamped, step) in
            [(true, 2), (false, 2), (true, 7), (false, 7), (true, 17), (false, 17), (false, 19)]
        {
            let ticks = ticks(AT_50_HZ, is_stamped, &every(step), |_| 0);
            assert!((100..=101).contains(&ticks.len()), "{step}: {}", ticks.len());
            for (grid, (start, arrival)) in (1000..).step_by(20).zip(ticks) {
                let is_last = arrival + step as u64 >= 3000;
                assert!(
                    is_last || (start.abs_diff(grid) <= step as u64 && start == arrival),
                    "{step}: {start}"
                );
            }
        }
    }

    #[test]
    fn a_sender_that_waits_for_each_answer_gets_them_at_the_rate() {
        for delay in [0, 1, 10, 18] {
            let (mut intake, mut arrival, mut ticks) = (Intake::new(AT_50_HZ), 1000, 0);
            for now in 1000..3000 {
                let offer = Offer { stamp_ns: None, arrival_ns: Some(arrival * MS), has_newer: false };
                if now >= arrival && intake.admit(offer, now * MS) == Admission::Run {
                    (arrival, ticks) = (now + delay, ticks + 1);
                }
            }
            assert!((99..=101).contains(&ticks), "{delay}: {ticks}");
        }
    }

    #[test]
    fn a_fast_sensor_does_not_make_up_for_a_pause() {
        let ticks =
            ticks(AT_50_HZ, false, &every(2), |start| if (1500..1520).contains(&start) { 60 } else { 0 });
        assert!(ticks.windows(2).all(|pair| pair[1].0 - pair[0].0 >= 18), "{ticks:?}");
    }

    #[test]
    fn a_sensor_at_the_rate_loses_nothing_to_jitter_or_bursts() {
        let mut random = fastrand::Rng::with_seed(1);
        let jittery: Vec<_> = every(20).iter().map(|time| time + random.u64(0..6)).collect();
        for is_stamped in [false, true] {
            assert!(
                ticks(AT_50_HZ, is_stamped, &jittery, |_| 0).into_iter().eq(jittery.iter().map(|&t| (t, t)))
            );
        }
        let in_pairs: Vec<_> = every(20).iter().map(|time| time.next_multiple_of(40)).collect();
        assert_eq!(ticks(AT_50_HZ, false, &in_pairs, |_| 0).len(), in_pairs.len());
    }

    #[test]
    fn after_a_stall_nothing_old_runs() {
        let ticks = ticks(DRIVING, false, &every(2), |start| if start == 1500 { 1001 } else { 0 });
        assert!(ticks.iter().all(|(start, arrival)| start == arrival) && ticks.len() == 500);
    }

    #[test]
    fn a_loop_that_is_too_slow_keeps_catching_up() {
        for (rules, oldest) in [(DRIVING, 50), (IntakeRules { timeout_ns: None, ..DRIVING }, 100)] {
            let ticks = ticks(rules, false, &every(2), |_| 5);
            assert!(ticks.len() > 380 && ticks.iter().all(|(start, arrival)| start - arrival < oldest));
        }
    }
}
