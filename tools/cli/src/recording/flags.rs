//! The flags that override what a recording says of itself.

use std::io;

use tickwell_board::table::Choices;
use tickwell_bundle::units::{self, Dimension};

type Parsed<T> = Result<T, String>;

#[derive(Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ReadFlags {
    /// The columns that feed an input: headings, numbers from 1, or ranges such as 2-4 [default: by the header]
    #[arg(long, value_name = "INPUT=A,B,C", value_parser = columns, requires = "input", help_heading = "Recording")]
    columns: Vec<(String, Vec<String>)>,
    /// The unit that the recording has an input in, such as g, deg/s or 0.061mg [default: by the header]
    #[arg(long, value_name = "INPUT=UNIT", value_parser = pair, requires = "input", help_heading = "Recording")]
    unit: Vec<(String, String)>,
    /// The column of times, or `none` to go by --rate [default: by the header]
    #[arg(long, value_name = "COLUMN", requires = "input", help_heading = "Recording")]
    time_column: Option<String>,
    /// What the times count: s, ms, us, ns, or a multiple such as 100us [default: by the header, or by their steps]
    #[arg(long, value_name = "UNIT", value_parser = time_unit, requires = "input", help_heading = "Recording")]
    pub(super) time_unit: Option<u64>,
    /// The topic of an MCAP file [default: the only one that fits]
    #[arg(long, value_name = "NAME", requires = "input", help_heading = "Recording")]
    pub(super) topic: Option<String>,
    /// The channel of a WAV file, from 1 [default: the mean of all]
    #[arg(long, value_name = "N", requires = "input", help_heading = "Recording")]
    pub(super) channel: Option<usize>,
    /// Whether the app's rate is the user's own word, from `--rate`.
    #[arg(skip)]
    pub has_rate: bool,
    /// Whether the rows are read just once, so that those of standard input can be taken as they come.
    #[arg(skip)]
    pub may_stream: bool,
}

impl ReadFlags {
    pub(super) fn choices(&self) -> Choices {
        let (columns, units) = (self.columns.clone(), self.unit.clone());
        Choices { columns, units, time: self.time_column.clone(), ..Choices::default() }
    }

    /// Refuses a flag that is not among `allowed`, since it would have no effect on a file of this `kind`.
    pub fn allow(&self, kind: &str, allowed: &str) -> io::Result<()> {
        let given = [
            ("--columns", !self.columns.is_empty()),
            ("--unit", !self.unit.is_empty()),
            ("--time-column", self.time_column.is_some()),
            ("--time-unit", self.time_unit.is_some()),
            ("--topic", self.topic.is_some()),
            ("--channel", self.channel.is_some()),
        ];
        match given
            .iter()
            .find(|(flag, is_given)| *is_given && !allowed.split(' ').any(|other| other == *flag))
        {
            Some((flag, _)) => {
                Err(io::Error::other(format!("{flag} does not apply to {kind}; leave it out")))
            }
            None => Ok(()),
        }
    }
}

fn pair(text: &str) -> Parsed<(String, String)> {
    let pair = text.split_once('=').filter(|(name, value)| !name.is_empty() && !value.is_empty());
    let (name, value) = pair.ok_or("expected an input's name, `=` and a value")?;
    Ok((name.into(), value.into()))
}

fn columns(text: &str) -> Parsed<(String, Vec<String>)> {
    let (name, list) = pair(text)?;
    Ok((name, list.split(',').map(|column| column.trim().into()).collect()))
}

/// In nanoseconds.
fn time_unit(text: &str) -> Parsed<u64> {
    let size_ns = units::size(text, Dimension::Time).map(|size| size * 1e9);
    let whole = size_ns.filter(|ns| (0.5..1e15).contains(ns) && (ns / ns.round() - 1.0).abs() < 1e-4);
    whole
        .map(|ns| ns.round() as u64)
        .ok_or("expected s, ms, us or ns, or a multiple that is whole nanoseconds, such as 100us".into())
}
