//! The control thread's side of teaching, and of `tickwell memory` on a running app.

use std::ops::Range;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use tickwell_bundle::{Port, layer};
use tickwell_control::memory::erase_records;
use tickwell_control::{Answer, Reply};
use tickwell_store::Erasure;
use tickwell_store::memory::{
    self, Change, Edit, EditKind, Edited, Learners, Target, Teaching, only, parse_label,
};
use tickwell_tick::recall::{Learned, Lesson, Unlearned};

use super::link::{Link, TaskLink};
use super::order::{Operation, Order};

/// How long a lesson waits for a tick, and an erasure for the flight record. A client waits longer.
const PATIENCE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(1);

impl Target for &Link<'_> {
    fn edit(&mut self, edit: Edit) -> Result<Edited, String> {
        let (task, operation) = self.route(edit);
        task.order(operation).map(|outcome| outcome.edited).map_err(|error| error.to_string())
    }

    fn fill(&mut self, tensors: &[String], value: f32) -> Result<(), String> {
        let fill = |_, task: &TaskLink<'_>| {
            let ports = task.bundle.state().iter().filter(|port| tensors.contains(&port.name));
            let words: Vec<_> = ports.map(Port::words).collect();
            if words.is_empty() {
                return Ok(());
            }
            task.exchange(Operation::Fill(value), |order| order.state_words = words, |_| ())
        };
        self.each(fill).map_err(|error| error.to_string())
    }
}

fn learners<'a>(app: &Link<'a>) -> Learners<'a> {
    Learners {
        memories: app.bundle.0.app.memories.iter().map(|memory| memory.name.as_str()).collect(),
        layers: layer::names(app.bundle.state().iter().map(|port| port.name())),
    }
}

/// Has the next tick learn its key, and waits until that tick is over and, with a store, durable.
pub(super) fn teach(app: &Link<'_>, label: &str, stage: Option<&str>, pin: bool) -> Answer<Reply> {
    let memory = only(&learners(app).memories, stage, "`recall`")?;
    let kind = EditKind::Teach(Lesson { label: parse_label(label)?, pin });
    let ((task, mut operation), since) = (app.route(Edit { memory, kind }), Instant::now());
    let why = loop {
        match task.order(operation)?.teaching {
            Teaching::Due(..) => std::thread::sleep(POLL),
            Teaching::Done(Ok(Learned { id, label, merged })) => {
                if let Some(store) = app.store {
                    let unsaved = |error| format!("it was learned as entry {id}, but not stored: {error}");
                    store.checkpoint().map_err(unsaved)?;
                }
                return Ok(Reply::Taught { id, label, merged });
            }
            Teaching::Done(Err(why)) => break reason(why).into(),
            Teaching::Rejected => {
                break "the tick was rejected; try again, or see `tickwell ctl status`".into();
            }
            Teaching::Nothing => break format!("no tick came in {PATIENCE:?}; check the sensor"),
        }
        operation = if since.elapsed() < PATIENCE { Operation::Look } else { Operation::Withdraw };
    };
    Err(format!("nothing was learned: {why}").into())
}

/// Makes a change and, if there is a store, waits until it is durable.
pub(super) fn change(mut app: &Link<'_>, stage: Option<&str>, change: &Change) -> Answer<Reply> {
    let store = app.store;
    // What is about to go is needed to find its copies.
    let before = store
        .filter(|_| change.erases())
        .map(|store| store.checkpoint().and_then(|_| memory::read(store.path())));
    let mut changed = change.make(stage, &learners(app), &mut app)?;
    if change.erases() {
        let unfinished = |error| {
            format!("the app has forgotten, but its files may not have: {error}; then use `forget --gone`")
        };
        let before = before.transpose();
        let erasure =
            before.as_ref().ok().and_then(|before| change.erasure(before.as_ref()?, &changed.stages));
        app.each(|_, task| erase_copies(task, erasure.as_ref(), app.is_recorded)).map_err(unfinished)?;
        before.map_err(|error| unfinished(error.into()))?;
        if let Some((store, erasure)) = store.zip(erasure) {
            store.erase_past(erasure).map_err(|error| unfinished(error.into()))?;
            changed.erased_records = erase_records(store.path())?;
        }
    } else if let Some(store) = store {
        store.checkpoint()?;
    }
    Ok(Reply::Changed(changed))
}

/// Takes what has been forgotten out of a task's state and held output, and starts its flight record afresh.
fn erase_copies(task: &TaskLink<'_>, erasure: Option<&Erasure>, is_recorded: bool) -> Answer<()> {
    let find =
        |ports, row: &[f32]| erasure.map(|erasure| erased_words(erasure, ports, row)).unwrap_or_default();
    let find =
        |order: &Order| (find(task.bundle.state(), &order.state), find(task.bundle.outputs(), &order.output));
    let (words, erasures) = (task.exchange(Operation::Copy, |_| {}, find)?, &task.signals.record_erasures);
    let (before, since) = (erasures.load(Acquire), Instant::now());
    task.exchange(Operation::Erase, |order| (order.state_words, order.output_words) = words, |_| ())?;
    while is_recorded && erasures.load(Acquire) == before {
        if since.elapsed() > PATIENCE {
            return Err("the flight record could not be erased".into());
        }
        std::thread::sleep(POLL);
    }
    Ok(())
}

/// The words of `row` that `erasure` changes.
fn erased_words(erasure: &Erasure, ports: &[Port], row: &[f32]) -> Vec<Range<usize>> {
    let mut erased = row.to_vec();
    ports.iter().for_each(|port| erasure.apply(port, &mut erased[port.words()]));
    let changed: Vec<_> = (0..row.len()).filter(|&at| row[at].to_bits() != erased[at].to_bits()).collect();
    changed.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()).collect()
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
