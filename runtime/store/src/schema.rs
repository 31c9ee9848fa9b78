//! What a store holds, in two forms: the running app's, with the plan's offsets, and the stored
//! one, which has only names, types and shapes and so outlives any compiler.

use serde::{Deserialize, Serialize};
use tickwell_bundle::{Dtype, Port, RecallLayout, Span, Tensor};

/// How many of the loop's own counters a checkpoint holds.
pub const COUNTERS: usize = 8;

/// The state of an app, as the running app lays it out.
#[derive(Clone, Debug)]
pub struct Schema {
    /// The app's name. It is shown to people and never compared.
    pub app: String,
    /// The identity of the source model.
    pub model: String,
    /// The model's state tensors. Their offsets index [`Checkpoint::state`].
    pub state: Vec<Port>,
    /// The loop's own tensors, such as the last good output. Their offsets index [`Checkpoint::extra`].
    pub extra: Vec<Port>,
    /// Large state that is changed in place, and stored by the page.
    pub regions: Vec<RegionSpec>,
}

/// The name and size of a region. It starts as zeros.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionSpec {
    /// Its name.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// What its bytes mean, if it is the memory of a `recall` stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recall: Option<RecallLayout>,
}

/// All small state at one moment between two ticks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    /// How many ticks have run.
    pub tick: u64,
    /// The loop's own counters, such as its faults in a row. They are kept and dropped with `extra`.
    pub counters: [u64; COUNTERS],
    /// Whether the app is stopped, in the loop's own terms, or 0. It outlasts any change of model or of state.
    pub latch: u64,
    /// The model's state.
    pub state: Vec<f32>,
    /// The loop's own tensors.
    pub extra: Vec<f32>,
}

/// The stored form of a [`Schema`]. Tensors are sorted by name, so a plan's order does not matter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    /// The app's name.
    pub app: String,
    /// The identity of the source model.
    pub model: String,
    /// The model's state tensors.
    pub state: Vec<Tensor>,
    /// The loop's own tensors.
    pub extra: Vec<Tensor>,
    /// The large regions.
    pub regions: Vec<RegionSpec>,
}

/// The stored form of a [`Checkpoint`]: the words of its tensors end to end, in the catalog's order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Image {
    pub tick: u64,
    /// `None` if the loop's own state is absent, as after an import. Its tensors are then zeros.
    pub counters: Option<[u64; COUNTERS]>,
    pub latch: u64,
    pub values: Vec<f32>,
}

impl PartialEq for Image {
    /// Compares bits, to which zeros of either sign differ.
    fn eq(&self, other: &Self) -> bool {
        let bits = bytemuck::cast_slice::<f32, u32>;
        (self.tick, self.counters, self.latch) == (other.tick, other.counters, other.latch)
            && bits(&self.values) == bits(&other.values)
    }
}

impl Schema {
    /// The same schema, with its tensors in the stored order.
    pub(crate) fn sorted(&self) -> Self {
        let mut sorted = self.clone();
        sorted.state.sort_by(|a, b| a.name.cmp(&b.name));
        sorted.extra.sort_by(|a, b| a.name.cmp(&b.name));
        sorted
    }

    /// Whether every tensor lies within `checkpoint`.
    pub(crate) fn fits(&self, checkpoint: &Checkpoint) -> bool {
        let within = |ports: &[Port], words| ports.iter().all(|p| p.words().end <= words);
        within(&self.state, checkpoint.state.len()) && within(&self.extra, checkpoint.extra.len())
    }

    pub(crate) fn catalog(&self) -> Catalog {
        let tensor = |p: &Port| p.tensor.clone();
        Catalog {
            app: self.app.clone(),
            model: self.model.clone(),
            state: self.state.iter().map(tensor).collect(),
            extra: self.extra.iter().map(tensor).collect(),
            regions: self.regions.clone(),
        }
    }

    pub(crate) fn pack(&self, checkpoint: &Checkpoint, image: &mut Image) {
        (image.tick, image.latch) = (checkpoint.tick, checkpoint.latch);
        image.counters = Some(checkpoint.counters);
        image.values.clear();
        for (ports, words) in [(&self.state, &checkpoint.state), (&self.extra, &checkpoint.extra)] {
            for port in ports {
                image.values.extend_from_slice(&words[port.words()]);
            }
        }
    }

    /// Overwrites `checkpoint` with whatever `image` holds.
    pub(crate) fn unpack(&self, image: &Image, checkpoint: &mut Checkpoint) {
        let mut rest = &image.values[..];
        let mut scatter = |ports: &[Port], words: &mut [f32]| {
            for port in ports {
                let values;
                (values, rest) = rest.split_at(port.word_count());
                words[port.words()].copy_from_slice(values);
            }
        };
        (checkpoint.tick, checkpoint.latch) = (image.tick, image.latch);
        scatter(&self.state, &mut checkpoint.state);
        if let Some(counters) = image.counters {
            checkpoint.counters = counters;
            scatter(&self.extra, &mut checkpoint.extra);
        }
    }
}

