//! Ranges and safe values of outputs, the rate limits that lead to them, and which state is kept.

use tickwell_bundle::{Bounds, Values};

use super::*;

const LIMIT: &str = "a = { kind = 'rate_limit', from = 'x', per_tick = 0.001 }";

fn app(shape: &[usize], stages: &str, tables: &str) -> Result<Bundle, Error> {
    compile(&format!("input.x.shape = {shape:?}\n[stage]\n{stages}\n{tables}"), &Options::default())
}

#[test]
fn a_rate_limit_starts_at_the_safe_value_through_any_chain() {
    for rest in [
        "y = { kind = 'reshape', from = 'a', shape = [6] }",
        "k = '[2, 4, -1]'\ny = 'clamp(3 - [a[1, :] / k, (k - a[0, ::-1]) * k] * 0.5, 0, [9, 9, 9, 9, 9, 8])'",
        "y = { kind = 'scale', from = 'a', subtract = 1, divide = [2, 4, -1], multiply = 3, add = [[5], [7]] }",
        "y = { kind = 'convert', from = 'a', from_unit = 'deg', unit = 'rad' }",
        "y = { kind = 'clamp', from = 'a', range = [0.5, 9] }",
        "y = { kind = 'wrap', from = 'a', range = [0, 10] }",
        "y = { kind = 'transpose', from = 'a', axes = [1, 0] }",
        "y = { kind = 'select', from = 'a', indices = [2, 0, 1] }",
        "y = { kind = 'rate_limit', from = 'a', per_tick = 1, fill = 'first' }",
        "b = { kind = 'select', from = 'a', slice = [1, 3] }\nc = { kind = 'select', from = 'a', indices = [0] }\n\
         y = { kind = 'join', from = ['b', 'c'], axis = 1 }",
    ] {
        let bundle =
            app(&[2, 3], &format!("{LIMIT}\n{rest}"), "[output.y]\nsafe = [1, 2, 3, 4, 5, 6]").unwrap();
        assert_close(&step(&bundle, &vec![vec![-50.; 6]]), &vec![vec![1., 2., 3., 4., 5., 6.]], 2e-3, rest);
    }
}

#[test]
fn a_rate_limit_starts_at_the_safe_value_through_any_order() {
    let (mut order, safe) = (Vec::from_iter(0..60), Vec::from_iter((0..60).map(f64::from)));
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let stages = format!("{LIMIT}\ny = '2 * a[{order:?}] + 1'");
    let bundle = app(&[60], &stages, &format!("[output.y]\nsafe = {safe:?}")).unwrap();
    assert_close(&step(&bundle, &vec![vec![-50.; 60]]), &vec![safe], 3e-3, "shuffled");
}

#[test]
fn a_clamp_gives_its_range_to_the_output() {
    let clamp = "c = { kind = 'clamp', from = 'x', range = [0.5, [1, 2]] }";
    let limited = format!("{clamp}\na = {{ kind = 'rate_limit', from = 'c', per_tick = 0.1 }}");
    let range = |low: f32, high: &[f32]| Some(Bounds { low: Values(vec![low]), high: Values(high.into()) });
    for (stages, keys, wanted) in [
        (clamp, "from = 'c'", range(0.5, &[1., 2.])),
        (clamp, "from = 'c'\nsafe = 0\nrange = [0, 3]", range(0., &[3.])),
        (&limited, "from = 'a'\nsafe = 1", range(0.5, &[1., 2.])),
        // It starts from zero, which the clamp's range would reject for ever.
        (&limited, "from = 'a'", None),
    ] {
        assert_eq!(app(&[2], stages, &format!("[output.y]\n{keys}")).unwrap().app().outputs[0].range, wanted);
    }
}

#[test]
fn what_would_jump_is_refused_at_its_line() {
    let clamp = "a = { kind = 'clamp', from = 'x', range = [1, 2] }";
    let scaled = format!("{clamp}\nb = {{ kind = 'scale', from = 'a', multiply = 10 }}");
    let squared = format!("{LIMIT}\nb = 'a * a'");
    let delayed = format!("{LIMIT}\nb = {{ kind = 'previous', from = 'a' }}");
    for (stages, tables, words) in [
        (LIMIT, "[output.a]\nrange = [1, 2]\nsafe = 0", ["safe = 0", "outside its range of 1 to 2"]),
        (clamp, "[output.a]\nsafe = 0", ["safe = 0", "outside its range of 1 to 2"]),
        (&scaled, "[output.b]\nsafe = 1.5", ["safe = 1.5", "stage `a` allows"]),
        (LIMIT, "[output.a]\nsafe = 1\n[output.z]\nfrom = 'a'\nsafe = 2", ["rate_limit", "[state.a]"]),
        (&squared, "[output.b]\nsafe = 4", ["rate_limit", "[state.a]"]),
        (&delayed, "[output.b]\nsafe = 1", ["rate_limit", "[state.a]"]),
        (LIMIT, "[output.a]\nsafe = 1\n[state.a]\ninitial = 3", ["initial = 3", "jump"]),
        (LIMIT, "[output.a]\nsafe = 1\n[state.a]\nkeep = true", ["keep = true", "jump"]),
        (LIMIT, "[output.a]\nsafe = 1\n[state.a]\nrange = [-1, 0]", ["rate_limit", "outside its range"]),
    ] {
        let message = app(&[1], stages, tables).unwrap_err().to_string();
        assert!(words.iter().all(|word| message.contains(word)), "{tables}\n{message}");
    }
}

#[test]
fn what_is_learned_is_kept_and_none_of_this_is_in_the_identity() {
    let stages = format!("{LIMIT}\ny = {{ kind = 'adapt', from = 'a', target = 'x', delay = 2 }}");
    let kept = |bundle: &Bundle, name: &str| {
        bundle.app().state.iter().find(|state| state.port.name == name).unwrap().keep
    };
    let plain = app(&[1], &stages, "[output.y]\n[output.a]").unwrap();
    assert_eq!(
        ["a", "y.weights", "y.root", "y.pending"].map(|name| kept(&plain, name)),
        [false, true, true, false]
    );
    let tables = "[output.y]\nrange = [0, 1]\n[output.a]\nsafe = 3\n[state]\n'y.pending'.keep = true\n'y.root'.keep = false";
    let stated = app(&[1], &stages, tables).unwrap();
    assert_eq!(["y.root", "y.pending"].map(|name| kept(&stated, name)), [false, true]);
    assert_eq!(stated.app().model_id, plain.app().model_id);
}
