//! Matches the rows of a recording to the shapes that a model declares.

use tickwell_bundle::shape::squeeze;

/// A declared shape; `None` is a symbolic dimension.
pub(super) type Pattern = [Option<usize>];

/// The shape that fits `pattern` and holds the elements of `row` in their order, adding or dropping
/// only axes of size 1. Where there is a choice, the row's sizes go to the last axes.
pub(super) fn fit(pattern: &Pattern, row: &[usize]) -> Option<Vec<usize>> {
    let allows = |declared: Option<usize>, size: usize| declared.is_none_or(|declared| declared == size);
    if pattern.len() == row.len() && pattern.iter().zip(row).all(|(&declared, &size)| allows(declared, size))
    {
        return Some(row.to_vec());
    }
    let sizes = squeeze(row);
    let Some((&last, front)) = pattern.split_last() else { return sizes.is_empty().then(Vec::new) };
    let taken = sizes.split_last().map(|(&size, rest)| (size, rest));
    taken.into_iter().chain([(1, sizes.as_slice())]).filter(|&(size, _)| allows(last, size)).find_map(
        |(size, rest)| {
            let mut shape = fit(front, rest)?;
            shape.push(size);
            Some(shape)
        },
    )
}

/// Whether one tensor could have both shapes.
pub(super) fn compatible(a: Option<&Pattern>, b: Option<&Pattern>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return true };
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_none() || b.is_none() || a == b)
}

pub(super) fn pattern(shape: &[usize]) -> Vec<Option<usize>> {
    shape.iter().copied().map(Some).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_gain_and_lose_only_unit_axes() {
        // 0 stands for a symbolic dimension.
        type Shape = &'static [usize];
        let cases: [(Shape, Shape, Option<Shape>); 10] = [
            (&[1, 0, 7], &[7], Some(&[1, 1, 7])),
            (&[1, 0, 7], &[5, 7], Some(&[1, 5, 7])),
            (&[0, 0], &[576], Some(&[1, 576])),
            (&[0, 0], &[576, 1], Some(&[576, 1])),
            (&[1, 257, 0, 2], &[257, 2], Some(&[1, 257, 1, 2])),
            (&[4, 0], &[4], Some(&[4, 1])),
            (&[7], &[1, 1, 7], Some(&[7])),
            (&[1, 1], &[], Some(&[1, 1])),
            (&[2, 3], &[6], None),
            (&[2, 3], &[3, 2], None),
        ];
        for (declared, row, expected) in cases {
            let pattern: Vec<_> = declared.iter().map(|&size| (size > 0).then_some(size)).collect();
            assert_eq!(fit(&pattern, row).as_deref(), expected, "{declared:?} {row:?}");
        }
    }
}
