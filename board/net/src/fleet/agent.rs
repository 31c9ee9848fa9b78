//! A board's end: it stays connected to a router, checks what comes, and passes that to the firmware or the run.
//!
//! One thread answers roll calls and inquiries, and another commands, so a board stays in sight while it is busy with an update.
//! Each has a short queue, and what finds that full is dropped.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::Value;
use tickwell_firmware::net::{MAC, Membership, check_name};
use tickwell_firmware::serial::{self, Client, Request, RunFiles, RunLink};
use zenoh::Wait;
use zenoh::query::Query;

use super::operator::client_config;
use super::report::Report;
use super::wire::{self, Address, Answer, Command, Identity, Obeyed, Salt};
use crate::{session, wired};

const QUEUED_QUERIES: usize = 16;
/// Each may hold an update or a file in memory. Beyond these, the one that was used longest ago is dropped.
const MOST_CONVERSATIONS: usize = 4;
/// They are all dropped after this long without a command.
const CONVERSATION_LIFE: Duration = Duration::from_secs(24 * 3600);
/// The pause before joining again is random, so that a router that restarts is not met by all its boards at once.
const REJOIN_MS: std::ops::Range<u64> = 500..3000;
const LOOK: Duration = Duration::from_secs(1);
/// The least time between two lines about ignored commands.
const COMPLAINT_GAP: Duration = Duration::from_secs(60);

/// What the agent speaks for.
#[derive(Clone)]
pub(crate) enum Host {
    /// The supervisor that listens on this socket.
    Firmware(PathBuf),
    Run(RunFiles),
}

type Conversation = Box<dyn FnMut(Request, &[u8]) -> serial::Answer>;

impl Host {
    fn converse(&self) -> io::Result<Conversation> {
        Ok(match self {
            Self::Firmware(socket) => {
                let mut client = Client::open(socket, 0, None)?;
                Box::new(move |request, body| client.exchange(&request, body))
            }
            Self::Run(files) => {
                let mut link = RunLink::new(files.clone());
                Box::new(move |request, body| link.handle(request, body))
            }
        })
    }

    fn report(&self) -> io::Result<Report> {
        let mut link = self.converse()?;
        let status = link(Request::Ctl { command: tickwell_control::Request::Status }, &[]);
        let status = status.ok().and_then(|(head, _)| serde_json::from_value(head).ok());
        // Last, since a supervisor that is shutting down does not answer. So its app is not taken to have crashed.
        let firmware = match self {
            Self::Firmware(_) => Some(serde_json::from_value(link(Request::Show, &[])?.0)?),
            Self::Run(_) => None,
        };
        Ok(Report { firmware, status, is_busy: false })
    }
}

/// What a fleet may ask. Nothing here stops an armed app or arms one, which takes someone who can see the machine.
fn check_allowed(request: &Request) -> io::Result<()> {
    use Request::{Ctl, Fetch, Fs, Revert, Show, Switch, Upload, Uploaded};
    match request {
        Ctl { command: tickwell_control::Request::Arm } => {
            Err(io::Error::other("a board is not armed over the fleet; use its own controls, or its cable"))
        }
        Show | Ctl { .. } | Uploaded | Upload { .. } | Switch | Revert { .. } | Fetch { .. } | Fs { .. } => {
            Ok(())
        }
        _ => Err(io::Error::other("that is only done over a board's cable")),
    }
}

#[derive(Clone)]
struct Agent {
    identity: Identity,
    /// Its Zenoh key.
    key: String,
    started: Instant,
    host: Host,
}

/// Joins the fleet, and again whenever the router is lost. It returns only if it cannot start.
pub(crate) fn serve(Membership { connect, tls, key }: Membership, host: Host) -> io::Result<()> {
    let mut name = check_name(&key.name).map_err(io::Error::other)?;
    if name.contains(MAC) {
        name = name.replace(MAC, &wired::mac_digits()?);
    }
    let (routers, config) = (connect.join(" or "), client_config(connect, tls)?);
    let identity = Identity { key, address: Address::new(name.clone()) };
    let key = format!("{}/{}", wire::root(identity.key.fleet), identity.address);
    let agent = Agent { identity, key: key.clone(), started: Instant::now(), host };
    let [(roll_calls, called), (commands, commanded)] = [(); 2].map(|()| mpsc::sync_channel(QUEUED_QUERIES));
    let reporter = agent.clone();
    thread::Builder::new().name("roll calls".into()).spawn(move || reporter.answer_roll_calls(&called))?;
    thread::Builder::new().name("commands".into()).spawn(move || agent.obey(&commanded))?;
    let sort = move |query: Query| {
        let is_command = query.payload().is_some_and(|payload| wire::is_command(&payload.to_bytes()));
        _ = if is_command { &commands } else { &roll_calls }.try_send(query);
    };

    let mut has_warned = false;
    loop {
        if let Ok(session) = session::open(config.clone()) {
            let _queryable =
                session.declare_queryable(&key).callback(sort.clone()).wait().map_err(session::failure)?;
            eprintln!("joined the fleet as {name}");
            while session::is_connected(&session) {
                thread::sleep(LOOK);
            }
            eprintln!("warning: the fleet's router is lost; the app goes on, and joins again when it can");
            _ = session.close().wait();
        } else if !has_warned {
            eprintln!(
                "no router takes the connection at {routers} yet; the app goes on, and joins when it can"
            );
        }
        has_warned = true;
        thread::sleep(Duration::from_millis(fastrand::u64(REJOIN_MS)));
    }
}

