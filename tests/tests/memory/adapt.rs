//! `adapt` against its rules written plainly in `f64`, and the app that is built on it.

use std::ops::Range;

use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;

use crate::support::{NAN, assert_clean_ticks};
use crate::{listed, noise};

const HEAD_PREDICT: &str = include_str!("../../../models/apps/head-predict/app.toml");

/// An app whose layer `m` learns `y` from `x`, and that also has the input `b`.
fn adapting(inputs: usize, keys: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let ports = format!(
        "input = {{ x.shape = [{inputs}], y.shape = [1], b.shape = [1] }}\noutput = {{ m = {{}}, c.from = 'b' }}"
    );
    sandbox
        .write("app.toml", format!("{ports}\n[stage.m]\nkind = 'adapt'\nfrom = 'x'\ntarget = 'y'\n{keys}"));
    sandbox
}

#[track_caller]
fn run(sandbox: &Sandbox, [x, y, b]: [&[f32]; 3]) -> Vec<f32> {
    let array = |values: &[f32]| Array::f32(&[y.len(), values.len() / y.len()], values);
    sandbox.save("x.npz", &[("x", array(x)), ("y", array(y)), ("b", array(b))]);
    assert_clean_ticks(
        &sandbox.run("run app.toml --input x.npz --output y.npz --store s --json").ok().json(),
    );
    sandbox.load("y.npz", "m").values()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[test]
fn both_rules_follow_their_textbook_forms() {
    const N: usize = 4;
    let [x, y, b] = [(1, 3 * 300), (2, 300), (3, 300)].map(|(seed, count)| noise(seed, count));
    let row = |tick: usize| [x[3 * tick], x[3 * tick + 1], x[3 * tick + 2], 1.0].map(f64::from);
    for (rule, delay, gated) in
        [("rls", 0, false), ("rls", 1, true), ("rls", 5, false), ("nlms", 0, true), ("nlms", 3, false)]
    {
        let tuning = if rule == "rls" { "forgetting = 0.97" } else { "rate = 0.3" };
        let when = if gated { "when = 'b'" } else { "" };
        let sandbox = adapting(
            3,
            &format!("rule = '{rule}'\n{tuning}\nridge = 1e-5\nbase = 'b'\ndelay = {delay}\n{when}"),
        );
        let given = run(&sandbox, [&x, &y, &b]);
        let mut p: [[f64; N]; N] =
            std::array::from_fn(|i| std::array::from_fn(|j| if i == j { 1e5 } else { 0.0 }));
        let mut weights = [0.0; N];
        for tick in 0..y.len() {
            let before = weights;
            if tick >= delay && (!gated || b[tick] > 0.0) {
                let input = row(tick - delay);
                let error = f64::from(y[tick]) - f64::from(b[tick - delay]) - dot(&weights, &input);
                let spread = p.map(|row| dot(&row, &input));
                let gain = match rule {
                    "rls" => spread.map(|part| part / (0.97 + dot(&spread, &input))),
                    _ => input.map(|part| 0.3 * part / (1e-5 + dot(&input, &input))),
                };
                weights = std::array::from_fn(|i| weights[i] + gain[i] * error);
                p = std::array::from_fn(|i| std::array::from_fn(|j| (p[i][j] - gain[i] * spread[j]) / 0.97));
            }
            let right = f64::from(b[tick]) + dot(if delay == 0 { &before } else { &weights }, &row(tick));
            // The limit on wind-up shows only until every direction has been seen.
            assert!(
                tick < 30 || (f64::from(given[tick]) - right).abs() < 1e-3,
                "{rule} {delay}, tick {tick}"
            );
        }
    }
}

#[test]
fn long_rest_a_dead_input_and_a_jolt_leave_it_able_to_learn() {
    let sandbox = adapting(3, "forgetting = 0.9");
    let moving = |seed, slope: f32| {
        let x: Vec<f32> = noise(seed, 400).into_iter().flat_map(|x| [x, x * x, 0.0]).collect();
        let y: Vec<f32> = x.chunks(3).map(|x| slope * x[0] - x[1] + 0.5).collect();
        let given = run(&sandbox, [&x, &y, &y]);
        assert!(given.iter().zip(&y).skip(380).all(|(given, y)| (given - y).abs() < 1e-3), "{given:?}");
    };
    moving(1, 2.0);
    for level in [0.0, 1e-20, 1.0] {
        run(&sandbox, [&[level; 3 * 5000], &[0.5; 5000], &[0.0; 5000]]);
    }
    moving(2, -3.0);
    run(&sandbox, [&[1e12, 0.0, 0.0], &[1.0], &[0.0]]);
    moving(3, 1.0);
}

#[test]
fn a_delayed_example_that_would_overflow_is_passed_over() {
    for (keys, wild) in [
        ("", 0),
        ("", 2),
        ("rule = 'nlms'", 2),
        ("outlier = 2", 0),
        ("outlier = 2", 1),
        ("guarded = true", 0),
        ("guarded = true", 1),
        ("guarded = true", 2),
    ] {
        let x = noise(1, 400);
        let y = [&[0.0; 3], &x[..397]].concat();
        let mut signals = [x, y.clone(), vec![0.0; 400]];
        signals[wild][50] = 1e30;
        let sandbox = adapting(1, &format!("delay = 3\nbase = 'b'\n{keys}"));
        let given = run(&sandbox, [&signals[0], &signals[1], &signals[2]]);
        assert!((given[396] - y[399]).abs() < 0.01, "{keys}, {wild}: {}", given[396]);
    }
}

#[test]
fn an_outlier_teaches_little_and_a_lasting_change_is_learned() {
    let x = noise(1, 2000);
    let slope = |tick| if tick < 300 { 2.0 } else { -1.0 };
    let right: Vec<f32> = x.iter().enumerate().map(|(tick, x)| slope(tick) * x).collect();
    let mut y: Vec<f32> = right.iter().zip(noise(2, 2000)).map(|(y, noise)| y + 0.01 * noise).collect();
    y[250] = 1000.0;
    for rule in ["forgetting = 0.98", "rule = 'nlms'"] {
        let errors = |keys: &str| {
            let given = run(&adapting(1, &format!("{rule}\n{keys}")), [&x, &y, &y]);
            [251..300, 1900..2000]
                .map(|span| span.map(|at| (given[at] - right[at]).abs()).fold(0.0, f32::max))
        };
        let (plain, wary) = (errors(""), errors("outlier = 2"));
        assert!(plain[0] > 1.0 && wary[0] < 0.05 && wary[1] < 0.05, "{rule}: {plain:?}, {wary:?}");
    }
}

#[test]
fn a_guarded_layer_falls_back_on_its_base_while_it_does_harm_even_if_frozen() {
    let (x, zeros) = (noise(1, 600), [0.0; 600]);
    for delay in [0, 3] {
        let target = |slope: fn(usize) -> f32| -> Vec<f32> {
            (0..600).map(|tick| if tick < delay { 0.0 } else { slope(tick) * x[tick - delay] }).collect()
        };
        let sandbox = adapting(1, &format!("base = 'b'\ndelay = {delay}\nguarded = true"));
        run(&sandbox, [&x, &target(|_| 2.0), &zeros]);
        sandbox.run("memory freeze s").ok();
        let reversed = target(|tick| if (200..400).contains(&tick) { -2.0 } else { 2.0 });
        let given = run(&sandbox, [&x, &reversed, &zeros]);
        assert_eq!(given[250..400], zeros[250..400], "delay {delay}");
        // Tick 200 is the first to be wrong, which its own answer cannot know.
        for tick in (150..200 + usize::from(delay == 0)).chain(550..600) {
            assert!((given[tick] - 2.0 * x[tick]).abs() < 0.02, "delay {delay}, tick {tick}");
        }
    }
}

#[test]
fn a_rejected_tick_learns_nothing_and_a_rewind_unlearns() {
    let (x, y) = (noise(1, 9), noise(2, 9));
    let whole = run(&adapting(1, ""), [&x, &y, &y]);
    // The ticks on 9 are undone by the fault that follows them.
    let detour = |values: &[f32], extra: [f32; 3]| [&values[..5], &extra, &values[5..]].concat();
    let sandbox = adapting(1, "[fault]\naction = 'rewind'\nrewind_ticks = 2");
    let given = run(&sandbox, [&detour(&x, [1.0; 3]), &detour(&y, [9.0, 9.0, NAN]), &detour(&y, [0.0; 3])]);
    assert_eq!((&given[8..], &listed(&sandbox)["updates"]), (&whole[5..], &9.into()));
}

#[test]
fn a_layer_is_exported_reset_imported_and_frozen() {
    let (sandbox, x) = (adapting(1, "ridge = 1e-6"), noise(1, 50));
    let y: Vec<f32> = x.iter().map(|x| 3.0 * x + 1.0).collect();
    let probe = || run(&sandbox, [&[2.0, 2.0], &[0.0; 2], &[0.0; 2]]);
    run(&sandbox, [&x, &y, &y]);
    sandbox.run("memory export s layer.npz").ok();
    let weights = sandbox.load("layer.npz", "weights").values();
    assert!((weights[0] - 3.0).abs() < 1e-3 && (weights[1] - 1.0).abs() < 1e-3, "{weights:?}");
    let learning = probe();
    sandbox.run("memory reset s").ok();
    assert_eq!(probe(), [0.0; 2]);
    sandbox.run("memory import s layer.npz").ok();
    assert!(probe() == learning && learning[1] < learning[0]);
    let own = || ("weights", Array::f32(&[1, 2], &[4.0, 1.0]));
    for last in [0.0, 1e30] {
        sandbox.save("own.npz", &[own(), ("root", Array::f32(&[2, 2], &[1.0, 0.0, 0.0, last]))]);
        sandbox.run("memory import s own.npz").refused(&["column 1 of `root`"]);
    }
    sandbox.save("own.npz", &[own()]);
    sandbox.run("memory import s own.npz").ok();
    sandbox.run("memory freeze s").ok();
    assert_eq!(probe(), [9.0; 2]);
    sandbox.run("memory forget s --id 1").refused(&["no `recall` stage"]);
}

#[test]
fn mistakes_in_the_manifest_are_named() {
    for (inputs, keys, words) in [
        (2000, "", "nlms"),
        (2, "rate = 0.1", "only rule = \"nlms\""),
        (2, "rule = 'nlms'\ncautious = true", "only rule = \"rls\""),
        (2, "forgetting = 1.1", "from 0.5 to 1"),
        (100, "forgetting = 0.9", "to 0.9129 or more"),
        (2, "base = 'x'", "as its target has"),
        (2, "when = 'x'", "one number"),
    ] {
        adapting(inputs, keys).run("inspect app.toml").refused(&[words]);
    }
}

#[test]
fn rotations_compose_in_order_and_in_any_unit() {
    let sandbox = Sandbox::new();
    let inputs = "input.w = { shape = [3, 3], unit = 'deg/s' }\ninput.dt.shape = [3]\noutput.r = {}";
    sandbox.write("app.toml", format!("{inputs}\nstage.r = {{ kind = 'rotation', from = 'w', dt = 'dt' }}"));
    let rates = [[90.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 45.0, 0.0], [0.0; 9]].concat();
    sandbox.save(
        "x.npz",
        &[
            ("w", Array::f32(&[2, 3, 3], &rates)),
            ("dt", Array::f32(&[2, 3], &[1.0, 1.0, 2.0, 1.0, 1.0, 1.0])),
        ],
    );
    sandbox.run("run app.toml --input x.npz --output y.npz").ok();
    // A quarter turn about x and then about the new y is a third of a turn about the diagonal.
    let (given, part) = (sandbox.load("y.npz", "r").values(), 120_f32.to_radians() / 3_f32.sqrt());
    assert!(
        given[..3].iter().all(|value| (value - part).abs() < 1e-5) && given[3..] == [0.0; 3],
        "{given:?}"
    );
}

const DT: f32 = 0.004;

/// What head-predict gives for turns about z, with `flags`.
fn predict(sandbox: &Sandbox, rates: &[f32], dt: &[f32], flags: &str) -> Vec<f32> {
    let gyro: Vec<f32> = rates.iter().flat_map(|&rate| [0.0, 0.0, rate]).collect();
    let dt = Array::f32(&[rates.len(), 1], &dt[..rates.len()]);
    sandbox.write("app.toml", HEAD_PREDICT);
    sandbox.save("x.npz", &[("gyro", Array::f32(&[rates.len(), 3], &gyro)), ("dt", dt)]);
    sandbox.run(&format!("run app.toml --input x.npz --output y.npz {flags}")).ok();
    sandbox.load("y.npz", "rotation").values()
}

/// The error of `given` over `ticks`, as a ratio to that of constant velocity.
fn error_ratio(given: &[f32], rates: &[f32], ticks: Range<usize>) -> f32 {
    let error = |guess: &dyn Fn(usize) -> f32| {
        let truth = |tick: usize| DT * rates[tick + 1..][..6].iter().sum::<f32>();
        ticks.clone().map(|tick| (guess(tick) - truth(tick)).powi(2)).sum::<f32>().sqrt()
    };
    error(&|tick| given[3 * tick + 2]) / error(&|tick| 6.0 * DT * rates[tick])
}

fn smooth_rates(ticks: Range<usize>) -> Vec<f32> {
    ticks.map(|tick| tick as f32 * DT).map(|t| 2.0 * (9.0 * t).sin() + (31.0 * t).sin()).collect()
}

/// No prediction of a random walk beats constant velocity, and what smooth motion has taught does harm.
#[test]
fn head_predict_keeps_to_constant_velocity_where_nothing_is_better() {
    let mut rates = smooth_rates(0..3000);
    for step in noise(1, 3000) {
        rates.push(rates[rates.len() - 1] + 0.05 * step);
    }
    for first in [0, 3000] {
        let rates = &rates[first..];
        let given = predict(&Sandbox::new(), rates, &[DT; 6000], "");
        let ratio = error_ratio(&given, rates, rates.len() - 2950..rates.len() - 6);
        assert!(ratio < 1.01, "from tick {first}: {ratio}");
    }
}

/// The store was written in version 1, by a layer with no guard, after it had run on 3,000 [`smooth_rates`].
#[test]
fn head_predict_keeps_what_it_learned_without_a_guard() {
    let (sandbox, rates) = (Sandbox::new(), smooth_rates(3000..3106));
    sandbox.write("s", include_bytes!("../../fixtures/v1-head-predict.store"));
    // The guard starts with no corrections on record, and holds them back for a dozen ticks.
    let [kept, cold] = ["--store s", ""]
        .map(|flags| error_ratio(&predict(&sandbox, &rates[..100], &[DT; 100], flags), &rates, 20..100));
    assert!(kept < 0.1 && kept < cold / 2.0, "{kept}, and {cold} from a cold start");
}

#[test]
fn head_predict_beats_extrapolation_uses_no_future_sample_and_outlasts_lost_ones() {
    let (sandbox, rates) = (Sandbox::new(), smooth_rates(0..3000));
    let predict = |rates: &[f32], dt: &[f32]| predict(&sandbox, rates, dt, "");
    let given = predict(&rates, &[DT; 3000]);
    assert_eq!(predict(&rates[..500], &[DT; 500]), given[..1500]);
    let ratio = error_ratio(&given, &rates, 1000..2990);
    assert!(ratio < 0.1, "{ratio}");

    let mut dt = [DT; 3000];
    dt[2000] = 21.0 * DT;
    let broken = predict(&[&rates[..2000], &rates[2020..]].concat(), &dt);
    let harm = |span: Range<usize>| {
        span.map(|tick| (broken[3 * tick + 2] - given[3 * (tick + 20) + 2]).abs()).fold(0.0, f32::max)
    };
    assert!(harm(2000..2030) < 0.06 && harm(2030..2980) < 0.002, "{:?}", [2000..2030, 2030..2980].map(harm));
}
