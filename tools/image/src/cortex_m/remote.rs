//! A running microcontroller at the end of a link. It takes the requests of a Linux board, and turns them into orders.

use std::io;
use std::time::Duration;

use bytemuck::{Pod, try_pod_read_unaligned};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, to_value};
use tickwell_control::{Health, Reply, Request as Command, StepTimes};
use tickwell_cortex_m::link::{ORDER, ORDER_BYTES, Order, Saving, Status, Taught, Timing};
use tickwell_drivers::packet::OVERHEAD_BYTES;
use tickwell_firmware::serial::{Client, Description, Drill, Fetched, Request, get_outputs};
use tickwell_store::StoreReport;
use tickwell_store::memory::{only, parse_label};
use tickwell_tick::recall::Label;
use tickwell_tick::{Fault, ModeRequest};

use super::state::{Layout, Stored};

/// How long to wait before asking again for ticks, when there were none.
pub(super) const PAUSE: Duration = Duration::from_millis(5);

/// What a firmware says of itself.
#[derive(Serialize, Deserialize)]
pub(super) struct Described {
    pub running: Description,
    pub board: String,
    pub layout: Layout,
    pub interval_ns: u64,
    pub packet_bytes: usize,
    pub is_timed: bool,
}

/// What is known of the microcontroller behind a [`Client`].
pub struct Remote {
    pub(super) described: Described,
    /// Whether a policy ended the run in the middle of a feed.
    has_stopped: bool,
}

pub(super) fn order(client: &mut Client, order: Order, number: u64, data: &[u8]) -> io::Result<Vec<u8>> {
    let body = [&[order as u8], &number.to_le_bytes()[..], data].concat();
    Ok(client.exchange::<()>(&Request::CortexM, &body)?.1)
}

pub(super) fn read<T: Pod>(bytes: &[u8]) -> io::Result<T> {
    try_pod_read_unaligned(bytes)
        .map_err(|_| io::Error::other("its firmware is from another tickwell; build the image again"))
}

pub(super) fn status(client: &mut Client, what: Order, number: u64) -> io::Result<Status> {
    read(&order(client, what, number, &[])?)
}

/// A tick's result, as a Linux board gives it.
fn result(timing: &Timing, row: &[u8]) -> Vec<u8> {
    [&timing.tick.to_le_bytes()[..], &timing.time_ns.to_le_bytes(), &timing.fault.to_le_bytes(), row].concat()
}

/// The fault of that code.
pub(super) fn fault(fault: u32) -> Option<Fault> {
    get_outputs(&result(&Timing { fault, ..Timing::default() }, &[]), 0).ok()?.pop()?.0.fault
}

impl Remote {
    /// Asks the board what it runs, if it is a microcontroller.
    pub fn new(client: &mut Client) -> io::Result<Option<Self>> {
        if !client.is_cortex_m() {
            return Ok(None);
        }
        let described = serde_json::from_slice(&order(client, Order::Describe, 0, &[])?)?;
        Ok(Some(Self { described, has_stopped: false }))
    }

    /// The names of its board and of its app.
    pub fn names(&self) -> (String, String) {
        (self.described.board.clone(), self.described.running.app.name.clone())
    }

