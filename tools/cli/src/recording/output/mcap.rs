//! Outputs as an indexed MCAP file in ROS 2's profile: for each, a topic of `std_msgs/Float32MultiArray`.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use tickwell_bundle::{App, Output, Port};
use tickwell_runtime::{Sink, Step};

use super::spool::Spool;
use super::{Clock, Format, values};
use crate::atomic::Draft;
use crate::recording::mcap::{MAGIC, STANDARD, op};

const CHUNK_BYTES: usize = 512 << 10;
/// The only schema's.
const SCHEMA_ID: u16 = 1;
/// Plain CDR, little-endian.
const CDR: [u8; 4] = [0, 1, 0, 0];

struct Channel {
    id: u16,
    port: Port,
    /// What every message has before its numbers.
    prefix: Vec<u8>,
    /// The time and the place of each message in the open chunk.
    index: Vec<u8>,
}

/// The least and the greatest of some times.
#[derive(Clone, Copy, Default)]
struct Times(Option<(u64, u64)>);

impl Times {
    fn add(&mut self, time_ns: u64) {
        self.0 =
            Some(self.0.map_or((time_ns, time_ns), |(first, last)| (first.min(time_ns), last.max(time_ns))));
    }

    fn bytes(self) -> Vec<u8> {
        <[u64; 2]>::from(self.0.unwrap_or_default()).map(u64::to_le_bytes).concat()
    }
}

pub struct Mcap {
    channels: Vec<Channel>,
    /// The records that the summary repeats.
    schema_record: Vec<u8>,
    channel_records: Vec<u8>,
    /// Whether there are no times, so that a viewer is given a tick a millisecond.
    is_timeless: bool,
    /// The file up to the open chunk.
    data: Spool,
    chunk: Vec<u8>,
    chunk_times: Times,
    chunk_indexes: Spool,
    chunks: u32,
    times: Times,
    ticks: u64,
}

fn add_record(bytes: &mut Vec<u8>, opcode: u8, fields: &[&[u8]]) {
    bytes.push(opcode);
    bytes.extend(long(fields.iter().map(|field| field.len()).sum()));
    fields.iter().for_each(|field| bytes.extend_from_slice(field));
}

fn long(len: usize) -> [u8; 8] {
    (len as u64).to_le_bytes()
}

fn short(len: usize) -> [u8; 4] {
    (len as u32).to_le_bytes()
}

/// A string, a map or an array.
fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&short(bytes.as_ref().len())[..], bytes.as_ref()].concat()
}

fn schema() -> String {
    let text = |name: &str| STANDARD.iter().find(|entry| entry.0 == name).map_or("", |entry| entry.1);
    let section = |name| format!("\n{}\nMSG: std_msgs/{name}\n{}", "=".repeat(80), text(name));
    format!(
        "{}{}{}\n",
        text("Float32MultiArray"),
        section("MultiArrayLayout"),
        section("MultiArrayDimension")
    )
}

/// The `layout` and the length of `data`. Named columns are the label of a single dimension.
fn prefix(Output { port, meaning, .. }: &Output) -> Vec<u8> {
    let shape = if meaning.columns.is_empty() { port.shape.clone() } else { vec![port.elements()] };
    let mut bytes = [CDR, short(shape.len())].concat();
    for (axis, &size) in shape.iter().enumerate() {
        bytes.extend(sized(meaning.columns.join(",") + "\0"));
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes.extend([short(size), short(shape[axis..].iter().product())].concat());
    }
    [&bytes[..], &short(0), &short(port.elements())].concat()
}

/// ROS allows only letters, digits and `_` in a name, and no digit first.
fn topic(name: &str, taken: &[String]) -> String {
    let plain: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let lead = if plain.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "output_" };
    let mut topic = format!("/{lead}{plain}");
    while taken.contains(&topic) {
        topic += &format!("_{}", taken.len());
    }
    topic
}

impl Mcap {
    pub fn new(app: &App, clock: Clock, folder: &Path) -> Result<Self, String> {
        if matches!(clock, Clock::From { origin_ns: ..0 }) {
            return Err("the input has negative times, which MCAP cannot hold; name the file .csv".into());
        }
        let (mut schema_record, mut channel_records) = (Vec::new(), Vec::new());
        let named = [sized("std_msgs/msg/Float32MultiArray"), sized("ros2msg"), sized(schema())].concat();
        add_record(&mut schema_record, op::SCHEMA, &[&SCHEMA_ID.to_le_bytes(), &named]);
        let (mut channels, mut topics) = (Vec::new(), Vec::new());
        for (index, output) in app.outputs.iter().enumerate() {
            let id = u16::try_from(index + 1)
                .map_err(|_| "MCAP holds 65,535 topics at most; name the file .npz")?;
            topics.push(topic(&output.port.name, &topics));
            let metadata = sized([sized("offered_qos_profiles"), sized("")].concat());
            let named = [sized(&topics[index]), sized("cdr"), metadata].concat();
            add_record(
                &mut channel_records,
                op::CHANNEL,
                &[&id.to_le_bytes(), &SCHEMA_ID.to_le_bytes(), &named],
            );
            channels.push(Channel {
                id,
                port: output.port.clone(),
                prefix: prefix(output),
                index: Vec::new(),
            });
        }
        let mut data = Spool::new(folder);
        data.pending.extend(MAGIC);
        let library = concat!("tickwell ", env!("CARGO_PKG_VERSION"));
        add_record(&mut data.pending, op::HEADER, &[&sized("ros2"), &sized(library)]);
        data.pending.extend(schema_record.iter().chain(&channel_records));
        Ok(Self {
            channels,
            schema_record,
            channel_records,
            is_timeless: clock == Clock::None,
            data,
            chunk: Vec::new(),
            chunk_times: Times::default(),
            chunk_indexes: Spool::new(folder),
            chunks: 0,
            times: Times::default(),
            ticks: 0,
        })
    }

