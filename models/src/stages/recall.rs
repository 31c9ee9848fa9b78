//! `recall`: the plan's side of an associative memory. It puts one question, and names the parts of the answer.

use tickwell_bundle::Recall as Settings;
use tickwell_plan::Op;

use super::{Result, Site};
use crate::graph::{self, Value};
use crate::program::Program;

/// The signals `NAME.label` and so on, in the order of the answer.
pub(crate) const PARTS: [&str; 4] = ["label", "labels", "scores", "ids"];

/// The first source is the key.
#[derive(Debug)]
pub(crate) struct Recall {
    /// The lengths of keys and values are filled in when they are known.
    pub settings: Settings,
    /// Which of the sources each is.
    pub value: Option<usize>,
    pub label: Option<usize>,
    pub teach: Option<usize>,
}

impl Recall {
    /// The weighted value or, if there are no values, the label.
    pub(super) fn apply(&self, s: &mut Site<'_>) -> Result<Value> {
        let label = match self.label {
            Some(label) => s.single(label)?,
            None => s.fill(&[1], -1.0)?,
        };
        let teach = match self.teach {
            Some(teach) => s.single(teach)?,
            None => {
                let zero = s.scalar(0.0)?;
                s.binary(Op::LessOrEqual, &zero, &label)?
            }
        };
        let (key, value) = (s.flat(0)?, self.value.map(|value| s.flat(value)).transpose()?);
        let mut settings = self.settings.clone();
        settings.layout.key_len = key.elements();
        settings.layout.value_len = value.as_ref().map_or(0, Value::elements);
        if let Some(why) = settings.layout.misfit() {
            return Err(s.stage.name.problem(format!("stage `{}` {why}", settings.name)));
        }
        let question = s.concat(&[teach, label, key].into_iter().chain(value).collect::<Vec<_>>(), 0)?;
        let (memory, lists) = (s.program.memories.len(), 1 + 3 * settings.top);
        let answer = s.ask(memory, &question, lists + settings.layout.value_len)?;
        s.program.memories.push((settings, answer.clone()));
        let Some(value) = self.value else { return Ok(s.slice(&answer, 0, 0..1)?) };
        let (mean, shape) = (s.slice(&answer, 0, lists..answer.elements())?, s.sources[value].value.shape());
        Ok(s.reshape(&mean, shape)?)
    }
}

/// The [`PARTS`] of the memory that was added last.
pub(crate) fn parts(program: &mut Program) -> graph::Result<Vec<Value>> {
    let Some((Settings { top, .. }, answer)) = program.memories.last() else { return Ok(Vec::new()) };
    let lists = (0..PARTS.len() - 1).map(|list| 1 + list * top..1 + (list + 1) * top);
    std::iter::once(0..1).chain(lists).map(|range| program.graph.slice(answer, 0, range)).collect()
}
