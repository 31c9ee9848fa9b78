//! Expressions, against the same maths in doubles.

use std::f64::consts::PI;

use super::*;

fn given(shape: &[usize], formula: &str, row: &[f64]) -> Vec<f64> {
    run(shape, &format!("y = '''{formula}'''"), &vec![row.into()]).remove(0)
}

#[track_caller]
fn check(shape: &[usize], row: &[f64], cases: &[(&str, &[f64])]) {
    for (formula, wanted) in cases {
        assert_close(&vec![given(shape, formula, row)], &vec![wanted.to_vec()], 2e-6, formula);
    }
}

#[test]
fn operators_bind_as_in_python() {
    check(
        &[3],
        &[1., -2., 4.],
        &[
            ("2 * x + 1", &[3., -3., 9.]),
            ("8 - x - 1", &[6., 9., 3.]),
            ("8 / x / 2", &[4., -2., 1.]),
            ("-x ** 2", &[-1., -4., -16.]),
            ("2 ** -x", &[0.5, 4., 0.0625]),
            ("x * 2 ** 3 ** 2 * 1e-2", &[5.12, -10.24, 20.48]),
            ("-(x + 1) * +.5 # a comment", &[-1., 0.5, -2.5]),
            ("x * x[0:1] - [1, 2, 3]", &[0., -4., 1.]),
            ("[x % 3, x % -3]", &[1., 1., 1., -2., -2., -2.]),
            ("[x < 1, x <= 1, x > 1, x >= 1]", &[0., 1., 0., 1., 1., 0., 0., 0., 1., 1., 0., 1.]),
            ("[x == 4, x != 4]", &[0., 0., 1., 1., 1., 0.]),
            ("x > 3 or x > 0 and x < 0", &[0., 0., 1.]),
            ("not x > 0 and x", &[0., 1., 0.]),
            ("where(x > 0, sqrt(x), 7)", &[1., 7., 2.]),
            ("[where(x[0], x, 7), where(x[0] - 1, x, 7)]", &[1., -2., 4., 7., 7., 7.]),
        ],
    );
}

