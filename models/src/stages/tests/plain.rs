//! The stages that move, scale, limit and remember.

use std::f64::consts::PI;

use super::*;

#[test]
fn stages_without_state_give_their_examples() {
    let x = vec![vec![0., 1., 2., 3., 4., 5.]];
    let cases: [(&str, &[f64]); 14] = [
        ("kind = 'select', from = 'x', slice = [1, 3]", &[1., 2., 4., 5.]),
        ("kind = 'select', from = 'x', slice = [1, 2], axis = 0", &[3., 4., 5.]),
        ("kind = 'select', from = 'x', indices = [2, 0, 0]", &[2., 0., 0., 5., 3., 3.]),
        ("kind = 'join', from = ['x', 'x']", &[0., 1., 2., 3., 4., 5., 0., 1., 2., 3., 4., 5.]),
        ("kind = 'join', from = ['x', 'x'], axis = 1", &[0., 1., 2., 0., 1., 2., 3., 4., 5., 3., 4., 5.]),
        ("kind = 'reshape', from = 'x', shape = [3, 2]", &[0., 1., 2., 3., 4., 5.]),
        ("kind = 'transpose', from = 'x', axes = [1, 0]", &[0., 3., 1., 4., 2., 5.]),
        ("kind = 'scale', from = 'x', multiply = [1, 10, 100]", &[0., 10., 200., 3., 40., 500.]),
        (
            "kind = 'scale', from = 'x', add = 1, multiply = 3, divide = 2, subtract = [[0], [3]]",
            &[1., 2.5, 4., 1., 2.5, 4.],
        ),
        (
            "kind = 'convert', from = 'x', from_unit = 'rev', unit = 'rad'",
            &[0., 2., 4., 6., 8., 10.].map(|x| x * PI),
        ),
        ("kind = 'convert', from = 'x', from_unit = 'G', unit = 'uT'", &[0., 100., 200., 300., 400., 500.]),
        ("kind = 'clamp', from = 'x', range = [1, 4]", &[1., 1., 2., 3., 4., 4.]),
        ("kind = 'clamp', from = 'x', range = [[-inf, 2, 0], [0, inf, 3]]", &[0., 2., 2., 0., 4., 3.]),
        ("kind = 'wrap', from = 'x', range = [0.5, 3]", &[2.5, 1., 2., 0.5, 1.5, 2.5]),
    ];
    for (keys, wanted) in cases {
        assert_close(&run(&[2, 3], &format!("y = {{ {keys} }}"), &x), &vec![wanted.to_vec()], 1e-6, keys);
    }
}

#[test]
fn a_large_offset_comes_off_before_anything_is_rounded() {
    let stage =
        "y = { kind = 'scale', from = 'x', subtract = 101325, divide = 3, multiply = 0.7, add = 0.1 }";
    assert_close(&run(&[1], stage, &vec![vec![101_325.5]]), &vec![vec![0.5 / 3.0 * 0.7 + 0.1]], 1e-7, stage);
}

#[test]
fn a_unit_follows_its_signal() {
    let text = "input.gyro = { quantity = 'angular_rate' }\noutput.yaw = { unit = 'deg/s' }\n\
                stage.z = { kind = 'select', from = 'gyro', indices = [2] }\n\
                stage.yaw = { kind = 'convert', from = 'z', unit = '°/s' }";
    let bundle = compile(text, &Options::default()).unwrap();
    assert_close(&step(&bundle, &vec![vec![0., 0., PI]]), &vec![vec![180.]], 1e-6, "yaw");
    let mislabelled = compile(&text.replace("'deg/s'", "'rpm'"), &Options::default());
    assert!(mislabelled.unwrap_err().to_string().contains("computed in deg/s, not rpm"));
}

#[test]
fn a_limit_lets_a_nan_through_to_the_health_check() {
    for keys in [
        "'clamp', range = [0, 1]",
        "'clamp', range = [[0, 1], [2, 3]]",
        "'wrap', range = [0, 1]",
        "'rate_limit', per_tick = 1",
    ] {
        let y = run(&[2], &format!("y = {{ from = 'x', kind = {keys} }}"), &vec![vec![f64::NAN, 1.0]]);
        assert!(y[0][0].is_nan() && y[0][1].is_finite(), "{keys}");
    }
}

#[test]
fn a_window_holds_the_latest_samples() {
    for (hop, size) in [(1, 1), (1, 7), (4, 5), (5, 17), (512, 576), (128, 512)] {
        let x = noise(9, hop);
        assert_eq!(
            run(&[hop], &format!("y = {{ kind = 'window', from = 'x', size = {size} }}"), &x),
            frames(&x, size)
        );
    }
    let y = run(&[2, 1], "y = { kind = 'window', from = 'x', size = 2 }", &vec![vec![1., 2.], vec![3., 4.]]);
    assert_eq!(y, [[0., 1., 0., 2.], [1., 3., 2., 4.]]);
}

