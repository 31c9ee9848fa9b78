//! Finds the strided boxes in a list of elements.
//!
//! Every element starts as a box of its own. Boxes of one shape that follow each other at an even
//! distance, in the source and in the destination, merge into a box with one more axis.

use std::collections::BTreeMap;

use super::{Access, NodeId, Piece, Space, offsets};

/// A node, and the code of one of its elements.
pub(crate) type Element = (NodeId, i64);

/// A code in the destination and one in the source, or a difference of such.
type Pair = (i64, i64);
/// The axes of a box, outermost first.
type Axes = Vec<(usize, Pair)>;

/// `elements` fill `space` in row-major order.
pub(super) fn find(space: &Space, elements: &[Element]) -> Vec<Piece> {
    let mut by_node: BTreeMap<NodeId, Vec<Pair>> = BTreeMap::new();
    for (to, &(node, from)) in offsets(0, &space.units, &space.dims).into_iter().zip(elements) {
        by_node.entry(node).or_default().push((to, from));
    }
    let mut pieces = Vec::new();
    for (node, corners) in by_node {
        let mut pending: Vec<(Axes, Vec<Pair>)> = vec![(Vec::new(), corners)];
        while let Some((axes, corners)) = pending.pop() {
            for ((extent, step), corners) in runs(&corners) {
                if extent > 1 {
                    pending.push(([&[(extent, step)], axes.as_slice()].concat(), corners));
                } else {
                    pieces.extend(corners.into_iter().map(|corner| piece(node, corner, &axes)));
                }
            }
        }
    }
    pieces
}

/// Cuts the corners into arithmetic progressions, and lists their starts by length and step.
fn runs(mut corners: &[Pair]) -> BTreeMap<(usize, Pair), Vec<Pair>> {
    let difference = |pair: &[Pair]| (pair[1].0 - pair[0].0, pair[1].1 - pair[0].1);
    let mut found: BTreeMap<_, Vec<Pair>> = BTreeMap::new();
    while let Some(&first) = corners.first() {
        let step = corners.get(..2).map_or((0, 0), difference);
        let length = 1 + corners.windows(2).take_while(|pair| difference(pair) == step).count();
        found.entry((length, step)).or_default().push(first);
        corners = &corners[length..];
    }
    found
}

fn piece(node: NodeId, (to_base, base): Pair, axes: &Axes) -> Piece {
    let (extents, (to_steps, steps)) = axes.iter().copied().unzip();
    Piece { extents, to_base, to_steps, from: Access { node, base, steps } }
}

/// A piece that covers `space`, as an access over it, unless it splits one of the axes unevenly.
pub(super) fn as_view(piece: &Piece, space: &Space) -> Option<Access> {
    let step_along = |unit: i64| match unit {
        0 => Some(0),
        _ => piece.to_steps.iter().position(|&step| step == unit).map(|axis| piece.from.steps[axis]),
    };
    let steps: Vec<i64> = space.units.iter().map(|&unit| step_along(unit)).collect::<Option<_>>()?;
    let agrees = |(&to, &from): (&i64, &i64)| space.locate(to, &steps) == from;
    (piece.to_base == 0 && piece.to_steps.iter().zip(&piece.from.steps).all(agrees))
        .then_some(Access { steps, ..piece.from })
}
