//! Each pass and each choice of the emitter, alone and together, against the unoptimised plan.

use tickwell_plan::format::Combine;
use tickwell_plan::{Isa, Op};

use super::random::{self, Maker};
use super::{Case, assert_close, seeds};
use crate::Precision;
use crate::emit::Choices;
use crate::graph::Term;
use crate::passes::{PASSES, optimise};

const CASES: u64 = 300;
const TOLERANCE: f32 = 1e-4;

fn optimised(mut case: Case) -> Case {
    optimise(&mut case.graph).unwrap();
    case
}

/// 40 filters over 11 frames. They mirror about their middle or half a tap after it, some evenly and the rest oddly.
fn filter_bank(seed: u64) -> Case {
    let (mut maker, n) = (Maker::new(seed), seed as usize);
    let (taps, lone, even) = (40 + n % 2, n / 2 % 2, [0..21, 17..40, 0..40][n % 3].clone());
    let (x, bias, g) = (maker.live(&[taps + 70]), maker.weights(&[40, 1], 1), &mut maker.case.graph);
    let weight = |at: usize| {
        let (filter, angle) = (at / taps, (2 * (at % taps) + 1) as f32 - (taps + lone) as f32);
        let (sin, cos) = (angle * 0.01 * (filter + 1) as f32).sin_cos();
        0.1 * if even.contains(&filter) { cos } else { sin }
    };
    let weights = g.table(&[40, taps], weight).unwrap();
    let frames = Term { value: &x, walks: vec![Term::STILL, (0, 7), (0, 1)] };
    let y =
        g.contract(Combine::MulAdd, (&[40, 11], &[taps]), &frames, Some(&Term::named(&weights, "ft", "fxt")));
    let y = g.binary(Op::Add, &y.unwrap(), &bias).unwrap();
    maker.case.output(&y);
    maker.case
}

#[test]
fn mirrored_filters_take_half_the_products() {
    for seed in 0..12 {
        let compiled = optimised(filter_bank(seed)).compile(Choices::best(Precision::F32));
        let products: u64 = compiled.kernels.iter().map(|info| info.multiply_adds).sum();
        assert_eq!(products, 40 * 11 * if seed % 4 == 0 { 20 } else { 21 }, "seed {seed}");
        assert_close(&compiled.run(Isa::detect(), false), &filter_bank(seed).expected(), TOLERANCE, "folded");
    }
}

#[test]
fn the_unoptimised_plan_computes_what_the_nodes_mean() {
    for seed in seeds(CASES) {
        let case = random::case(seed);
        let got = case.compile(Choices::default()).run(Isa::detect(), false);
        assert_close(&got, &case.expected(), TOLERANCE, &format!("seed {seed}"));
    }
}

#[test]
fn each_pass_changes_some_plans_and_no_result() {
    let mut changed = vec![0; PASSES.len()];
    let floats = seeds(CASES).map(|seed| (seed, random::case(seed)));
    let rare =
        (0..9).flat_map(|seed| [super::quantized::case(seed), filter_bank(seed)].map(|case| (seed, case)));
    for (seed, case) in floats.chain(rare) {
        let plain = case.compile(Choices::default());
        let wanted = plain.run(Isa::detect(), false);
        for ((name, pass), changed) in PASSES.iter().zip(&mut changed) {
            let mut case = case.clone();
            pass(&mut case.graph).unwrap();
            let compiled = case.compile(Choices::default());
            assert_close(
                &compiled.run(Isa::detect(), false),
                &wanted,
                TOLERANCE,
                &format!("{name}, seed {seed}"),
            );
            *changed += usize::from(compiled.kernels != plain.kernels);
        }
    }
    for ((name, _), changed) in PASSES.iter().zip(changed) {
        assert!(changed >= 5, "the random graphs gave `{name}` only {changed} things to do");
    }
}

#[test]
fn each_choice_of_the_emitter_changes_some_plans_and_no_result() {
    let plain = Choices::default();
    let choices = [
        Choices { choose_layouts: true, ..plain },
        Choices { place_producers: true, ..plain },
        Choices { reuse_memory: true, ..plain },
    ];
    let mut changed = [0; 3];
    for seed in seeds(CASES) {
        let case = random::case(seed);
        let plain = case.compile(plain);
        for (choices, changed) in choices.into_iter().zip(&mut changed) {
            let compiled = case.compile(choices);
            let what = format!("{choices:?}, seed {seed}");
            assert_close(
                &compiled.run(Isa::detect(), false),
                &plain.run(Isa::detect(), false),
                TOLERANCE,
                &what,
            );
            *changed += usize::from(compiled.plan.words() != plain.plan.words());
        }
    }
    assert!(changed.iter().all(|&changed| changed >= 30), "{changed:?}");
}

#[test]
fn the_best_plan_gives_the_same_bits_in_both_directions_on_every_instruction_set_that_fuses() {
    let bits = |values: &[f32]| values.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
    for seed in seeds(CASES) {
        let case = random::case(seed);
        let (wanted, compiled) = (case.expected(), optimised(case).compile(Choices::best(Precision::F32)));
        let mut fused = None;
        for isa in
            ["avx512", "avx2", "neon", "sse"].into_iter().filter_map(|name| Isa::detect().narrowed(name))
        {
            let (got, what) = (compiled.run(isa, false), format!("{}, seed {seed}", isa.name()));
            assert_close(&got, &wanted, TOLERANCE, &what);
            assert_eq!(bits(&compiled.run(isa, true)), bits(&got), "{what}");
            assert!(isa.name() == "sse" || *fused.get_or_insert(bits(&got)) == bits(&got), "{what}");
        }
    }
}

