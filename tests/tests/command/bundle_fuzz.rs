//! Mutates a bundle section by section and repairs its checksum, so that the mutation reaches the checks behind it.
//!
//! What the reader accepts is then used: stepped, listed, and now and then rebuilt from its sources.
//! `TICKWELL_FUZZ_ROUNDS` sets how long this goes on.

use std::panic::catch_unwind;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tickwell_bundle::Bundle;
use tickwell_runtime::Stepper;

use crate::bundles::{Sections, body, full_app, join, seal, split};

const EDGES: [u64; 14] =
    [0, 1, 2, 3, 15, 16, 17, 65_536, 1 << 24, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 62, u64::MAX];
/// A valid bundle may ask for far more, within the limits. Stepping those would only be slow.
const STEPPED_FLOATS: usize = 1 << 18;

fn edge(random: &mut Rng) -> u64 {
    EDGES[random.usize(..EDGES.len())]
}

fn mutate_json(value: &mut Value, random: &mut Rng) {
    match value {
        Value::Object(map) if !map.is_empty() && random.u8(..16) > 0 => {
            let index = random.usize(..map.len());
            mutate_json(map.values_mut().nth(index).unwrap(), random);
        }
        Value::Array(items) if !items.is_empty() => {
            let index = random.usize(..items.len());
            match random.u8(..8) {
                0 => drop(items.remove(index)),
                1 => items.push(items[index].clone()),
                _ => mutate_json(&mut items[index], random),
            }
        }
        Value::Number(_) | Value::Null if random.u8(..8) > 0 => *value = json!(edge(random)),
        _ => {
            let words =
                ["", "x", "h_in", "h_out", "k", "rewind", "reset", "stop", "bool", "i64", "int8", "manifest"];
            let others = [
                json!(null),
                json!([]),
                json!({}),
                json!(-1),
                json!(1e300),
                json!(0.5),
                json!([edge(random)]),
            ];
            *value = if random.bool() { json!(random.choice(words)) } else { random.choice(others).unwrap() };
        }
    }
}

fn mutate_words(bytes: &mut [u8], random: &mut Rng) {
    let words = bytes.as_chunks_mut::<4>().0;
    if let Some(word) = random.choice(words.iter_mut()) {
        let old = u32::from_le_bytes(*word);
        let new =
            [edge(random) as u32, old.wrapping_add(1), old.wrapping_sub(1), old ^ 1 << random.u32(..32)];
        *word = random.choice(new).unwrap().to_le_bytes();
    }
}

fn mutated(mut sections: Sections, random: &mut Rng) -> Vec<u8> {
    for _ in 0..random.usize(1..4) {
        let index = random.usize(..sections.len());
        // The description and the plan come first, and deserve most of the effort.
        let chosen = &mut sections[if random.bool() { index % 2 } else { index }].1;
        match (random.u8(..24), serde_json::from_slice::<Value>(chosen)) {
            (0, _) => chosen.truncate(random.usize(..=chosen.len())),
            (1, _) => drop(sections.remove(index)),
            (2, _) => sections.push(sections[index].clone()),
            (3, _) => sections.swap(0, index),
            (4, _) | (_, Err(_)) => mutate_words(chosen, random),
            (_, Ok(mut value)) => {
                mutate_json(&mut value, random);
                *chosen = value.to_string().into();
            }
        }
    }
    let mut file = join(&sections);
    if random.u8(..10) == 0 {
        mutate_words(&mut file[..32 + 16 * sections.len()], random);
        seal(&mut file);
    }
    file
}

