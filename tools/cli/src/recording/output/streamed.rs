//! Each tick's outputs on standard output, at once: 16-bit PCM if they are one audio signal, or else CSV.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;

use tickwell_bundle::{App, Port};
use tickwell_runtime::{Handle, Sink, Step};

use super::text::Table;
use super::{Clock, Rows, values};

enum Encoding {
    Pcm(Port),
    Csv(Table),
}

pub struct Streamed {
    encoding: Encoding,
    /// The header, until the first row has joined it.
    bytes: Vec<u8>,
    stdout: File,
    /// What to stop when the reader has gone.
    run: Handle,
}

impl Streamed {
    pub fn is_pcm(app: &App) -> bool {
        matches!(&app.outputs[..], [only] if only.meaning.sample_rate_hz.is_some())
    }

    /// Times are those of the `rows` that feed the run, if any do.
    pub fn new(app: &App, rows: Option<&Rows>, run: Handle) -> io::Result<Self> {
        let (encoding, bytes) = if Self::is_pcm(app) {
            (Encoding::Pcm(app.outputs[0].port.clone()), Vec::new())
        } else {
            let (table, header) = Table::new(app, b',', rows.map_or(Clock::ZERO, |rows| rows.clock));
            (Encoding::Csv(table), header)
        };
        Ok(Self { encoding, bytes, stdout: io::stdout().as_fd().try_clone_to_owned()?.into(), run })
    }
}

impl Sink for Streamed {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        match &self.encoding {
            Encoding::Pcm(port) => {
                let samples = values(port, output).iter().map(|value| (value * 32_768.0).round() as i16);
                self.bytes.extend(samples.flat_map(i16::to_le_bytes));
            }
            Encoding::Csv(table) => table.write_row(&mut self.bytes, step, output)?,
        }
        let written = self.stdout.write_all(&self.bytes);
        self.bytes.clear();
        match written {
            // A reader that has had enough, as `head` has, is no failure.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.run.stop(),
            written => written?,
        }
        Ok(())
    }
}
