//! `tickwell fleet list`, `status`, `watch` and `metrics`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;
use tickwell_control::http::{self, Connection, Refusal};
use tickwell_firmware::update::Phase;
use tickwell_net::fleet::{Figures, Fleet, Report, Sighting};
use tickwell_trace::{Screen, plain, time};

use crate::{Failure, Result, find, note, out, output};

/// The least time between two roll calls of a view that stays.
const REFRESH: Duration = Duration::from_secs(1);
/// The most that a table shows of an app's name, and of what else a board says.
const NAME_CHARS: usize = 24;
const NOTE_CHARS: usize = 200;

const HEAD: [&str; 10] =
    ["NAME", "APP", "VERSION", "MODE", "TICKS", "MISSED", "LATENCY", "AT MOST", "STORE", ""];
type Row = [String; HEAD.len()];

fn row(board: &Figures) -> Row {
    let text = |text: &Option<String>| text.as_deref().map_or("-".into(), |text| plain(text, NAME_CHARS));
    let number = |count: Option<u64>| count.map_or("-".into(), |count| count.to_string());
    let misses =
        board.deadline_misses.zip(board.overruns).map(|(late, skipped)| late.saturating_add(skipped));
    let update = board.phase.filter(|phase| *phase != Phase::Settled).map(|_| "an update is on trial");
    [
        board.name.clone(),
        text(&board.app),
        text(&board.version),
        text(&board.mode),
        number(board.ticks),
        number(misses),
        board.latency_ns.and_then(|it| it.total.checked_div(board.ticks?)).map_or("-".into(), time),
        board.latency_ns.map_or("-".into(), |it| time(it.max)),
        board.store_ok.map_or("-", |is_ok| if is_ok { "ok" } else { "FAILING" }).into(),
        plain(board.trouble.as_deref().or(update).unwrap_or_default(), NOTE_CHARS),
    ]
}

fn table(boards: &[Figures]) -> Vec<String> {
    let rows: Vec<_> = [HEAD.map(String::from)].into_iter().chain(boards.iter().map(row)).collect();
    let widths: [usize; HEAD.len()] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &Row| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().into()).collect()
}

pub fn list(fleet: &Fleet, patterns: &[String], json: bool) -> Result {
    let boards: Vec<_> = find(fleet, patterns)?.iter().map(Sighting::figures).collect();
    if json {
        return output::json(&json!({ "devices": boards }));
    }
    table(&boards).iter().for_each(|line| out!("{line}"));
    Ok(())
}

#[derive(Serialize)]
struct Detail<'a> {
    #[serde(flatten)]
    figures: Figures,
    #[serde(flatten)]
    report: &'a Report,
}

pub fn status(fleet: &Fleet, patterns: &[String], json: bool) -> Result {
    let boards = find(fleet, patterns)?;
    let details: Vec<_> =
        boards.iter().map(|it| Detail { figures: it.figures(), report: &it.report }).collect();
    if json {
        return output::json(&json!({ "devices": details }));
    }
    for Detail { figures, report } in details {
        let say = |label: &str, text: Option<&String>| {
            text.iter().for_each(|text| out!("  {label:10}{}", plain(text, NOTE_CHARS)));
        };
        out!("{}", figures.name);
        say("board", report.firmware.as_ref().map(|firmware| &firmware.board));
        say("version", figures.version.as_ref());
        say("update", report.firmware.as_ref().and_then(|firmware| firmware.overview.last_update.as_ref()));
        say("trouble", figures.trouble.as_ref());
        // Indented, so that nothing a board says can pass for another board's heading.
        let status = report.status.as_ref().map(ToString::to_string).unwrap_or_default();
        status.lines().for_each(|line| out!("  {line}"));
    }
    Ok(())
}

/// The boards of a view that stays. One that stops answering remains in it, as away.
struct Roster<'a> {
    fleet: &'a Fleet,
    patterns: &'a [String],
    known: BTreeSet<String>,
}