#[test]
fn every_form_of_history_is_its_definition() {
    let terms = "a = { kind = 'select', from = 'x', slice = [0, 3] }\nb = { kind = 'select', from = 'x', slice = [3, 32] }";
    let x = noise(8, 32);
    for case in 0..24 {
        let [by_term, newest, zero] = [1, 2, 4].map(|bit| case & bit != 0);
        let length = [1, 2, 5][case / 8];
        let keys = format!(
            "length = {length}, layout = '{}', order = '{}', fill = '{}'",
            if by_term { "term" } else { "frame" },
            if newest { "newest_first" } else { "oldest_first" },
            if zero { "zero" } else { "first" },
        );
        let row = |tick: usize| {
            let mut row = Vec::new();
            for columns in if by_term { vec![0..3, 3..32] } else { [0..32; 1].into() } {
                for place in 0..length {
                    let then = tick.checked_sub(if newest { place } else { length - 1 - place });
                    let value =
                        |at: usize| if then.is_none() && zero { 0.0 } else { x[then.unwrap_or(0)][at] };
                    row.extend(columns.clone().map(value));
                }
            }
            row
        };
        let y = run(&[32], &format!("{terms}\ny = {{ kind = 'history', from = ['a', 'b'], {keys} }}"), &x);
        assert_eq!(y, (0..x.len()).map(row).collect::<Rows>(), "{keys}");
    }
}

#[test]
fn previous_is_one_tick_late_and_may_close_a_loop() {
    let x = vec![vec![1., 2.], vec![3., 4.], vec![5., 6.]];
    assert_eq!(run(&[2], "y = { kind = 'previous', from = 'x' }", &x), [[0., 0.], [1., 2.], [3., 4.]]);
    let shifting = "y = { kind = 'join', from = ['x', 'last'] }\n\
                    head = { kind = 'select', from = 'y', slice = [1, 3] }\n\
                    last = { kind = 'previous', from = 'head', shape = [2] }";
    assert_eq!(run(&[2], shifting, &x), [[1., 2., 0., 0.], [3., 4., 2., 0.], [5., 6., 4., 2.]]);
}

#[test]
fn a_rate_limit_follows_at_its_pace() {
    let (x, steps) = (noise(50, 3), [0.125, 0.5, f64::INFINITY]);
    for fill in ["zero", "first"] {
        let mut last = if fill == "zero" { vec![0.0; 3] } else { x[0].clone() };
        let follow = |row: &Vec<f64>| {
            (0..3).for_each(|at| last[at] += (row[at] - last[at]).clamp(-steps[at], steps[at]));
            last.clone()
        };
        let stage = format!(
            "y = {{ kind = 'rate_limit', from = 'x', per_tick = [0.125, 0.5, inf], fill = '{fill}' }}"
        );
        assert_close(&run(&[3], &stage, &x), &x.iter().map(follow).collect(), 1e-6, fill);
    }
}

#[test]
fn what_a_stage_keeps_is_named_state() {
    let stages = "y = { kind = 'history', from = 'x', length = 3 }\n[state]\ny.initial = [[1], [2]]\n'y.filled'.initial = 1";
    let bundle = compile(&manifest(&[1], stages), &Options::default()).unwrap();
    assert_eq!(bundle.app().outputs[0].port.shape, [3, 1]);
    assert_eq!(step(&bundle, &vec![vec![3.], vec![4.]]), [[1., 2., 3.], [2., 3., 4.]]);
}

#[test]
fn the_identity_covers_what_reaches_state() {
    let text = "input.x = { quantity = 'acceleration', unit = 'g' }\noutput.y = {}\n[stage]\n\
                a = { kind = 'scale', from = 'x', multiply = [2, 2, 3] }\n\
                b = { kind = 'history', from = 'a', length = 4 }\n\
                y = { kind = 'clamp', from = 'b', range = [-1, 1] }";
    let id = |from, to| compile(&text.replace(from, to), &Options::default()).unwrap().app().model_id;
    let original = id("", "");
    // Worked out from the specification, with Python's hashlib.
    assert_eq!(original.to_string(), "4408b92de0471b17bce0450f6ac8ea23661ab488608c6247fa73c6a93eae9d31");
    for (from, to) in [
        ("[-1, 1]", "[-2, 2]"),
        ("[2, 2, 3]", "[2.0, 2e0, 0x3]"),
        ("from = 'a', length = 4", "length = 4, from = \"a\""),
    ] {
        assert_eq!(id(from, to), original, "{to}");
    }
    for (from, to) in [("2, 3]", "2, 4]"), ("'g'", "'mg'"), ("length = 4", "length = 4, fill = 'zero'")] {
        assert_ne!(id(from, to), original, "{to}");
    }
}
