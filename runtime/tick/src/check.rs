//! Limits on the values of a tensor.

use core::ops::{Deref, Range};

/// The values that one tensor may hold.
///
/// `low` and `high` are equally long, not empty, and repeat along the tensor. The check vectorises along
/// them, so a short pattern should be written out several times.
#[derive(Clone, Debug, PartialEq)]
pub struct Bound<V> {
    /// Where the tensor lies in its region.
    pub span: Range<usize>,
    /// The least values allowed.
    pub low: V,
    /// The greatest values allowed.
    pub high: V,
    /// Whether only whole numbers are allowed. The limits must then fit an `i32`.
    pub whole: bool,
}

impl<V: Deref<Target = [f32]>> Bound<V> {
    /// The place in `region` of the first value that breaks this bound.
    fn breach(&self, region: &[f32]) -> Option<usize> {
        let (values, low, high) = (&region[self.span.clone()], &*self.low, &*self.high);
        let within = |((value, low), high): ((&f32, &f32), &f32)| (value >= low) & (value <= high);
        let whole = |&value: &f32| value as i32 as f32 == value;
        // A fold has no early exit, so it vectorises. The search below runs only after a breach.
        let all_within = |run: &[f32]| run.iter().zip(low).zip(high).fold(true, |all, one| all & within(one));
        if values.chunks(low.len()).all(all_within) && (!self.whole || values.iter().all(whole)) {
            return None;
        }
        let mut limited = values.iter().zip(low.iter().cycle()).zip(high.iter().cycle());
        let at = limited.position(|one @ ((value, _), _)| !within(one) || (self.whole && !whole(value)))?;
        Some(self.span.start + at)
    }
}

/// The place in `region` of the first value that breaks one of `bounds`.
#[inline]
pub(crate) fn first_breach<V: Deref<Target = [f32]>>(bounds: &[Bound<V>], region: &[f32]) -> Option<usize> {
    bounds.iter().find_map(|bound| bound.breach(region))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_repeat_along_the_tensor() {
        let bound = Bound { span: 1..6, low: &[0.0, 10.0][..], high: &[1.0, 11.0][..], whole: false };
        assert_eq!(bound.breach(&[99.0, 0.5, 10.0, 1.0, 11.0, 0.0, 99.0]), None);
        assert_eq!(bound.breach(&[99.0, 0.5, 10.0, 1.0, 1.0, 0.0, 99.0]), Some(4));
        assert_eq!(bound.breach(&[99.0, 0.5, 10.0, 1.0, 11.0, 10.0, 99.0]), Some(5));
    }
}
