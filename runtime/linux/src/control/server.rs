//! The control thread. It serves one connection at a time.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use super::order::{Order, Sight, Verb};
use super::socket::Listener;
use super::{Outcome, Reply, Request, Snapshot, Status, receive, send};
use crate::engine::describe;
use crate::run::Signals;
use crate::run::queue::{End, queue};
use crate::store::Client;
use crate::sys::clock;
use crate::sys::memory::touched_floats;
use crate::{Bundle, Error, ErrorKind};

/// How often the thread looks for the end of the run.
const ACCEPT_PATIENCE: Duration = Duration::from_millis(20);
/// How long a client may stay silent, or leave its answer unread.
const CLIENT_PATIENCE: Duration = Duration::from_secs(1);
const ANSWER_POLL_NS: u64 = 200_000;

type Answer<T> = Result<T, Box<dyn std::error::Error>>;

pub(crate) struct Server {
    listener: Listener,
    bundle: Bundle,
    store: Option<Client>,
    orders: End<Order>,
}

impl Server {
    /// Opens the socket, and gives the tick thread's end of the orders too.
    pub(crate) fn bind(
        path: &Path,
        bundle: &Bundle,
        store: Option<Client>,
    ) -> Result<(Self, End<Order>), Error> {
        let refused =
            |error| format!("cannot open the control socket: {error}; choose another path with --control");
        let listener =
            Listener::bind(path).map_err(|error| Error::at(ErrorKind::Control, path, refused(error)))?;
        let (orders, taken) =
            queue(1, || Order { state: touched_floats(bundle.state_len()), ..Order::default() });
        Ok((Self { listener, bundle: bundle.clone(), store, orders }, taken))
    }

    /// Answers commands until the ticks end.
    pub(crate) fn serve(mut self, signals: &Signals) {
        while !signals.ticks_done.is_raised() {
            if let Some(stream) = self.listener.accept(ACCEPT_PATIENCE) {
                // A client that has gone is no concern of the run.
                let _ = self.converse(&stream, signals);
            }
        }
    }

    fn converse(&mut self, stream: &UnixStream, signals: &Signals) -> std::io::Result<()> {
        stream.set_read_timeout(Some(CLIENT_PATIENCE))?;
        stream.set_write_timeout(Some(CLIENT_PATIENCE))?;
        let request = receive(stream).map_err(|error| format!("not a command: {error}").into());
        let reply = request.and_then(|request| self.answer(request, signals));
        send(
            stream,
            &reply.map_or_else(|error| Outcome::Failed { error: error.to_string() }, Outcome::Worked),
        )
    }

    fn answer(&mut self, request: Request, signals: &Signals) -> Answer<Reply> {
        let tick = match request {
            Request::Status => return self.status(signals),
            Request::Checkpoint => self.store()?.checkpoint()?,
            Request::Rewind { ticks } => match self.order(Verb::Rewind(ticks), None, signals)? {
                Sight { changed: true, tick, .. } => tick,
                Sight { depth, .. } => Err(format!(
                    "cannot rewind {ticks} ticks: the ring holds {depth} now; `ring` under [tick] sets its size"
                ))?,
            },
            Request::Reset => self.order(Verb::Reset, None, signals)?.tick,
            Request::SaveSnapshot { name } => self.store()?.save_snapshot(&name)?,
            Request::LoadSnapshot { name } => {
                let cut = self.store()?.load_snapshot(&name)?;
                self.order(Verb::Load, Some(&cut.state), signals)?.tick
            }
            Request::ListSnapshots => {
                let found = self.store()?.snapshots()?.into_iter();
                let snapshots =
                    found.map(|one| Snapshot { name: one.name, tick: one.tick, saved_at: one.saved_at });
                return Ok(Reply::Snapshots { snapshots: snapshots.collect() });
            }
            Request::DeleteSnapshot { name } => {
                self.store()?.delete_snapshot(&name)?;
                return Ok(Reply::Deleted { deleted: name });
            }
        };
        Ok(Reply::Done { tick })
    }

    fn store(&self) -> Answer<&Client> {
        Ok(self.store.as_ref().ok_or("the app has no store; start it with --store PATH")?)
    }

    /// Has the tick thread carry out an order, and waits for what it saw.
    fn order(&mut self, verb: Verb, state: Option<&[f32]>, signals: &Signals) -> Answer<Sight> {
        const ENDED: &str = "the run has ended";
        let fill = |order: &mut Order| {
            order.verb = verb;
            state.inspect(|state| order.state.copy_from_slice(state));
        };
        self.orders.pass(fill).ok_or(ENDED)?;
        loop {
            let done = signals.ticks_done.is_raised();
            match self.orders.peek() {
                Some(order) => return Ok(order.sight),
                None if done => return Err(ENDED.into()),
                None => clock::nap(ANSWER_POLL_NS),
            }
        }
    }

    fn status(&mut self, signals: &Signals) -> Answer<Reply> {
        let Sight { tick, depth, streak, max_step_ns, counts, .. } = self.order(Verb::Look, None, signals)?;
        let word = |(tick, rejection)| format!("tick {tick}: {}", describe(&self.bundle, &rejection));
        Ok(Reply::Status(Box::new(Status {
            app: self.bundle.name().to_owned(),
            pid: std::process::id(),
            tick,
            ticks: counts.ticks,
            rejected_ticks: counts.rejected_ticks,
            faults_in_a_row: streak,
            last_fault: counts.last_rejection.map(word),
            deadline_misses: counts.deadline_misses,
            overruns: counts.overruns,
            max_step_ns,
            rewindable_ticks: depth,
            store: self.store.as_ref().map(Client::report),
        })))
    }
}
