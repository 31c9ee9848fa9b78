//! Chains of movements, against the same movements done by ndarray on real arrays.

use fastrand::Rng;
use tickwell_plan::Isa;
use tract_onnx::prelude::tract_ndarray::{ArrayD, Axis, Slice, concatenate};

use super::random::factors;
use super::{Case, seeds};
use crate::Precision;
use crate::emit::Choices;
use crate::graph::{Graph, Value};

type Both = (Value, ArrayD<f32>);

fn moved(g: &mut Graph, random: &mut Rng, (value, array): &Both) -> Both {
    let (shape, axis) = (value.shape().to_vec(), random.usize(..value.rank()));
    let length = shape[axis];
    match random.u8(..7) {
        0 => {
            let mut order: Vec<usize> = (0..shape.len()).collect();
            random.shuffle(&mut order);
            (g.transpose(value, &order).unwrap(), array.clone().permuted_axes(order))
        }
        1 => {
            let shape = factors(random, value.elements());
            (
                g.reshape(value, &shape).unwrap(),
                ArrayD::from_shape_vec(shape, array.iter().copied().collect()).unwrap(),
            )
        }
        2 => {
            let (first, step) = (random.usize(..length), [1, 1, 2, 3, -1, -2][random.usize(..6)]);
            let range = if step > 0 { first..length } else { 0..first + 1 };
            let slice = array.slice_axis(Axis(axis), Slice::from(range).step_by(step)).to_owned();
            (g.stride(value, axis, first, slice.shape()[axis], step as i64).unwrap(), slice)
        }
        3 => {
            let indices: Vec<usize> =
                (0..random.usize(1..=length + 2)).map(|_| random.usize(..length)).collect();
            (g.take(value, axis, &indices).unwrap(), array.select(Axis(axis), &indices))
        }
        4 => {
            let (pads, filler) = ([random.usize(..3), random.usize(..3)], g.scalar(-1.0).unwrap());
            let [before, after] = pads
                .map(|pad| ArrayD::from_elem([&shape[..axis], &[pad], &shape[axis + 1..]].concat(), -1.0));
            let padded = concatenate(Axis(axis), &[before.view(), array.view(), after.view()]).unwrap();
            (g.pad(value, axis, (pads[0] as i64, pads[1] as i64), &filler).unwrap(), padded)
        }
        5 if shape.len() < 5 => {
            let wider = [&[2], shape.as_slice()].concat();
            (g.broadcast(value, &wider).unwrap(), array.broadcast(wider).unwrap().to_owned())
        }
        _ => {
            // A computed part, so that there is a producer to place.
            let (other, negated) = (g.scaled(value, -1.0).unwrap(), -array);
            (
                g.concat(&[other, value.clone()], axis).unwrap(),
                concatenate(Axis(axis), &[negated.view(), array.view()]).unwrap(),
            )
        }
    }
}

#[test]
fn any_chain_of_movements_puts_each_element_where_ndarray_does() {
    for seed in seeds(1500) {
        let (mut random, mut case) = (Rng::with_seed(seed), Case::default());
        let shape: Vec<usize> =
            (0..random.usize(1..=3)).map(|_| [1, 2, 3, 4, 6, 16, 18][random.usize(..7)]).collect();
        let value = case.input(&shape, (1..).map(|count| count as f32));
        let mut both = (value, ArrayD::from_shape_vec(shape, case.input.clone()).unwrap());
        for _ in 0..random.usize(1..=7) {
            if both.1.len() < 3000 {
                both = moved(&mut case.graph, &mut random, &both);
            }
        }
        case.output(&both.0);
        let wanted: Vec<f32> = both.1.iter().copied().collect();
        assert_eq!(case.expected(), wanted, "seed {seed}");
        for choices in [Choices::default(), Choices::best(Precision::F32)] {
            assert_eq!(case.compile(choices).run(Isa::detect(), false), wanted, "seed {seed}, {choices:?}");
        }
    }
}

#[test]
fn movements_that_undo_each_other_leave_one_straight_copy() {
    let mut case = Case::default();
    let x = case.input(&[4, 6, 10], (0..).map(|count| count as f32));
    let g = &mut case.graph;
    let halves = [0..3, 3..6].map(|range| g.slice(&x, 1, range).unwrap());
    let joined = g.concat(&halves, 1).and_then(|joined| g.transpose(&joined, &[2, 0, 1])).unwrap();
    let back = g.reshape(&joined, &[10, 24]).and_then(|flat| g.transpose(&flat, &[1, 0])).unwrap();
    case.output(&back);
    let compiled = case.compile(Choices::default());
    assert_eq!(compiled.kernels.iter().map(|info| info.kernel.as_str()).collect::<Vec<_>>(), ["copy 240"]);
    assert_eq!(compiled.run(Isa::detect(), false), case.input);
}