/// Whether it was stepped.
fn exercise(file: &[u8], original: &Bundle, rebuild_at: Option<&Path>) -> bool {
    if let Some(path) = rebuild_at {
        std::fs::write(path, file).unwrap();
        let mut options = tickwell_models::Options::default();
        options.precision = Some(tickwell_models::Precision::F16);
        drop(tickwell_models::compile(path, &options));
    }
    let Ok(bundle) = Bundle::from_bytes(file) else { return false };
    drop((bundle.kernels(), bundle.sources()));
    let (sizes, app) = (bundle.sizes(), bundle.app());
    let slots = app.tick.ring.unwrap_or(0).max(app.fault.rewind_ticks).max(64) as usize;
    let may_loop_long = bundle.plan().iter().zip(original.plan()).any(|(new, old)| new != old && *new > 64);
    if may_loop_long || sizes.input + sizes.scratch + slots * (sizes.state + sizes.output) > STEPPED_FLOATS {
        return false;
    }
    let bundle = tickwell_runtime::Bundle::from_bytes(file).unwrap();
    let mut stepper = Stepper::new(&bundle).unwrap();
    for value in [1.0, 2.0, f32::NAN, 1e30, f32::NAN, f32::NAN, 0.0] {
        drop(stepper.step(Duration::ZERO, &vec![value; bundle.input_len()]));
    }
    true
}

#[test]
fn no_bundle_causes_a_panic() {
    let rounds: u64 = std::env::var("TICKWELL_FUZZ_ROUNDS").map_or(10_000, |rounds| rounds.parse().unwrap());
    let sandbox = full_app();
    let (sections, path) = (split(&sandbox.read("app.bundle")), sandbox.path("mutant.bundle"));
    let original = Bundle::from_bytes(&join(&sections)).unwrap();
    let mut stepped = 0;
    for seed in 0..rounds {
        let file = mutated(sections.clone(), &mut Rng::with_seed(seed));
        let outcome = catch_unwind(|| exercise(&file, &original, (seed % 32 == 0).then_some(&path)));
        stepped += u64::from(outcome.unwrap_or_else(|_| panic!("seed {seed}")));
    }
    println!("{stepped} of {rounds} mutants were accepted and stepped");
    assert!(
        stepped > rounds / 20 && stepped < rounds * 3 / 4,
        "the mutations must reach both sides of the checks"
    );
}

#[test]
fn descriptions_that_contradict_the_plan_or_the_limits_are_refused() {
    let sections = split(&full_app().read("app.bundle"));
    for (pointer, value, words) in [
        ("/inputs/0/port/offset", json!(u64::MAX), "outside the plan"),
        ("/state/0/port/shape", json!([1u64 << 32, 1u64 << 32]), "outside the plan"),
        ("/outputs/0/port/shape", json!([0, u64::MAX]), "no elements"),
        ("/outputs/0/safe", json!([]), "do not fit"),
        ("/outputs/0/safe", json!([1e300]), "do not fit"),
        ("/inputs/0/range/low", json!([1, 2, 3]), "do not fit"),
        ("/inputs/0/range/low", json!([9]), "is empty"),
        ("/state/0/port/shape", json!([1]), "outside its tensors"),
        ("/tick/period_ns", json!(0), "period_ns"),
        ("/tick/ring", json!(u32::MAX), "ring"),
        ("/tick/ring", json!(3), "ring"),
        ("/fault/rewind_ticks", json!(0), "rewind_ticks"),
        ("/store/generations", json!(1), "generations"),
        ("/model_id", json!("é".repeat(32)), "hexadecimal"),
    ] {
        let mut sections = sections.clone();
        let mut app: Value = serde_json::from_slice(body(&mut sections, b"APP ")).unwrap();
        *app.pointer_mut(pointer).unwrap() = value;
        *body(&mut sections, b"APP ") = app.to_string().into();
        let refusal = Bundle::from_bytes(&join(&sections)).expect_err(pointer).to_string();
        assert!(refusal.contains(words), "{pointer}: {refusal}");
    }
}

#[test]
fn a_plan_cannot_claim_memory_beyond_its_ports_or_the_limits() {
    let sections = split(&full_app().read("app.bundle"));
    // Words 1 to 4 of a plan are the lengths of its input, output, state and scratch regions.
    for (word, floats) in [(1, 1u32 << 20), (2, 1 << 20), (3, 1 << 20), (4, 1 << 29), (4, u32::MAX)] {
        let mut sections = sections.clone();
        body(&mut sections, b"PLAN")[4 * word..][..4].copy_from_slice(&floats.to_le_bytes());
        assert!(Bundle::from_bytes(&join(&sections)).is_err(), "word {word}");
    }
}