    /// As [`Client::exchange`].
    pub fn exchange(
        &mut self,
        client: &mut Client,
        request: &Request,
        body: &[u8],
    ) -> io::Result<(Value, Vec<u8>)> {
        let done = |_| (Value::Null, Vec::new());
        Ok(match request {
            Request::Describe => {
                let is_stored = status(client, Order::Status, 0)?.saving.is_stored != 0;
                (to_value(Description { is_stored, ..self.described.running.clone() })?, Vec::new())
            }
            Request::BeginFeed => status(client, Order::BeginFeed, 0).map(done)?,
            Request::Feed => (Value::Null, self.feed(client, body)?),
            Request::EndFeed if self.has_stopped => return Err(stopped()),
            Request::EndFeed => status(client, Order::EndFeed, 0).map(done)?,
            Request::Outputs { from_tick } => {
                let entries = order(client, Order::Outputs, from_tick.unwrap_or(u64::MAX), &[])?;
                std::thread::sleep(if entries.is_empty() { PAUSE } else { Duration::ZERO });
                (Value::Null, self.results(&entries)?)
            }
            Request::Ctl { command } => (to_value(self.command(client, command)?)?, Vec::new()),
            Request::Fetch { file: Fetched::Trace, previous: false, .. } => {
                self.trace(client).map(|trace| (json!(trace.len()), trace))?
            }
            Request::Fetch { file: Fetched::State, .. } => {
                let store = self.state(client)?.to_store().map_err(io::Error::other)?;
                (json!(store.len()), store)
            }
            Request::Fetch { .. } => {
                return Err(io::Error::other(
                    "a microcontroller keeps only its state and the trace of its present run; its console is on this port",
                ));
            }
            Request::Drill { fault: Drill::Crash } => status(client, Order::Crash, 0).map(done)?,
            Request::Drill { fault: Drill::Hang } => status(client, Order::Hang, 0).map(done)?,
            Request::Drill { fault: Drill::Supervisor } => status(client, Order::HardFault, 0).map(done)?,
            _ => client.exchange(request, body)?,
        })
    }

    /// Feeds as many samples at a time as the board's buffers hold.
    fn feed(&mut self, client: &mut Client, samples: &[u8]) -> io::Result<Vec<u8>> {
        let Described { running: Description { input_len, output_len, .. }, packet_bytes, .. } =
            self.described;
        let (sample_bytes, entry_bytes) = (8 + 4 * input_len, Timing::entry_bytes(output_len));
        let room = packet_bytes.saturating_sub(OVERHEAD_BYTES + ORDER.len() + ORDER_BYTES);
        let count = (room / sample_bytes).min(packet_bytes / entry_bytes).max(1);
        let mut results = Vec::new();
        for batch in samples.chunks(count * sample_bytes) {
            if self.has_stopped {
                return if results.is_empty() { Err(stopped()) } else { Ok(results) };
            }
            let entries = order(client, Order::Feed, 0, batch)?;
            self.has_stopped = entries.len() / entry_bytes < batch.len() / sample_bytes;
            results.extend(self.results(&entries)?);
        }
        Ok(results)
    }

    fn results(&self, entries: &[u8]) -> io::Result<Vec<u8>> {
        let one = |entry: &[u8]| {
            let (timing, row) = entry.split_at(entry.len().min(size_of::<Timing>()));
            Ok(result(&read(timing)?, row))
        };
        let entries = entries.chunks(Timing::entry_bytes(self.described.running.output_len));
        Ok(entries.map(one).collect::<io::Result<Vec<_>>>()?.concat())
    }

    fn command(&self, client: &mut Client, command: &Command) -> io::Result<Reply> {
        let tick = match command {
            Command::Status => return Ok(Reply::Status(self.status(client)?.into())),
            Command::Checkpoint => status(client, Order::Checkpoint, 0)?.saving.durable_tick,
            Command::Rewind { ticks } => status(client, Order::Rewind, (*ticks).into())?.tick,
            Command::Reset { force } => status(client, Order::Reset, (*force).into())?.tick,
            Command::Arm => self.request(client, ModeRequest::Arm)?,
            Command::Disarm => self.request(client, ModeRequest::Disarm)?,
            Command::Stop => self.request(client, ModeRequest::Stop)?,
            Command::Clear => self.request(client, ModeRequest::Clear)?,
            Command::Hold => self.request(client, ModeRequest::Hold)?,
            Command::Release => self.request(client, ModeRequest::Release)?,
            Command::Teach { label, stage, pin } => {
                let names: Vec<_> =
                    self.described.running.app.memories.iter().map(|memory| &*memory.name).collect();
                let memory = only(&names, stage.as_deref(), "`recall`").map_err(io::Error::other)?;
                let label = match parse_label(label).map_err(io::Error::other)? {
                    Label::Number(number) => number.to_le_bytes().to_vec(),
                    Label::Name(name) => name.to_vec(),
                };
                let Taught { id, label, merged } =
                    read(&order(client, Order::Teach, 2 * memory as u64 + u64::from(*pin), &label)?)?;
                return Ok(Reply::Taught { id, label, merged: merged != 0 });
            }
            Command::Memory { .. } => {
                return Err(io::Error::other(
                    "a microcontroller forgets no single entry; flash it again without its state",
                ));
            }
            _ => {
                let why = "a microcontroller has no snapshots; keep its state with `tickwell image show PORT --save-state FILE`";
                return Err(io::Error::other(why));
            }
        };
        Ok(Reply::Done { tick })
    }

