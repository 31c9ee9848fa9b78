//! The messages of one file of a bag, be it MCAP or SQLite, in the order in which they were written.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mcap::McapError;
use mcap::records::Record;
use mcap::sans_io::{LinearReadEvent, LinearReader, LinearReaderOptions};
use rusqlite::{Connection, OpenFlags};
use tempfile::TempPath;

use crate::bytes::{BUFFER_BYTES, Extent, damaged};

pub const SQLITE: &[u8] = b"SQLite format 3\0";
const RECORD_BYTES: usize = 1 << 30;

/// What a file says of one publisher's messages.
#[derive(Clone, Default)]
pub struct Channel {
    pub topic: String,
    pub encoding: String,
    pub kind: String,
    pub schema_encoding: String,
    pub schema: String,
}

#[derive(Default)]
pub struct Message {
    pub channel: Arc<Channel>,
    pub log_ns: u64,
    pub data: Vec<u8>,
}

#[derive(Clone)]
pub enum Storage {
    Mcap(Extent),
    /// With what keeps a temporary copy there.
    Sqlite(PathBuf, Option<Arc<TempPath>>),
}

impl Storage {
    /// SQLite reads only a file that has a name, so one that was unpacked or piped is given one.
    pub fn sqlite(path: &Path, extent: &Extent) -> io::Result<Self> {
        if path.is_file()
            && Extent::open(path)?.head(SQLITE.len() as u64)? == SQLITE
            && !path.starts_with("/dev")
        {
            return Ok(Self::Sqlite(path.into(), None));
        }
        let mut copy = tempfile::NamedTempFile::new()?;
        io::copy(&mut extent.buffered(), &mut copy)?;
        Ok(Self::Sqlite(copy.path().into(), Some(Arc::new(copy.into_temp_path()))))
    }

    pub fn messages(&self) -> io::Result<Box<dyn Messages>> {
        Ok(match self {
            Self::Mcap(extent) => {
                let options = LinearReaderOptions::default().with_prevalidate_chunk_crcs(true);
                let reader = LinearReader::new_with_options(options.with_record_length_limit(RECORD_BYTES));
                let (file, schemas, channels) = (extent.buffered(), HashMap::new(), HashMap::new());
                Box::new(Mcap { file, reader, schemas, channels, is_cut: false })
            }
            Self::Sqlite(path, _copy) => Box::new(Sqlite::open(path).map_err(damaged)?),
        })
    }
}

pub trait Messages: Send {
    /// Fills `message` with the next whose topic `is_wanted`, and says whether there was one.
    fn read(&mut self, is_wanted: &dyn Fn(&str) -> bool, message: &mut Message) -> io::Result<bool>;

    /// Whether the file has turned out to lack its end.
    fn is_cut(&self) -> bool {
        false
    }
}

struct Mcap {
    file: BufReader<Extent>,
    reader: LinearReader,
    /// Each with only its type filled in.
    schemas: HashMap<u16, Channel>,
    channels: HashMap<u16, Arc<Channel>>,
    is_cut: bool,
}

impl Messages for Mcap {
    fn read(&mut self, is_wanted: &dyn Fn(&str) -> bool, message: &mut Message) -> io::Result<bool> {
        loop {
            let record = match self.reader.next_event() {
                None => return Ok(false),
                Some(Ok(LinearReadEvent::ReadRequest(len))) => {
                    let count = self.file.read(self.reader.insert(len.min(BUFFER_BYTES)))?;
                    self.reader.notify_read(count);
                    continue;
                }
                Some(Ok(LinearReadEvent::Record { data, opcode })) => {
                    mcap::parse_record(opcode, data).map_err(damaged)?
                }
                Some(Err(McapError::UnexpectedEof)) => {
                    self.is_cut = true;
                    return Ok(false);
                }
                Some(Err(McapError::BadChunkCrc { .. })) => {
                    return Err(damaged("a chunk's checksum is wrong"));
                }
                Some(Err(error)) => return Err(damaged(error)),
            };
            match record {
                Record::Schema { header, data } => {
                    let (kind, schema) = (header.name, String::from_utf8_lossy(&data).into());
                    self.schemas.insert(
                        header.id,
                        Channel { kind, schema_encoding: header.encoding, schema, ..Channel::default() },
                    );
                }
                Record::Channel(channel) => {
                    let schema = self.schemas.get(&channel.schema_id).cloned().unwrap_or_default();
                    let known =
                        Channel { topic: channel.topic, encoding: channel.message_encoding, ..schema };
                    self.channels.entry(channel.id).or_insert(known.into());
                }
                Record::Message { header, data } => {
                    let channel = self
                        .channels
                        .get(&header.channel_id)
                        .ok_or_else(|| damaged("a message has no channel"))?;
                    if is_wanted(&channel.topic) {
                        (message.channel, message.log_ns) = (channel.clone(), header.log_time);
                        data[..].clone_into(&mut message.data);
                        return Ok(true);
                    }
                }
                // The summary only repeats what has been read.
                Record::DataEnd(_) => return Ok(false),
                _ => {}
            }
        }
    }

