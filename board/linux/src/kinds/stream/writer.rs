//! An actuator that is a stream of bytes: a line or a frame for each output.

use std::io::{self, Write};
use std::time::Duration;

use tickwell_drivers::frame;

use super::link::Sender;
use crate::driver::Target;

pub(super) struct Writer {
    pub(super) sender: Sender,
    pub(super) is_text: bool,
    pub(super) bytes: Vec<u8>,
}

impl Target for Writer {
    fn write(&mut self, time: Duration, values: &[f32]) -> io::Result<()> {
        self.bytes.clear();
        if self.is_text {
            values.iter().try_for_each(|value| write!(self.bytes, "{value:?},"))?;
            self.bytes.pop();
            self.bytes.push(b'\n');
        } else {
            self.bytes.resize(frame::len(values.len()), 0);
            frame::encode(time.as_nanos().try_into().unwrap_or(u64::MAX), values, &mut self.bytes);
        }
        self.sender.send(&self.bytes)
    }

    fn takes_backlog(&self) -> bool {
        !self.sender.is_congested()
    }
}
