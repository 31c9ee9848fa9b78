//! Wrong stages are refused at their line, and none causes a panic.

use super::*;

#[test]
fn mistakes_point_at_their_line() {
    // `x` has shape 2x3, and `flat` holds the same elements. Each mistake is on its own last line.
    for (stages, words) in [
        ("y = { from = 'x' }", "has no `kind`"),
        ("y = { kind = 'windwo', from = 'x' }", "did you mean `window`?"),
        ("y = { kind = 'window', size = 4 }", "has no `from`"),
        ("y = { kind = 'window', from = 'x' }", "size = 576"),
        ("y = { kind = 'window', from = 'x', sise = 4 }", "did you mean `size`?"),
        ("y = { kind = 'window', from = ['x', 'x'], size = 4 }", "reads one signal"),
        ("y = { kind = 'window', from = 'falt', size = 9 }", "did you mean `flat`?"),
        ("y = { kind = 'window', from = 'flat', size = 4 }", "brings 6 samples"),
        ("y = { kind = 'join', from = [] }", "1 to 256"),
        ("y = { kind = 'join', from = ['x', 'flat'], axis = 0 }", "`flat` has shape 6"),
        ("y = { kind = 'select', from = 'x', slice = [1, 4] }", "no index 3 on axis 1"),
        ("y = { kind = 'select', from = 'x', slice = [1, 1] }", "after the start"),
        ("y = { kind = 'select', from = 'x', indices = [0], axis = 2 }", "no axis 2"),
        ("y = { kind = 'reshape', from = 'x', shape = [4] }", "product is 6"),
        ("y = { kind = 'transpose', from = 'x', axes = [0, 0] }", "each axis once"),
        ("y = { kind = 'scale', from = 'x' }", "`divide`"),
        ("y = { kind = 'scale', from = 'x', divide = [1, 0, 1] }", "not zero"),
        ("y = { kind = 'scale', from = 'x', add = [1, 2] }", "do not fit `x` (2x3)"),
        ("y = { kind = 'convert', from = 'x', unit = 'g' }", "add `from_unit`"),
        ("y = { kind = 'convert', from = 'x', unit = 'g', from_unit = 's' }", "cannot be converted"),
        ("y = { kind = 'clamp', from = 'x', range = [2, 1] }", "[low, high]"),
        ("y = { kind = 'wrap', from = 'x', range = [0, inf] }", "finite"),
        ("y = { kind = 'rate_limit', from = 'x', per_tick = -1 }", "above zero"),
        ("y = { kind = 'history', from = ['x', 'flat'], length = 3 }", "has no `layout`"),
        ("y = { kind = 'previous', from = 'x', shape = [5] }", "shape = [2, 3]"),
        ("y = { kind = 'previous', from = 'y' }", "closes a loop"),
        ("y = { kind = 'stft', from = 'x', size = 8, window = 'hann' }", "one run of samples"),
        ("y = { kind = 'stft', from = 'flat', size = 8 }", "has no `window`"),
        ("y = { kind = 'magnitude', from = 'x' }", "BINSx2"),
        ("y = { kind = 'overlap_add', from = 'flat', hop = 7 }", "7 apart"),
        ("y = { kind = 'istft', from = 'x', size = 4, hop = 4, window = 'hann' }", "leave some samples out"),
        (
            "y = { kind = 'log_mel', from = 'flat', convention = 'kaldi', size = 8, bands = 2 }",
            "sample_rate_hz",
        ),
        ("y = { kind = 'join', from = 'flat' }\nz = { kind = 'join', from = 'x' }", "nothing uses stage `z`"),
        ("y = { kind = 'join', from = 'flat' }\n[input.w]\nshape = [1]", "nothing uses input `w`"),
        ("y = { kind = 'join', from = ['flat', 'w'] }\n[input.w]", "input `w` has no shape"),
        ("y = { kind = 'join', from = 'flat' }\n[input.y]", "both an input and a stage"),
        ("'y.z' = { kind = 'join', from = 'flat' }", "ASCII letters"),
    ] {
        let flat = if stages.contains("flat") || stages.contains("falt") {
            "flat = { kind = 'join', from = 'x' }"
        } else {
            ""
        };
        let text = format!("[input.x]\nshape = [2, 3]\n[output.y]\n[stage]\n{flat}\n{stages}");
        let message = compile(&text, &Options::default()).unwrap_err().to_string();
        let line = text.lines().count() - usize::from(stages.ends_with("shape = [1]"));
        assert!(
            message.contains(&format!("app.toml:{line}:")) && message.contains(words),
            "{stages}\n{message}"
        );
    }
}