impl Catalog {
    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.state.iter().chain(&self.extra)
    }

    /// How many words an image holds, saturating.
    pub(crate) fn words(&self) -> usize {
        self.tensors().map(Tensor::word_count).fold(0, usize::saturating_add)
    }

    /// How many elements those hold, saturating.
    pub(crate) fn elements(&self) -> usize {
        self.tensors().map(Tensor::elements).fold(0, usize::saturating_add)
    }

    /// Whether any tensor has another type than `f32`.
    pub(crate) fn is_typed(&self) -> bool {
        self.tensors().any(|tensor| tensor.dtype != Dtype::F32)
    }

    /// Each tensor with its place in an image: the state, and then the loop's own.
    fn places(&self) -> impl Iterator<Item = (&Tensor, Span)> {
        self.tensors().scan(0, |offset, tensor| {
            let span = tensor.span_at(*offset);
            *offset = span.words().end;
            Some((tensor, span))
        })
    }

    /// Each state tensor with its place among the stored values.
    pub fn state_spans(&self) -> impl Iterator<Item = (&Tensor, Span)> {
        self.places().take(self.state.len())
    }

    /// How many of the stored words are state.
    pub fn state_words(&self) -> usize {
        self.state.iter().map(Tensor::word_count).sum()
    }

    /// The words of an image in which each element was held as an `f32`. `None` if one does not fit its type.
    pub(crate) fn retyped(&self, floats: &[f32]) -> Option<Vec<f32>> {
        let (mut words, mut floats) = (vec![0.0; self.words()], floats.iter());
        for (_, span) in self.places() {
            (0..span.elements).try_for_each(|at| span.set(&mut words, at, (*floats.next()?).into()).ok())?;
        }
        Some(words)
    }

    /// Whether its tensor `old` is the tensor `now` of `new`. A volume without types declared each narrow type
    /// of a model as the wide one.
    fn has_same(&self, old: &Tensor, new: &Self, now: &Tensor) -> bool {
        let is_narrowed = self.model == new.model
            && matches!(
                (old.dtype, now.dtype),
                (Dtype::I32, Dtype::U8 | Dtype::I8) | (Dtype::F32, Dtype::F16)
            );
        // It also had no padding in the rows of the loop's own tensors.
        let is_padded = matches!((&old.shape[..], &now.shape[..]), (&[a, len], &[b, padded])
            if a == b && now.dtype.words(len) == now.dtype.words(padded) && len < padded && new.extra.contains(now));
        old.name == now.name
            && (old.shape == now.shape || is_padded)
            && (old.dtype == now.dtype || is_narrowed)
    }

    /// In words, the stored state that `new` has no place for.
    pub(crate) fn lost_in(&self, new: &Self) -> Vec<String> {
        let tensors =
            self.state.iter().filter_map(|old| match new.state.iter().find(|t| t.name == old.name) {
                Some(now) if self.has_same(old, new, now) => None,
                Some(now) => {
                    Some(format!("`{}` was {} and is now {}", old.name, old.signature(), now.signature()))
                }
                None => Some(format!("`{}` is no longer state", old.name)),
            });
        let regions = self.regions.iter().filter(|old| !new.regions.contains(old));
        tensors
            .chain(regions.map(|old| format!("region `{}` is gone or has another size or form", old.name)))
            .collect()
    }

    /// In words, the state of `new` that is not stored.
    pub(crate) fn added_in(&self, new: &Self) -> Vec<String> {
        let known = |name: &&String| self.names().any(|old| old == *name);
        new.names().filter(|name| !known(name)).map(|name| format!("`{name}` is new")).collect()
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.state.iter().map(|tensor| &tensor.name).chain(self.regions.iter().map(|region| &region.name))
    }

    /// `image`, laid out for `new`. Tensors that it lacks come from `initial`.
    pub(crate) fn convert(&self, image: &Image, new: &Self, initial: &Image) -> Image {
        // Held outputs and rewind history mean nothing to another model, or in another layout.
        let keeps_extra = (&self.model, self.state.len(), self.extra.len())
            == (&new.model, new.state.len(), new.extra.len())
            && self.tensors().zip(new.tensors()).all(|(old, now)| self.has_same(old, new, now));
        let mut values = initial.values[..new.state_words()].to_vec();
        values.resize(new.words(), 0.0);
        let kept = |catalog: &Self| catalog.state.len() + if keeps_extra { catalog.extra.len() } else { 0 };
        for (now, to) in new.places().take(kept(new)) {
            match self.places().take(kept(self)).find(|(old, _)| self.has_same(old, new, now)) {
                Some((old, from)) if old == now => {
                    values[to.words()].copy_from_slice(&image.values[from.words()])
                }
                Some((old, from)) => {
                    let [len, padded] = [old, now].map(|tensor| tensor.shape.last().copied().unwrap_or(1));
                    for (at, value) in from.values(&image.values).enumerate() {
                        // Only an import can have left what the narrow type does not hold. That starts afresh.
                        _ = to.set(&mut values, at / len * padded + at % len, value);
                    }
                }
                None => {}
            }
        }
        Image { counters: image.counters.filter(|_| keeps_extra), values, ..*image }
    }
}

impl Image {
    /// Drops the loop's own state: the held outputs, and the states that a fault could rewind to.
    pub fn drop_extra(&mut self, catalog: &Catalog) {
        self.values[catalog.state_words()..].fill(0.0);
        self.counters = None;
    }
}
