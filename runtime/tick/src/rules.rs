//! What a machine knows about its app.

use core::ops::Deref;

use tickwell_plan::{Dtype, SMALL_CORE, Scalar, Sizes, Span};

use crate::mode::{ModeRules, Ramp};
use crate::policy::{FaultPolicy, Gap, OnStale};

/// The most sensors that a machine watches.
pub const MOST_SENSORS: usize = if SMALL_CORE { SMALL_CORE_SENSORS } else { 32 };
/// The most `dt` inputs of an app, and the most `age` inputs of a sensor.
pub const MOST_TIME_INPUTS: usize = if SMALL_CORE { SMALL_CORE_TIME_INPUTS } else { 8 };
/// [`MOST_SENSORS`] on a microcontroller, where the room for them counts.
pub const SMALL_CORE_SENSORS: usize = 4;
/// [`MOST_TIME_INPUTS`] there.
pub const SMALL_CORE_TIME_INPUTS: usize = 2;

/// What a machine checks, and how it answers faults and gaps. `B` is a list of [`TensorRule`]s.
#[derive(Clone, Debug)]
pub struct Rules<B> {
    /// The plan's sizes.
    pub sizes: Sizes,
    /// Every input.
    pub inputs: B,
    /// Every state tensor.
    pub state: B,
    /// Every output.
    pub outputs: B,
    /// The answer to faults.
    pub policy: FaultPolicy,
    /// How many earlier states the ring holds: at least `policy.rewind_ticks`.
    pub history: usize,
    /// The answer to gaps.
    pub gap: Option<Gap>,
    /// The inputs that take the time since the last sample.
    pub dt: heapless::Vec<TimeInput, MOST_TIME_INPUTS>,
    /// What they take when there is no last sample.
    pub first_dt_ns: u64,
    /// The app's life cycle, if it has one and this is its main task.
    pub modes: Option<ModeRules>,
}

/// One tensor of a row.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorRule<V> {
    /// Where it lies.
    pub span: Span,
    /// Its least and greatest values. They are equally long, not empty, and repeat along the tensor. The
    /// check vectorises along them, so a short pattern should be written out several times.
    pub range: Option<[V; 2]>,
    /// For state, that a restart leaves it alone. For an output, that it has no safe value to give way to.
    pub is_kept: bool,
    /// For an output that the life cycle governs, how it leaves its safe value and returns.
    pub ramp: Option<Ramp>,
}

impl<V: Deref<Target = [f32]>> TensorRule<V> {
    /// The index of its first element in `row` that is out of range.
    #[inline]
    pub(crate) fn first_out_of_range(&self, row: &[f32]) -> Option<usize> {
        let [low, high] = self.range.as_ref()?;
        if self.span.dtype == Dtype::F32 && SMALL_CORE {
            let (high, mut at) = (&high[..low.len()], 0);
            return row[self.span.words()].iter().position(|&value| {
                at = if at < low.len() { at + 1 } else { 1 };
                !(value >= low[at - 1] && value <= high[at - 1])
            });
        }
        if self.span.dtype == Dtype::F32 {
            // A fold has no early exit, so it vectorises. The search below runs only after a breach.
            let all_within = |run: &[f32]| {
                let limited = run.iter().zip(low.iter()).zip(high.iter());
                limited.fold(true, |all, ((value, low), high)| all & (value >= low) & (value <= high))
            };
            if row[self.span.words()].chunks(low.len()).all(all_within) {
                return None;
            }
        }
        let ranges = low.iter().zip(high.iter()).map(|(&low, &high)| Scalar::from(low)..=high.into());
        self.span.values(row).zip(ranges.cycle()).position(|(value, range)| !range.contains(&value))
    }
}

/// An input that holds a duration.
#[derive(Clone, Copy, Debug)]
pub struct TimeInput {
    /// Where it lies.
    pub span: Span,
    /// Nanoseconds in its unit.
    pub unit_ns: f64,
}

impl TimeInput {
    #[inline]
    pub(crate) fn set(self, row: &mut [f32], duration_ns: u64) {
        let value = duration_ns as f64 / self.unit_ns;
        let value = match self.span.dtype.range() {
            Some(range) => Scalar::Int((libm::round(value) as i64).min(*range.end())),
            None => value.into(),
        };
        self.span.set(row, 0, value).expect("the value was made to fit");
    }

    #[inline]
    pub(crate) fn is_zero(self, row: &[f32]) -> bool {
        match self.span.dtype {
            // A microcontroller has no doubles.
            Dtype::F32 => row[self.span.offset] == 0.0,
            _ => self.span.get(row, 0).to_f64() == 0.0,
        }
    }
}

/// A sensor whose silence a machine watches.
#[derive(Clone, Debug)]
pub struct SensorRule {
    /// The age beyond which its sample is stale.
    pub stale_ns: u64,
    /// What follows then.
    pub on_stale: OnStale,
    /// Whether its samples release the ticks. Each is then its tick's present, however long it was queued.
    pub is_clock: bool,
    /// The number of an input that it feeds, to blame.
    pub input: usize,
    /// The inputs that take its sample's age.
    pub ages: heapless::Vec<TimeInput, MOST_TIME_INPUTS>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_repeat_along_a_tensor_of_any_type() {
        for dtype in [Dtype::F32, Dtype::U8, Dtype::I64] {
            let span = Span { dtype, offset: 2, elements: 5 };
            let range = Some([&[0.0, 10.0][..], &[1.0, 11.0][..]]);
            let rule = TensorRule { span, range, is_kept: false, ramp: None };
            let breach = |values: [i64; 5]| {
                let mut row = [99.0; 13];
                (0..5).for_each(|at| span.set(&mut row, at, values[at].into()).unwrap());
                rule.first_out_of_range(&row)
            };
            assert_eq!(breach([1, 10, 1, 11, 0]), None);
            assert_eq!(breach([1, 10, 1, 1, 0]), Some(3));
            assert_eq!(breach([1, 10, 1, 11, 10]), Some(4));
        }
    }
}
