//! A sample whose values come in several messages, as those of a robot's motors do.
//!
//! It is whole once every value has come anew, and is as old as the oldest. So one silent motor makes the sensor stale.

use std::time::Duration;

use tickwell_board::bridge::push_scalar;
use tickwell_bundle::Scalar;

use super::run;

/// Messages closer than this are one burst, whatever the gaps between them.
const BURST: Duration = Duration::from_millis(1);

pub struct Gather {
    /// Each value, with its arrival if it is new.
    values: Vec<(Scalar, Option<Duration>)>,
    /// The last arrival in the sample before.
    previous: Option<Duration>,
    body: Vec<u8>,
}

/// `value` in another unit. An integer keeps all its digits if there is nothing to convert.
pub fn scaled(value: Scalar, factor: f64) -> Scalar {
    if factor == 1.0 { value } else { (value.to_f64() * factor).into() }
}

impl Gather {
    pub fn new(len: usize) -> Self {
        Self { values: vec![(Scalar::Int(0), None); len], previous: None, body: Vec::new() }
    }

    pub fn set(&mut self, index: usize, value: Scalar, arrival: Duration) {
        self.values[index] = (value, Some(arrival));
    }

    /// Packs the sample if it is whole, and gives its arrival.
    fn take(&mut self, stamp_ns: i64) -> Option<Duration> {
        let mut arrivals: Vec<Duration> = self.values.iter().map(|value| value.1).collect::<Option<_>>()?;
        arrivals.sort_unstable();
        self.body.clear();
        push_scalar(&mut self.body, Scalar::Int(stamp_ns));
        self.values.iter().for_each(|value| push_scalar(&mut self.body, value.0));
        // One that began in the middle of a burst would stay a period late for ever. It has a longer pause within it
        // than before it, so what follows that pause also counts towards the next.
        let (oldest, newest) = (*arrivals.first()?, *arrivals.last()?);
        let before = self.previous.replace(newest).and_then(|previous| oldest.checked_sub(previous));
        let pause = arrivals.windows(2).map(|pair| (pair[1] - pair[0], pair[1])).max();
        let kept = pause.filter(|&(pause, _)| before.is_some_and(|before| pause > BURST.max(2 * before)));
        for (_, arrival) in &mut self.values {
            *arrival = arrival.filter(|&arrival| kept.is_some_and(|(_, from)| arrival >= from));
        }
        self.previous = self.previous.filter(|_| kept.is_none());
        Some(oldest)
    }

    /// Sends the sample, if it is whole. A stamp of 0 is none.
    pub fn send(&mut self, stamp_ns: i64) {
        if let Some(arrival) = self.take(stamp_ns) {
            run::sample(arrival, &self.body);
        }
    }
}

#[cfg(test)]
mod tests {
    use tickwell_board::bridge::scalars;

    use super::*;

    /// Each sample's age in µs when it is whole, and its values, which are the numbers of their cycles.
    fn samples(messages: impl Iterator<Item = (usize, i64, u64)>, len: usize) -> Vec<(u128, Vec<Scalar>)> {
        let mut gather = Gather::new(len);
        let mut add = |(index, cycle, us)| {
            gather.set(index, Scalar::Int(cycle), Duration::from_micros(us));
            let age = Duration::from_micros(us) - gather.take(0)?;
            Some((age.as_micros(), scalars(&gather.body).skip(1).collect()))
        };
        messages.filter_map(&mut add).collect()
    }

    #[test]
    fn samples_fall_into_step_with_bursts_wherever_they_join() {
        for missed in 0..4 {
            let bursts = (0..10)
                .flat_map(|cycle| (0..4).map(move |at| (at, cycle, cycle as u64 * 10_000 + at as u64 * 100)));
            let samples = samples(bursts.skip(missed), 4);
            let last: Vec<_> = (3..10).map(|cycle| (300, vec![Scalar::Int(cycle); 4])).collect();
            assert_eq!(samples[samples.len() - 7..], last, "{missed} missed");
        }
    }

    #[test]
    fn the_slowest_message_sets_the_rate_and_a_silent_one_stops_the_samples() {
        let fast = |cycle: i64| (0, cycle, cycle as u64 * 10_000);
        let slow =
            |cycle: i64| (cycle % 10 == 0 && cycle < 50).then_some((1, cycle, cycle as u64 * 10_000 + 4_000));
        let samples = samples((0..100).flat_map(|cycle| [Some(fast(cycle)), slow(cycle)]).flatten(), 2);
        assert_eq!(samples, [0, 10, 20, 30, 40].map(|cycle| (4_000, vec![Scalar::Int(cycle); 2])));
    }
}
