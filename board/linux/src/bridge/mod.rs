//! What a run and a *bridge* say to each other. A bridge is a process of `tickwell-net` that holds one `ros2`, `zenoh`
//! or `can` device, so that no network library is in a process that ticks.
//!
//! Its standard input is a socket that keeps packets apart. The run sends a [`Setup`], and the bridge answers
//! [`Tag::Ready`] or [`Tag::Failed`]. The bridge ends when the socket does.

mod process;
mod setup;

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{RecvFlags, SendFlags, recvmsg, sendmsg};
use rustix::time::{ClockId, clock_gettime};
use tickwell_bundle::Scalar;

pub(crate) use self::process::{Bridge, Launcher};
pub use self::setup::{Can, Carried, Network, Ros2, Setup, Side, Zenoh};

/// How often a bridge shows that it is alive.
pub const BEAT: Duration = Duration::from_millis(100);
/// A longer message goes in several packets.
const PACKET_BYTES: usize = 64 << 10;
/// The tag, whether more packets follow, and the time.
const HEAD_BYTES: usize = 10;
/// The bytes of one of a message's [`scalars`].
pub const SCALAR_BYTES: usize = 9;

/// What a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// To the bridge: a [`Setup`] in JSON.
    Setup,
    /// To the bridge: what to publish. Zenoh gets the payload, and the others get [`scalars`].
    Command,
    /// As a command, for the safe values. The bridge answers [`Self::Done`].
    Safe,
    /// From the guardian: publish the safe values again. It may come between the packets of another message.
    Rest,
    /// The device is open, or passed its check.
    Ready,
    /// The bridge ends. A line with the key to blame is followed by the reason.
    Failed,
    /// The bridge is alive, and its commands reach something.
    Heard,
    /// The bridge is alive, and takes no commands.
    Unheard,
    /// The safe values have gone out. It comes once more after the run's end of the socket has closed, if they arrived.
    Done,
    /// Something to tell the user.
    Note,
    /// The same, of a fault.
    Warning,
    /// Zenoh's payload; or else a timestamp, and then more scalars or a picture. The time is that of its arrival.
    Sample,
    /// A scalar that counts samples which the socket had no room for.
    Lost,
    /// What came instead of a sample.
    Malformed,
    /// Why no sample will be right.
    Refused,
}

const TAGS: [Tag; 15] = {
    use Tag::*;
    [
        Setup, Command, Safe, Rest, Ready, Failed, Heard, Unheard, Done, Note, Warning, Sample, Lost,
        Malformed, Refused,
    ]
};

/// The time that both processes go by.
pub fn now() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

/// Adds a value to a message.
pub fn push_scalar(bytes: &mut Vec<u8>, value: Scalar) {
    let (is_integer, bits) = match value {
        Scalar::Int(whole) => (1, whole as u64),
        Scalar::Float(float) => (0, float.to_bits()),
    };
    bytes.push(is_integer);
    bytes.extend(bits.to_le_bytes());
}

/// The values in a message.
pub fn scalars(bytes: &[u8]) -> impl Iterator<Item = Scalar> {
    bytes.as_chunks::<SCALAR_BYTES>().0.iter().map(|&[is_integer, bits @ ..]| match is_integer {
        0 => Scalar::Float(f64::from_le_bytes(bits)),
        _ => Scalar::Int(i64::from_le_bytes(bits)),
    })
}

fn head(tag: Tag, has_more: bool, time: Duration) -> [u8; HEAD_BYTES] {
    let mut head = [tag as u8, has_more.into(), 0, 0, 0, 0, 0, 0, 0, 0];
    head[2..].copy_from_slice(&(time.as_nanos() as u64).to_le_bytes());
    head
}

/// Sends a message. Unless it `may_wait` for room to start it, it says whether there was any.
pub fn send(
    socket: impl AsFd,
    tag: Tag,
    time: Duration,
    mut body: &[u8],
    may_wait: bool,
) -> io::Result<bool> {
    let mut flags = SendFlags::NOSIGNAL | if may_wait { SendFlags::empty() } else { SendFlags::DONTWAIT };
    loop {
        let (part, rest) = body.split_at(body.len().min(PACKET_BYTES));
        let head = head(tag, !rest.is_empty(), time);
        match sendmsg(&socket, &[IoSlice::new(&head), IoSlice::new(part)], &mut Default::default(), flags) {
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) if flags.contains(SendFlags::DONTWAIT) => return Ok(false),
            Err(error) => return Err(error.into()),
            Ok(_) if rest.is_empty() => return Ok(true),
            Ok(_) => (body, flags) = (rest, SendFlags::NOSIGNAL),
        }
    }
}

/// One end of the socket, with the last message that came.
pub struct Channel {
    socket: OwnedFd,
    packet: Vec<u8>,
    is_midway: bool,
    /// The socket's timeout.
    patience: Duration,
    /// The last message, but for a [`Tag::Rest`].
    pub body: Vec<u8>,
    /// Its time.
    pub time: Duration,
}

impl Channel {
    /// Nothing has come yet.
    pub fn new(socket: OwnedFd) -> Self {
        Self {
            socket,
            packet: vec![0; PACKET_BYTES],
            is_midway: false,
            patience: Duration::ZERO,
            body: Vec::new(),
            time: Duration::ZERO,
        }
    }

    /// The next message, unless no packet comes for `patience`. The other end's closing is an error.
    pub fn receive(&mut self, patience: Duration) -> io::Result<Option<Tag>> {
        // The socket's own timeout spares each message a call to `poll`. One of zero would be for ever.
        let flags = if patience.is_zero() { RecvFlags::DONTWAIT } else { RecvFlags::empty() };
        if !patience.is_zero() && patience != self.patience {
            set_socket_timeout(&self.socket, Timeout::Recv, Some(patience))?;
            self.patience = patience;
        }
        loop {
            let mut head = [0; HEAD_BYTES];
            let mut parts = [IoSliceMut::new(&mut head), IoSliceMut::new(&mut self.packet)];
            let received = match recvmsg(&self.socket, &mut parts, &mut Default::default(), flags) {
                Err(Errno::AGAIN) => return Ok(None),
                // In the second case, the other end left something unread. What it sent before that is still to come.
                Err(Errno::INTR | Errno::CONNRESET) => continue,
                received => received?.bytes,
            };
            let [tag, has_more, time @ ..] = head;
            let len = received.checked_sub(HEAD_BYTES).ok_or(ErrorKind::UnexpectedEof)?;
            let tag = *TAGS.get(usize::from(tag)).ok_or(ErrorKind::InvalidData)?;
            if tag == Tag::Rest {
                return Ok(Some(tag));
            }
            if !std::mem::replace(&mut self.is_midway, has_more != 0) {
                self.body.clear();
            }
            self.body.extend_from_slice(&self.packet[..len]);
            self.time = Duration::from_nanos(u64::from_le_bytes(time));
            if !self.is_midway {
                return Ok(Some(tag));
            }
        }
    }

    /// The last message as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
