//! A trace as Perfetto's track events. The messages are the few of its `perfetto_trace.proto` that this needs.

use std::collections::HashMap;
use std::io::{self, Write};

use prost::Message;
use tickwell_log::trace::{Event, Tick, Trace};

use crate::cause::Judge;

#[derive(Message)]
struct File {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "11")]
    event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    interned: Option<Interned>,
    #[prost(uint32, tag = "13")]
    flags: u32,
    #[prost(message, optional, tag = "60")]
    track: Option<TrackDescriptor>,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, tag = "5")]
    parent: u64,
    #[prost(uint32, tag = "11")]
    child_ordering: u32,
    #[prost(int32, tag = "12")]
    rank: i32,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    annotations: Vec<Annotation>,
    #[prost(uint32, tag = "9")]
    kind: u32,
    #[prost(uint64, tag = "10")]
    name_id: u64,
    #[prost(uint64, tag = "11")]
    track: u64,
}

#[derive(Message)]
struct Annotation {
    #[prost(uint64, optional, tag = "3")]
    number: Option<u64>,
    #[prost(string, optional, tag = "6")]
    text: Option<String>,
    #[prost(string, tag = "10")]
    name: String,
}

#[derive(Message)]
struct Interned {
    #[prost(message, repeated, tag = "2")]
    event_names: Vec<EventName>,
}

#[derive(Message)]
struct EventName {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
}

const BEGIN: u32 = 1;
const END: u32 = 2;
const INSTANT: u32 = 3;
const SEQUENCE: u32 = 1;
const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;
const EXPLICIT_ORDER: u32 = 3;
/// Names are forgotten at this many, which bounds the memory.
const MOST_NAMES: usize = 1 << 16;

#[derive(Clone, Copy)]
enum Track {
    App = 1,
    Ticks,
    Late,
    Samples,
    Outputs,
    Drops,
    Store,
    Commands,
    Modes,
}

fn number(name: &str, value: u64) -> Annotation {
    Annotation { name: name.into(), number: Some(value), text: None }
}

fn text(name: &str, value: String) -> Annotation {
    Annotation { name: name.into(), number: None, text: Some(value) }
}

pub struct Perfetto<'a> {
    trace: &'a Trace,
    judge: &'a Judge<'a>,
    names: HashMap<String, u64>,
    last_name_id: u64,
    file: File,
    bytes: Vec<u8>,
}

impl<'a> Perfetto<'a> {
    pub fn new(trace: &'a Trace, judge: &'a Judge<'a>) -> Self {
        Self {
            trace,
            judge,
            names: HashMap::new(),
            last_name_id: 0,
            file: File::default(),
            bytes: Vec::new(),
        }
    }

    fn emit(&mut self, track: Track, kind: u32, at_ns: u64, name: &str, annotations: Vec<Annotation>) {
        let (mut name_id, mut interned) = (0, None);
        if kind != END {
            name_id = self.names.get(name).copied().unwrap_or_else(|| {
                if self.names.len() == MOST_NAMES {
                    self.names.clear();
                }
                self.last_name_id += 1;
                self.names.insert(name.into(), self.last_name_id);
                interned = Some(Interned {
                    event_names: vec![EventName { id: self.last_name_id, name: name.into() }],
                });
                self.last_name_id
            });
        }
        let event = Some(TrackEvent { annotations, kind, name_id, track: track as u64 });
        let timestamp = Some(self.trace.since_start(at_ns));
        self.file.packets.push(Packet {
            timestamp,
            sequence: SEQUENCE,
            event,
            interned,
            flags: NEEDS_STATE,
            track: None,
        });
    }

    fn end(&mut self, track: Track, at_ns: u64) {
        self.emit(track, END, at_ns, "", Vec::new());
    }

    fn slice(
        &mut self,
        track: Track,
        at_ns: u64,
        duration_ns: u64,
        name: &str,
        annotations: Vec<Annotation>,
    ) {
        self.emit(track, BEGIN, at_ns, name, annotations);
        self.end(track, at_ns + duration_ns);
    }

