//! Sending an update, documents or both to many boards, in stages.
//!
//! A stage takes boards that are ready now, has each pass its own trial, and then observes them. Only boards that are
//! seen to be well let the next stage be larger, so silence never speeds a rollout up. When it stops, the boards that
//! it switched are taken back. When it is interrupted, those that have passed stay.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tickwell_firmware::serial::{Carrier, NEVER_DISARMED};
use tickwell_firmware::update::{Package, Phase};

use super::member::{ENDED, Fate, Member, Seen};
use super::operator::{Fleet, RETRY, Remote, Sighting, is_away, namesakes};
use super::switch::{INTERRUPTED, MustEnd, NO_TURN, Setback, Switch, revert};

/// A stage after the first has this many boards for each that has passed.
const GROWTH: usize = 4;
/// So many of a board's tries each start the wait afresh, since a slow transfer may itself outlast that.
const FRESH_TRIES: usize = 5;
const NO_SLOTS: &str = "it is a plain `tickwell run`, which has no slot to roll back to; \
                        restart it with the new app, or install it with `tickwell image service --fleet`";

/// Imports documents into a board's filesystem.
pub type Documents<'a> = &'a (dyn Fn(&mut Remote<'_>) -> io::Result<()> + Sync);

/// What is to be sent, and how carefully. The flags of `fleet update` have the same names.
#[allow(missing_docs, reason = "the manual has them")]
pub struct Rollout<'a> {
    pub fleet: &'a Fleet,
    pub boards: &'a [String],
    pub update: Option<&'a Package>,
    pub documents: Option<Documents<'a>>,
    pub first: usize,
    pub at_once: usize,
    pub observe: Duration,
    pub wait: Duration,
    pub allow_failures: usize,
    pub allow_misses: f64,
    /// Once it is raised, no board is sent anything more, and those that have not passed are taken back.
    pub is_interrupted: &'a AtomicBool,
    /// Takes a line of progress.
    pub say: &'a (dyn Fn(&str) + Sync),
}

/// Does `work` for each item, on so many threads.
fn each<T: Send>(items: Vec<T>, at_once: usize, work: impl Fn(T) + Sync) {
    let (threads, items) = (at_once.min(items.len()), Mutex::new(items.into_iter()));
    let next = || items.lock().ok()?.next();
    thread::scope(|scope| {
        (0..threads).for_each(|_| _ = scope.spawn(|| std::iter::from_fn(next).for_each(&work)))
    });
}

fn by_name(fleet: &Fleet, patterns: &[String]) -> io::Result<Seen> {
    Ok(fleet.roll_call(patterns)?.boards.into_iter().map(|seen| (seen.name().into(), seen)).collect())
}

impl<'a> Rollout<'a> {
    /// Takes these boards as far as it can. It says whether it had to stop, and what became of each.
    pub fn run(&self, names: &[String]) -> io::Result<(bool, BTreeMap<String, Fate>)> {
        let mut members: Vec<_> = names.iter().map(|name| Member::new(self.fleet, name)).collect();
        let (failures, is_stopped) = (AtomicUsize::new(0), AtomicBool::new(false));
        let fail = |member: &mut Member<'_>, why: String| {
            (self.say)(&format!("{}: {why}", member.board.name()));
            member.fate = if member.had_it { Fate::Unwell(why) } else { Fate::Failed(why) };
            is_stopped.fetch_or(failures.fetch_add(1, Relaxed) >= self.allow_failures, Relaxed);
        };
        let mut progress_at = Instant::now();
        let must_end = || is_stopped.load(Relaxed) || self.is_interrupted.load(Relaxed);
        while !must_end() {
            let seen = by_name(self.fleet, self.boards)?;
            self.review(&mut members, &seen, &fail);
            self.adopt(&mut members, &seen);
            let is_observing = members.iter().any(Member::is_unjudged);
            if must_end() || !(is_observing || members.iter().any(Member::is_waiting)) {
                break;
            }
            let stage = if is_observing { Vec::new() } else { self.next_stage(&mut members, &seen) };
            let is_fresh = stage.iter().any(|member| member.tries < FRESH_TRIES);
            each(stage, self.at_once, |member| match self.send(member, &must_end) {
                Ok(()) => {}
                Err(Setback::Waiting(why)) => self.keep_waiting(member, why),
                Err(Setback::Failed(why)) => fail(member, why),
            });
            let unjudged = members.iter().filter(|member| member.is_unjudged()).count();
            if unjudged > 0 && !must_end() {
                (self.say)(&format!("observing {unjudged} for {:?}", self.observe));
                self.observe(&mut members, &fail, &must_end)?;
                let done = members.iter().filter(|member| member.fate.is_done()).count();
                (self.say)(&format!("{done} of {} have passed", members.len()));
                progress_at = Instant::now();
                continue;
            }
            if is_fresh {
                progress_at = Instant::now();
            } else if progress_at.elapsed() > self.wait {
                break;
            }
            if members.iter().any(Member::is_waiting) {
                thread::sleep(RETRY);
            }
        }
        let (is_stopped, is_interrupted) = (is_stopped.into_inner(), self.is_interrupted.load(Relaxed));
        if let Some(update) = self.update {
            let is_due = |member: &&mut Member<'_>| {
                let is_unproven = is_interrupted && member.fate != Fate::Updated;
                member.is_switched && (is_stopped || is_unproven || matches!(member.fate, Fate::Failed(_)))
            };
            let due = members.iter_mut().filter(is_due).collect();
            revert_all(due, &update.id(), self.at_once, self.wait, self.say);
        }
        Ok((
            is_stopped,
            members.into_iter().map(|member| (member.board.name().into(), member.fate)).collect(),
        ))
    }

    fn pause(&self, time: Duration) {
        let start = Instant::now();
        while !self.is_interrupted.load(Relaxed) && start.elapsed() < time {
            thread::sleep(time.saturating_sub(start.elapsed()).min(RETRY));
        }
    }

    /// Begins to observe the boards that have the update already. The rollout that sent it may have been killed
    /// before it could judge them.
    fn adopt(&self, members: &mut [Member<'_>], seen: &Seen) {
        for member in members.iter_mut().filter(|member| member.is_waiting() && !member.is_switched) {
            if let Some(now) =
                member.among(seen).filter(|&now| self.obstacle(Some(now)) == Some(Fate::Current))
            {
                member.had_it = true;
                member.observe_from(now, Instant::now());
            }
        }
    }

    fn keep_waiting(&self, member: &mut Member<'_>, why: String) {
        if member.fate != Fate::Waiting(why.clone()) && ![NO_TURN, INTERRUPTED].contains(&&*why) {
            (self.say)(&format!("{} has to wait: {why}", member.board.name()));
        }
        member.fate = Fate::Waiting(why);
    }

    /// Sorts out the boards that wait, and gives as many of those that are ready as may go now.
    fn next_stage<'m>(&self, members: &'m mut [Member<'a>], seen: &Seen) -> Vec<&'m mut Member<'a>> {
        let passed = members.iter().filter(|member| member.fate == Fate::Updated).count();
        let unobserved = members.iter().filter(|member| member.is_switched && member.is_waiting()).count();
        let mut ready = Vec::new();
        for member in members.iter_mut().filter(|member| member.is_waiting()) {
            match self.obstacle(seen.get(member.board.name())) {
                Some(Fate::Waiting(why)) => self.keep_waiting(member, why),
                // It was switched in an earlier try, which was cut short, and has not been observed.
                Some(Fate::Current) if member.is_switched => ready.push(member),
                Some(fate) => member.fate = fate,
                None => ready.push(member),
            }
        }
        // Boards that were switched and then fell silent keep their places.
        let size = if passed < self.first { self.first - passed } else { GROWTH * passed };
        let returned = ready.iter().filter(|member| member.is_switched).count();
        ready.sort_by_key(|member| (!member.is_switched, member.tries));
        ready.truncate(returned + size.saturating_sub(unobserved));
        if ready.iter().any(|member| member.tries == 0) {
            (self.say)(&format!("sending to {}, after {passed} that have passed", ready.len()));
        }
        ready
    }

    /// Why a board is not to be sent anything now.
    fn obstacle(&self, seen: Option<&Sighting>) -> Option<Fate> {
        let wait = |why: &str| Some(Fate::Waiting(why.into()));
        let Some(Sighting { report, has_namesake, .. }) = seen else { return wait("it does not answer") };
        match (self.update, &report.firmware) {
            _ if *has_namesake => Some(Fate::Unfit(namesakes().to_string())),
            _ if report.is_busy => wait("it is busy"),
            (None, _) if report.status.is_none() => wait("no app runs on it"),
            (None, _) => None,
            (_, None) => Some(Fate::Unfit(NO_SLOTS.into())),
            (_, Some(firmware)) if firmware.overview.phase != Phase::Settled => wait("an update is on trial"),
            (Some(update), Some(firmware)) if firmware.overview.running() == Some(&update.id()) => {
                self.documents.is_none().then_some(Fate::Current)
            }
            (Some(update), Some(firmware)) => {
                let (len, status) = (update.as_bytes().len() as u64, report.status.as_ref());
                match status.filter(|_| firmware.drives_actuators).map(|status| &status.mode) {
                    _ if firmware.overview.slot_bytes.is_some_and(|room| room < len) => Some(Fate::Unfit(
                        "its slots are too small; flash an image with a larger --slot-size".into(),
                    )),
                    Some(None) => Some(Fate::Unfit(NEVER_DISARMED.into())),
                    Some(Some(mode)) if mode.mode.is_armed() => wait("it is armed"),
                    _ => None,
                }
            }
        }
    }

    /// Takes one board as far as its observation.
    fn send(&self, member: &mut Member<'_>, must_end: MustEnd<'_>) -> Result<(), Setback> {
        let Member { board, is_switched, had_it, tries, .. } = member;
        if must_end() {
            return Err(Setback::Waiting(NO_TURN.into()));
        }
        *tries += 1;
        let mut seen = board.sight()?;
        *had_it =
            !*is_switched && self.update.is_some_and(|update| seen.figures().version == Some(update.id()));
        if self.documents.is_some() {
            board.converse(Some("documents"));
            match board.check_filesystem() {
                Err(error) if !is_away(&error) => {
                    member.fate = Fate::Unfit(error.to_string());
                    return Ok(());
                }
                checked => checked?,
            }
        }
        if let Some(update) = self.update.filter(|update| seen.figures().version != Some(update.id())) {
            Switch { update, wait: self.wait, must_end, is_interrupted: self.is_interrupted, say: self.say }
                .carry_out(board, is_switched)?;
            seen = board.sight()?;
        }
        if seen.report.is_busy {
            return Err(Setback::Waiting("it is busy".into()));
        }
        if seen.report.status.is_none() {
            return Err(Setback::Failed(ENDED.into()));
        }
        let since = Instant::now();
        if let Some(import) = self.documents {
            board.converse(None);
            let imported = import(board);
            if self.is_interrupted.load(Relaxed) {
                return Err(Setback::Waiting(INTERRUPTED.into()));
            }
            imported?;
        }
        _ = board.hang_up();
        member.observe_from(&seen, since);
        Ok(())
    }

    /// Waits until the boards of this stage are judged.
    fn observe(
        &self,
        members: &mut [Member<'_>],
        fail: &dyn Fn(&mut Member<'_>, String),
        must_end: MustEnd<'_>,
    ) -> io::Result<()> {
        self.pause(self.observe);
        let start = Instant::now();
        while !must_end() {
            let seen = by_name(self.fleet, self.boards)?;
            self.review(members, &seen, fail);
            let is_lost = |it: &Member<'_>| {
                let due = it.unjudged_since().map(|since| (since + self.observe).max(start));
                it.among(&seen).is_none() && due.is_some_and(|due| due.elapsed() > self.wait)
            };
            for member in members.iter_mut().filter(|it| is_lost(it)) {
                fail(member, "it has stopped answering".into());
            }
            if !members.iter().any(Member::is_unjudged) {
                break;
            }
            thread::sleep(RETRY);
        }
        Ok(())
    }

    /// Judges each board that has had its turn, and answers.
    fn review(&self, members: &mut [Member<'_>], seen: &Seen, fail: &dyn Fn(&mut Member<'_>, String)) {
        for member in members {
            if let Err(why) =
                member.review(seen, self.observe, self.allow_misses, self.documents.is_some(), self.say)
            {
                fail(member, why);
            }
        }
    }
}

/// Tries each board in turn, so that those that are away or armed hold up no other.
fn revert_all(
    mut due: Vec<&mut Member<'_>>,
    id: &str,
    at_once: usize,
    wait: Duration,
    say: &(dyn Fn(&str) + Sync),
) {
    if !due.is_empty() {
        say(&format!("taking {} back from {id}", due.len()));
    }
    let start = Instant::now();
    while !due.is_empty() {
        let ((later, left), is_last) = (mpsc::channel(), start.elapsed() > wait);
        each(due, at_once, |member| match revert(&mut member.board, id) {
            Ok(()) if matches!(member.fate, Fate::Failed(_)) => {}
            Ok(()) => member.fate = Fate::Reverted,
            Err(Setback::Waiting(_)) if !is_last => _ = later.send(member),
            Err(Setback::Waiting(why) | Setback::Failed(why)) => member.fate = Fate::Stranded(why),
        });
        due = left.try_iter().collect();
        thread::sleep(if due.is_empty() { Duration::ZERO } else { RETRY });
    }
}

/// Returns these boards to the app and the state that they had before the update `id`.
pub fn take_back(
    fleet: &Fleet,
    names: &[String],
    id: &str,
    (at_once, wait): (usize, Duration),
    say: &(dyn Fn(&str) + Sync),
) -> BTreeMap<String, Fate> {
    let mut members: Vec<_> = names.iter().map(|name| Member::new(fleet, name)).collect();
    revert_all(members.iter_mut().collect(), id, at_once, wait, say);
    members.into_iter().map(|member| (member.board.name().into(), member.fate)).collect()
}
