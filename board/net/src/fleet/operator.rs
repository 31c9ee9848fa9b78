//! The operator's end: finding boards, and asking one of them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{self, ErrorKind};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use serde::de::{DeserializeOwned, IgnoredAny};
use tickwell_firmware::hex;
use tickwell_firmware::net::Tls;
use tickwell_firmware::serial::{Carrier, Request};
use tickwell_firmware::update::{PublicKey, SecretKey};
use zenoh::key_expr::KeyExpr;
use zenoh::query::{ConsolidationMode, QueryTarget, Reply};
use zenoh::{Config, Session, Wait};

use super::report::{Figures, Report};
use super::wire::{self, Address, Command, Opened, Salt, Ticket};
use crate::session::{self, Options, Role};

/// How long a command's answer is waited for. A board may be in a self-test, or waiting for its disk.
const COMMAND_PATIENCE: Duration = Duration::from_secs(30);
/// The pause before a board that is away is asked again.
pub(super) const RETRY: Duration = Duration::from_secs(1);

/// Both ends are a router's clients, so neither listens.
pub(super) fn client_config(connect: Vec<String>, tls: Tls) -> io::Result<Config> {
    if connect.is_empty() {
        return Err(io::Error::other("a fleet needs the address of its router"));
    }
    let mut config = Options { connect, listen: Vec::new(), tls }.config(Role::Client)?;
    let limit = wire::MESSAGE_BYTES.to_string();
    config.insert_json5("transport/link/rx/max_message_size", &limit).map_err(session::failure)?;
    Ok(config)
}

/// Whether an error means that the board did not answer, so that it may or may not have obeyed.
pub fn is_away(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotConnected
}

fn away() -> io::Error {
    io::Error::new(ErrorKind::NotConnected, "it does not answer")
}

pub(super) fn namesakes() -> io::Error {
    io::Error::other(
        "several boards have this name, so none of them is commanded; give each a --name of its own",
    )
}

/// A connection to a fleet's router, with the fleet's key.
pub struct Fleet {
    session: Session,
    key: SecretKey,
    /// How long a roll call waits for a board that the router still knows.
    timeout: Duration,
}

/// A board that has answered a roll call.
#[derive(Clone)]
pub struct Sighting {
    /// What it said.
    pub report: Report,
    /// Whether another board gave the same name.
    pub has_namesake: bool,
    ticket: Ticket,
}

impl Sighting {
    /// Its name, which is safe as a file's and on a terminal.
    pub fn name(&self) -> &str {
        &self.ticket.address.name
    }

    /// What tells it from another board of its name, and from itself before a reboot.
    pub fn instance(&self) -> &str {
        &self.ticket.address.instance
    }

    /// Its report, as a row of a table.
    pub fn figures(&self) -> Figures {
        Figures::new(self.name(), &self.report, self.has_namesake)
    }
}

/// The answers to a roll call.
#[derive(Default)]
pub struct Roll {
    /// In the order of their names.
    pub boards: Vec<Sighting>,
    /// How many answers were left out, because no board of the fleet made them.
    pub forged: usize,
    /// The patterns that no board answered to.
    pub unheard: Vec<String>,
}

impl Fleet {
    /// Connects to the first of these routers that answers, and again whenever that is lost.
    pub fn join(connect: Vec<String>, tls: Tls, key: SecretKey, timeout: Duration) -> io::Result<Self> {
        let routers = connect.join(" or ");
        let session = session::open(client_config(connect, tls)?).map_err(|_| {
            io::Error::other(format!(
                "no router takes the connection at {routers}; check the address and any TLS files, \
                 or start one with `tickwell fleet router`"
            ))
        })?;
        Ok(Self { session, key, timeout })
    }

    /// The key that its boards trust.
    pub fn key(&self) -> PublicKey {
        self.key.public()
    }

    /// Whether it has a router now.
    pub fn is_connected(&self) -> bool {
        session::is_connected(&self.session)
    }

