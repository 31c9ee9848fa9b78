//! The description of an app: its ports, and how it is paced, guarded and stored.
//!
//! A setting that is `None` was not given, and the runtime chooses.

use std::fmt;

use serde::{Deserialize, Serialize};
use tickwell_tick::FaultPolicy;

use crate::device::Devices;
use crate::picture::Picture;
use crate::{Handover, Meaning, Modes, Port, Precision, Quantity, Recall, Task};

/// Everything that the runtime needs to know besides the plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct App {
    /// What people call it.
    pub name: String,
    /// Which model its state belongs to.
    pub model_id: ModelId,
    /// How its weights are held.
    pub precision: Precision,
    /// What a sensor feeds, in the model's order.
    pub inputs: Vec<Input>,
    /// Inputs that the model declares and never reads. A recording may hold them.
    pub unread: Vec<String>,
    /// What a tick gives, in the model's order.
    pub outputs: Vec<Output>,
    /// What outlives a tick, in the model's order.
    pub state: Vec<State>,
    /// The memories that the plan asks, by their place here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memories: Vec<Recall>,
    /// Pacing and scheduling.
    pub tick: TickSettings,
    /// What follows a rejected tick.
    pub fault: FaultPolicy,
    /// Checkpoints.
    pub store: StoreSettings,
    /// Sensors, actuators and the clock.
    #[serde(default, skip_serializing_if = "Devices::is_empty")]
    pub devices: Devices,
    /// Its tasks beside the main one, the fastest first. `tick`, `fault` and the clock are the main one's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Task>,
    /// What its tasks read of each other. The main one hears from every other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handovers: Vec<Handover>,
    /// Its life cycle, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modes: Option<Modes>,
}

impl App {
    /// The least time between ticks. Only an app that is told `dt` can follow a faster sensor, and no block of
    /// audio may be left out.
    pub fn least_period_ns(&self) -> Option<u64> {
        let follows = |Input { meaning, .. }: &Input| {
            meaning.quantity == Some(Quantity::Dt) || meaning.sample_rate_hz.is_some()
        };
        self.tick.period_ns.filter(|_| !self.inputs.iter().any(follows))
    }

    /// The inputs that are pictures.
    pub fn pictures(&self) -> impl Iterator<Item = (&Port, Picture)> {
        self.inputs.iter().filter_map(|input| Some((&input.port, input.meaning.picture?)))
    }

    /// The outputs that an actuator takes unless it names others: those with a safe value, or all if none has one.
    pub fn commands(&self) -> impl Iterator<Item = &Output> {
        let any_is_safe = self.outputs.iter().any(|output| output.safe.is_some());
        self.outputs.iter().filter(move |output| output.safe.is_some() || !any_is_safe)
    }
}

/// A SHA-256 of the source model and of what gives its state a meaning. Displays as hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ModelId(pub [u8; 32]);

impl fmt::Display for ModelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl From<ModelId> for String {
    fn from(id: ModelId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ModelId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let digits: Option<Vec<u32>> = text.chars().map(|c| c.to_digit(16)).collect();
        let digits = digits.filter(|d| d.len() == 64).ok_or("a model's identity is 64 hexadecimal digits")?;
        Ok(Self(std::array::from_fn(|i| (digits[2 * i] * 16 + digits[2 * i + 1]) as u8)))
    }
}

/// Finite values that repeat along a tensor: one for all elements, one per column, or one each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Values(pub Vec<f32>);

impl Values {
    /// The value for the element at `index`, in row-major order.
    pub fn at(&self, index: usize) -> f32 {
        self.0[index % self.0.len()]
    }
}

/// Inclusive bounds on each element. An open side is `f32::MIN` or `f32::MAX`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    /// The least values allowed.
    pub low: Values,
    /// The greatest values allowed.
    pub high: Values,
}

impl Bounds {
    /// Whether the element at `index` may have this value.
    pub fn contains(&self, index: usize, value: f32) -> bool {
        (self.low.at(index)..=self.high.at(index)).contains(&value)
    }
}

/// A tensor that a sensor feeds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// Its place in the input region.
    pub port: Port,
    /// A sample outside these is rejected.
    pub range: Option<Bounds>,
    /// What its numbers stand for.
    #[serde(default, skip_serializing_if = "Meaning::is_empty")]
    pub meaning: Meaning,
}

/// A tensor that each tick gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    /// Its place in the output region.
    pub port: Port,
    /// What [`Action::Safe`](crate::Action::Safe) gives, and what is held before the first good tick. Zero if absent.
    pub safe: Option<Values>,
    /// A tick that would take it outside these is rejected. `safe` lies inside them.
    pub range: Option<Bounds>,
    /// What its numbers stand for.
    #[serde(default, skip_serializing_if = "Meaning::is_empty")]
    pub meaning: Meaning,
}

/// A tensor that outlives a tick.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct State {
    /// Its place in the state region.
    pub port: Port,
    /// The model's output that gives its next value.
    pub fed_by: String,
    /// A tick that would take it outside these is rejected.
    pub range: Option<Bounds>,
    /// Whether it survives a time in which the actuators were at their safe values. Other state starts afresh.
    #[serde(default)]
    pub keep: bool,
}

impl Output {
    /// The first element whose safe value lies outside its range.
    pub fn safe_outside_range(&self) -> Option<usize> {
        let (safe, range) = self.safe.as_ref().zip(self.range.as_ref())?;
        (0..self.port.elements()).find(|&index| !range.contains(index, safe.at(index)))
    }
}

/// Pacing and scheduling of the tick thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TickSettings {
    /// Time between releases. Without it the app cannot be paced by a timer.
    pub period_ns: Option<u64>,
    /// Time allowed from release to commit.
    pub budget_ns: Option<u64>,
    /// How long before a release the thread stops sleeping and spins.
    pub spin_ns: Option<u64>,
    /// The CPU to pin to, by the kernel's number.
    pub cpu: Option<u32>,
    /// How many cores share each step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cores: Option<u32>,
    /// SCHED_FIFO priority, 1 to 99.
    pub priority: Option<u8>,
    /// Slots in the state ring: at least `rewind_ticks + 2` if given.
    pub ring: Option<u32>,
}

/// How state is checkpointed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoreSettings {
    /// Time between checkpoints.
    pub interval_ns: Option<u64>,
    /// Checkpoints are spaced further apart so as to write no more than this.
    pub bytes_per_day: Option<u64>,
    /// Checkpoints that a new store keeps.
    pub generations: Option<u32>,
    /// Named snapshots that a new store has room for.
    pub snapshots: Option<u32>,
}