fn payload(query: &Query) -> Vec<u8> {
    query.payload().map(|payload| payload.to_bytes().into_owned()).unwrap_or_default()
}

impl Agent {
    fn clock_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    fn reply<T: Serialize>(&self, query: &Query, asked: &Salt, outcome: Result<T, String>, body: &[u8]) {
        let answer = self.identity.answer(asked, &Answer { clock_ms: self.clock_ms(), outcome }, body);
        // The operator asks again.
        _ = query.reply(&self.key, answer).wait();
    }

    fn answer_roll_calls(&self, queries: &Receiver<Query>) {
        let (mut last, mut overdue, mut obeyed) = (Report::default(), None::<Receiver<_>>, Obeyed::default());
        for query in queries {
            let message = payload(&query);
            if let Some(asked) = self.identity.open_roll_call(&message) {
                self.reply(&query, &asked, Ok(()), &[]);
            }
            let inquiry = self.identity.open_inquiry(&message, self.clock_ms(), &mut obeyed);
            let Some((asked, patience)) = inquiry else { continue };
            // A report that comes late is out of date, and only shows that the board can be asked again.
            overdue.take_if(|late| !matches!(late.try_recv(), Err(mpsc::TryRecvError::Empty)));
            (last.status, last.is_busy) = (None, true);
            if overdue.is_none() {
                let (host, (made, report)) = (self.host.clone(), mpsc::channel());
                _ = thread::Builder::new().name("report".into()).spawn(move || _ = made.send(host.report()));
                match report.recv_timeout(patience) {
                    Ok(Ok(report)) => last = report,
                    _ => overdue = Some(report),
                }
            }
            self.reply(&query, &asked, Ok(&last), &[]);
        }
    }

    fn obey(&self, queries: &Receiver<Query>) {
        let (mut obeyed, mut conversations, mut complained) =
            (Obeyed::default(), VecDeque::new(), None::<Instant>);
        loop {
            let query = match queries.recv_timeout(CONVERSATION_LIFE) {
                Ok(query) => query,
                Err(RecvTimeoutError::Timeout) => {
                    conversations.clear();
                    continue;
                }
                Err(RecvTimeoutError::Disconnected) => return,
            };
            match self.identity.open_command(&payload(&query), self.clock_ms(), &mut obeyed) {
                Ok((asked, command, body)) => match self.carry_out(command, &body, &mut conversations) {
                    Ok((head, body)) => self.reply(&query, &asked, Ok(head), &body),
                    Err(error) => self.reply::<()>(&query, &asked, Err(error.to_string()), &[]),
                },
                Err(why) if complained.is_none_or(|at| at.elapsed() > COMPLAINT_GAP) => {
                    eprintln!("warning: a command from the network is ignored, since {why}");
                    complained = Some(Instant::now());
                }
                Err(_) => {}
            }
        }
    }

    fn carry_out(
        &self,
        Command { conversation, request }: Command,
        body: &[u8],
        open: &mut VecDeque<(String, Conversation)>,
    ) -> serial::Answer {
        let known = open.iter().position(|(name, _)| Some(name) == conversation.as_ref());
        let known = known.and_then(|at| open.remove(at));
        let Some(request) = request else { return Ok((Value::Null, Vec::new())) };
        check_allowed(&request)?;
        let mut link = known.map_or_else(|| self.host.converse(), |(_, link)| Ok(link))?;
        let answer = link(request, body);
        if let Some(name) = conversation {
            open.truncate(MOST_CONVERSATIONS - 1);
            open.push_front((name, link));
        }
        answer
    }
}