#[test]
fn functions_of_each_element() {
    type Case = (&'static str, fn(f64) -> f64);
    let cases: [Case; 20] = [
        ("abs(x)", f64::abs),
        ("sign(x)", f64::signum),
        ("floor(3 * x)", |x| (3. * x).floor()),
        ("ceil(3 * x)", |x| (3. * x).ceil()),
        ("round(3 * x)", |x| (3. * x).round_ties_even()),
        ("log(exp(x) + 1)", |x| x.exp().ln_1p()),
        ("sigmoid(x)", |x| 1. / (1. + (-x).exp())),
        ("tanh(x)", f64::tanh),
        ("sin(pi * x)", |x| (PI * x).sin()),
        ("cos(x)", f64::cos),
        ("tan(x)", f64::tan),
        ("asin(x)", f64::asin),
        ("acos(x)", f64::acos),
        ("atan(x)", f64::atan),
        ("atan2(x, -0.3)", |x| x.atan2(-0.3)),
        ("atan2(-0.3, x) + atan2(x, 0) + atan2(0, 0 * x)", |x| (-0.3_f64).atan2(x) + x.atan2(0.)),
        ("fmod(x, 0.25)", |x| x % 0.25),
        ("min(x, 0.5) + max(x, -x)", |x| x.min(0.5) + x.abs()),
        ("clamp(x, -0.5, inf)", |x| x.max(-0.5)),
        ("wrap(9 * x, -pi, pi)", |x| (9. * x + PI).rem_euclid(2. * PI) - PI),
    ];
    let row = &noise(1, 40)[0];
    for (formula, f) in cases {
        check(&[40], row, &[(formula, &row.iter().copied().map(f).collect::<Vec<_>>())]);
    }
}

#[test]
fn subscripts_lists_and_sums() {
    let softmax = |x: f64| x.exp() / (1_f64.exp() + 2_f64.exp() + 3_f64.exp());
    check(
        &[1, 2, 3],
        &[1., 2., 3., 4., 5., 6.],
        &[
            ("x[1, -1]", &[6.]),
            ("x[..., 1:]", &[2., 3., 5., 6.]),
            ("x[0, :-1]", &[1., 2.]),
            ("x[::-1, ::2]", &[4., 6., 1., 3.]),
            ("x[0, 2:0:-1]", &[3., 2.]),
            ("x[1, [2, 0, 2]]", &[6., 4., 6.]),
            ("x[0, 1, :][1 + 1]", &[6.]),
            ("[x[:, 0], 9, -x[0, 1],]", &[1., 4., 9., -2.]),
            ("[sum(x), mean(x), min(x), max(x)]", &[6., 15., 2., 5., 1., 4., 3., 6.]),
            ("[any(x > 5), all(x > 1)]", &[0., 1., 0., 1.]),
            ("x[0, :] / norm(x[0, :])", &[1., 2., 3.].map(|x| x / 14_f64.sqrt())),
            ("softmax(x + 500)", &[1., 2., 3., 1., 2., 3.].map(softmax)),
            ("dot([[0, 1, 0], [-1, 0, 0], [0, 0, 1]], x[0, :])", &[2., -1., 3.]),
            ("cross(x, [0, 0, 2])", &[4., -2., 0., 10., -8., 0.]),
        ],
    );
}

/// Hamilton's product, with w first.
fn product([a, b, c, d]: [f64; 4], [w, x, y, z]: [f64; 4]) -> [f64; 4] {
    [
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    ]
}

#[test]
fn quaternions_in_either_order_and_of_any_length() {
    let about = |axis: usize, angle: f64| {
        std::array::from_fn(|at| {
            if at == 0 { (angle / 2.).cos() } else { f64::from(at == axis) * (angle / 2.).sin() }
        })
    };
    let inverse = |[w, x, y, z]: [f64; 4]| [w, -x, -y, -z];
    let turned = |q, [x, y, z]: [f64; 3]| product(product(q, [0., x, y, z]), inverse(q))[1..].to_vec();
    let angles: Rows = noise(20, 3).iter().map(|row| vec![3. * row[0], 1.3 * row[1], 3. * row[2]]).collect();
    let turns = angles.iter().map(|a| product(product(about(3, a[2]), about(2, a[1])), about(1, a[0])));
    let wanted = turns.clone().zip(&angles).map(|(q, angles)| {
        let gravity = turned(inverse(q), [0., 0., -1.]);
        let (tilt, composed) = (vec![(-gravity[2]).acos()], product(q, about(1, PI)).into());
        let vectors = [turned(q, [1., 2., 3.]), turned(inverse(q), [1., 2., 3.]), gravity];
        [vectors.concat(), tilt, inverse(q).into(), composed, angles.clone()].concat()
    });
    let all = "y = '''[rotate(q, [1, 2, 3]), unrotate(q, [1, 2, 3]), gravity(q), tilt(q), conjugate(q),
                       compose(q, wxyz([0, 1, 0, 0])), euler(q)]'''";
    for (keys, q, order) in [
        ("shape = [4]", "wxyz(x)", [0, 1, 2, 3]),
        ("shape = [1, 4]", "xyzw(x)", [1, 2, 3, 0]),
        ("quantity = 'orientation'", "x", [0, 1, 2, 3]),
        ("columns = ['Qx', 'Qy', 'Qz', 'Qw']", "x", [1, 2, 3, 0]),
    ] {
        let text = format!("input.x = {{ {keys} }}\noutput.y = {{}}\n[stage]\nq = '{q}'\n{all}");
        let rows = turns.clone().map(|q| order.map(|at| 1.7 * q[at]).into()).collect();
        let got = step(&compile(&text, &Options::default()).unwrap(), &rows);
        assert_close(&got, &wanted.clone().collect(), 1e-5, keys);
    }
}

#[test]
fn no_decision_hides_a_nan() {
    let decisions = ["N > 0", "0 >= N", "N == N", "not N", "0 and N", "1 or N", "any([N, 1])", "all([0, N])"];
    let others =
        ["where(N, 1, 2)", "where([N, N], 1, 2)[0]", "clamp(N, 0, 1)", "min(1, N)", "max([N, 1])", "sign(N)"];
    for formula in decisions.iter().chain(&others).chain(&["tilt(wxyz([0, 0, 0, 0] * x))"]) {
        assert!(given(&[1], &formula.replace('N', "sqrt(x)"), &[-1.])[0].is_nan(), "{formula}");
    }
    assert_eq!(given(&[1], "where(x > 0, sqrt(x), 5)", &[-1.]), [5.]);
}

#[test]
fn a_phase_is_exact_after_any_number_of_ticks() {
    let app = |formula: &str| {
        let text = format!("tick.rate_hz = 50\n{}", manifest(&[1], &format!("y = '{formula}'")));
        compile(&text, &Options::default()).unwrap()
    };
    // 73 ticks are two cycles, and 40 are one.
    let bundle = app("x * [phase(0.73), phase([0.8, 0.04])]");
    let ticks = step(&bundle, &vec![vec![1.]; 73 * 40 * 3]);
    for (tick, row) in ticks.iter().enumerate() {
        let wanted = [(2 * tick % 73) as f64 / 73., (tick % 40) as f64 / 40., (tick % 2) as f64 / 2.];
        assert_close(&vec![row.clone()], &vec![wanted.into()], 1e-7, "a phase");
        // The state comes back to the very same bits, so no error can grow.
        assert_eq!(*row, ticks[tick % (73 * 40)]);
    }
    let names: Vec<&str> = bundle.app().state.iter().map(|state| state.port.name.as_str()).collect();
    assert_eq!(names, ["y.phase", "y.phase2"]);

    let periods = [0.08, 0.04, -0.16, 0.02, 1.].map(|period| vec![period]).into();
    assert_close(
        &step(&app("phase(x)"), &periods),
        &[0., 0.25, 0.75, 0.625, 0.625].map(|y| vec![y]).into(),
        1e-6,
        "live",
    );
    let times = [1., 0.5, 1.5, 1.].map(|dt| vec![dt]).into();
    assert_eq!(step(&app("phase(2, x)"), &times).concat(), [0., 0.5, 0.75, 0.5]);
}

#[test]
fn a_bundles_phase_follows_a_new_rate() {
    let text = format!("tick.rate_hz = 50\n{}", manifest(&[1], "y = 'x * phase(1)'"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, compile(&text, &Options::default()).unwrap().to_bytes().unwrap()).unwrap();
    let options = Options { rate_hz: Some(4.), ..Options::default() };
    let bundle = crate::load(crate::Source::Path(file.path()), &options, None).unwrap().bundle;
    assert_eq!(step(&bundle, &vec![vec![1.]; 3]).concat(), [0., 0.25, 0.5]);
}

#[test]
fn the_identity_goes_by_meaning_and_not_by_spelling() {
    let id = |list: &str, stage: &str| {
        let stages = format!("a = {stage}\ny = {{ kind = 'previous', from = 'a' }}");
        let text = format!("names.j = {list}\n{}", manifest(&[2], &stages));
        compile(&text, &Options::default()).unwrap().app().model_id
    };
    let first = id("['a', 'b']", "'named(x, j) * 2'");
    assert_eq!(first, id("['a', 'b']", "{ kind = 'expr', expr = 'named(x,j)*2.0 # twice' }"));
    assert_ne!(first, id("['a', 'b']", "'named(x, j) * 3'"));
    assert_ne!(first, id("['b', 'a']", "'named(x, j) * 2'"));
}

/// The message, and the text that it underlines.
pub(super) fn refusal(text: &str) -> (String, String) {
    let message = compile(text, &Options::default()).err().unwrap_or_else(|| panic!("{text}")).to_string();
    let lines: Vec<&str> = message.lines().collect();
    let under = lines.iter().position(|line| line.ends_with('^')).unwrap_or_else(|| panic!("{message}"));
    let marked = lines[under - 1].chars().zip(lines[under].chars()).filter(|(_, mark)| *mark == '^');
    let marked = marked.map(|(c, _)| c).collect();
    (message, marked)
}

#[test]
fn mistakes_are_underlined() {
    for (formula, place, words) in [
        ("x +", "+", "ends where it needs a number"),
        ("x x", "x", "an operator must come here"),
        ("(x + 1", "1", "needs `)`"),
        ("max(x; 1)", ";", "no meaning"),
        ("x ^ 2", "^", "x ** 2"),
        ("x * 1e99", "1e99", "not a number"),
        ("x * 2x", "2x", "not a number"),
        ("x['a]", "'", "never closed"),
        ("x * ?", "?", "filled in"),
        ("0 < x < 1", "<", "do not chain"),
        ("1 + xx * 2", "xx", "no input, stage or model gives `xx`"),
        ("1 + sqr(x)", "sqr", "did you mean `sqrt`?"),
        ("clamp(x, 1)", "clamp", "clamp(x, low, high)"),
        ("clamp(x, 1, -1)", "clamp(x, 1, -1)", "above the high one"),
        ("1 + x * [1, 2]", "x * [1, 2]", "2x3 and 2 do not broadcast"),
        ("1 + dot(x, [1, 2])", "dot(x, [1, 2])", "do not broadcast"),
        ("x / (1 - 1)", "1 - 1", "divides by zero"),
        ("x + sqrt(-1)", "sqrt(-1)", "never a number"),
        ("x + [[1, 2, 3], [4]]", "[4]", "equally long"),
        ("x + 'x'", "'x'", "has no quotes"),
        ("x[0]", "x", "x[..., 0]"),
        ("x[0, 0, 0]", "x", "fewer axes"),
        ("x[0, 1:4]", "4", "no place 4"),
        ("x[-3, 0]", "-3", "no place -3"),
        ("x[0, 0.5]", "0.5", "no place 0.5"),
        ("x[0, 2:1]", "x[0, 2:1]", "empty"),
        ("x[0, ::0]", "0", "cannot be 0"),
        ("x[0, x[0, 0]]", "x[0, 0]", "must be a constant"),
        ("x[0, 'a']", "x", "have no names"),
        ("gravity(x)", "x", "has 4 elements"),
        ("gravity([x[0, :], 1])", "[x[0, :], 1]", "order of this quaternion is not known"),
        ("xyzw(wxyz([x[0, :], 1]))", "wxyz([x[0, :], 1])", "another order"),
        ("cross(x, [1, 2])", "[1, 2]", "has 3 elements"),
        ("x * phase(1)", "phase(1)", "has no rate"),
        ("x * phase(0)", "0", "from a microsecond"),
    ] {
        let (message, marked) = refusal(&manifest(&[2, 3], &format!("y = \"{formula}\"")));
        assert!(message.contains(words) && marked == place, "{formula}: `{marked}`\n{message}");
    }
    for written in ["\"\"\"\r\n  x # and z\r\n  + \\\r\n z\"\"\"", "{ expr = \"\\t\\u0078 + z\" }"] {
        assert_eq!(refusal(&manifest(&[1], &format!("y = {written}"))).1, "z", "{written}");
    }
}

#[test]
fn limits_are_stated_and_reached() {
    let nested = |depth| format!("{}x{}", "abs(".repeat(depth), ")".repeat(depth));
    let sum = |terms| vec!["x"; terms].join("+");
    assert_eq!(given(&[1], &nested(64), &[-3.]), [3.]);
    assert_eq!(given(&[1], &sum(1025), &[1.]), [1025.]);
    assert_eq!(given(&[1], &format!("x * sum([{}])", "-1,".repeat(5000)), &[1.]), [-5000.]);
    for (formula, words) in [
        (nested(65), "at most 64 deep"),
        ("-".repeat(60_000), "at most 64 deep"),
        ("x[".repeat(30_000), "at most 64 deep"),
        (sum(1026), "at most 1024 operations"),
        (sum(40_000), "at most 65536 bytes"),
    ] {
        let error = compile(&manifest(&[1], &format!("y = '{formula}'")), &Options::default()).unwrap_err();
        assert!(error.to_string().contains(words), "{words}");
    }
}

#[test]
fn no_run_of_tokens_causes_a_panic() {
    let tokens: Vec<&str> = "x x x j 'a' 0 1 -1 2 1e30 inf é [ [ ] ] ( ) ) , , : ... + * / % ** < and not \
        where( named( phase( gravity( wxyz( dot( sum( wrap( cross( x[ x[0, x[..., :]"
        .split_whitespace()
        .collect();
    let mut random = fastrand::Rng::with_seed(19);
    let compiles = (0..3000).filter(|_| {
        let formula: Vec<&str> =
            (0..random.usize(..7)).map(|_| tokens[random.usize(..tokens.len())]).collect();
        let stage = format!("y = \"x[0, 0] + {}\"", formula.join(" "));
        compile(
            &format!("tick.rate_hz = 5\nnames.j = ['a']\n{}", manifest(&[2, 4], &stage)),
            &Options::default(),
        )
        .is_ok()
    });
    assert!(compiles.count() > 50);
}