    fn close_chunk(&mut self) {
        let (times, len) = (std::mem::take(&mut self.chunk_times).bytes(), long(self.chunk.len()));
        let (start, checksum, compression) =
            (self.data.len(), crc32fast::hash(&self.chunk).to_le_bytes(), sized(""));
        add_record(
            &mut self.data.pending,
            op::CHUNK,
            &[&times, &len, &checksum, &compression, &len, &self.chunk],
        );
        let (end, mut offsets) = (self.data.len(), Vec::new());
        for Channel { id, index, .. } in &mut self.channels {
            offsets.extend(id.to_le_bytes().into_iter().chain(self.data.len().to_le_bytes()));
            add_record(
                &mut self.data.pending,
                op::MESSAGE_INDEX,
                &[&id.to_le_bytes(), &short(index.len()), index],
            );
            index.clear();
        }
        let (place, indexes_len) =
            ([start, end - start].map(u64::to_le_bytes).concat(), (self.data.len() - end).to_le_bytes());
        let fields: [&[u8]; 7] = [&times, &place, &sized(offsets), &indexes_len, &compression, &len, &len];
        add_record(&mut self.chunk_indexes.pending, op::CHUNK_INDEX, &fields);
        self.chunks += 1;
        self.chunk.clear();
    }

    fn statistics(&self) -> Vec<u8> {
        let count = |channel: &Channel| channel.id.to_le_bytes().into_iter().chain(self.ticks.to_le_bytes());
        let counts = sized(self.channels.iter().flat_map(count).collect::<Vec<u8>>());
        let messages = (self.ticks * self.channels.len() as u64).to_le_bytes();
        // Channels, attachments, metadata and chunks.
        let others = [self.channels.len() as u32, 0, 0, self.chunks].map(u32::to_le_bytes).concat();
        let mut record = Vec::new();
        add_record(
            &mut record,
            op::STATISTICS,
            &[&messages, &1_u16.to_le_bytes(), &others, &self.times.bytes(), &counts],
        );
        record
    }
}

impl Sink for Mcap {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        self.data.make_room()?;
        self.chunk_indexes.make_room()?;
        let time_ns = if self.is_timeless { u128::from(step.tick) * 1_000_000 } else { step.time.as_nanos() };
        let time_ns = u64::try_from(time_ns).unwrap_or(u64::MAX);
        let (time, sequence) = (time_ns.to_le_bytes(), (step.tick as u32).to_le_bytes());
        for Channel { id, port, prefix, index } in &mut self.channels {
            index.extend(time.into_iter().chain(long(self.chunk.len())));
            let data = bytemuck::cast_slice(values(port, output));
            add_record(
                &mut self.chunk,
                op::MESSAGE,
                &[&id.to_le_bytes(), &sequence, &time, &time, prefix, data],
            );
        }
        self.times.add(time_ns);
        self.chunk_times.add(time_ns);
        self.ticks += 1;
        if self.chunk.len() >= CHUNK_BYTES {
            self.close_chunk();
        }
        Ok(())
    }
}

impl Format for Mcap {
    fn finish(&mut self, file: &mut BufWriter<Draft<'_>>) -> io::Result<()> {
        if !self.chunk.is_empty() {
            self.close_chunk();
        }
        // A checksum of zero stands for none. Each chunk has its own.
        add_record(&mut self.data.pending, op::DATA_END, &[&short(0)]);
        let (summary, statistics) = (self.data.len(), self.statistics());
        self.data.copy_to(file)?;
        file.write_all(&[&self.schema_record[..], &self.channel_records, &statistics].concat())?;
        self.chunk_indexes.copy_to(file)?;
        let groups = [
            (op::SCHEMA, self.schema_record.len() as u64),
            (op::CHANNEL, self.channel_records.len() as u64),
            (op::STATISTICS, statistics.len() as u64),
            (op::CHUNK_INDEX, self.chunk_indexes.len()),
        ];
        let (mut tail, mut at) = (Vec::new(), summary);
        for (opcode, len) in groups.into_iter().filter(|group| group.1 > 0) {
            add_record(&mut tail, op::SUMMARY_OFFSET, &[&[opcode], &at.to_le_bytes(), &len.to_le_bytes()]);
            at += len;
        }
        add_record(&mut tail, op::FOOTER, &[&summary.to_le_bytes(), &at.to_le_bytes(), &short(0)]);
        file.write_all(&[&tail, MAGIC].concat())
    }
}