#[test]
fn a_cycle_is_named_in_the_order_of_its_data() {
    let stages = "a = { kind = 'join', from = ['x', 'y'] }\nb = { kind = 'join', from = 'a' }\ny = { kind = 'join', from = 'b' }";
    let message = compile(&manifest(&[1], stages), &Options::default()).unwrap_err().to_string();
    assert!(message.contains("a -> b -> y -> a") && message.contains("\"previous\""), "{message}");
}

#[test]
fn the_longest_chain_compiles_and_a_longer_one_is_refused() {
    let chain = |length: usize| {
        let link = |at: usize| format!("s{at} = {{ kind = 'scale', from = 's{}', add = 1 }}\n", at + 1);
        let links: String = (2..length).map(link).collect();
        format!("y = {{ kind = 'join', from = 's2' }}\n{links}s{length} = {{ kind = 'join', from = 'x' }}")
    };
    assert_eq!(run(&[1], &chain(256), &vec![vec![1.0]]), [[255.0]]);
    assert!(
        compile(&manifest(&[1], &chain(257)), &Options::default())
            .unwrap_err()
            .to_string()
            .contains("at most 256")
    );
}

#[test]
fn random_chains_compile_and_run_or_are_refused() {
    // Each `#` becomes a small number, and `@` an earlier signal.
    let kinds = [
        "'select', slice = [#, #]",
        "'select', indices = [#, #, #], axis = #",
        "'join', axis = #",
        "'reshape', shape = [#, 2]",
        "'reshape', shape = []",
        "'transpose', axes = [1, 0]",
        "'scale', add = [#, #]",
        "'clamp', range = [0, #]",
        "'wrap', range = [0, #]",
        "'rate_limit', per_tick = #, fill = 'first'",
        "'previous'",
        "'window', size = #",
        "'history', length = #",
        "'stft', size = #, window = 'hann'",
        "'istft', size = #, hop = #, window = 'hamming'",
        "'ifft'",
        "'overlap_add', hop = #",
        "'magnitude'",
        "'mask', by = '@'",
        "'log_mel', convention = 'kaldi', size = #, bands = #, sample_rate_hz = 100",
    ];
    let mut compiled = 0;
    for seed in 0..1500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let shape: Vec<usize> = (0..random.usize(..3)).map(|_| random.usize(1..4)).collect();
        let mut stages = String::new();
        for (name, from) in [("a", "x"), ("b", "a"), ("y", "b")] {
            let keys = kinds[random.usize(..kinds.len())].replace('@', ["x", from][random.usize(..2)]);
            let keys: String = keys.chars().map(|c| if c == '#' { random.digit(7) } else { c }).collect();
            stages += &format!("{name} = {{ from = '{from}', kind = {keys} }}\n");
        }
        let attempt = || {
            let bundle = compile(&manifest(&shape, &stages), &Options::default()).ok()?;
            Some(step(&bundle, &noise(4, shape.iter().product())).concat().iter().all(|y| y.is_finite()))
        };
        let finite = std::panic::catch_unwind(attempt).unwrap_or(Some(false));
        assert_ne!(finite, Some(false), "seed {seed}: {shape:?}\n{stages}");
        compiled += usize::from(finite.is_some());
    }
    assert!(compiled > 50, "only {compiled} compiled");
}
