//! What `tickwell memory forget`, `freeze` and `reset` do, whether to a running app or to a store.

use serde::{Deserialize, Serialize};
use tickwell_bundle::layer::{ERRORS, FROZEN, ROOT, UPDATES, WEIGHTS};
use tickwell_tick::recall::{Choice, LABELS, Label, NAME_BYTES};

use super::{Action, Edit, Edited};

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
}

/// The names of an app's stages that learn.
pub(crate) struct Learners<'a> {
    pub memories: Vec<&'a str>,
    pub layers: Vec<&'a str>,
}

/// Where a change is made.
pub(crate) trait Place {
    fn edit(&mut self, edit: Edit) -> Result<Edited, String>;
    /// Fills those of these state tensors that exist, all at once.
    fn fill(&mut self, tensors: &[String], value: f32) -> Result<(), String>;
}

/// Which of `names` is meant: `wanted`, or the only one. `kind` says what they are.
pub(crate) fn only(names: &[&str], wanted: Option<&str>, kind: &str) -> Result<usize, String> {
    let listed = names.iter().map(|name| format!("`{}`", name.escape_debug())).collect::<Vec<_>>().join(", ");
    match (names, wanted) {
        ([], _) => Err(format!("the app has no {kind} stage; add one to its manifest")),
        ([_], None) => Ok(0),
        (_, None) => Err(format!("the app has several {kind} stages; name one of {listed} with --stage")),
        (_, Some(wanted)) => names.iter().position(|name| *name == wanted).ok_or_else(|| {
            format!("the app has no {kind} stage `{}`; choose one of {listed}", wanted.escape_debug())
        }),
    }
}

/// A whole number is a label itself, and any other text a name for one.
pub(crate) fn parse_label(text: &str) -> Result<Label, String> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        let number = text.parse().ok().filter(|number| (0..LABELS).contains(number));
        let wrong = || format!("{text} cannot be a label; give a number from 0 to {}, or a name", LABELS - 1);
        return number.map(Label::Number).ok_or_else(wrong);
    }
    if text.trim().is_empty() || text.len() > NAME_BYTES || text.contains(char::is_control) {
        return Err(format!(
            "{text:?} cannot be a label; give 1 to {NAME_BYTES} bytes with no control characters"
        ));
    }
    let mut name = [0; NAME_BYTES];
    name[..text.len()].copy_from_slice(text.as_bytes());
    Ok(Label::Name(name))
}

impl Change {
    /// Whether older generations of the store must go too.
    pub(crate) fn erases(&self) -> bool {
        !matches!(self, Self::Freeze(_))
    }

    /// Without a `stage`, freezing is for all of them, and the rest for the only one.
    pub(crate) fn make(
        &self,
        stage: Option<&str>,
        Learners { memories, layers }: &Learners<'_>,
        place: &mut dyn Place,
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
            let tensor = |suffix| format!("{name}{suffix}");
            match (self, index < memories.len()) {
                (Self::Forget { ids, labels }, _) => {
                    let mut choices: Vec<_> =
                        ids.iter().map(|&id| (Choice::Id(id), format!("id {id}"))).collect();
                    for label in labels {
                        choices.push((Choice::Label(parse_label(label)?), format!("label `{label}`")));
                    }
                    for (choice, words) in choices {
                        let count = forget(place, index, choice)?;
                        changed.forgotten += count;
                        changed.unknown.extend((count == 0).then_some(words));
                    }
                }
                (Self::Reset, true) => changed.forgotten = forget(place, index, Choice::All)?,
                (Self::Reset, false) => place.fill(&[WEIGHTS, ROOT, UPDATES, ERRORS].map(tensor), 0.0)?,
                (&Self::Freeze(on), true) => {
                    _ = place.edit(Edit { memory: index, action: Action::Freeze(on) })?
                }
                (&Self::Freeze(on), false) => place.fill(&[tensor(FROZEN)], on.into())?,
            }
        }
        Ok(changed)
    }
}

/// A running app may go on teaching what is chosen, so entries that come after the first edit are left.
fn forget(place: &mut dyn Place, memory: usize, choice: Choice) -> Result<usize, String> {
    let (mut total, mut newest) = (0, u64::MAX);
    loop {
        let Edited { erased, last_id } =
            place.edit(Edit { memory, action: Action::Forget(choice, newest) })?;
        if erased == 0 {
            return Ok(total);
        }
        (total, newest) = (total + erased, newest.min(last_id));
    }
}

impl Changed {
    /// An error if entries were named and none was found, so that a slip erases no older generation.
    pub(crate) fn found_any(self) -> Result<Self, String> {
        if self.forgotten == 0 && !self.unknown.is_empty() {
            return Err(format!(
                "no entry has {}; `tickwell memory list` shows them",
                self.unknown.join(" or ")
            ));
        }
        Ok(self)
    }
}
