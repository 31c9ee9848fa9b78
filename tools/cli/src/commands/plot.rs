//! `--plot`: each tick's inputs and outputs, as JSON for PlotJuggler's UDP server.
//!
//! The sink only copies numbers into a bounded queue. A thread of normal priority spells them and sends them, and
//! what it cannot keep up with is dropped and counted, so it holds up neither a tick nor an output.

use std::fmt::{self, Write};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::Serialize;
use tickwell_bundle::{App, Meaning, Port, Scalar, Span};
use tickwell_runtime::{Sink, Step};

use crate::note;

/// Where PlotJuggler listens unless it is told otherwise.
pub const USUAL_PORT: &str = "9870";
/// A larger tensor is no set of curves.
const MOST_ELEMENTS: usize = 256;
const QUEUED_TICKS: usize = 1024;
/// A tick is divided into datagrams that Ethernet and Wi-Fi carry whole.
const DATAGRAM_BYTES: usize = 1400;

/// Reads `PORT`, which is on this machine, or `HOST:PORT`.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let found = match text.parse::<u16>() {
        Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6)),
    };
    let expected = "expected PORT, or HOST:PORT with a host that is known, such as 192.168.1.20:9870";
    found.filter(|address| address.port() > 0).ok_or(expected.into())
}

/// What became of the ticks.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Plotted {
    sent: u64,
    dropped: u64,
}

impl fmt::Display for Plotted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "plot      {} ticks sent, {} dropped", self.sent, self.dropped)
    }
}

/// A tick's values, in the order of its task's keys. An app without modes has none for the last.
struct Point {
    task: usize,
    time: Duration,
    values: Vec<Scalar>,
}

/// The sink's end.
pub struct Plot {
    /// The inputs that are plotted, for each task.
    inputs: Vec<Vec<Span>>,
    outputs: Vec<Span>,
    /// Those of the main task's tick that is written next.
    seen: Vec<Scalar>,
    /// That of the main task's last tick. Each task has a clock of its own, and a plot has one.
    time: Duration,
    points: SyncSender<Point>,
    dropped: u64,
    sender: JoinHandle<Plotted>,
}

/// Adds a key in JSON's quotes for each element of the ports that can be plotted, and gives their places.
fn curves<'a>(
    folder: &str,
    ports: impl Iterator<Item = (&'a Port, &'a Meaning)>,
    keys: &mut Vec<String>,
) -> Vec<Span> {
    let mut spans = Vec::new();
    // Rows end before their first picture.
    for (port, Meaning { columns, .. }) in ports.take_while(|(_, meaning)| meaning.picture.is_none()) {
        let (name, count) = (format!("{folder}/{}", port.name), port.elements());
        if count > MOST_ELEMENTS {
            note!("note: `{}` is not plotted, since it has over {MOST_ELEMENTS} elements", port.name);
            continue;
        }
        let key = |at: usize| match columns.get(at) {
            _ if count == 1 => name.clone(),
            Some(column) => format!("{name}/{column}"),
            None => format!("{name}[{at}]"),
        };
        keys.extend((0..count).map(|at| serde_json::Value::from(key(at)).to_string()));
        spans.push(port.span());
    }
    spans
}

fn values(spans: &[Span], row: &[f32]) -> impl Iterator<Item = Scalar> {
    spans.iter().flat_map(|span| span.values(row))
}

/// A socket that only sends. To a viewer on this machine, it is on no other interface.
pub fn socket(viewer: SocketAddr) -> io::Result<UdpSocket> {
    let own: IpAddr = match viewer {
        _ if viewer.ip().is_loopback() => viewer.ip(),
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((own, 0))?;
    socket.set_nonblocking(true).map(|()| socket)
}

impl Plot {
    /// Starts its thread, which keeps to the caller's CPUs.
    pub fn start(app: &App, socket: UdpSocket, viewer: SocketAddr) -> io::Result<Self> {
        let (mut keys, mut inputs) = (vec![Vec::new(); app.task_count()], Vec::new());
        for (task, keys) in keys.iter_mut().enumerate() {
            // What the main task reads of the others is among its inputs.
            let (own, folder) = match task {
                0 => (app.planned(0), "inputs".into()),
                _ => (app.task(task), format!("tasks/{}", app.task_name(task))),
            };
            inputs.push(curves(&folder, own.inputs.iter().map(|input| (&input.port, &input.meaning)), keys));
        }
        let ports = app.outputs.iter().map(|output| (&output.port, &output.meaning));
        let outputs = curves("outputs", ports, &mut keys[0]);
        keys[0].extend(["tick", "rejected", "mode"].map(|key| format!("{key:?}")));
        let (points, queued) = mpsc::sync_channel(QUEUED_TICKS);
        let work = move || send_all(&queued, &keys, |text| socket.send_to(text.as_bytes(), viewer).is_ok());
        let sender = thread::Builder::new().name("plot".into()).spawn(work)?;
        Ok(Self { inputs, outputs, seen: Vec::new(), time: Duration::ZERO, points, dropped: 0, sender })
    }

    fn queue(&mut self, task: usize, values: Vec<Scalar>) {
        self.dropped += u64::from(self.points.try_send(Point { task, time: self.time, values }).is_err());
    }

    /// Waits for what is queued to be sent.
    pub fn finish(self) -> Plotted {
        drop(self.points);
        let plotted = self.sender.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Plotted { dropped: plotted.dropped + self.dropped, ..plotted }
    }
}

impl Sink for Plot {
    fn see_input(&mut self, input: &[f32]) {
        self.seen = values(&self.inputs[0], input).collect();
    }

    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        let mut all = std::mem::take(&mut self.seen);
        all.extend(values(&self.outputs, output));
        all.extend([step.tick as i64, step.fault.is_some().into()].map(Scalar::Int));
        all.extend(step.mode.map(|mode| Scalar::Int(mode as i64)));
        self.time = step.time;
        self.queue(0, all);
        Ok(())
    }

    fn see_task(&mut self, task: usize, _: &Step, input: &[f32], _: &[f32]) -> io::Result<()> {
        if !self.inputs[task].is_empty() {
            self.queue(task, values(&self.inputs[task], input).collect());
        }
        Ok(())
    }
}

/// Has `send` send each point as one or more objects, and say whether it could.
fn send_all(points: &Receiver<Point>, keys: &[Vec<String>], send: impl Fn(&str) -> bool) -> Plotted {
    let (mut plotted, mut field) = (Plotted::default(), String::new());
    for Point { task, time, values } in points {
        let start = format!("{{\"timestamp\":{}", time.as_secs_f64());
        let (mut text, mut is_whole) = (start.clone(), true);
        // JSON has no NaN, and the viewer stops at a message that it cannot parse.
        for (key, value) in keys[task].iter().zip(values).filter(|(_, value)| value.to_f32().is_finite()) {
            field.clear();
            _ = write!(field, ",{key}:{value}");
            if text.len() + field.len() >= DATAGRAM_BYTES {
                is_whole &= send(&(std::mem::replace(&mut text, start.clone()) + "}"));
            }
            text += &field;
        }
        is_whole &= send(&(text + "}"));
        *(if is_whole { &mut plotted.sent } else { &mut plotted.dropped }) += 1;
    }
    plotted
}
