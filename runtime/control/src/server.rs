//! The server's three threads. One takes connections and answers what needs only the main task. Another answers what
//! needs every task, and the third what needs the disk. So a stalled disk delays no reset, and a hung task no stop.

use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::protocol::{Reply, Request};
use crate::socket::Listener;
use crate::wire::{Outcome, receive, send};

/// The longest request.
const REQUEST_BYTES: u64 = 64 << 10;
/// How often the server looks for the end of the run.
const ACCEPT_PATIENCE: Duration = Duration::from_millis(20);
/// How long a client may stay silent, or leave its answer unread.
const CLIENT_PATIENCE: Duration = Duration::from_secs(1);
/// How many commands may wait for their turn in a queue, and for how long. That is well within a client's wait.
const QUEUED_COMMANDS: usize = 16;
const QUEUE_PATIENCE: Duration = Duration::from_secs(10);

/// The refusal of a command that comes too late.
pub const ENDED: &str = "the run has ended";
const BUSY: &str =
    "the command was dropped, because earlier ones are still waiting for the disk or a task; try again later";

/// A result whose error goes back to the client as text.
pub type Answer<T> = Result<T, Box<dyn std::error::Error>>;

/// A command that waits for its turn.
struct Queued {
    stream: UnixStream,
    request: Request,
    since: Instant,
}

/// Gives each command that comes to `listener` to `answer`, until the run `has_ended`.
pub fn serve(
    listener: &Listener,
    has_ended: impl Fn() -> bool + Sync,
    answer: impl Fn(Request) -> Answer<Reply> + Sync,
) {
    thread::scope(|scope| {
        let queues = ["control-tasks", "control-disk"].map(|name| {
            let (queue, waiting) = mpsc::sync_channel(QUEUED_COMMANDS);
            // If this thread cannot start, its queue is cut off, and `converse` answers those commands itself.
            let helper = thread::Builder::new().name(name.into());
            let _ = helper.spawn_scoped(scope, || answer_queued(waiting, &has_ended, &answer));
            queue
        });
        while !has_ended() {
            if let Some(stream) = listener.accept(ACCEPT_PATIENCE) {
                // A client that has gone is no concern of the run.
                let _ = converse(stream, &queues, &answer);
            }
        }
    });
}

fn answer_queued(
    waiting: Receiver<Queued>,
    has_ended: &dyn Fn() -> bool,
    answer: &dyn Fn(Request) -> Answer<Reply>,
) {
    for Queued { stream, request, since } in waiting {
        let answer = match &request {
            // A stop that was obeyed is saved with the run's last checkpoint.
            _ if has_ended() && !matches!(request, Request::SaveMode { .. }) => Err(ENDED.into()),
            _ if since.elapsed() > QUEUE_PATIENCE => Err(BUSY.into()),
            request => answer(request.clone()),
        };
        let _ = reply(&stream, answer.map_err(|error| failure(&request, error)));
    }
}

fn converse(
    stream: UnixStream,
    [for_tasks, for_disk]: &[SyncSender<Queued>; 2],
    answer: &dyn Fn(Request) -> Answer<Reply>,
) -> io::Result<()> {
    stream.set_read_timeout(Some(CLIENT_PATIENCE))?;
    stream.set_write_timeout(Some(CLIENT_PATIENCE))?;
    let request: Request = match receive(&stream, REQUEST_BYTES) {
        Ok(request) => request,
        Err(error) => return reply(&stream, Err(format!("not a command: {error}").into())),
    };
    // A stop takes effect at once, whatever the disk and the other tasks do. Only its answer waits.
    let latches = matches!(request, Request::Stop | Request::Clear);
    let (queue, request) = match request {
        _ if request.needs_disk() => (for_disk, request),
        _ if request.needs_every_task() => (for_tasks, request),
        _ => match answer(request) {
            Ok(Reply::Done { tick }) if latches => (for_disk, Request::SaveMode { tick }),
            answer => return reply(&stream, answer),
        },
    };
    match queue.try_send(Queued { stream, request, since: Instant::now() }) {
        Ok(()) => Ok(()),
        Err(TrySendError::Full(queued)) => reply(&queued.stream, Err(failure(&queued.request, BUSY.into()))),
        Err(TrySendError::Disconnected(queued)) => reply(&queued.stream, answer(queued.request)),
    }
}

fn failure(request: &Request, error: Box<dyn std::error::Error>) -> Box<dyn std::error::Error> {
    match request {
        Request::SaveMode { .. } => format!("the mode has changed, but saving that failed: {error}").into(),
        _ => error,
    }
}

fn reply(stream: &UnixStream, answer: Answer<Reply>) -> io::Result<()> {
    send(stream, &answer.map_or_else(|error| Outcome::Failed { error: error.to_string() }, Outcome::Worked))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use super::*;

    #[test]
    fn a_stop_is_answered_though_the_run_ends_upon_it() {
        let folder = tempfile::tempdir().unwrap();
        let (path, has_ended) = (folder.path().join("socket"), AtomicBool::new(false));
        let listener = Listener::bind(&path).unwrap();
        let answer = |_| {
            has_ended.store(true, SeqCst);
            Ok(Reply::Done { tick: 7 })
        };
        let reply = thread::scope(|scope| {
            scope.spawn(|| serve(&listener, || has_ended.load(SeqCst), answer));
            crate::ask(&path, &path, &Request::Stop)
        });
        assert!(matches!(reply, Ok(Reply::Done { tick: 7 })), "{reply:?}");
    }
}
