//! As much of HTTP/1.1 as the chat server and the fleet's metrics need: one request on a connection, bounded in size and time.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const MOST_CONNECTIONS: usize = 32;
/// The wait after a failure to accept, such as for lack of descriptors.
const BACK_OFF: Duration = Duration::from_millis(100);
const HEAD_BYTES: u64 = 32 << 10;
const BODY_BYTES: usize = 4 << 20;
/// How long a client may take over its whole request, or leave a part of the response unread.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long the rest of a refused request is read, so that closing does not reset the connection before the client
/// has the response.
const LINGER: Duration = Duration::from_secs(1);

/// A status, and why.
#[derive(Debug)]
pub struct Refusal(pub u16, pub String);

impl Refusal {
    /// With this status.
    pub fn new(status: u16, why: impl ToString) -> Self {
        Self(status, why.to_string())
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self(408, format!("the request did not arrive whole: {error}"))
    }
}

/// A stream that can be read until a deadline.
struct Timed(TcpStream, Instant);

impl Read for Timed {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let left = self.1.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        self.0.set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
        self.0.read(bytes)
    }
}

/// A request without its body.
pub struct Head {
    /// Such as `GET`.
    pub method: String,
    /// Without the query.
    pub path: String,
    headers: Vec<(String, String)>,
}

impl Head {
    /// Refuses whatever a browser marks as coming from a page, since any page can make it send to loopback.
    pub fn refuse_web_pages(&self) -> Result<(), Refusal> {
        match self.get("origin").is_some() || self.get("sec-fetch-site").is_some_and(|site| site != "none") {
            true => Err(Refusal::new(403, "requests from web pages are refused")),
            false => Ok(()),
        }
    }

    /// Whether the host is named as loopback, as it is not by a page that points its own name here.
    pub fn names_loopback(&self) -> bool {
        let host = self.get("host").unwrap_or_default();
        let name = host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or(host, |(name, _)| name);
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    /// A header's value.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }
}

/// One request and its response.
pub struct Connection {
    reader: BufReader<Timed>,
    /// Whether the head of a stream of events has been sent.
    pub is_streaming: bool,
}

impl Connection {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(Self { reader: BufReader::new(Timed(stream, Instant::now() + PATIENCE)), is_streaming: false })
    }

    fn stream(&self) -> &TcpStream {
        &self.reader.get_ref().0
    }

    /// Reads the request up to its body.
    pub fn head(&mut self) -> Result<Head, Refusal> {
        let mut lines = (&mut self.reader).take(HEAD_BYTES).split(b'\n');
        let mut next = || match lines.next().transpose()? {
            Some(line) => Ok(String::from_utf8_lossy(line.trim_ascii_end()).into_owned()),
            None => Err(Refusal(431, format!("the headers are unfinished, or over {HEAD_BYTES} bytes"))),
        };
        let mut head = match next()?.split(' ').collect::<Vec<_>>()[..] {
            [method, target, "HTTP/1.1" | "HTTP/1.0"] => {
                let path = target.split('?').next().unwrap_or_default();
                Head { method: method.into(), path: path.into(), headers: Vec::new() }
            }
            _ => return Err(Refusal::new(400, "that is not a request of HTTP/1.1")),
        };
        loop {
            match next()? {
                line if line.is_empty() => return Ok(head),
                line => {
                    head.headers.extend(line.split_once(':').map(|(name, value)| (name.into(), value.into())))
                }
            }
        }
    }

    /// Reads the rest.
    pub fn body(&mut self, head: &Head) -> Result<Vec<u8>, Refusal> {
        let length = head.get("content-length").and_then(|length| length.parse::<usize>().ok());
        let mut body = match length.filter(|_| head.get("transfer-encoding").is_none()) {
            None => return Err(Refusal::new(411, "give the length of the body in Content-Length")),
            Some(length) if length > BODY_BYTES => {
                return Err(Refusal(413, format!("a request is limited to {BODY_BYTES} bytes")));
            }
            Some(length) => vec![0; length],
        };
        if head.get("expect").is_some() {
            self.stream().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        self.reader.read_exact(&mut body)?;
        Ok(body)
    }

    fn send(&self, status: u16, headers: &str, body: &str) -> io::Result<()> {
        let reason = if status == 200 { "OK" } else { "Error" };
        let common = "Connection: close\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff";
        self.stream().write_all(
            format!("HTTP/1.1 {status} {reason}\r\n{common}\r\n{headers}\r\n\r\n{body}").as_bytes(),
        )
    }

    /// Sends JSON.
    pub fn respond(&self, status: u16, json: &str) -> io::Result<()> {
        self.respond_as(status, "application/json", json)
    }

    /// Sends text of this media type.
    pub fn respond_as(&self, status: u16, kind: &str, text: &str) -> io::Result<()> {
        self.send(status, &format!("Content-Type: {kind}\r\nContent-Length: {}", text.len()), text)
    }

    /// Sends a server-sent event. The first starts the response, and closing the connection ends it.
    pub fn event(&mut self, data: &str) -> io::Result<()> {
        if !std::mem::replace(&mut self.is_streaming, true) {
            self.send(200, "Content-Type: text/event-stream", "")?;
        }
        self.stream().write_all(format!("data: {data}\n\n").as_bytes())
    }

    /// Whether the client has closed its end.
    pub fn has_gone(&self) -> bool {
        let stream = self.stream();
        let peeked = stream.set_nonblocking(true).and_then(|()| stream.peek(&mut [0]));
        stream.set_nonblocking(false).is_err()
            || peeked.map_or_else(|error| error.kind() != io::ErrorKind::WouldBlock, |count| count == 0)
    }

    fn close(mut self) {
        _ = self.stream().shutdown(Shutdown::Write);
        self.reader.get_mut().1 = Instant::now() + LINGER;
        _ = io::copy(&mut self.reader, &mut io::sink());
    }
}

/// Has `answer` deal with each connection, on a thread of its own, for ever. `refuse` words a refusal.
pub fn serve(
    listener: &TcpListener,
    answer: impl Fn(&mut Connection) -> Result<(), Refusal> + Sync,
    refuse: impl Fn(&mut Connection, &Refusal) -> io::Result<()> + Sync,
) {
    let (connections, answer, refuse) = (&AtomicUsize::new(0), &answer, &refuse);
    thread::scope(|scope| {
        for stream in listener.incoming() {
            let Ok(mut connection) = stream.and_then(Connection::new) else {
                thread::sleep(BACK_OFF);
                continue;
            };
            if connections.load(Relaxed) >= MOST_CONNECTIONS {
                let why = format!("{MOST_CONNECTIONS} requests are waiting, which is the limit; try again");
                _ = refuse(&mut connection, &Refusal(503, why));
                continue;
            }
            connections.fetch_add(1, Relaxed);
            let attend = move || {
                _ = answer(&mut connection).or_else(|refusal| refuse(&mut connection, &refusal));
                connection.close();
                connections.fetch_sub(1, Relaxed);
            };
            if thread::Builder::new().name("http".into()).spawn_scoped(scope, attend).is_err() {
                connections.fetch_sub(1, Relaxed);
            }
        }
    });
}
