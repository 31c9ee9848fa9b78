//! The kinds of stage, with their keys, and how each is lowered.

use serde::Deserialize;
use tickwell_bundle::Dtype;
use tickwell_bundle::units::Unit;

use super::adapt_keys::AdaptKeys;
use super::arithmetic::{self, Convert, Scale};
use super::arrange::{self, Axis, Select};
use super::expr::Expr;
use super::logic::{self, Setting};
use super::mel::LogMel;
use super::memory::{self, Fill, History};
use super::one_euro::OneEuro;
use super::ramp_in::{self, RampIn};
use super::recall::Recall;
use super::rotation;
use super::site::{Result, Signal, Site};
use super::spectral::{self, Frame, Framing, Hop, Istft};
use super::vision::{self, Anchors, Nms, PictureKeys, Region, Siamese, TopK};
use crate::constant::{Constant, Range};
use crate::graph::Value;
use crate::keys::{Indices, Shape, Whole};
use crate::problem::{At, Problem};
use crate::program::Program;

/// `[stage.NAME]`
#[derive(Debug)]
pub(crate) struct Stage {
    pub name: At<String>,
    /// The signals that it reads: at least one, unless it is a constant or an expression.
    pub from: Vec<At<String>>,
    /// The signal that says on which ticks it runs.
    pub when: Option<At<String>>,
    pub kind: Kind,
    /// Its keys and their values, as the app's identity takes them.
    pub settings: Vec<Vec<u8>>,
}

/// A stage's `kind`, and its other keys but `from`. What depends on several keys or on a signal is checked in lowering.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Kind {
    Expr(Expr),
    Select(Select),
    Join { axis: Option<Axis> },
    Reshape { shape: Shape },
    Transpose { axes: Indices },
    Scale(Box<Scale>),
    Convert(Convert),
    Clamp { range: Range },
    Wrap { range: At<Vec<f32>> },
    RateLimit { per_tick: At<Constant>, fill: Option<Fill> },
    RampIn(RampIn),
    Previous { shape: Option<Shape> },
    Window { size: Whole<1, { 1 << 20 }> },
    History(History),
    Stft(Framing),
    Istft(Istft),
    Ifft { size: Option<Frame> },
    OverlapAdd { hop: Hop },
    Magnitude { power: Option<At<f64>> },
    Mask { by: At<String> },
    LogMel(Box<LogMel>),
    Rotation { dt: At<String> },
    Adapt(Box<AdaptKeys>),
    Recall(Box<Recall>),
    Constant(Setting),
    TopK(TopK),
    Changed {},
    OneEuro(OneEuro),
    Picture(Box<PictureKeys>),
    Boxes(Box<Anchors>),
    Nms(Nms),
    ToSource { picture: At<String> },
    Region(Box<Region>),
    Siamese(Box<Siamese>),
}

