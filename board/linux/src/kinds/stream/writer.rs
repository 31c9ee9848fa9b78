//! An actuator that is a stream of bytes: a line or a frame for each output.

use std::io::{self, Write};
use std::time::Duration;

use tickwell_bundle::Scalar;
use tickwell_drivers::frame;

use super::link::Sender;
use crate::driver::Target;
use crate::guardian::SafeWrite;

pub(super) struct Writer {
    pub(super) sender: Sender,
    pub(super) is_text: bool,
    pub(super) bytes: Vec<u8>,
}

pub(crate) fn encode(
    is_text: bool,
    time: Option<Duration>,
    values: &[f32],
    bytes: &mut Vec<u8>,
) -> io::Result<()> {
    bytes.clear();
    if is_text {
        values.iter().try_for_each(|value| write!(bytes, "{value:?},"))?;
        bytes.pop();
        bytes.push(b'\n');
    } else {
        // Only a safe value has the time 0, so a receiver can tell it from a command and need not.
        let time_ns = time.map_or(0, |time| time.as_nanos().clamp(1, u64::MAX.into()) as u64);
        bytes.resize(frame::len(values.len()), 0);
        frame::encode(time_ns, values, bytes);
    }
    Ok(())
}

pub(crate) fn encode_exactly(is_text: bool, values: &[Scalar]) -> io::Result<Vec<u8>> {
    if !is_text {
        return Err(io::Error::other(
            "frames hold 32-bit floats, which would round an integer output; use text",
        ));
    }
    let cells: Vec<String> = values.iter().map(Scalar::to_string).collect();
    Ok((cells.join(",") + "\n").into_bytes())
}

impl Target for Writer {
    fn write(&mut self, time: Option<Duration>, values: &[f32]) -> io::Result<()> {
        encode(self.is_text, time, values, &mut self.bytes)?;
        self.sender.send(&self.bytes)
    }

    fn write_exactly(&mut self, values: &[Scalar]) -> io::Result<()> {
        self.sender.send(&encode_exactly(self.is_text, values)?)
    }

    fn safe_write(&self, safe: &[f32]) -> io::Result<Option<SafeWrite>> {
        let mut message = Vec::new();
        encode(self.is_text, None, safe, &mut message)?;
        self.sender.safe_write(message).map(Some)
    }

    fn takes_backlog(&self) -> bool {
        !self.sender.is_congested()
    }
}
