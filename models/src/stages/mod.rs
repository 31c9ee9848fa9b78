//! The stages around a model, lowered onto the compiler's graph. `docs/stages.md` defines each.
//!
//! But for `recall`, a stage has no kernel of its own, and all that it remembers is named state of the [`Program`].

mod adapt;
mod arithmetic;
mod arrange;
pub(crate) mod inverse;
mod mel;
mod memory;
pub(crate) mod recall;
mod rotation;
mod spectral;
#[cfg(test)]
mod tests;

use std::ops::{Deref, DerefMut};

use tickwell_bundle::Dtype;
use tickwell_bundle::shape::squeeze;
use tickwell_bundle::text::shape_text;
use tickwell_bundle::units::Unit;

pub(crate) use self::adapt::{Adapt, Rule};
pub(crate) use self::arithmetic::Scale;
pub(crate) use self::arrange::Pick;
pub(crate) use self::mel::{Convention, Log, LogMel};
pub(crate) use self::memory::{FILLED, History, Layout};
pub(crate) use self::recall::Recall;
pub(crate) use self::spectral::{Framing, Taper, Window};
use crate::constant::{Constant, Range};
use crate::graph::{Graph, Value};
use crate::problem::{At, Problem};
use crate::program::{Program, Slot};

type Result<T> = std::result::Result<T, Problem>;

/// `[stage.NAME]`
#[derive(Debug)]
pub(crate) struct Stage {
    pub name: At<String>,
    /// The signals that it reads: at least one.
    pub from: Vec<At<String>>,
    pub kind: Kind,
    /// Its keys and their values, as the app's identity takes them.
    pub settings: Vec<Vec<u8>>,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Select {
        axis: Option<At<usize>>,
        pick: At<Pick>,
    },
    Join {
        axis: Option<At<usize>>,
    },
    Reshape(At<Vec<usize>>),
    Transpose(At<Vec<usize>>),
    Scale(Box<Scale>),
    Convert {
        from: Option<&'static Unit>,
        to: At<String>,
    },
    Clamp(Range),
    Wrap {
        low: f32,
        high: f32,
    },
    RateLimit {
        per_tick: At<Constant>,
        from_first: bool,
    },
    Previous {
        shape: Option<At<Vec<usize>>>,
    },
    Window {
        size: At<usize>,
    },
    History(History),
    Stft(Framing),
    Istft {
        framing: Framing,
        hop: At<usize>,
    },
    Ifft {
        size: Option<At<usize>>,
    },
    OverlapAdd {
        hop: At<usize>,
    },
    Magnitude {
        power: f32,
    },
    /// The second signal is the mask.
    Mask,
    LogMel(Box<LogMel>),
    /// The second signal has the durations.
    Rotation,
    Adapt(Box<Adapt>),
    Recall(Box<Recall>),
}

impl Kind {
    /// Whether each element of its result is one of its sources', or zero.
    fn only_moves(&self) -> bool {
        use Kind::*;
        matches!(
            self,
            Select { .. }
                | Join { .. }
                | Reshape(_)
                | Transpose(_)
                | Previous { .. }
                | Window { .. }
                | History(_)
        )
    }

    /// Whether it bounds a value or its rate of change.
    pub fn limits(&self) -> bool {
        matches!(self, Self::Clamp(_) | Self::RateLimit { .. })
    }

    /// Whether a stage of this kind is named after state that it keeps.
    pub fn keeps_state(&self) -> bool {
        use Kind::*;
        matches!(
            self,
            RateLimit { .. }
                | Previous { .. }
                | Window { .. }
                | History(_)
                | Stft(_)
                | Istft { .. }
                | OverlapAdd { .. }
                | LogMel(_)
                | Adapt(_)
                | Recall(_)
        )
    }
}

/// An app's input, or the result of a stage or a model.
#[derive(Clone)]
pub(crate) struct Signal {
    pub value: Value,
    pub dtype: Dtype,
    pub unit: Option<&'static Unit>,
    /// That of the audio which it was computed from.
    pub sample_rate_hz: Option<u32>,
    /// By how many samples overlap-add has made it lag that audio.
    pub delay: u32,
}

impl Signal {
    /// Floats computed from `sources`.
    pub fn derived<'a>(value: Value, sources: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let sample_rate_hz = sources.clone().find_map(|source| source.sample_rate_hz);
        let delay = sources.map(|source| source.delay).max().unwrap_or(0);
        Self { value, dtype: Dtype::F32, unit: None, sample_rate_hz, delay }
    }
}

/// A stage that is being lowered.
struct Site<'a> {
    program: &'a mut Program,
    stage: &'a Stage,
    /// One for each of the stage's `from`.
    sources: &'a [Signal],
    /// The samples of lag that the stage adds.
    delay: usize,
}

impl Deref for Site<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.program.graph
    }
}

impl DerefMut for Site<'_> {
    fn deref_mut(&mut self) -> &mut Graph {
        &mut self.program.graph
    }
}