    fn request(&self, client: &mut Client, request: ModeRequest) -> io::Result<u64> {
        let Status { tick, mode, refusal, .. } = status(client, Order::Mode, request as u64)?;
        let text = |refusal| self.described.running.app.refusal_text(request, refusal, mode.get());
        refusal.get().map_or(Ok(tick), |refusal| Err(io::Error::other(text(refusal))))
    }

    /// How its run stands.
    pub fn status(&self, client: &mut Client) -> io::Result<tickwell_control::Status> {
        let (Status { tick, streak, depth, mode, counts, saving, .. }, app) =
            (status(client, Order::Status, 0)?, &self.described.running.app);
        let health = Health {
            tick,
            ticks: counts.ticks,
            rejected_ticks: counts.rejected_ticks,
            faults_in_a_row: streak,
            last_fault: fault(counts.fault).map(|fault| format!("tick {}: {fault}", counts.fault_tick)),
            deadline_misses: counts.deadline_misses,
            overruns: counts.overruns,
            step_ns: StepTimes { max: counts.longest_step_ns.into() },
            latency_ns: None,
            rewindable_ticks: depth as usize,
        };
        let mode = app.modes.as_ref().zip(mode.get()).map(|(modes, status)| modes.report(status));
        let store = (saving.is_stored != 0).then(|| self.store_report(&saving));
        Ok(tickwell_control::Status {
            app: app.name.clone(),
            model_id: app.model_id.to_string(),
            health,
            mode,
            store,
            ..Default::default()
        })
    }

    fn store_report(&self, saving: &Saving) -> StoreReport {
        let (mut report, Described { layout, interval_ns, .. }) = (StoreReport::default(), &self.described);
        (report.backend, report.durable_tick) = ("NOR flash".into(), saving.durable_tick);
        (report.checkpoints_written, report.checkpoints_failed) = (saving.written, saving.failed);
        (report.interval_ms, report.loss_window_ms) =
            (interval_ns / 1_000_000, saving.loss_window_ns / 1_000_000);
        report.bytes_written = saving.written.saturating_mul(layout.record_bytes as u64);
        report.wear_bytes_per_day = (86_400e9 / *interval_ns as f64 * layout.record_bytes as f64) as u64;
        report
    }

    /// Has it save its state, and fetches that.
    pub fn state(&self, client: &mut Client) -> io::Result<Stored> {
        let (offset, layout) = (status(client, Order::Checkpoint, 0)?.saving.offset, &self.described.layout);
        let (mut record, lost) =
            (Vec::new(), || io::Error::other("its state was overwritten while it was fetched; try again"));
        while record.len() < layout.record_bytes {
            let more = order(client, Order::ReadStore, u64::from(offset) + record.len() as u64, &[])?;
            record.extend(Some(more).filter(|more| !more.is_empty()).ok_or_else(lost)?);
        }
        layout.state(&record[..layout.record_bytes]).ok_or_else(lost)
    }
}

fn stopped() -> io::Error {
    io::Error::other("the app's policy for faults or gaps stopped it before the recording's end")
}
