//! What a pass over a feed's timestamps finds, and whether intervals can be taken from them.

use tickwell_board::cell::Stamp;

pub const BILLION: i128 = 1_000_000_000;
/// How many intervals the usual one is the median of.
const STEPS: usize = 1024;
/// How much longer than its short intervals one sensor's long ones may be.
const BURST_RATIO: i128 = 10;

/// Makes one rising count of a 32-bit counter that overflows, or of a time of day that passes midnight.
#[derive(Default)]
pub struct Counter {
    last: i128,
    carried: i128,
}

impl Counter {
    #[inline]
    pub fn unwrapped(&mut self, stamp: Stamp) -> Stamp {
        let (now, turn) =
            (stamp.billionths, if stamp.is_calendar { 86_400 * BILLION } else { BILLION << 32 });
        if now >= 0 && self.last < turn && self.last - now > turn - (turn >> 5) {
            self.carried += turn;
        }
        self.last = now;
        Stamp { billionths: now + self.carried, ..stamp }
    }
}

/// How often something was seen, and the number of the first row with it.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub count: u64,
    pub first: u64,
}

impl Seen {
    fn add(&mut self, number: u64) {
        *self = Self { count: self.count + 1, first: if self.count == 0 { number } else { self.first } };
    }
}

/// All amounts are in billionths of the stamps' unit.
#[derive(Default)]
pub struct Stamps {
    counter: Counter,
    pub rows: u64,
    pub first: Option<Stamp>,
    last: i128,
    pub least: i128,
    pub most: i128,
    steps: Vec<i128>,
    pub zeros: u64,
    pub missing: Seen,
    pub repeated: Seen,
    pub backwards: Seen,
    pub furthest_back: i128,
}

impl Stamps {
    #[inline]
    pub fn add(&mut self, stamp: Option<Stamp>, number: u64) {
        self.rows += 1;
        let Some(stamp) = stamp.map(|stamp| self.counter.unwrapped(stamp)) else {
            return self.missing.add(number);
        };
        let now = stamp.billionths;
        match now - self.last {
            _ if self.first.is_none() => (self.first, self.least, self.most) = (Some(stamp), now, now),
            0 => self.repeated.add(number),
            step @ ..0 => {
                self.backwards.add(number);
                self.furthest_back = self.furthest_back.max(-step);
            }
            step if self.steps.len() < STEPS => {
                self.steps.insert(self.steps.partition_point(|&it| it < step), step)
            }
            _ => {}
        }
        self.zeros += u64::from(now == 0);
        (self.last, self.least, self.most) = (now, self.least.min(now), self.most.max(now));
    }

    /// The usual interval.
    pub fn step(&self) -> Option<i128> {
        self.steps.get(self.steps.len().saturating_sub(1) / 2).copied()
    }

    pub fn come_in_bursts(&self) -> bool {
        let share = |tenths: usize| self.steps[self.steps.len() * tenths / 10];
        self.steps.len() >= 16 && share(9) > BURST_RATIO * share(3)
    }

    /// Whether a publisher left them unset, in all its messages or some. A simulation's first one is zero too.
    pub fn are_unset(&self) -> bool {
        let leaps = self.zeros == 1
            && self.most > self.step().unwrap_or(0).saturating_mul(1000 * i128::from(self.rows));
        self.zeros > 1
            || leaps
            || self.missing.count > 0
            || self.step().is_none() && (self.rows > 1 || self.zeros > 0)
    }

    /// Why no intervals can be taken from them. `noun` is what a row is called.
    pub fn flaw(&self, noun: &str) -> Option<String> {
        let Self { rows, missing, repeated, backwards, .. } = self;
        Some(if missing.count * 2 > *rows {
            format!("are neither numbers nor ISO 8601 dates, as at {noun} {}", missing.first)
        } else if backwards.count > 0 {
            format!("go backwards at {noun} {}; sort the rows, or split the file there", backwards.first)
        } else if repeated.count > 0 && self.steps.is_empty() {
            "are all equal, as when they are saved with too few digits".into()
        } else if repeated.count > (rows / 10).max(1) {
            let Seen { count, first } = repeated;
            format!(
                "are too coarse, or several sensors': {count} of {rows} repeat the one before, first at {noun} {first}"
            )
        } else {
            return None;
        })
    }
}
