//! One board in a rollout: how far it has got, and whether it has been well since.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use serde::Serialize;
use tickwell_control::{Health, Status};
use tickwell_firmware::judge;

use super::operator::{Fleet, Remote, Sighting};
use super::switch::NO_TURN;

pub(super) const ENDED: &str = "its app ended while it was observed";
/// How long an app may take to start, as after a reboot.
const START_PATIENCE: Duration = Duration::from_secs(60);

/// The answers to a roll call, by name.
pub(super) type Seen = BTreeMap<String, Sighting>;

/// What became of a board.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "result", content = "why", rename_all = "snake_case")]
pub enum Fate {
    /// It has all that was sent, and was well afterwards.
    Updated,
    /// It had the update already.
    Current,
    /// It had the update already, and is not well. It is left as it is, since it may have run that for long.
    Unwell(String),
    /// Its turn never came, or it was not ready.
    Waiting(String),
    /// It cannot take what was sent.
    Unfit(String),
    /// It failed, and runs what it ran before.
    Failed(String),
    /// It was taken back to what it ran before.
    Reverted,
    /// It may still run the update, and could not be taken back.
    Stranded(String),
}

impl Fate {
    /// Whether the board has all that was sent, and is well.
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Updated | Self::Current)
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Updated => write!(f, "updated"),
            Self::Current => write!(f, "had it already"),
            Self::Unwell(why) => write!(f, "had it already, and is NOT WELL: {why}"),
            Self::Waiting(why) => write!(f, "not updated: {why}"),
            Self::Unfit(why) => write!(f, "cannot take it: {why}"),
            Self::Failed(why) => write!(f, "failed: {why}"),
            Self::Reverted => write!(f, "rolled back"),
            Self::Stranded(why) => write!(f, "COULD NOT BE ROLLED BACK: {why}"),
        }
    }
}

pub(super) struct Member<'a> {
    pub(super) board: Remote<'a>,
    pub(super) fate: Fate,
    pub(super) tries: usize,
    /// Whether this rollout has, or may have, switched it.
    pub(super) is_switched: bool,
    /// Whether it ran the update before this rollout.
    pub(super) had_it: bool,
    /// How it stood when its observation began.
    baseline: Option<(Sighting, Instant)>,
}

impl<'a> Member<'a> {
    pub(super) fn new(fleet: &'a Fleet, name: &str) -> Self {
        Self {
            board: fleet.board(name),
            fate: Fate::Waiting(NO_TURN.into()),
            tries: 0,
            is_switched: false,
            had_it: false,
            baseline: None,
        }
    }

    /// Whether it has yet to be sent something.
    pub(super) fn is_waiting(&self) -> bool {
        matches!(self.fate, Fate::Waiting(_)) && self.baseline.is_none()
    }

    pub(super) fn unjudged_since(&self) -> Option<Instant> {
        self.baseline.as_ref().filter(|_| matches!(self.fate, Fate::Waiting(_))).map(|(_, since)| *since)
    }

    pub(super) fn is_unjudged(&self) -> bool {
        self.unjudged_since().is_some()
    }

    /// Begins an observation that it has to pass.
    pub(super) fn observe_from(&mut self, sighting: &Sighting, since: Instant) {
        self.fate = Fate::Waiting("the rollout stopped while it was observed".into());
        self.baseline = Some((sighting.clone(), since));
    }

    /// Its answer, if that can be judged.
    pub(super) fn among<'s>(&self, seen: &'s Seen) -> Option<&'s Sighting> {
        seen.get(self.board.name()).filter(|now| !now.report.is_busy && !now.has_namesake)
    }

    /// Judges it, if it is observed or has passed. An error is why it has failed.
    pub(super) fn review(
        &mut self,
        seen: &Seen,
        observe: Duration,
        allow_misses: f64,
        has_documents: bool,
        say: &dyn Fn(&str),
    ) -> Result<(), String> {
        let baseline = self.baseline.as_ref().filter(|_| self.is_unjudged() || self.fate.is_done());
        let Some(((before, since), now)) = baseline.zip(self.among(seen)) else { return Ok(()) };
        let (lasted, is_same_boot) = (since.elapsed(), before.instance() == now.instance());
        let is_starting = is_same_boot && before.report.status.is_none();
        if now.report.firmware.is_some() && before.figures().version != now.figures().version {
            return Err("it runs another app now, as when a second rollout has reached it".into());
        }
        match verdict(before, now, lasted, allow_misses) {
            Some(_) if lasted < observe => {}
            Some(Err(why)) => return Err(why),
            Some(Ok(())) if self.had_it && !has_documents => self.fate = Fate::Current,
            Some(Ok(())) => self.fate = Fate::Updated,
            None if is_starting && now.report.status.is_some() => self.observe_from(now, Instant::now()),
            None if is_starting && lasted < START_PATIENCE => {}
            None if is_starting => return Err("its app does not start".into()),
            None if self.is_unjudged() => return Err(ENDED.into()),
            // A board that has passed may be rebooted, and a plain run ended or started again.
            None if !is_same_boot => {
                say(&format!("{} has started again, and is observed afresh", now.name()));
                self.observe_from(now, Instant::now());
            }
            None if now.report.firmware.is_none() => {}
            None => return Err("its app has ended since it passed".into()),
        }
        Ok(())
    }
}

/// Whether a board has been well from `before` to `now`, unless those are not of the same run.
fn verdict(
    before: &Sighting,
    now: &Sighting,
    lasted: Duration,
    allow_misses: f64,
) -> Option<Result<(), String>> {
    let (old, new): (&Status, &Status) = (before.report.status.as_ref()?, now.report.status.as_ref()?);
    if before.instance() != now.instance() || old.pid != new.pid {
        return None;
    }
    let mut tasks =
        [(&old.health, &new.health)].into_iter().chain(old.tasks.values().zip(new.tasks.values()));
    let timing = tasks.try_for_each(|(old, new)| match since(old, new) {
        // It is slower than the observation, or waits for its sensor.
        Health { ticks: 0, .. } => Ok(()),
        health => judge(&health, lasted, allow_misses).map(drop),
    });
    // What is left to go wrong is its store, or a task that has hung.
    Some(now.figures().trouble.map_or(timing, Err))
}

fn since(old: &Health, new: &Health) -> Health {
    Health {
        ticks: new.ticks.saturating_sub(old.ticks),
        rejected_ticks: new.rejected_ticks.saturating_sub(old.rejected_ticks),
        deadline_misses: new.deadline_misses.saturating_sub(old.deadline_misses),
        overruns: new.overruns.saturating_sub(old.overruns),
        ..Health::default()
    }
}
