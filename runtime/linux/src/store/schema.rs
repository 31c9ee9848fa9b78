//! What a store holds, in two forms: the running app's, with the plan's offsets, and the stored
//! one, which has only names, types and shapes and so outlives any compiler.

use serde::{Deserialize, Serialize};
use tickwell_bundle::{Dtype, Port, RecallLayout};

/// How many of the loop's own counters a cut holds.
pub const COUNTERS: usize = 8;

/// The state of an app, as the running app lays it out.
#[derive(Clone, Debug)]
pub struct Schema {
    /// The app's name. It is shown to people and never compared.
    pub app: String,
    /// The identity of the source model.
    pub model: String,
    /// The model's state tensors. Their offsets index [`Cut::state`].
    pub state: Vec<Port>,
    /// The loop's own tensors, such as the last good output. Their offsets index [`Cut::extra`].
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
pub struct Cut {
    /// How many ticks have run.
    pub tick: u64,
    /// The loop's own counters, such as its faults in a row. They are kept and dropped with `extra`.
    pub counters: [u64; COUNTERS],
    /// The model's state.
    pub state: Vec<f32>,
    /// The loop's own tensors.
    pub extra: Vec<f32>,
}

/// A stored tensor's name, type and shape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tensor {
    /// The model's name for it.
    pub name: String,
    /// The type that the model declares. Every element is stored as an `f32`.
    pub dtype: Dtype,
    /// Its dimensions.
    pub shape: Vec<usize>,
}

impl Tensor {
    /// How many elements it has, or `usize::MAX` if they cannot be counted.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    /// Its type and shape, as in `f32 2x1x128`.
    pub fn signature(&self) -> String {
        let dtype = format!("{:?}", self.dtype).to_lowercase();
        let shape: Vec<_> = self.shape.iter().map(usize::to_string).collect();
        format!("{dtype} {}", if shape.is_empty() { "scalar".into() } else { shape.join("x") })
    }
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

/// The stored form of a [`Cut`]: its tensors end to end, in the catalog's order.
#[derive(Clone, Debug, Default)]
pub(super) struct Image {
    pub tick: u64,
    /// `None` if the loop's own state is absent, as after an import. Its tensors are then zeros.
    pub counters: Option<[u64; COUNTERS]>,
    pub values: Vec<f32>,
}

impl PartialEq for Image {
    /// Compares bits, to which zeros of either sign differ.
    fn eq(&self, other: &Self) -> bool {
        let bits = bytemuck::cast_slice::<f32, u32>;
        (self.tick, self.counters) == (other.tick, other.counters)
            && bits(&self.values) == bits(&other.values)
    }
}

impl Schema {
    /// The same schema, with its tensors in the stored order.
    pub(super) fn sorted(&self) -> Self {
        let mut sorted = self.clone();
        sorted.state.sort_by(|a, b| a.name.cmp(&b.name));
        sorted.extra.sort_by(|a, b| a.name.cmp(&b.name));
        sorted
    }

    /// Whether every tensor lies within `cut`.
    pub(super) fn fits(&self, cut: &Cut) -> bool {
        let within = |ports: &[Port], floats| ports.iter().all(|p| p.offset + p.elements() <= floats);
        within(&self.state, cut.state.len()) && within(&self.extra, cut.extra.len())
    }

    pub(super) fn catalog(&self) -> Catalog {
        let tensor = |p: &Port| Tensor { name: p.name.clone(), dtype: p.dtype, shape: p.shape.clone() };
        Catalog {
            app: self.app.clone(),
            model: self.model.clone(),
            state: self.state.iter().map(tensor).collect(),
            extra: self.extra.iter().map(tensor).collect(),
            regions: self.regions.clone(),
        }
    }

    pub(super) fn pack(&self, cut: &Cut, image: &mut Image) {
        image.tick = cut.tick;
        image.counters = Some(cut.counters);
        image.values.clear();
        for (ports, floats) in [(&self.state, &cut.state), (&self.extra, &cut.extra)] {
            for port in ports {
                image.values.extend_from_slice(&floats[port.offset..][..port.elements()]);
            }
        }
    }

    /// Overwrites `cut` with whatever `image` holds.
    pub(super) fn unpack(&self, image: &Image, cut: &mut Cut) {
        let mut rest = &image.values[..];
        let mut scatter = |ports: &[Port], floats: &mut [f32]| {
            for port in ports {
                let values;
                (values, rest) = rest.split_at(port.elements());
                floats[port.offset..][..values.len()].copy_from_slice(values);
            }
        };
        cut.tick = image.tick;
        scatter(&self.state, &mut cut.state);
        if let Some(counters) = image.counters {
            cut.counters = counters;
            scatter(&self.extra, &mut cut.extra);
        }
    }
}

impl Catalog {
    /// How many floats an image holds, saturating.
    pub(super) fn floats(&self) -> usize {
        self.state.iter().chain(&self.extra).fold(0, |sum, tensor| sum.saturating_add(tensor.elements()))
    }

    /// Each state tensor with its part of `values`.
    pub fn split<'a>(&'a self, mut values: &'a [f32]) -> impl Iterator<Item = (&'a Tensor, &'a [f32])> {
        self.state.iter().map(move |tensor| {
            let own;
            (own, values) = values.split_at(tensor.elements());
            (tensor, own)
        })
    }

    /// In words, the stored state that `new` has no place for.
    pub(super) fn lost_in(&self, new: &Self) -> Vec<String> {
        let tensors =
            self.state.iter().filter_map(|old| match new.state.iter().find(|t| t.name == old.name) {
                Some(now) if now == old => None,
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
    pub(super) fn added_in(&self, new: &Self) -> Vec<String> {
        let known = |name: &&String| self.names().any(|old| old == *name);
        new.names().filter(|name| !known(name)).map(|name| format!("`{name}` is new")).collect()
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.state.iter().map(|tensor| &tensor.name).chain(self.regions.iter().map(|region| &region.name))
    }

    /// `image`, laid out for `new`. Tensors that it lacks come from `initial`.
    pub(super) fn convert(&self, image: &Image, new: &Self, initial: &Image) -> Image {
        let mut values = Vec::with_capacity(new.floats());
        for (tensor, fresh) in new.split(&initial.values) {
            let stored = self.split(&image.values).find(|(old, _)| *old == tensor);
            values.extend_from_slice(stored.map_or(fresh, |(_, values)| values));
        }
        // Held outputs and rewind history mean nothing to another model, or in another layout.
        let keep_extra = (&self.model, &self.state, &self.extra) == (&new.model, &new.state, &new.extra);
        if keep_extra {
            values.extend_from_slice(&image.values[values.len()..]);
        }
        values.resize(new.floats(), 0.0);
        Image { tick: image.tick, counters: image.counters.filter(|_| keep_extra), values }
    }
}
