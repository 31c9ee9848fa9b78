//! A split run equals the unbroken one, and a NaN row changes no other, on real models and around faults.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::{env, fs};

use serde_json::Value;
use tickwell_tests::Sandbox;
use tickwell_tests::npz::{self, Array};

use crate::support::{NAN, assert_clean_ticks, summing, sums};

/// Arrays by name, each as the bytes of its rows.
type Rows = BTreeMap<String, Vec<Vec<u8>>>;

fn rows_of(array: &Array) -> Vec<Vec<u8>> {
    array.data.chunks(array.data.len() / array.shape[0]).map(Vec::from).collect()
}

/// `app.bundle`, and arrays to feed it.
struct Case {
    sandbox: Sandbox,
    inputs: BTreeMap<String, Array>,
}

impl Case {
    /// Runs the rows that `picks` name. `None` is a row of NaN.
    fn run(&self, picks: &[Option<usize>], flags: &str) -> (Rows, Value) {
        let pick = |(name, array): (&'_ String, &Array)| {
            let rows = rows_of(array);
            let nan = NAN.to_le_bytes().repeat(rows[0].len() / 4);
            let data = picks.iter().flat_map(|pick| pick.map_or(&nan, |row| &rows[row]).clone());
            (name.clone(), Array::raw("<f4", &[&[picks.len()], &array.shape[1..]].concat(), data))
        };
        let arrays: Vec<_> = self.inputs.iter().map(pick).collect();
        self.sandbox
            .save("x.npz", &arrays.iter().map(|(name, a)| (name.as_str(), a.clone())).collect::<Vec<_>>());
        let line = format!("run app.bundle --input x.npz --output y.npz --json {flags}");
        let summary = self.sandbox.run(&line).ok().json();
        let outputs = npz::decode(&self.sandbox.read("y.npz"));
        (outputs.iter().map(|(name, array)| (name.clone(), rows_of(array))).collect(), summary)
    }

    fn check(&self, name: &str) {
        let ticks = self.inputs.values().next().unwrap().shape[0].min(40);
        let picks = |rows: Range<usize>| rows.map(Some).collect::<Vec<_>>();
        let (whole, summary) = self.run(&picks(0..ticks), "");
        assert_eq!(summary["rejected_ticks"], 0, "{name}");
        assert_clean_ticks(&summary);

        let (middle, mut joined) = (ticks.div_ceil(2), Rows::new());
        for part in [0..1, 1..middle, middle..ticks].into_iter().filter(|part| !part.is_empty()) {
            let (outputs, summary) = self.run(&picks(part.clone()), "--store s");
            assert_eq!(
                [&summary["first_tick"], &summary["store"]["durable_tick"]],
                [part.start, part.end],
                "{name}"
            );
            outputs.into_iter().for_each(|(output, rows)| joined.entry(output).or_default().extend(rows));
        }
        assert!(joined == whole, "{name}: the split run differs");

        let (spoiled, summary) = self.run(&[picks(0..middle), vec![None], picks(middle..ticks)].concat(), "");
        assert_eq!(summary["rejected_ticks"], 1, "{name}");
        assert_clean_ticks(&summary);
        let mut repeated = whole;
        repeated.values_mut().for_each(|rows| rows.insert(middle, rows[middle - 1].clone()));
        assert!(spoiled == repeated, "{name}: the NaN row changed others");
    }
}

#[test]
fn the_demo_splits_and_survives_a_nan() {
    let sandbox = Sandbox::new();
    sandbox.run("compile demo -o app.bundle").ok();
    let mut random = fastrand::Rng::with_seed(7);
    let mut noise = |width: usize, scale: f32| {
        Array::f32(&[40, width], &(0..40 * width).map(|_| scale * random.f32()).collect::<Vec<_>>())
    };
    let inputs = [("accel", noise(3, 9.0)), ("gyro", noise(3, 2.0)), ("dt", noise(1, 0.01))];
    Case { sandbox, inputs: inputs.map(|(name, array)| (name.to_owned(), array)).into() }.check("demo");
}

fn compile_flags(case: &Value) -> Vec<String> {
    let entries = |key| case[key].as_object().into_iter().flatten();
    let sizes = |shape: &Value| shape.to_string().trim_matches(['[', ']']).replace(',', "x");
    (entries("state").map(|(input, output)| format!("--state={input}={}", output.as_str().unwrap())))
        .chain(entries("shapes").map(|(name, shape)| format!("--shape={name}={}", sizes(shape))))
        .chain(entries("constants").map(|(name, value)| format!("--const={name}={value}")))
        .collect()
}