impl Site<'_> {
    /// State under the stage's name and `suffix`.
    fn state(&mut self, suffix: &str, shape: &[usize]) -> Result<(Value, Slot)> {
        let from: Vec<&str> = self.stage.from.iter().map(|name| name.value.as_str()).collect();
        let name = format!("{}{suffix}", self.stage.name.value);
        Ok(self.program.state(&name, self.stage.dtype(self.sources), shape, &from.join(", "))?)
    }

    /// Says that a source has the wrong shape, at its name.
    fn misshapen(&self, source: usize, wanted: &str) -> Problem {
        let (name, shape) = (&self.stage.from[source], shape_text(self.sources[source].value.shape()));
        let stage = &self.stage.name.value;
        name.problem(format!("`{}` has shape {shape}, and stage `{stage}` needs {wanted}", name.value))
    }

    /// The first source, which must be one run of samples, with one axis.
    fn samples(&mut self) -> Result<Value> {
        let x = &self.sources[0].value;
        if squeeze(x.shape()).len() > 1 {
            let problem = self.misshapen(0, "one run of samples");
            return Err(problem.help("pick a channel with a \"select\" stage"));
        }
        Ok(self.reshape(x, &[x.elements()])?)
    }
}

impl Stage {
    pub fn lower(&self, program: &mut Program, sources: &[Signal]) -> Result<Signal> {
        program.graph.origin = self.name.value.as_str().into();
        program.graph.exact = true;
        let mut sources = sources.to_vec();
        if self.dtype(&sources) == Dtype::F32 {
            for source in &mut sources {
                source.value = program.graph.floats(&source.value).map_err(|why| self.blame(why.into()))?;
            }
        }
        let sources = sources.as_slice();
        let mut site = Site { program, stage: self, sources, delay: 0 };
        let value = self.compute(&mut site);
        site.exact = false;
        let mut signal = Signal::derived(value.map_err(|problem| self.blame(problem))?, sources.iter());
        signal.delay = signal.delay.saturating_add(site.delay as u32);
        (signal.dtype, signal.unit) = (self.dtype(sources), self.unit(sources)?);
        Ok(signal)
    }

    /// Integers and booleans keep their type while they are only moved.
    fn dtype(&self, sources: &[Signal]) -> Dtype {
        let is_kept = self.kind.only_moves() && sources.iter().all(|other| other.dtype == sources[0].dtype);
        if is_kept { sources[0].dtype } else { Dtype::F32 }
    }

    /// A problem that has no place of its own is put at the stage's name.
    pub fn blame(&self, problem: Problem) -> Problem {
        if problem.span.is_some() {
            return problem;
        }
        let message = format!("stage `{}`: {}", self.name.value, problem.message);
        Problem { help: problem.help, ..self.name.problem(message) }
    }

    fn compute(&self, s: &mut Site<'_>) -> Result<Value> {
        let x = &s.sources[0].value;
        match &self.kind {
            Kind::Select { axis, pick } => arrange::select(s, x, axis.as_ref(), pick),
            Kind::Join { axis } => arrange::join(s, axis.as_ref()),
            Kind::Reshape(shape) => arrange::reshape(s, x, shape),
            Kind::Transpose(axes) => arrange::transpose(s, x, axes),
            Kind::Scale(scale) => scale.apply(s, x),
            Kind::Convert { from, to } => {
                let (from, to) = arithmetic::units(self, s.sources, *from, to)?;
                Ok(s.scaled(x, from.factor_to(to) as f32)?)
            }
            Kind::Clamp(range) => arithmetic::clamp(s, x, range),
            Kind::Wrap { low, high } => arithmetic::wrap(s, x, *low, *high),
            Kind::RateLimit { per_tick, from_first } => memory::rate_limit(s, x, per_tick, *from_first),
            Kind::Previous { .. } => memory::previous(s, x),
            Kind::Window { size } => memory::window(s, x, size),
            Kind::History(history) => history.apply(s),
            Kind::Stft(framing) => spectral::stft(s, framing),
            Kind::Istft { framing, hop } => spectral::istft(s, framing, hop),
            Kind::Ifft { size } => spectral::ifft(s, size.as_ref()),
            Kind::OverlapAdd { hop } => s.samples().and_then(|frame| memory::overlap_add(s, &frame, hop)),
            Kind::Magnitude { power } => spectral::magnitude(s, *power),
            Kind::Mask => spectral::mask(s),
            Kind::LogMel(mel) => mel.apply(s),
            Kind::Rotation => rotation::rotation(s),
            Kind::Adapt(adapt) => adapt.apply(s),
            Kind::Recall(recall) => recall.apply(s),
        }
    }

    /// The unit of the result, where it is known.
    fn unit(&self, sources: &[Signal]) -> Result<Option<&'static Unit>> {
        use Kind::*;
        Ok(match &self.kind {
            Convert { from, to } => Some(arithmetic::units(self, sources, *from, to)?.1),
            Scale(_) | Stft(_) | Magnitude { .. } | Mask | LogMel(_) | Rotation => None,
            Adapt(_) => sources[1].unit,
            Recall(recall) => recall.value.and_then(|value| sources[value].unit),
            _ => sources[0].unit.filter(|_| sources.iter().all(|other| other.unit == sources[0].unit)),
        })
    }
}