    /// Sends a message that has the salt `asked`, and gives each answer that comes in time. One that no board of the
    /// fleet made is `None`.
    fn query<'a, T: DeserializeOwned>(
        &'a self,
        address: &str,
        (asked, message): (Salt, Vec<u8>),
        timeout: Duration,
    ) -> io::Result<impl Iterator<Item = Option<Opened<T>>> + use<'a, T>> {
        let key = KeyExpr::autocanonize(format!("{}/{address}", wire::root(self.key())))
            .map_err(session::failure)?;
        // Answers that waited for room would hold up those to every other query.
        let (heard, replies) = mpsc::channel::<Reply>();
        let query = self.session.get(&key).payload(message).timeout(timeout);
        // Every answer counts, so that a forged one cannot take a true one's place.
        let query = query.target(QueryTarget::All).consolidation(ConsolidationMode::None);
        _ = query.callback(move |reply| _ = heard.send(reply)).wait();
        Ok(replies.into_iter().filter_map(|reply| reply.into_result().ok()).map(move |sample| {
            // A router must not widen the choice of boards.
            let address = Address::parse(sample.key_expr()).filter(|_| key.includes(sample.key_expr()))?;
            wire::open_answer(&self.key, address, &asked, &sample.payload().to_bytes())
        }))
    }

    /// Calls the boards whose name fits `pattern`, and gives a ticket for each answer. A forged one is `None`.
    fn call(&self, pattern: &str) -> io::Result<impl Iterator<Item = Option<Ticket>>> {
        let (address, asked) = (format!("{}/*", pattern.replace('*', "$*")), wire::salt());
        let answers =
            self.query::<()>(&address, (asked, wire::roll_call(&self.key, &asked)), self.timeout)?;
        Ok(answers.map(|answer| answer.map(|(ticket, ..)| ticket)))
    }

    /// Hears from each board whose name fits one of the `patterns`, or from all if there is none.
    pub fn roll_call(&self, patterns: &[String]) -> io::Result<Roll> {
        let (mut present, mut forged, mut unheard) = (BTreeMap::new(), 0, Vec::new());
        for pattern in patterns.iter().map(Some).chain(patterns.is_empty().then_some(None)) {
            let mut is_heard = false;
            for ticket in self.call(pattern.map_or("*", String::as_str))? {
                let Some(ticket) = ticket else {
                    forged += 1;
                    continue;
                };
                is_heard = true;
                // At once, since the ticket may run out before the slowest board has answered.
                if let Entry::Vacant(place) = present.entry(ticket.address.clone()) {
                    let asked = wire::salt();
                    let inquiry = (asked, ticket.inquiry(&self.key, &asked, self.timeout / 2));
                    let reports = self.query::<Report>(&ticket.address.to_string(), inquiry, self.timeout)?;
                    place.insert((ticket, reports));
                }
            }
            unheard.extend(pattern.filter(|_| !is_heard).cloned());
        }
        let mut boards = Vec::new();
        for (ticket, reports) in present.into_values() {
            let answer = reports.flatten().find_map(|(ticket, report, _)| Some((ticket, report.ok()?)));
            let (ticket, report) = answer.unwrap_or((ticket, Report { is_busy: true, ..Report::default() }));
            boards.push(Sighting { report, has_namesake: false, ticket });
        }
        for same in boards.chunk_by_mut(|a, b| a.name() == b.name()).filter(|same| same.len() > 1) {
            same.iter_mut().for_each(|board| board.has_namesake = true);
        }
        Ok(Roll { boards, forged, unheard })
    }

    /// The board of this name, which is looked for when it is first asked something.
    pub fn board(&self, name: &str) -> Remote<'_> {
        Remote { fleet: self, name: name.into(), ticket: None, conversation: None }
    }
}

/// One board. An error for which [`is_away`] is false is the board's own refusal.
pub struct Remote<'a> {
    fleet: &'a Fleet,
    name: String,
    /// With the time at which it was asked for.
    ticket: Option<(Ticket, Instant)>,
    conversation: Option<String>,
}

impl Remote<'_> {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Finds it, and gives its report.
    pub fn sight(&mut self) -> io::Result<Sighting> {
        let asked_at = Instant::now();
        let sighting =
            self.fleet.roll_call(std::slice::from_ref(&self.name))?.boards.pop().ok_or_else(away)?;
        if sighting.has_namesake {
            return Err(namesakes());
        }
        self.ticket = Some((sighting.ticket.clone(), asked_at));
        Ok(sighting)
    }

    /// Finds it, and asks for no report.
    fn find(&self) -> io::Result<Ticket> {
        let tickets: Vec<_> = self.fleet.call(&self.name)?.flatten().collect();
        let ticket = tickets.last().ok_or_else(away)?;
        tickets.iter().all(|it| it.address == ticket.address).then(|| ticket.clone()).ok_or_else(namesakes)
    }

    /// Has the requests that follow go on from each other. The board remembers a conversation that is cut short, so
    /// one with the same `name` goes on from there.
    pub fn converse(&mut self, name: Option<&str>) {
        self.conversation = Some(name.map_or_else(|| hex(&wire::salt()), String::from));
    }

    /// Has the board drop what it holds for the conversation.
    pub fn hang_up(&mut self) -> io::Result<()> {
        let ended = self.send::<IgnoredAny>(None, &[]).map(drop);
        self.conversation = None;
        ended
    }

    /// A request and its answer, neither with a body.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        Ok(self.carry(request, &[])?.0)
    }

    /// Repeats a request that is safe to repeat, for as long as the board is away, but for no longer than `wait`.
    pub fn insist<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        wait: Duration,
    ) -> io::Result<(T, Vec<u8>)> {
        let start = Instant::now();
        loop {
            match self.carry(request, &[]) {
                Err(error) if is_away(&error) && start.elapsed() < wait => thread::sleep(RETRY),
                answer => return answer,
            }
        }
    }

    fn send<T: DeserializeOwned>(
        &mut self,
        request: Option<&Request>,
        body: &[u8],
    ) -> io::Result<(T, Vec<u8>)> {
        let ticket = match self.ticket.take().filter(|(_, asked_at)| asked_at.elapsed() < wire::LIFETIME / 2)
        {
            Some((ticket, _)) => ticket,
            None => self.find()?,
        };
        let (fleet, asked, asked_at) = (self.fleet, wire::salt(), Instant::now());
        let head = Command { conversation: self.conversation.clone(), request: request.cloned() };
        let command = (asked, ticket.command(&fleet.key, &asked, &head, body));
        self.ticket = None;
        let answers = fleet.query(&ticket.address.to_string(), command, COMMAND_PATIENCE)?;
        let (ticket, outcome, body) = answers.flatten().next().ok_or_else(away)?;
        self.ticket = Some((ticket, asked_at));
        Ok((serde_json::from_value(outcome.map_err(io::Error::other)?)?, body))
    }
}

impl Carrier for Remote<'_> {
    const CHUNK_BYTES: usize = 64 << 10;

    fn carry<T: DeserializeOwned>(&mut self, request: &Request, body: &[u8]) -> io::Result<(T, Vec<u8>)> {
        self.send(Some(request), body)
    }
}