    fn is_cut(&self) -> bool {
        self.is_cut
    }
}

struct Sqlite {
    connection: Connection,
    channels: HashMap<i64, Arc<Channel>>,
    /// Messages that have been fetched, and the row of the last.
    batch: VecDeque<Message>,
    latest: i64,
}

impl Sqlite {
    fn open(path: &Path) -> rusqlite::Result<Self> {
        // A recorder that was killed leaves its last messages in a journal. Without one, nothing need be locked.
        let has_journal =
            ["-wal", "-journal"].iter().any(|end| Path::new(&format!("{}{end}", path.display())).exists());
        let escaped: String =
            path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        let uri = format!("file:{escaped}?immutable={}", u8::from(!has_journal));
        let connection =
            Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
        connection.execute_batch("PRAGMA cache_size = -512; BEGIN")?;
        let channel = |row: &rusqlite::Row<'_>| {
            let (kind, query): (String, _) = (
                row.get(2)?,
                "SELECT encoding, encoded_message_definition FROM message_definitions WHERE topic_type = ?",
            );
            let definition = connection.query_row(query, [&kind], |row| Ok((row.get(0)?, row.get(1)?)));
            let (schema_encoding, schema) = definition.unwrap_or_default();
            Ok((
                row.get(0)?,
                Channel { topic: row.get(1)?, encoding: row.get(3)?, kind, schema_encoding, schema }.into(),
            ))
        };
        let query = "SELECT id, name, type, serialization_format FROM topics";
        let channels = connection.prepare(query)?.query_map([], channel)?.collect::<Result<_, _>>()?;
        Ok(Self { connection, channels, batch: VecDeque::new(), latest: i64::MIN })
    }

    fn fetch(&mut self, is_wanted: &dyn Fn(&str) -> bool) -> rusqlite::Result<()> {
        let ids = self.channels.iter().filter(|it| is_wanted(&it.1.topic)).map(|it| it.0.to_string());
        let ids = ids.collect::<Vec<_>>().join(",");
        let query = format!(
            "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? AND topic_id IN ({ids}) ORDER BY id"
        );
        let (mut statement, mut bytes) = (self.connection.prepare(&query)?, 0);
        let mut rows = statement.query([self.latest])?;
        while let (true, Some(row)) = (bytes < BUFFER_BYTES, rows.next()?) {
            let (channel, data): (_, Vec<u8>) =
                (self.channels.get(&row.get(1)?).cloned().unwrap_or_default(), row.get(3)?);
            (self.latest, bytes) = (row.get(0)?, bytes + data.len() + size_of::<Message>());
            self.batch.push_back(Message { channel, log_ns: row.get::<_, i64>(2)? as u64, data });
        }
        Ok(())
    }
}

impl Messages for Sqlite {
    fn read(&mut self, is_wanted: &dyn Fn(&str) -> bool, message: &mut Message) -> io::Result<bool> {
        if self.batch.is_empty() {
            self.fetch(is_wanted).map_err(damaged)?;
        }
        Ok(self.batch.pop_front().map(|next| *message = next).is_some())
    }
}
