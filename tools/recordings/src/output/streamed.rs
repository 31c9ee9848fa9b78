//! Each tick's outputs on standard output, at once: 16-bit PCM if they are one audio signal, or else CSV.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::pipe::PIPE_BUF;
use tickwell_bundle::{App, Span};
use tickwell_runtime::{Handle, Sink, Step};

use super::table::Table;
use crate::bytes::is_ready;
use crate::rows::Rows;

/// How long a reader that takes nothing is waited for, once the user has asked to stop.
const PATIENCE: Duration = Duration::from_millis(200);

enum Encoding {
    Pcm(Span),
    Csv(Table),
}

/// Standard output as a sink.
pub struct Streamed {
    encoding: Encoding,
    /// The header, until the first row has joined it.
    bytes: Vec<u8>,
    /// None once its reader has gone, or has been given up on.
    stdout: Option<File>,
    run: Handle,
    is_interrupted: Arc<AtomicBool>,
}

impl Streamed {
    /// Whether it gives PCM for this app.
    pub fn is_pcm(app: &App) -> bool {
        matches!(&app.outputs[..], [only] if only.meaning.sample_rate_hz.is_some())
    }

    /// Times are those of the `rows` that feed the run, if any do. The `run` is stopped when the reader has gone, and
    /// a reader that is stuck is left once `is_interrupted` is set.
    pub fn new(
        app: &App,
        rows: Option<&Rows>,
        run: Handle,
        is_interrupted: Arc<AtomicBool>,
    ) -> io::Result<Self> {
        let (encoding, bytes) = if Self::is_pcm(app) {
            (Encoding::Pcm(app.outputs[0].port.span()), Vec::new())
        } else {
            let (table, header) = Table::new(app, b',', rows.map_or(Some(0), |rows| rows.origin_ns))?;
            (Encoding::Csv(table), header)
        };
        Ok(Self {
            encoding,
            bytes,
            stdout: Some(io::stdout().as_fd().try_clone_to_owned()?.into()),
            run,
            is_interrupted,
        })
    }

    /// Never blocks in a write, which no signal would end. Says whether the reader is still there.
    fn send(&self, mut stdout: &File) -> io::Result<bool> {
        for piece in self.bytes.chunks(PIPE_BUF) {
            while !is_ready(stdout, PollFlags::OUT, PATIENCE)? {
                if self.is_interrupted.load(Ordering::Relaxed) {
                    return Ok(false);
                }
            }
            match stdout.write_all(piece) {
                // A reader that has had enough, as `head` has, is no failure.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(false),
                written => written?,
            }
        }
        Ok(true)
    }
}

impl Sink for Streamed {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        let Some(stdout) = &self.stdout else { return Ok(()) };
        match &self.encoding {
            Encoding::Pcm(span) => {
                let samples = span.values(output).map(|value| (value.to_f32() * 32_768.0).round() as i16);
                self.bytes.extend(samples.flat_map(i16::to_le_bytes));
            }
            Encoding::Csv(table) => table.write_row(&mut self.bytes, step, output)?,
        }
        if !self.send(stdout)? {
            self.stdout = None;
            self.run.stop();
        }
        self.bytes.clear();
        Ok(())
    }
}
