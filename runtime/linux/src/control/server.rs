//! The control socket of a run, and what each command does.

use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex};

use tickwell_bundle::Port;
use tickwell_control::{
    Answer, Health, Listener, Look, Match, Reply, Request, Status, StepTimes, Values, serve, socket_for,
};
use tickwell_disk::retry_while_busy;
use tickwell_log::trace::Event;
use tickwell_store::Client;
use tickwell_tick::ModeRequest;

use super::learning::{change, teach};
use super::link::{Link, TaskLink, unless_hung};
use super::order::{Operation, Order, Outcome};
use crate::bundle::Bundle;
use crate::engine::describe;
use crate::error::{Error, ErrorKind};
use crate::handle::Signals;
use crate::modes::{ARMED, ModeLink};
use crate::options::Options;
use crate::queue::{End, queue};
use crate::saving;
use crate::sys::clock;
use crate::sys::memory::touched_floats;
use crate::trace::Reporter;

/// The most values that a look gives of one tensor, and of all outputs or all state.
const TENSOR_VALUES: usize = 1 << 16;
const ROW_VALUES: usize = 1 << 20;

pub(crate) struct Server {
    listener: Listener,
    bundle: Bundle,
    store: Option<PathBuf>,
    /// For each task.
    orders: Vec<End<Order>>,
    is_recorded: bool,
}

impl Server {
    /// Opens the socket of a run, and gives each tick thread's end of the orders too.
    pub(crate) fn bind(
        path: &Path,
        bundle: &Bundle,
        options: &Options,
    ) -> Result<(Self, Vec<End<Order>>), Error> {
        let store = options.store.as_deref();
        let refused = |error: io::Error| {
            let is_its_socket = |store: &&Path| socket_for(store).is_ok_and(|socket| socket == path);
            if let Some(store) =
                store.filter(|_| error.kind() == io::ErrorKind::ResourceBusy).filter(is_its_socket)
            {
                let message = "the store is in use by another run; stop that, or use another path";
                return Error::at(ErrorKind::Store, store, message);
            }
            let message =
                format!("cannot open the control socket: {error}; choose another path with --control");
            Error::at(ErrorKind::Control, path, message)
        };
        let listener = retry_while_busy(|| Listener::bind(path)).map_err(refused)?;
        let order = |task: &Bundle| Order {
            state: touched_floats(task.state_len()),
            output: touched_floats(task.output_len()),
            ..Order::default()
        };
        let (orders, taken) = bundle.tasks().iter().map(|task| queue(1, || order(task))).unzip();
        // JSON has no place for a name that is not UTF-8.
        let store =
            store.and_then(|store| path::absolute(store).ok()).filter(|store| store.to_str().is_some());
        Ok((
            Self { listener, bundle: bundle.clone(), store, orders, is_recorded: options.record.is_some() },
            taken,
        ))
    }

    /// Answers commands until the ticks end. There are `signals` for each task.
    pub(crate) fn serve(self, signals: &[Arc<Signals>], trace: Option<Reporter>) {
        let Self { listener, bundle, store, orders, is_recorded } = self;
        let tasks = bundle.tasks().iter().zip(signals).zip(orders);
        let tasks = tasks.enumerate().map(|(index, ((own, signals), orders))| {
            let name = (index > 0).then(|| bundle.app().task_name(index));
            TaskLink { name, bundle: own, signals, orders: Mutex::new(orders) }
        });
        let signals = &signals[0];
        let app =
            Link { bundle: &bundle, tasks: tasks.collect(), store: signals.store.get(), is_recorded, trace };
        let answer = |request| match request {
            Request::Look => look(&app, store.clone()),
            Request::Status | Request::SaveMode { .. } => perform(&app, request),
            request => perform_traced(&app, request),
        };
        serve(&listener, || signals.ticks_done.is_raised(), answer);
    }
}

fn perform_traced(app: &Link<'_>, request: Request) -> Answer<Reply> {
    let name = serde_json::to_value(&request)?["command"].as_str().unwrap_or_default().into();
    let (at_ns, answer) = (clock::now_ns(), perform(app, request));
    if let Some(trace) = &app.trace {
        trace.report(Event::Command { at_ns, duration_ns: clock::now_ns() - at_ns, name });
    }
    answer
}

