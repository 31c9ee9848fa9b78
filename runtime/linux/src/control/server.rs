//! The control threads. One takes connections and answers what needs only the tick thread. The other answers
//! what needs the disk, so that a stalled disk delays no reset.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{self, Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::look::{Look, tensors};
use super::order::{Order, Sight, Verb};
use super::socket::{Listener, socket_for};
use super::{Outcome, REQUEST_BYTES, Reply, Request, Snapshot, Status, StepTimes, receive, send};
use crate::engine::describe;
use crate::run::Signals;
use crate::run::queue::{End, queue};
use crate::store::Client;
use crate::sys::memory::touched_floats;
use crate::sys::{clock, patiently};
use crate::trace::Event;
use crate::{Bundle, Error, ErrorKind, saving};

/// How often the thread looks for the end of the run.
const ACCEPT_PATIENCE: Duration = Duration::from_millis(20);
/// How long a client may stay silent, or leave its answer unread.
const CLIENT_PATIENCE: Duration = Duration::from_secs(1);
const ANSWER_POLL_NS: u64 = 200_000;
/// How many commands may wait for their turn at the disk, and for how long. That is well within a client's wait.
const QUEUED_ERRANDS: usize = 16;
const QUEUE_PATIENCE: Duration = Duration::from_secs(10);
const STACK_BYTES: usize = 256 << 10;

const ENDED: &str = "the run has ended";
const BUSY: &str =
    "the command was dropped, because earlier ones are still waiting for the disk; try again later";

pub(super) type Answer<T> = Result<T, Box<dyn std::error::Error>>;

/// A command that needs the disk.
struct Errand {
    stream: UnixStream,
    request: Request,
    since: Instant,
}

pub(crate) struct Server {
    listener: Listener,
    pub(super) bundle: Bundle,
    store: Option<PathBuf>,
    orders: Mutex<End<Order>>,
}

impl Server {
    /// Opens the socket of a run with `store`, and gives the tick thread's end of the orders too.
    pub(crate) fn bind(
        path: &Path,
        bundle: &Bundle,
        store: Option<&Path>,
    ) -> Result<(Self, End<Order>), Error> {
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
        let listener = patiently(|| Listener::bind(path)).map_err(refused)?;
        let (orders, taken) = queue(1, || Order {
            state: touched_floats(bundle.state_len()),
            output: touched_floats(bundle.output_len()),
            ..Order::default()
        });
        // JSON has no place for a name that is not UTF-8.
        let store =
            store.and_then(|store| path::absolute(store).ok()).filter(|store| store.to_str().is_some());
        Ok((Self { listener, bundle: bundle.clone(), store, orders: Mutex::new(orders) }, taken))
    }

    /// Answers commands until the ticks end.
    pub(crate) fn serve(self, signals: &Signals) {
        thread::scope(|scope| {
            let (errands, waiting) = mpsc::sync_channel(QUEUED_ERRANDS);
            // If this thread cannot start, the queue is cut off, and `converse` answers everything itself.
            let helper = thread::Builder::new().name("control-disk".into()).stack_size(STACK_BYTES);
            let _ = helper.spawn_scoped(scope, || self.run_errands(waiting, signals));
            while !signals.ticks_done.is_raised() {
                if let Some(stream) = self.listener.accept(ACCEPT_PATIENCE) {
                    // A client that has gone is no concern of the run.
                    let _ = self.converse(stream, &errands, signals);
                }
            }
        });
    }

    fn run_errands(&self, waiting: Receiver<Errand>, signals: &Signals) {
        for Errand { stream, request, since } in waiting {
            let answer = match request {
                _ if signals.ticks_done.is_raised() => Err(ENDED.into()),
                _ if since.elapsed() > QUEUE_PATIENCE => Err(BUSY.into()),
                request => self.answer(request, signals),
            };
            let _ = reply(&stream, answer);
        }
    }

    fn converse(
        &self,
        stream: UnixStream,
        errands: &SyncSender<Errand>,
        signals: &Signals,
    ) -> io::Result<()> {
        stream.set_read_timeout(Some(CLIENT_PATIENCE))?;
        stream.set_write_timeout(Some(CLIENT_PATIENCE))?;
        let request: Request = match receive(&stream, REQUEST_BYTES) {
            Ok(request) => request,
            Err(error) => return reply(&stream, Err(format!("not a command: {error}").into())),
        };
        if !request.needs_disk() {
            return reply(&stream, self.answer(request, signals));
        }
        match errands.try_send(Errand { stream, request, since: Instant::now() }) {
            Ok(()) => Ok(()),
            Err(TrySendError::Full(errand)) => reply(&errand.stream, Err(BUSY.into())),
            Err(TrySendError::Disconnected(errand)) => {
                reply(&errand.stream, self.answer(errand.request, signals))
            }
        }
    }

