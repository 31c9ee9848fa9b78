//! Each stage, compiled from a manifest and stepped, against its definition written plainly.

mod audio;
mod boxes;
mod expr;
mod mistakes;
mod names;
mod networks;
mod pictures;
mod plain;
mod ramps;
mod when;

use tickwell_bundle::Bundle;
use tickwell_plan::{Frame, Isa, SLACK};

use crate::{Error, Options};

/// For each tick, the elements of a tensor or of several.
type Rows = Vec<Vec<f64>>;

fn compile(manifest: &str, options: &Options) -> Result<Bundle, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("app.toml"), manifest).unwrap();
    crate::load(crate::Source::Path(folder.path()), options, None).map(|compiled| compiled.bundle)
}

/// An app with the input `x` of this shape, these stages, and the stage `y` as its output.
fn manifest(shape: &[usize], stages: &str) -> String {
    format!("input.x = {{ shape = {shape:?} }}\noutput.y = {{}}\n[stage]\n{stages}\n")
}

/// The outputs from a cold start. All that a tick should write starts as NaN.
fn step(bundle: &Bundle, rows: &Rows) -> Rows {
    let (plan, app) = (bundle.shared_plan(), bundle.app());
    let (sizes, poison) = (plan.sizes(), |length: usize| vec![f32::NAN; length + SLACK]);
    let mut state = bundle.initial_state().to_vec();
    state.resize(sizes.state + SLACK, 0.0);
    let tick = |(tick, row): (usize, &Vec<f64>)| {
        let [mut input, mut output, mut scratch, mut next] =
            [sizes.input, sizes.output, sizes.scratch, sizes.state].map(poison);
        let places = app.inputs.iter().flat_map(|input| (input.port.offset..).take(input.port.elements()));
        assert_eq!(places.clone().count(), row.len());
        places.zip(row).for_each(|(at, &value)| input[at] = value as f32);
        let frame = Frame {
            input: &input,
            state: &state,
            next_state: &mut next,
            output: &mut output,
            scratch: &mut scratch,
            backwards: tick % 2 == 1,
        };
        plan.run(Isa::detect(), frame).unwrap();
        state = next;
        let values =
            app.outputs.iter().flat_map(|given| &output[given.port.offset..][..given.port.elements()]);
        values.copied().map(f64::from).collect()
    };
    rows.iter().enumerate().map(tick).collect()
}

fn run(shape: &[usize], stages: &str, rows: &Rows) -> Rows {
    step(&compile(&manifest(shape, stages), &Options::default()).unwrap(), rows)
}

/// Values from −1 to 1 that an `f32` holds exactly.
fn noise(ticks: usize, width: usize) -> Rows {
    let mut random = fastrand::Rng::with_seed((ticks * width) as u64);
    (0..ticks).map(|_| (0..width).map(|_| f64::from(random.f32() * 2.0 - 1.0)).collect()).collect()
}

#[track_caller]
fn assert_close(got: &Rows, wanted: &Rows, tolerance: f64, what: &str) {
    assert_eq!(got.len(), wanted.len(), "{what}");
    for (tick, (got, wanted)) in got.iter().zip(wanted).enumerate() {
        assert_eq!(got.len(), wanted.len(), "{what}");
        for (at, (got, wanted)) in got.iter().zip(wanted).enumerate() {
            let is_close = (got - wanted).abs() <= tolerance * (1.0 + wanted.abs());
            assert!(is_close, "{what}: element {at} of tick {tick} is {got}, not {wanted}");
        }
    }
}

/// The latest `size` samples at each tick, with zeros before the first.
fn frames(rows: &Rows, size: usize) -> Rows {
    let padded = [vec![0.0; size], rows.concat()].concat();
    (1..=rows.len()).map(|tick| padded[tick * rows[0].len()..][..size].to_vec()).collect()
}
