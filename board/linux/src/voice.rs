//! What a device says on standard error. It says little, so that a loose cable cannot fill a log.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

const MOST_MESSAGES: usize = 20;
/// The time between attempts to open a device that was lost.
pub(crate) const RETRY: Duration = Duration::from_millis(100);

pub(crate) struct Voice {
    /// As in "sensor `imu`".
    pub(crate) subject: String,
    said: usize,
}

impl Voice {
    pub(crate) fn new(side: &str, name: &str) -> Self {
        Self { subject: format!("{side} `{name}`"), said: 0 }
    }

    pub(crate) fn say(&mut self, level: &str, predicate: impl Display) {
        self.said += 1;
        let end = if self.said == MOST_MESSAGES { "; from now on it is only counted" } else { "" };
        if self.said <= MOST_MESSAGES {
            _ = io::stderr().write_all(format!("{level}: {} {predicate}{end}\n", self.subject).as_bytes());
        }
    }

    pub(crate) fn cannot_open(&self, device: impl Display, error: &io::Error) -> String {
        let help = match error.kind() {
            io::ErrorKind::PermissionDenied => "\nhelp: join the group that owns the device, such as dialout",
            io::ErrorKind::AddrInUse => "\nhelp: end the program that has this port, or choose another",
            _ => "",
        };
        format!("cannot open {} ({device}): {error}{help}", self.subject)
    }
}
