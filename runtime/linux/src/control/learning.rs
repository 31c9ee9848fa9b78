//! The control thread's side of teaching, and of `tickwell memory` on a running app.

use std::time::{Duration, Instant};

use tickwell_bundle::layer;
use tickwell_tick::recall::{Learned, Lesson, Unlearned};

use super::Reply;
use super::order::Verb;
use super::server::{Answer, Server};
use crate::memory::{Action, Change, Edit, Edited, Learners, Place, Teaching, only, parse_label};
use crate::run::Signals;

/// How long a lesson waits for a tick. A client waits longer.
const TICK_PATIENCE: Duration = Duration::from_secs(15);
const TICK_POLL: Duration = Duration::from_millis(1);

/// A running app, as a place for changes.
struct Running<'a>(&'a Server, &'a Signals);

impl Place for Running<'_> {
    fn edit(&mut self, edit: Edit) -> Result<Edited, String> {
        self.0.order(Verb::Edit(edit), None, self.1).map(|sight| sight.edited).map_err(|e| e.to_string())
    }

    fn fill(&mut self, tensors: &[String], value: f32) -> Result<(), String> {
        let bundle = &self.0.bundle;
        let mut row = vec![f32::NAN; bundle.state_len()];
        let ports = bundle.state().iter().filter(|port| tensors.iter().any(|name| name == port.name()));
        ports.for_each(|port| row[port.range()].fill(value));
        self.0.order(Verb::Amend, Some(&row), self.1).map(drop).map_err(|error| error.to_string())
    }
}

impl Server {
    fn learners(&self) -> Learners<'_> {
        Learners {
            memories: self.bundle.0.app.memories.iter().map(|memory| memory.name.as_str()).collect(),
            layers: layer::names(self.bundle.state().iter().map(|port| port.name())),
        }
    }

    /// Has the next tick learn its key, and waits until that tick is over and, with a store, durable.
    pub(super) fn teach(
        &self,
        label: &str,
        stage: Option<&str>,
        pin: bool,
        signals: &Signals,
    ) -> Answer<Reply> {
        let memory = only(&self.learners().memories, stage, "`recall`")?;
        let action = Action::Teach(Lesson { label: parse_label(label)?, pin });
        let (mut verb, since) = (Verb::Edit(Edit { memory, action }), Instant::now());
        let why = loop {
            match self.order(verb, None, signals)?.teaching {
                Teaching::Due(..) => std::thread::sleep(TICK_POLL),
                Teaching::Done(Ok(Learned { id, label, merged })) => {
                    if let Some(store) = signals.store.get() {
                        let unsaved =
                            |error| format!("it was learned as entry {id}, but not stored: {error}");
                        store.checkpoint().map_err(unsaved)?;
                    }
                    return Ok(Reply::Taught { id, label, merged });
                }
                Teaching::Done(Err(why)) => break reason(why).into(),
                Teaching::Rejected => {
                    break "the tick was rejected; try again, or see `tickwell ctl status`".into();
                }
                Teaching::Nothing => break format!("no tick came in {TICK_PATIENCE:?}; check the sensor"),
            }
            verb = if since.elapsed() < TICK_PATIENCE { Verb::Look } else { Verb::Withdraw };
        };
        Err(format!("nothing was learned: {why}").into())
    }

    /// Makes a change and, if there is a store, waits until it is durable.
    pub(super) fn change(&self, stage: Option<&str>, change: &Change, signals: &Signals) -> Answer<Reply> {
        let changed = change.make(stage, &self.learners(), &mut Running(self, signals))?.found_any()?;
        match signals.store.get() {
            Some(store) if change.erases() => {
                _ = store.erase_past().map_err(|error| {
                    format!(
                        "the app has forgotten, but its store may not have: {error}; then use `forget --gone`"
                    )
                })?
            }
            Some(store) => _ = store.checkpoint()?,
            None => {}
        }
        Ok(Reply::Changed(changed))
    }
}

fn reason(why: Unlearned) -> &'static str {
    match why {
        Unlearned::Frozen => "the memory is frozen; use `tickwell memory freeze --off`",
        Unlearned::Full => {
            "the memory is full, and no entry may be evicted; forget some, or raise `capacity`"
        }
        Unlearned::Blank => "the key is all zeros, so it has no cosine with any other; check the sensor",
        Unlearned::NoNumber => "the last label is taken, so a new name can get none; give a number",
        Unlearned::Unasked | Unlearned::Pinned => "the memory did not take it",
    }
}