impl Kind {
    /// The signals that its keys name. They follow those of `from` among its sources.
    pub fn further_sources(&self) -> impl Iterator<Item = &At<String>> {
        let keys = match self {
            Self::Mask { by: key } | Self::Rotation { dt: key } => [Some(key), None, None],
            Self::RampIn(ramp) => [Some(&ramp.start), Some(&ramp.progress), None],
            Self::Adapt(adapt) => [Some(&adapt.target), adapt.base.as_ref(), adapt.when.as_ref()],
            Self::Recall(recall) => [&recall.value, &recall.label, &recall.teach].map(Option::as_ref),
            Self::OneEuro(filter) => [Some(&filter.dt), filter.valid.as_ref(), None],
            Self::Picture(keys) => [keys.r#box.as_ref(), keys.rotated_box.as_ref(), None],
            Self::Boxes(anchors) => [anchors.picture.as_ref(), None, None],
            Self::Nms(Nms { scores: key, .. }) | Self::ToSource { picture: key } => [Some(key), None, None],
            Self::Region(region) => [region.points.as_ref(), None, None],
            Self::Siamese(head) => [&head.distances, &head.picture, &head.r#box].map(Some),
            _ => [None; 3],
        };
        keys.into_iter().flatten()
    }

    /// Its further results, each of which is the signal `NAME.PART`.
    pub fn parts(&self) -> &'static [&'static str] {
        match self {
            Self::Recall(_) => Recall::PARTS,
            Self::TopK(_) => TopK::PARTS,
            Self::Nms(_) => Nms::PARTS,
            Self::Siamese(_) => Siamese::PARTS,
            _ => &[],
        }
    }

    /// Whether each element of its result is one of its sources', or zero.
    fn only_moves(&self) -> bool {
        use Kind::*;
        let arranges = matches!(self, Select(_) | Join { .. } | Reshape { .. } | Transpose { .. });
        arranges || matches!(self, Previous { .. } | Window { .. } | History(_))
    }

    /// Whether each column of its result is the same thing as that of its first source, and so has its name.
    fn keeps_names(&self, sources: usize) -> bool {
        use Kind::*;
        let limits = matches!(self, Clamp { .. } | Wrap { .. } | RateLimit { .. } | RampIn(_) | OneEuro(_));
        let moves = matches!(self, Reshape { .. } | Previous { .. } | History(_)) && sources == 1;
        limits || moves || matches!(self, Scale(_) | Convert(_))
    }

    /// Whether a stage of this kind is named after state that it keeps.
    pub fn keeps_state(&self) -> bool {
        use Kind::*;
        let remembers = matches!(self, RateLimit { .. } | Previous { .. } | Window { .. } | History(_));
        let remembers = remembers || matches!(self, Changed {} | OneEuro(_) | RampIn(_));
        let remembers = remembers || matches!(self, Expr(expr) if expr.has_phase());
        remembers || matches!(self, Stft(_) | Istft(_) | OverlapAdd { .. } | LogMel(_) | Adapt(_) | Recall(_))
    }
}

impl Stage {
    /// Its result, and its parts.
    pub fn lower(&self, program: &mut Program, sources: &[Signal]) -> Result<(Signal, Vec<Value>)> {
        program.graph.origin = self.name.value.as_str().into();
        let (dtype, mut sources) = (self.dtype(sources), sources.to_vec());
        let is_expr = matches!(self.kind, Kind::Expr(_));
        let typed = if is_expr { sources.len() } else { matches!(self.kind, Kind::Picture(_)).into() };
        for source in sources.iter_mut().skip(typed).filter(|_| dtype == Dtype::F32) {
            source.value =
                program.graph.floats(&source.value).map_err(|refusal| self.blame(refusal.into()))?;
        }
        program.graph.exact = true;
        let namer = sources.first().filter(|_| self.kind.keeps_names(sources.len()));
        let mut site = Site {
            program,
            name: &self.name,
            from: &self.from,
            dtype,
            sources: &sources,
            delay: 0,
            parts: Vec::new(),
            names: namer.and_then(|source| source.names.clone()),
            view: None,
        };
        let value = self.compute(&mut site);
        site.exact = false;
        let mut signal = Signal::derived(value.map_err(|problem| self.blame(problem))?, sources.iter());
        signal.delay = signal.delay.saturating_add(site.delay as u32);
        (signal.dtype, signal.unit) = (site.dtype, self.unit(&site)?);
        signal.constant = site.known(&signal.value)?.map(Into::into);
        signal.names = site.names.filter(|names| signal.value.shape().last() == Some(&names.len()));
        signal.binds_names = is_expr || namer.is_some_and(|source| source.binds_names);
        Ok((Signal { view: site.view, ..signal }, site.parts))
    }

    /// Integers and booleans keep their type while they are only moved.
    fn dtype(&self, sources: &[Signal]) -> Dtype {
        let is_kept = self.kind.only_moves() && sources.iter().all(|other| other.dtype == sources[0].dtype);
        if is_kept { sources[0].dtype } else { Dtype::F32 }
    }