    /// Serves a request, and tells the trace of any that does more than look.
    fn answer(&self, request: Request, signals: &Signals) -> Answer<Reply> {
        let trace = signals.trace.get().filter(|_| !matches!(request, Request::Status | Request::Look));
        let Some(trace) = trace else { return self.perform(request, signals) };
        let name = serde_json::to_value(&request)?["command"].as_str().unwrap_or_default().into();
        let at_ns = clock::now_ns();
        let answer = self.perform(request, signals);
        trace.report(Event::Command { at_ns, duration_ns: clock::now_ns() - at_ns, name });
        answer
    }

    fn perform(&self, request: Request, signals: &Signals) -> Answer<Reply> {
        let tick = match request {
            Request::Status => {
                return Ok(Reply::Status(Box::new(
                    self.status(self.order(Verb::Look, None, signals)?, signals),
                )));
            }
            Request::Look => return self.look(signals),
            Request::Teach { label, stage, pin } => {
                return self.teach(&label, stage.as_deref(), pin, signals);
            }
            Request::Memory { stage, change } => return self.change(stage.as_deref(), &change, signals),
            Request::Checkpoint => store(signals)?.checkpoint()?,
            Request::Rewind { ticks } => match self.order(Verb::Rewind(ticks), None, signals)? {
                Sight { changed: true, tick, .. } => tick,
                Sight { depth, .. } => Err(format!(
                    "cannot rewind {ticks} ticks: the ring holds {depth} now; `ring` under [tick] sets its size"
                ))?,
            },
            Request::Reset => self.order(Verb::Reset, None, signals)?.tick,
            Request::SaveSnapshot { name } => store(signals)?.save_snapshot(&name)?,
            Request::LoadSnapshot { name } => {
                let cut = store(signals)?.load_snapshot(&name)?;
                if let Some(stray) = saving::out_of_range(&self.bundle, &cut.state) {
                    Err(format!(
                        "cannot load the snapshot `{name}`: {stray}; widen that range, or mend the snapshot \
                         with `tickwell state export` and `import`"
                    ))?;
                }
                self.order(Verb::Load, Some(&cut.state), signals)?.tick
            }
            Request::ListSnapshots => {
                let found = store(signals)?.snapshots()?.into_iter();
                let snapshots =
                    found.map(|one| Snapshot { name: one.name, tick: one.tick, saved_at: one.saved_at });
                return Ok(Reply::Snapshots { snapshots: snapshots.collect() });
            }
            Request::DeleteSnapshot { name } => {
                store(signals)?.delete_snapshot(&name)?;
                return Ok(Reply::Deleted { deleted: name });
            }
        };
        Ok(Reply::Done { tick })
    }

    /// Has the tick thread carry out an order, and waits for what it saw.
    pub(super) fn order(&self, verb: Verb, state: Option<&[f32]>, signals: &Signals) -> Answer<Sight> {
        self.carry_out(verb, state, signals, |order| order.sight)
    }

    fn carry_out<T>(
        &self,
        verb: Verb,
        state: Option<&[f32]>,
        signals: &Signals,
        read: impl Fn(&Order) -> T,
    ) -> Answer<T> {
        let mut orders = self.orders.lock().unwrap_or_else(PoisonError::into_inner);
        let fill = |order: &mut Order| {
            order.verb = verb;
            state.inspect(|state| order.state.copy_from_slice(state));
        };
        orders.pass(fill).ok_or(ENDED)?;
        loop {
            let done = signals.ticks_done.is_raised();
            match orders.peek() {
                Some(order) => return Ok(read(order)),
                None if done => return Err(ENDED.into()),
                None => clock::nap(ANSWER_POLL_NS),
            }
        }
    }

    fn look(&self, signals: &Signals) -> Answer<Reply> {
        let read = |order: &Order| Look {
            status: self.status(order.sight, signals),
            store: self.store.clone(),
            outputs: tensors(self.bundle.outputs(), &order.output),
            state: tensors(self.bundle.state(), &order.state),
        };
        Ok(Reply::Look(Box::new(self.carry_out(Verb::Copy, None, signals, read)?)))
    }

    fn status(&self, sight: Sight, signals: &Signals) -> Status {
        let Sight { tick, depth, streak, max_step_ns, counts, .. } = sight;
        let word = |(tick, rejection)| format!("tick {tick}: {}", describe(&self.bundle, &rejection));
        Status {
            app: self.bundle.name().to_owned(),
            model_id: self.bundle.0.app.model_id.to_string(),
            pid: std::process::id(),
            tick,
            ticks: counts.ticks,
            rejected_ticks: counts.rejected_ticks,
            faults_in_a_row: streak,
            last_fault: counts.last_rejection.map(word),
            deadline_misses: counts.deadline_misses,
            overruns: counts.overruns,
            step_ns: StepTimes { max: max_step_ns },
            rewindable_ticks: depth,
            store: signals.store.get().map(Client::report),
            trace: signals.trace.get().and_then(|trace| trace.path().to_str()).map(String::from),
        }
    }
}

fn store(signals: &Signals) -> Answer<&Client> {
    Ok(signals.store.get().ok_or("the app has no store; start it with --store PATH")?)
}

fn reply(stream: &UnixStream, answer: Answer<Reply>) -> io::Result<()> {
    send(stream, &answer.map_or_else(|error| Outcome::Failed { error: error.to_string() }, Outcome::Worked))
}
