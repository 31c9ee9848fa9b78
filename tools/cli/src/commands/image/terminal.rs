//! What the image library has to say, on standard error.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tickwell_bundle::text::size_text;
use tickwell_image::Observer;

use crate::{note, warning};

const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// Prints what it is told.
pub struct Terminal;

impl Observer for Terminal {
    fn note(&self, text: &str) {
        note!("{text}");
    }

    fn warning(&self, text: &str) {
        warning!("{text}");
    }

    /// A bar on a terminal, and an occasional line anywhere else.
    fn transfer(&self, doing: &str, bytes: u64) -> Box<dyn FnMut(usize)> {
        note!("{doing} {}", size_text(bytes));
        let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left");
        let bar = ProgressBar::new(bytes)
            .with_style(style.expect("a valid template"))
            .with_finish(ProgressFinish::AndClear);
        let mut said = Duration::ZERO;
        Box::new(move |len| {
            bar.inc(len as u64);
            if !io::stderr().is_terminal() && bar.elapsed() > said + LINE_INTERVAL {
                said = bar.elapsed();
                note!("progress: {}%", 100 * bar.position() / bytes.max(1));
            }
        })
    }
}