impl<'a> Roster<'a> {
    fn new(fleet: &'a Fleet, patterns: &'a [String]) -> Self {
        Self { fleet, patterns, known: patterns.iter().filter(|name| !name.contains('*')).cloned().collect() }
    }

    /// In the order of their names.
    fn call(&mut self) -> io::Result<Vec<Figures>> {
        let mut boards: Vec<_> =
            self.fleet.roll_call(self.patterns)?.boards.iter().map(Sighting::figures).collect();
        let present = boards.iter().map(|board| board.name.clone()).collect();
        boards.extend(self.known.difference(&present).map(|name| Figures::away(name)));
        boards.sort_by(|a, b| a.name.cmp(&b.name));
        self.known.extend(present);
        Ok(boards)
    }
}

pub fn watch(fleet: &Fleet, patterns: &[String]) -> Result {
    if !io::stdout().is_terminal() {
        return Err(Failure::usage(
            "`watch` needs a terminal; `tickwell fleet list` prints the same table once",
        ));
    }
    let (mut roster, (made, screens)) = (Roster::new(fleet, patterns), mpsc::sync_channel(1));
    thread::scope(|scope| {
        // A roll call may take seconds, and the keys are read meanwhile.
        scope.spawn(move || {
            while let Ok(mut boards) = roster.call() {
                // A large fleet has more boards than the screen has lines.
                boards.sort_by_key(|board| board.trouble.is_none());
                let troubled = boards.iter().filter(|board| board.trouble.is_some()).count();
                let router = if fleet.is_connected() { "" } else { "; THE ROUTER IS LOST" };
                let title = format!("{} boards, {troubled} in trouble{router}", boards.len());
                if made.send([vec![title, String::new()], table(&boards)].concat()).is_err() {
                    return;
                }
                thread::sleep(REFRESH);
            }
        });
        let mut lines = Vec::new();
        Ok(tickwell_trace::watch(&mut move || {
            lines = screens.try_recv().unwrap_or(std::mem::take(&mut lines));
            Ok(Screen { lines: lines.clone(), ..Screen::default() })
        })?)
    })
}

pub fn metrics(fleet: &Fleet, patterns: &[String], listen: Option<SocketAddr>) -> Result {
    let mut roster = Roster::new(fleet, patterns);
    let mut page =
        move || io::Result::Ok(tickwell_net::fleet::metrics(&roster.call()?, fleet.is_connected()));
    let Some(address) = listen else { return output::text(&page()?) };
    let listener = TcpListener::bind(address)
        .map_err(|error| Failure::new(format!("cannot listen on {address}: {error}")))?;
    let latest = Mutex::new((page()?, Instant::now(), page));
    note!("serving http://{}/metrics until Ctrl-C", listener.local_addr()?);
    let answer = |connection: &mut Connection| {
        let head = connection.head()?;
        head.refuse_web_pages()?;
        if address.ip().is_loopback() && !head.names_loopback() {
            return Err(Refusal::new(403, "address this server as localhost or 127.0.0.1"));
        }
        if (&*head.method, &*head.path) != ("GET", "/metrics") {
            return Err(Refusal::new(404, "there is only GET /metrics"));
        }
        let mut guard = latest.lock().unwrap_or_else(PoisonError::into_inner);
        let (text, made_at, page) = &mut *guard;
        if made_at.elapsed() > REFRESH {
            (*text, *made_at) = (page().map_err(|error| Refusal::new(500, error))?, Instant::now());
        }
        let text = text.clone();
        drop(guard);
        Ok(connection.respond_as(200, "text/plain; version=0.0.4; charset=utf-8", &text)?)
    };
    http::serve(&listener, answer, |connection, Refusal(status, why)| {
        connection.respond_as(*status, "text/plain", why)
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_board_has_one_line_whatever_it_says() {
        let words = Some(format!("a\nunit-8\t\u{1b}[2J{}", "x".repeat(1000)));
        let lines = table(&[Figures { app: words.clone(), trouble: words, ..Figures::away("unit-7") }]);
        assert!(lines.len() == 2 && lines[1].chars().count() < 300 && !lines[1].contains(char::is_control));
    }
}
