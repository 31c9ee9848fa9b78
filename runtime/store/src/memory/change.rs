//! What `tickwell memory forget`, `freeze` and `reset` do, whether to a running app or to a store.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tickwell_bundle::layer::{self, ERRORS, FROZEN, PENDING, ROOT, UPDATES, WEIGHTS};
use tickwell_bundle::{Dtype, Tensor};
use tickwell_disk::{Access, DynDisk};
use tickwell_tick::recall::{Choice, TableMut};

use super::edit::{Edit, EditKind, Edited, parse_label};
use super::region::Region;
use super::stored::{Stored, layouts, only};
use crate::edit::{Draft, edit, on_disk};
use crate::erase::Erasure;
use crate::error::{Cause, StoreError};
use crate::records::Stamp;

/// A shorter vector is too likely to be matched by chance, unless a tensor is that and nothing else.
const TELLING_LEN: usize = 4;
/// A key is held to within this share of its largest element, at any precision.
const KEY_TOLERANCE: f32 = 0.01;

/// A change to what has been learned.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    /// Erase entries. With none named, only what is left of those that have gone is erased.
    Forget {
        /// Those with these ids.
        ids: Vec<u64>,
        /// And those with these labels, by number or by name.
        labels: Vec<String>,
    },
    /// Stop learning, or with `false` go on.
    Freeze(bool),
    /// Erase all that a stage has learned.
    Reset,
}

/// What a change did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changed {
    /// The stages that it was made to.
    pub stages: Vec<String>,
    /// How many entries it erased.
    pub forgotten: usize,
    /// The ids and labels that no entry had.
    pub unknown: Vec<String>,
    /// The flight records that were erased, since they held what was forgotten.
    #[serde(default)]
    pub erased_records: Vec<String>,
}

/// The names of an app's stages that learn.
pub struct Learners<'a> {
    /// Its `recall` stages.
    pub memories: Vec<&'a str>,
    /// Its `adapt` stages.
    pub layers: Vec<&'a str>,
}

/// What a change is made to: a running app, or a store.
pub trait Target {
    /// Makes one edit.
    fn edit(&mut self, edit: Edit) -> Result<Edited, String>;
    /// Fills those of these state tensors that exist, all at once.
    fn fill(&mut self, tensors: &[String], value: f32) -> Result<(), String>;
}

impl Change {
    /// Whether older generations of the store must go too.
    pub fn erases(&self) -> bool {
        !matches!(self, Self::Freeze(_))
    }

    /// Without a `stage`, freezing is for all of them, and the rest for the only one.
    pub fn make(
        &self,
        stage: Option<&str>,
        Learners { memories, layers }: &Learners<'_>,
        target: &mut dyn Target,
    ) -> Result<Changed, String> {
        let all = [&memories[..], layers].concat();
        let chosen = match self {
            Self::Forget { .. } => vec![only(memories, stage, "`recall`")?],
            Self::Freeze(_) if stage.is_none() && !all.is_empty() => (0..all.len()).collect(),
            _ => vec![only(&all, stage, "`recall` or `adapt`")?],
        };
        let mut changed = Changed::default();
        for index in chosen {
            let name = all[index];
            changed.stages.push(name.into());
            match (self, index < memories.len()) {
                (Self::Forget { ids, labels }, _) => {
                    let mut choices: Vec<_> =
                        ids.iter().map(|&id| (Choice::Id(id), format!("id {id}"))).collect();
                    for label in labels {
                        choices.push((Choice::Label(parse_label(label)?), format!("label `{label}`")));
                    }
                    for (choice, words) in choices {
                        let count = forget(target, index, choice)?;
                        changed.forgotten += count;
                        changed.unknown.extend((count == 0).then_some(words));
                    }
                }
                (Self::Reset, true) => changed.forgotten = forget(target, index, Choice::All)?,
                (Self::Reset, false) => target.fill(&learned_tensors(name), 0.0)?,
                (&Self::Freeze(on), true) => {
                    _ = target.edit(Edit { memory: index, kind: EditKind::Freeze(on) })?
                }
                (&Self::Freeze(on), false) => target.fill(&[format!("{name}{FROZEN}")], on.into())?,
            }
        }
        changed.found_any()
    }