fn perform(app: &Link<'_>, request: Request) -> Answer<Reply> {
    let store = || app.store.ok_or("the app has no store; start it with --store PATH");
    let main = app.tasks[0].signals;
    let is_armed =
        || main.modes.get().and_then(ModeLink::report).is_some_and(|report| report.mode.is_armed());
    let tick = match request {
        Request::Rewind { .. } | Request::Reset { .. } | Request::LoadSnapshot { .. } if is_armed() => {
            Err(ARMED)?
        }
        Request::Arm => main.request(ModeRequest::Arm)?,
        Request::Disarm => main.request(ModeRequest::Disarm)?,
        Request::Stop => main.request(ModeRequest::Stop)?,
        Request::Clear => main.request(ModeRequest::Clear)?,
        Request::Hold => main.request(ModeRequest::Hold)?,
        Request::Release => main.request(ModeRequest::Release)?,
        Request::Status | Request::Look => {
            return Ok(Reply::Status(Box::new(status(app)?)));
        }
        Request::Teach { label, stage, pin } => return teach(app, &label, stage.as_deref(), pin),
        Request::Memory { stage, change: wanted } => return change(app, stage.as_deref(), &wanted),
        Request::SaveMode { tick } => app.store.map(Client::checkpoint).transpose().map(|_| tick)?,
        Request::Checkpoint => store()?.checkpoint()?,
        Request::Rewind { ticks } => match app.tasks[0].order(Operation::Rewind(ticks))? {
            Outcome { changed: true, tick, .. } => tick,
            Outcome { depth, .. } => Err(format!(
                "cannot rewind {ticks} ticks: the ring holds {depth} now; `ring` under [tick] sets its size"
            ))?,
        },
        Request::Reset { force } => {
            // It may be armed while this waits for a slow task.
            let reset = |_, task: &TaskLink<'_>| {
                if is_armed() { Err(ARMED.into()) } else { task.order(Operation::Reset { force }) }
            };
            app.each(reset)?.tick
        }
        Request::SaveSnapshot { name } => store()?.save_snapshot(&name)?,
        Request::LoadSnapshot { name } => {
            let state = saving::snapshot(app.bundle, store()?, &name)?;
            app.each(|index, task| {
                let own = &state[app.bundle.app().bases(index).state..][..task.bundle.state_len()];
                task.exchange(
                    Operation::Load,
                    |order| order.state.copy_from_slice(own),
                    |order| order.outcome.tick,
                )
            })?
        }
        Request::ListSnapshots => return Ok(Reply::Snapshots { snapshots: store()?.snapshots()? }),
        Request::DeleteSnapshot { name } => {
            store()?.delete_snapshot(&name)?;
            return Ok(Reply::Deleted { deleted: name });
        }
    };
    Ok(Reply::Done { tick })
}

fn look(app: &Link<'_>, store: Option<PathBuf>) -> Answer<Reply> {
    let (mut outcomes, mut outputs, mut state) = (Vec::new(), Vec::new(), vec![0.0; app.bundle.state_len()]);
    let mut known = app.bundle.state().to_vec();
    for (index, task) in app.tasks.iter().enumerate() {
        let start = app.bundle.app().bases(index).state;
        let words = start..start + task.bundle.state_len();
        let read = |order: &Order| (order.outcome, order.output.clone(), order.state.clone());
        let copy = unless_hung(task.exchange(Operation::Copy, |_| {}, read))?;
        outcomes.push(copy.as_ref().map(|copy| copy.0));
        match copy {
            Some((_, output, own)) => {
                state[words].copy_from_slice(&own);
                outputs.push(output);
            }
            None => known.retain(|port| !words.contains(&port.offset)),
        }
    }
    let (outputs, state) = (tensors(app.bundle.outputs(), &outputs[0]), tensors(&known, &state));
    Ok(Reply::Look(Box::new(Look { status: joined(app, &outcomes), store, outputs, state })))
}

fn tensors(ports: &[Port], row: &[f32]) -> Vec<Values> {
    let mut left = ROW_VALUES;
    let tensor = |port: &Port| {
        let given = port.span().values(row).take(TENSOR_VALUES.min(left));
        left -= given.len();
        Values::new(port, given)
    };
    ports.iter().map(tensor).collect()
}

fn status(app: &Link<'_>) -> Answer<Status> {
    let outcomes = app.tasks.iter().map(|task| unless_hung(task.order(Operation::Look)));
    Ok(joined(app, &outcomes.collect::<Answer<Vec<_>>>()?))
}

/// How a run stands, from what each of its tasks saw, unless it has hung.
fn joined(app: &Link<'_>, outcomes: &[Option<Outcome>]) -> Status {
    let (own, all) = (app.bundle.app(), app.tasks.iter().zip(outcomes));
    let tasks = all.clone().filter_map(|(task, outcome)| Some((task, outcome.as_ref()?)));
    let main = outcomes[0].as_ref().expect("the main task is always waited for");
    let recognised =
        tasks.clone().flat_map(|(task, outcome)| task.bundle.app().memories.iter().zip(outcome.recognised));
    let entries = recognised.filter_map(|(memory, entry)| {
        Some(Match { stage: memory.name.clone(), id: entry?.id, label: entry?.label.try_into().ok() })
    });
    let others = tasks.filter_map(|(task, outcome)| Some((task.name?.into(), health(task.bundle, outcome))));
    Status {
        app: own.name.clone(),
        model_id: own.model_id.to_string(),
        pid: std::process::id(),
        health: health(app.tasks[0].bundle, main),
        tasks: others.collect(),
        mode: app.tasks[0].signals.modes.get().and_then(ModeLink::report),
        hung_tasks: all
            .filter(|(_, outcome)| outcome.is_none())
            .filter_map(|(task, _)| Some(task.name?.into()))
            .collect(),
        recognised: entries.collect(),
        store: app.store.map(Client::report),
        trace: app.trace.as_ref().and_then(|trace| trace.path().to_str()).map(String::from),
    }
}

fn health(task: &Bundle, &Outcome { tick, depth, streak, max_step_ns, counts, .. }: &Outcome) -> Health {
    let word = |(tick, rejection)| format!("tick {tick}: {}", describe(task, &rejection));
    Health {
        tick,
        ticks: counts.ticks,
        rejected_ticks: counts.rejected_ticks,
        faults_in_a_row: streak,
        last_fault: counts.last_rejection.map(word),
        deadline_misses: counts.deadline_misses,
        overruns: counts.overruns,
        step_ns: StepTimes { max: max_step_ns },
        latency_ns: Some(counts.latency_ns),
        rewindable_ticks: depth,
    }
}