#[test]
#[ignore = "needs the corpus, in $TICKWELL_SHARED"]
fn every_corpus_model_splits_and_survives_a_nan() {
    // A relative path counts from the repository's root.
    let shared = env::var_os("TICKWELL_SHARED").filter(|path| !path.is_empty()).unwrap_or("../shared".into());
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(shared).join("corpus");
    let cases = fs::read(corpus.join("cases.json")).expect("there is no corpus");
    for (name, case) in serde_json::from_slice::<BTreeMap<String, Value>>(&cases).unwrap() {
        let inputs = npz::decode(&fs::read(corpus.join(format!("golden/{name}.in.npz"))).unwrap());
        let shape = |(input, array): (&String, &Array)| {
            let sizes: Vec<_> = array.shape[1..].iter().map(usize::to_string).collect();
            format!("--shape={input}={}", sizes.join("x"))
        };
        let sandbox = Sandbox::new();
        let mut compile = sandbox.command("compile -o app.bundle");
        compile.arg(corpus.join(case["model"].as_str().unwrap()));
        compile.args(compile_flags(&case)).args(inputs.iter().map(shape));
        println!("{name}");
        tickwell_tests::Outcome::from(compile.output().unwrap()).ok();
        Case { sandbox, inputs }.check(&name);
    }
}

/// The output of a run of one tick. The run fails if that tick is rejected, and is saved all the same.
fn one_tick(sandbox: &tickwell_tests::Sandbox, input: f32, store: &str) -> f32 {
    crate::support::save_inputs(sandbox, &[input]);
    _ = std::fs::remove_file(sandbox.path("y.npz"));
    let line = format!("run app.toml --input x.npz --output y.npz --store {store}");
    sandbox.run(&line).exits(input.is_nan().into(), &[]);
    sandbox.load("y.npz", "y").values()[0]
}

#[test]
fn a_split_at_any_tick_is_exact_around_faults() {
    let inputs = [NAN, 1.0, 2.0, 4.0, 8.0, NAN, NAN, 16.0, NAN, 32.0, NAN, NAN, NAN, 64.0];
    let policies = [
        "action = 'rewind'\nrewind_ticks = 3\nescalate = { after = 3, action = 'reset' }",
        "escalate = { after = 2, action = 'safe' }\n[output.y]\nsafe = -1",
    ];
    for policy in policies {
        let sandbox = summing(&format!("[fault]\n{policy}"));
        let whole = sums(&sandbox, &inputs, "").0;
        // A restart after every tick is every split at once.
        let split: Vec<f32> = inputs.iter().map(|&input| one_tick(&sandbox, input, "s")).collect();
        assert_eq!(split, whole, "{policy}");
    }
}

#[test]
fn a_changed_policy_resumes_the_state() {
    let (before, after) = (summing("[fault]\naction = 'rewind'\nrewind_ticks = 3"), summing(""));
    sums(&before, &[1.0, 2.0], "--store s");
    after.write("s", before.read("s"));
    assert_eq!(sums(&after, &[4.0], "--store s").0, [7.0]);
}

#[test]
fn state_outside_its_range_is_not_resumed_or_rewound_to() {
    const REWIND: &str = "[fault]\naction = 'rewind'\nrewind_ticks = 1\n";
    let (wide, narrow) = (summing(REWIND), summing(&format!("{REWIND}[state.h_in]\nrange = [1, 10]")));
    let resume = |inputs: &[f32]| {
        sums(&wide, inputs, "--store s");
        narrow.write("s", wide.read("s"));
        narrow.write("x.npz", wide.read("x.npz"));
    };
    resume(&[50.0]);
    narrow.run("run app.toml --input x.npz --store s").refused(&[
        "h_in[0] is 50.0",
        "[state.h_in]",
        "state reset",
    ]);
    assert!(narrow.read("s") == wide.read("s"));
    resume(&[-45.0]);
    assert_eq!(sums(&narrow, &[NAN, 1.0], "--store s").0, [5.0, 6.0]);
    // The initial state is outside this range too, and a run starts from it all the same.
    one_tick(&narrow, NAN, "t");
    assert_eq!(sums(&narrow, &[2.0], "--store t").0, [2.0]);
}

#[test]
fn state_at_tick_zero_counts_as_resumed() {
    let sandbox = summing("");
    let run = "run app.toml --input x.npz --store s --json --ticks 0";
    sandbox.save("x.npz", &[("x", Array::f32(&[1, 1, 1], &[1.0]))]);
    assert_eq!(sandbox.run(run).exits(0, &["cold start"]).json()["resumed"], false);
    sandbox.save("h.npz", &[("h_in", Array::f32(&[1, 1], &[7.0]))]);
    sandbox.run("state import s h.npz").ok();
    assert_eq!(sandbox.run(run).exits(0, &["resumed at tick 0"]).json()["resumed"], true);
}

#[test]
fn the_demo_keeps_a_store_for_each_rate() {
    let sandbox = Sandbox::new();
    let first_tick = |flags| {
        sandbox.run(&format!("demo --pace max --ticks 9 --json {flags}")).ok().json()["first_tick"].clone()
    };
    assert_eq!(["", "--rate 50", "", "--rate 50"].map(first_tick), [0, 0, 9, 9]);
}