    /// What takes out of state all that this change erases from the `stages` of `before`, if it erases.
    ///
    /// That is the tensors of a layer, and any row of another tensor that repeats the key or the value of an entry.
    pub fn erasure(&self, before: &Stored, stages: &[String]) -> Option<Erasure> {
        let choices = match self {
            Self::Freeze(_) => return None,
            Self::Reset => vec![Choice::All],
            Self::Forget { ids, labels } => {
                let labels = labels.iter().flat_map(|label| parse_label(label)).map(Choice::Label);
                ids.iter().map(|&id| Choice::Id(id)).chain(labels).collect()
            }
        };
        let memories =
            before.memories.iter().filter(|memory| stages.iter().any(|name| name == memory.name()));
        let forgotten: Vec<_> = memories.map(|memory| (memory.chosen(&choices), memory.clone())).collect();
        let layers = before.layers.iter().filter(|layer| stages.contains(&layer.name));
        let learned: Vec<_> = layers.flat_map(|layer| learned_tensors(&layer.name)).collect();
        let counters = [UPDATES, FROZEN];
        let zero = Arc::new(move |tensor: &Tensor, words: &mut [f32]| {
            if learned.contains(&tensor.name) {
                words.fill(0.0);
            } else if tensor.dtype == Dtype::F32 && !counters.iter().any(|end| tensor.name.ends_with(end)) {
                // Each row of a layer's queue starts with an input.
                let width = tensor.shape.last().copied().filter(|_| tensor.name.ends_with(PENDING));
                for (entries, memory) in &forgotten {
                    for entry in entries {
                        zero_copies(words, width, &memory.key(entry).collect::<Vec<_>>(), KEY_TOLERANCE);
                        zero_copies(words, width, memory.value(entry), 0.0);
                    }
                }
            }
        });
        Some(Erasure { stamps: stages.iter().map(|stage| Stamp::new(stage)).collect(), zero })
    }
}

fn learned_tensors(layer: &str) -> [String; 4] {
    [WEIGHTS, ROOT, UPDATES, ERRORS].map(|suffix| format!("{layer}{suffix}"))
}

/// Zeroes each row of a tensor that starts with `vector`, to within `tolerance` of its largest element.
/// Without a `width`, a row is as long as the vector.
fn zero_copies(tensor: &mut [f32], width: Option<usize>, vector: &[f32], tolerance: f32) {
    let width = width.unwrap_or(vector.len());
    let is_telling = vector.len() >= TELLING_LEN || vector.len() == tensor.len();
    if is_telling && (1..=width).contains(&vector.len()) && tensor.len().is_multiple_of(width) {
        // A weighted mean of one value may differ from it in the last place.
        let margin = tolerance.max(4.0 * f32::EPSILON) * vector.iter().fold(0.0, |peak, x| x.abs().max(peak));
        let is_copy = |row: &&mut [f32]| row.iter().zip(vector).all(|(a, b)| (a - b).abs() <= margin);
        tensor.chunks_mut(width).filter(is_copy).for_each(|row| row.fill(0.0));
    }
}

/// A running app may go on teaching what is chosen, so entries that come after the first edit are left.
fn forget(target: &mut dyn Target, memory: usize, choice: Choice) -> Result<usize, String> {
    let (mut total, mut newest) = (0, u64::MAX);
    loop {
        let Edited { erased, last_id } =
            target.edit(Edit { memory, kind: EditKind::Forget(choice, newest) })?;
        if erased == 0 {
            return Ok(total);
        }
        (total, newest) = (total + erased, newest.min(last_id));
    }
}

impl Changed {
    /// An error if entries were named and none was found, so that a slip erases no older generation.
    fn found_any(self) -> Result<Self, String> {
        if self.forgotten == 0 && !self.unknown.is_empty() {
            return Err(format!(
                "no entry has {}; `tickwell memory list` shows them",
                self.unknown.join(" or ")
            ));
        }
        Ok(self)
    }
}

impl Target for Draft {
    fn edit(&mut self, Edit { memory, kind }: Edit) -> Result<Edited, String> {
        let shape = layouts(&self.catalog)?[memory].shape();
        let table = &mut TableMut { shape, bytes: &mut Region(&mut self.regions, memory) };
        // No tick waits here, so all can go at once.
        Ok(match kind {
            EditKind::Forget(choice, newest) => {
                Edited { erased: table.forget(&choice, newest, usize::MAX), last_id: newest }
            }
            other => other.apply(table),
        })
    }

    fn fill(&mut self, tensors: &[String], value: f32) -> Result<(), String> {
        let named = self.catalog.state_spans().filter(|(tensor, _)| tensors.contains(&tensor.name));
        named.for_each(|(_, span)| self.values[span.words()].fill(value));
        Ok(())
    }
}

/// Durably makes a change to a store that no app is running on.
pub fn change(store: &Path, stage: Option<&str>, change: &Change) -> Result<Changed, StoreError> {
    on_disk(store, Access::Write, |disk| change.make_on(disk, stage))
}

impl Change {
    pub(crate) fn make_on(&self, disk: &mut DynDisk, stage: Option<&str>) -> Result<Changed, Cause> {
        edit(disk, |old, draft| {
            let learners = Learners {
                memories: old.catalog.regions.iter().map(|region| region.name.as_str()).collect(),
                layers: layer::names(old.catalog.state.iter().map(|tensor| tensor.name.as_str())),
            };
            let changed = self.make(stage, &learners, draft)?;
            draft.erasure = self.erasure(&Stored::of(old)?, &changed.stages);
            Ok(changed)
        })
    }
}