    /// A problem that has no place of its own is put at the stage's name.
    fn blame(&self, problem: Problem) -> Problem {
        if problem.span.is_some() {
            return problem;
        }
        let message = format!("stage `{}`: {}", self.name.value, problem.message);
        Problem { help: problem.help, ..self.name.problem(message) }
    }

    fn compute(&self, s: &mut Site<'_>) -> Result<Value> {
        let nothing = Value::empty(&[0]);
        let x = s.sources.first().map_or(&nothing, |source| &source.value);
        match &self.kind {
            Kind::Expr(expr) => expr.apply(s),
            Kind::Select(select) => select.apply(s, x),
            Kind::Join { axis } => arrange::join(s, axis.as_deref()),
            Kind::Reshape { shape } => arrange::reshape(s, x, &shape.0),
            Kind::Transpose { axes } => arrange::transpose(s, x, &axes.0),
            Kind::Scale(scale) => scale.apply(s, x),
            Kind::Convert(convert) => {
                let (from, to) = convert.units(&self.from[0], &s.sources[0])?;
                Ok(s.scaled(x, from.factor_to(to) as f32)?)
            }
            Kind::Clamp { range } => arithmetic::clamp(s, x, range),
            Kind::Wrap { range } => arithmetic::wrap(s, x, range),
            Kind::RateLimit { per_tick, fill } => memory::rate_limit(s, x, per_tick, *fill),
            Kind::RampIn(_) => ramp_in::apply(s, x),
            Kind::Previous { .. } => memory::previous(s, x),
            Kind::Window { size } => memory::window(s, x, size),
            Kind::History(history) => history.apply(s),
            Kind::Stft(framing) => framing.frame(s).and_then(|frame| framing.transform(s, &frame)),
            Kind::Istft(istft) => istft.apply(s),
            Kind::Ifft { size } => spectral::ifft(s, size.as_deref()),
            Kind::OverlapAdd { hop } => s.samples().and_then(|frame| memory::overlap_add(s, &frame, hop)),
            Kind::Magnitude { power } => spectral::magnitude(s, power),
            Kind::Mask { .. } => spectral::mask(s),
            Kind::LogMel(mel) => mel.apply(s),
            Kind::Rotation { .. } => rotation::rotation(s),
            Kind::Adapt(keys) => keys.settle(s)?.apply(s),
            Kind::Recall(recall) => recall.apply(s),
            Kind::Constant(setting) => setting.apply(s),
            Kind::TopK(top) => top.apply(s),
            Kind::Changed {} => logic::changed(s),
            Kind::OneEuro(filter) => filter.apply(s, x),
            Kind::Picture(keys) => keys.apply(s),
            Kind::Boxes(anchors) => anchors.apply(s),
            Kind::Nms(nms) => nms.apply(s),
            Kind::ToSource { picture } => vision::to_source(s, picture),
            Kind::Region(region) => region.apply(s),
            Kind::Siamese(head) => head.apply(s),
        }
    }

    /// The unit of the result, where it is known.
    fn unit(&self, site @ Site { sources, .. }: &Site<'_>) -> Result<Option<&'static Unit>> {
        use Kind::*;
        Ok(match &self.kind {
            Convert(convert) => Some(convert.units(&self.from[0], &sources[0])?.1),
            Scale(_) | Stft(_) | Magnitude { .. } | Mask { .. } | LogMel(_) | Rotation { .. } => None,
            Expr(_) | Constant(_) | Changed {} => None,
            OneEuro(_) => sources[0].unit,
            RampIn(_) => sources[0].unit.or(sources[1].unit),
            Adapt(_) => sources[1].unit,
            Recall(recall) => site.source(&recall.value).and_then(|value| sources[value].unit),
            _ => sources[0].unit.filter(|_| sources.iter().all(|other| other.unit == sources[0].unit)),
        })
    }
}
