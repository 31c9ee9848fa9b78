//! The console. Saying something never waits, since a port that nobody drains must not stop the supervisor.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use crate::process::{lock, now, spawn};

/// Lines beyond these are left out of the console, though not out of the log.
const QUEUED_LINES: usize = 256;
const LOG_LINES: usize = 2000;
const LINE_CHARS: usize = 2000;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

enum Item {
    Line(String),
    Mark(SyncSender<()>),
}

static LOG: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());
static QUEUE: LazyLock<SyncSender<Item>> = LazyLock::new(|| {
    let (queue, items) = mpsc::sync_channel(QUEUED_LINES);
    let _ = spawn("console", move || {
        for item in items {
            match item {
                Item::Line(line) => _ = print(&line),
                Item::Mark(reached) => _ = reached.send(()),
            }
        }
    });
    queue
});

/// Writes a line at once, in one piece, so that it never splits a packet on a port that the link shares.
pub(super) fn print(line: &str) -> io::Result<()> {
    let ending = if io::stdout().is_terminal() { "\r\n" } else { "\n" };
    io::stdout().write_all(format!("{line}{ending}").as_bytes())
}

/// One line, stamped with the time since the kernel started.
pub(super) fn stamped(text: &str) -> String {
    let text: String = text.chars().take(LINE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    format!("[{:9.3}] tickwell: {text}", now().as_secs_f64())
}

pub(super) fn queue(text: &str) {
    let (line, mut log) = (stamped(text), lock(&LOG));
    if log.len() == LOG_LINES {
        log.pop_front();
    }
    log.push_back(line.clone());
    let _ = QUEUE.try_send(Item::Line(line));
}

/// The latest lines.
pub(super) fn log() -> String {
    lock(&LOG).iter().flat_map(|line| [line, "\n"]).collect()
}

/// Gives the queued lines a moment to be written.
pub(super) fn flush() {
    let (mark, reached) = mpsc::sync_channel(1);
    if QUEUE.try_send(Item::Mark(mark)).is_ok() {
        let _ = reached.recv_timeout(FLUSH_TIMEOUT);
    }
}

macro_rules! say {
    ($($argument:tt)*) => { $crate::console::queue(&format!($($argument)*)) };
}

pub(super) use say;