    fn tick(&mut self, tick: &Tick) {
        let (start_ns, commit_ns) = (tick.release_ns + tick.wake_ns, tick.commit_ns());
        let sensor = vec![number("sensor_ns", tick.sensor_ns)];
        self.emit(Track::Samples, INSTANT, start_ns.saturating_sub(tick.age_ns), "sample", sensor);
        self.emit(Track::Ticks, BEGIN, tick.release_ns, "tick", vec![number("tick", tick.number)]);
        if tick.wake_ns > 0 {
            self.slice(Track::Ticks, tick.release_ns, tick.wake_ns, "wake-up", Vec::new());
        }
        let (mut at_ns, mut lengths) = (start_ns, tick.spans_ns.iter().copied());
        for spans in self.trace.header.spans.chunk_by(|a, b| a.stage == b.stage) {
            self.emit(Track::Ticks, BEGIN, at_ns, &spans[0].stage, Vec::new());
            for (span, duration_ns) in spans.iter().zip(&mut lengths) {
                if let Some(kernel) = &span.kernel {
                    self.slice(
                        Track::Ticks,
                        at_ns,
                        duration_ns,
                        span.nodes.first().unwrap_or(kernel),
                        Vec::new(),
                    );
                }
                at_ns += duration_ns;
            }
            self.end(Track::Ticks, at_ns);
        }
        self.end(Track::Ticks, commit_ns);
        if let Some(output_ns) = tick.output_ns {
            self.emit(Track::Outputs, INSTANT, commit_ns + output_ns, "output", Vec::new());
        }
        if tick.output_dropped {
            self.emit(Track::Drops, INSTANT, commit_ns, "dropped_outputs", vec![number("count", 1)]);
        }
        if let Some(reason) = tick.rejected_for() {
            self.emit(Track::Drops, INSTANT, commit_ns, "rejected", vec![text("reason", reason.into())]);
        }
        if self.judge.is_late(tick) {
            let verdict = self.judge.verdict(tick);
            let notes =
                vec![number("tick", tick.number), text("evidence", self.judge.explain(tick, verdict))];
            self.slice(Track::Late, tick.release_ns, tick.latency_ns(), verdict.cause.words(), notes);
        }
    }

    /// Messages that follow one another are one message, so the file is written as it goes.
    fn drain(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.bytes.clear();
        self.file.encode(&mut self.bytes)?;
        self.file.packets.clear();
        out.write_all(&self.bytes)
    }

    pub fn begin(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let name = format!("tickwell: {}", crate::wording::plain(&self.trace.header.app, 60));
        let root = TrackDescriptor {
            uuid: Track::App as u64,
            name,
            parent: 0,
            child_ordering: EXPLICIT_ORDER,
            rank: 0,
        };
        let children = [
            (Track::Ticks, "ticks"),
            (Track::Late, "late ticks"),
            (Track::Samples, "samples"),
            (Track::Outputs, "outputs"),
            (Track::Drops, "drops and rejections"),
            (Track::Store, "store"),
            (Track::Commands, "commands"),
            (Track::Modes, "modes"),
        ];
        let child = |(track, name): (Track, &str)| TrackDescriptor {
            uuid: track as u64,
            name: name.into(),
            parent: Track::App as u64,
            child_ordering: 0,
            rank: track as i32,
        };
        for (index, track) in [root].into_iter().chain(children.map(child)).enumerate() {
            let flags = if index == 0 { STATE_CLEARED } else { 0 };
            self.file.packets.push(Packet {
                sequence: SEQUENCE,
                flags,
                track: Some(track),
                ..Packet::default()
            });
        }
        self.drain(out)
    }

    pub fn add(&mut self, event: &Event, out: &mut dyn Write) -> io::Result<()> {
        match *event {
            Event::Tick(ref tick) => self.tick(tick),
            Event::Output { at_ns, .. } => self.emit(Track::Outputs, INSTANT, at_ns, "output", Vec::new()),
            Event::Count { at_ns, counter, amount } => {
                self.emit(Track::Drops, INSTANT, at_ns, counter.key(), vec![number("count", amount)]);
            }
            Event::StoreWrite { at_ns, duration_ns, bytes } => {
                self.slice(Track::Store, at_ns, duration_ns, "write", vec![number("bytes", bytes)]);
            }
            Event::StoreFlush { at_ns, duration_ns } => {
                self.slice(Track::Store, at_ns, duration_ns, "flush", Vec::new())
            }
            Event::Mode { at_ns, tick, mode, ref cause } => {
                let notes = vec![number("tick", tick), text("cause", cause.clone())];
                self.emit(Track::Modes, INSTANT, at_ns, mode.name(), notes);
            }
            Event::Command { at_ns, duration_ns, ref name } => {
                // Two threads serve commands, and slices on one track may not overlap.
                self.emit(Track::Commands, INSTANT, at_ns, name, vec![number("duration_ns", duration_ns)]);
            }
        }
        self.drain(out)
    }
}
