//! The description of a `recall` stage: an associative memory that the runtime keeps beside the plan.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
pub use tickwell_tick::recall::Metric;
use tickwell_tick::recall::Shape;

use crate::{Precision, limits};

/// The version of a memory's bytes.
pub const RECALL_VERSION: u32 = 1;

/// All that decides what a memory's bytes mean. A store keeps it with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecallLayout {
    /// [`RECALL_VERSION`].
    pub version: u32,
    /// The most entries.
    pub capacity: usize,
    /// Elements in a key.
    pub key_len: usize,
    /// Elements in a value, which may be none.
    pub value_len: usize,
    /// How keys are held.
    pub precision: Precision,
    /// How they are compared.
    pub metric: Metric,
}

/// A memory, and how it answers and learns. docs/reference/learning.md says what each setting does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "they are the manifest's keys")]
pub struct Recall {
    /// The stage's name.
    pub name: String,
    pub layout: RecallLayout,
    pub top: usize,
    pub temperature: f32,
    pub threshold: Option<f32>,
    pub merge: Option<f32>,
    pub novelty: Option<f32>,
    pub evict: bool,
    pub pin: bool,
}

impl RecallLayout {
    /// The shape of its table. It must have no [`misfit`](Self::misfit).
    pub fn shape(&self) -> Shape {
        let Self { capacity, key_len, value_len, precision: encoding, metric, .. } = *self;
        Shape { capacity, key_len, value_len, encoding, metric }
    }

    /// What is wrong with it, if anything, as a clause that follows its name.
    pub fn misfit(&self) -> Option<String> {
        let Self { version, capacity, key_len, value_len, precision, .. } = *self;
        let most = limits::RECALL_ELEMENTS;
        if version != RECALL_VERSION {
            return Some(format!(
                "has format {version}, and this tickwell has format {RECALL_VERSION}; update it"
            ));
        }
        if !(1..=most).contains(&key_len) || value_len > most {
            return Some(format!("must have keys of 1 to {most} elements, and values of at most as many"));
        }
        let room = (limits::RECALL_BYTES / (precision.bytes() * key_len + 4 * value_len)) as u64;
        let room = room.min(*limits::RECALL_CAPACITY.end());
        (!(1..=room).contains(&(capacity as u64))).then(|| {
            format!("can have a `capacity` of 1 to {room} with such keys and values, and not {capacity}")
        })
    }
}

pub(crate) fn check(memories: &[Recall]) -> Result<(), String> {
    if memories.len() > limits::RECALL_STAGES {
        return Err(format!("an app has at most {} \"recall\" stages", limits::RECALL_STAGES));
    }
    let mut names = BTreeSet::new();
    for Recall { name, layout, top, temperature, threshold, merge, novelty, .. } in memories {
        let is_sound = (1..=limits::NAME_BYTES).contains(&name.len())
            && names.insert(name)
            && limits::RECALL_TOP.contains(&(*top as u64))
            && (temperature.is_normal() && *temperature > 0.0)
            && [threshold, merge, novelty].into_iter().flatten().all(|limit| limit.is_finite());
        if let Some(why) = layout.misfit().or((!is_sound).then(|| "has settings that make no sense".into())) {
            return Err(format!("the memory `{name}` {why}"));
        }
    }
    Ok(())
}