#[test]
fn narrow_weights_are_smaller_and_stay_within_their_rounding() {
    let mut narrowed = 0;
    for seed in seeds(CASES) {
        let case = optimised(random::case(seed));
        let [wide, half, byte] =
            [Precision::F32, Precision::F16, Precision::Int8].map(|p| case.compile(Choices::best(p)));
        let wanted = wide.run(Isa::detect(), false);
        for isa in [Isa::detect(), Isa::detect().narrowed("avx2").unwrap_or(Isa::detect()), Isa::baseline()] {
            assert_close(&half.run(isa, false), &wanted, 5e-3, &format!("f16, seed {seed}"));
            assert_close(&byte.run(isa, true), &wanted, 8e-2, &format!("int8, seed {seed}"));
        }
        let [wide, half, byte] = [wide, half, byte].map(|compiled| compiled.plan.weight_bytes());
        narrowed += usize::from(byte < half && half < wide);
    }
    assert!(narrowed >= 10, "only {narrowed} graphs had weights to narrow");
}

#[test]
fn a_layer_with_its_bias_scale_residual_and_activation_is_one_kernel_that_writes_the_output() {
    let mut maker = Maker::new(1);
    let (x, weights) = (maker.live(&[6, 32]), maker.weights(&[32, 32], 32));
    let [bias, scale, shift] = [(); 3].map(|()| maker.weights(&[32], 1));
    let g = &mut maker.case.graph;
    let mut y = g.einsum("mk,kn->mn", &x, &weights).unwrap();
    for (op, other) in [(Op::Add, &bias), (Op::Mul, &scale), (Op::Add, &shift), (Op::Add, &x)] {
        y = g.binary(op, &y, other).unwrap();
    }
    let gate =
        g.affine(&y, 1.0 / 6.0, 0.5).and_then(|ramp| g.unary(Op::Clamp.with(0.0, 1.0), &ramp)).unwrap();
    let y = g.binary(Op::Mul, &gate, &y).unwrap();
    maker.case.output(&y);
    let (wanted, compiled) =
        (maker.case.expected(), optimised(maker.case).compile(Choices::best(Precision::F32)));
    assert_eq!(compiled.kinds(), ["matmul"]);
    assert_close(&compiled.run(Isa::detect(), false), &wanted, 1e-5, "the fused layer");
}

#[test]
fn tensors_that_span_several_bands_and_blocks_are_computed_whole() {
    let lengths = [7, 8, 24, 49, 97, 150, 530];
    for (rows, lanes) in lengths.into_iter().flat_map(|rows| lengths.map(|lanes| (rows, lanes))) {
        if rows * lanes > 16_000 {
            continue;
        }
        let mut maker = Maker::new(1);
        let (x, weights) = (maker.live(&[rows, 3]), maker.weights(&[3, lanes], 3));
        let [by_row, by_lane, turned] =
            [[rows, 1], [1, lanes], [lanes, rows]].map(|shape| maker.live(&shape));
        let g = &mut maker.case.graph;
        let (y, turned) =
            (g.einsum("mk,kn->mn", &x, &weights).unwrap(), g.transpose(&turned, &[1, 0]).unwrap());
        let mut z = g.broadcast(&by_row, &[rows, lanes]).and_then(|wide| g.unary(Op::Tanh, &wide)).unwrap();
        for (op, other) in [(Op::Sub, &y), (Op::Mul, &by_row), (Op::Max, &by_lane), (Op::Add, &turned)] {
            z = g.binary(op, &z, other).unwrap();
        }
        let y = g.transpose(&y, &[1, 0]).unwrap();
        [y, z, turned].iter().for_each(|value| maker.case.output(value));
        let (wanted, case) = (maker.case.expected(), optimised(maker.case));
        for compiled in
            [Choices::default(), Choices::best(Precision::F32)].map(|choices| case.compile(choices))
        {
            for isa in [Isa::detect(), Isa::baseline()] {
                assert_close(&compiled.run(isa, false), &wanted, 1e-5, &format!("{rows} by {lanes}"));
            }
        }
    }
}

#[test]
fn an_arena_over_the_limit_is_refused_without_being_made() {
    let mut case = Case::default();
    let x = case.input(&[1], std::iter::once(1.0));
    let g = &mut case.graph;
    let wide = g.broadcast(&x, &[1 << 25]).unwrap();
    let parts = [Op::Sin, Op::Cos, Op::Tan, Op::Exp, Op::Erf].map(|op| g.unary(op, &wide).unwrap());
    let sum = parts[1..].iter().fold(parts[0].clone(), |sum, part| g.binary(Op::Add, &sum, part).unwrap());
    let total = g.sum(&sum, &[0]).unwrap();
    case.output(&total);
    let sizes = tickwell_plan::Sizes { input: 1, output: 1, state: 0, scratch: 0 };
    let refusal = crate::emit::emit(case.graph.clone(), sizes, Choices::best(Precision::F32)).unwrap_err();
    assert_eq!(refusal.0, "it needs an arena of 768 MiB, and the limit is 512 MiB");
}
