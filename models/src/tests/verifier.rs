//! Damaged plans. One that the verifier accepts must stay inside its memory when it runs.

use fastrand::Rng;
use tickwell_plan::format::{Call, Header};
use tickwell_plan::{Frame, Isa, Plan, SLACK};

use super::{random, seeds};
use crate::Precision;
use crate::emit::Choices;

/// Floats on either side of each region, which no run may change.
const MOAT: usize = 1 << 12;
const UNTOUCHED: f32 = 12345.0;

#[test]
fn a_damaged_plan_is_refused_or_keeps_to_its_memory() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in seeds(60) {
        let precision = [Precision::F32, Precision::F16, Precision::Int8][seed as usize % 3];
        let (original, mut random) =
            (random::case(seed).compile(Choices::best(precision)).plan, Rng::with_seed(seed));
        let header: Header =
            *bytemuck::from_bytes(&bytemuck::cast_slice(original.words())[..size_of::<Header>()]);
        let code = size_of::<Header>() / 4..size_of::<Header>() / 4 + header.code as usize;
        assert!(code.len() > size_of::<Call>() / 4);
        for _ in 0..100 {
            let mut words = original.words().to_vec();
            let word = &mut words[random.usize(code.clone())];
            *word = [
                word.wrapping_add(1),
                word.wrapping_sub(1),
                word.wrapping_neg(),
                random.u32(..8),
                random.u32(..100),
            ][random.usize(..5)];
            let Ok(plan) = Plan::verify(words) else {
                refused += 1;
                continue;
            };
            accepted += 1;
            let sizes = plan.sizes();
            let lengths = [sizes.input, sizes.state, sizes.state, sizes.output, sizes.scratch];
            let mut regions = lengths.map(|length| vec![UNTOUCHED; MOAT + length + MOAT]);
            let [input, state, next_state, output, scratch] = regions.each_mut().map(|all| {
                let end = all.len() - MOAT + SLACK;
                &mut all[MOAT..end]
            });
            _ = plan.run(
                Isa::detect(),
                Frame { input, state, next_state, output, scratch, backwards: random.bool() },
            );
            for (index, all) in regions.iter().enumerate() {
                let kept = if index < 2 { [&all[..], &[]] } else { [&all[..MOAT], &all[all.len() - MOAT..]] };
                assert!(kept.concat().iter().all(|&value| value == UNTOUCHED), "seed {seed}, region {index}");
            }
        }
    }
    assert!(accepted > 500 && refused > 500, "{accepted} accepted, {refused} refused");
}
