//! What the user says of a recording, in place of what it says of itself.

use std::io;

use tickwell_board::Subscription;
use tickwell_bundle::text::quoted;
use tickwell_bundle::units::{self, Dimension, Unit};
use tickwell_bundle::{App, Input};

use crate::bytes::refuse;

type Parsed<T> = Result<T, String>;

/// Something to tell the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remark {
    /// How a file is read or written.
    Note(String),
    /// What is left out of it, or doubtful.
    Warning(String),
}

/// `--topic [INPUT=]NAME[:FIELD]`.
#[derive(Clone, Debug)]
pub(crate) struct Topic {
    pub input: Option<String>,
    pub name: String,
    pub fields: Option<Vec<String>>,
}

/// `--where [INPUT:]COLUMN=VALUE`.
#[derive(Clone, Debug)]
pub(crate) struct Filter {
    pub column: String,
    pub value: String,
}

/// The flags of every command that takes a recording.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ReadFlags {
    /// The columns that feed an input: headings, fields, numbers from 1, or ranges such as 2-4 [default: by the header]
    #[arg(long, value_name = "INPUT=A,B,C", value_parser = columns, requires = "input", help_heading = "Recording")]
    columns: Vec<(String, Vec<String>)>,
    /// The unit that the recording has an input in, such as g, deg/s or 0.061mg [default: by the header, or SI]
    #[arg(long, value_name = "INPUT=UNIT", value_parser = pair, requires = "input", help_heading = "Recording")]
    unit: Vec<(String, String)>,
    /// The column of times, or `none` to go by --rate [default: by the header]
    #[arg(long, value_name = "COLUMN", requires = "input", help_heading = "Recording")]
    pub(crate) time_column: Option<String>,
    /// What the times count: s, ms, us, ns, or a multiple such as 100us [default: by the header, or by their steps]
    #[arg(long, value_name = "UNIT", value_parser = time_unit, requires = "input", help_heading = "Recording")]
    pub(crate) time_unit: Option<u64>,
    /// The topic or the file that feeds the app, or one input [default: the only one that fits]
    #[arg(long, visible_alias = "source", value_name = "[INPUT=]NAME[:FIELD]", value_parser = topic, requires = "input", help_heading = "Recording")]
    pub(crate) topic: Vec<Topic>,
    /// Take only the rows with this value, for the app or for one input
    #[arg(long = "where", value_name = "[INPUT:]COLUMN=VALUE", value_parser = filter, requires = "input", help_heading = "Recording")]
    pub(crate) filters: Vec<Filter>,
    /// The channel of an audio file, from 1 [default: the mean of all]
    #[arg(long, value_name = "N", requires = "input", help_heading = "Recording")]
    pub(crate) channel: Option<usize>,
    /// The value that stands for full scale in audio of floats [default: 1]
    #[arg(long, value_name = "VALUE", value_parser = clap::value_parser!(u32).range(1..), requires = "input", help_heading = "Recording")]
    pub(crate) full_scale: Option<u32>,
    /// Whether the app's rate is the user's own word, from `--rate`.
    #[arg(skip)]
    pub has_rate: bool,
    /// Whether the app's rate is only that of a simulated sensor, and so says nothing of a recording.
    #[arg(skip)]
    pub is_rate_simulated: bool,
}

/// As the time column: the recording's times are not to be used.
pub(crate) const NO_TIME: &str = "none";

impl ReadFlags {
    /// Refuses a flag that is not among `allowed`, since it would have no effect on a file of this `kind`.
    pub(crate) fn allow(&self, kind: &str, allowed: &str) -> io::Result<()> {
        let given = [
            ("--columns", !self.columns.is_empty()),
            ("--unit", !self.unit.is_empty()),
            ("--time-column", self.time_column.is_some()),
            ("--time-unit", self.time_unit.is_some()),
            ("--topic", !self.topic.is_empty()),
            ("--where", !self.filters.is_empty()),
            ("--channel", self.channel.is_some()),
            ("--full-scale", self.full_scale.is_some()),
        ];
        match given.iter().find(|(flag, is_given)| *is_given && !allowed.split(' ').any(|it| it == *flag)) {
            Some((flag, _)) => refuse!("{flag} does not apply to {kind}; leave it out"),
            None => Ok(()),
        }
    }

    /// Refuses a flag for an input that is not there, or two for one input.
    pub(crate) fn check(&self, app: &App) -> io::Result<()> {
        let known = || app.inputs.iter().map(|input| input.port.name.as_str());
        let named: [(_, Vec<&String>); 3] = [
            ("--columns", self.columns.iter().map(|entry| &entry.0).collect()),
            ("--unit", self.unit.iter().map(|entry| &entry.0).collect()),
            ("--topic", self.topic.iter().flat_map(|topic| &topic.input).collect()),
        ];
        for (flag, names) in named {
            for (at, &name) in names.iter().enumerate() {
                if !known().any(|input| input == name) {
                    refuse!("{flag} names `{name}`, which is no input; the inputs are {}", quoted(known()));
                } else if names[..at].contains(&name) {
                    refuse!("{flag} is given twice for `{name}`; keep one");
                }
            }
        }
        Ok(())
    }

    /// The same for a bag, with what the app's `ros2` sensors say of each input that no flag speaks of.
    pub(crate) fn with_sensors(&self, app: &App) -> Self {
        let mut flags = self.clone();
        for Subscription { input, topic, fields, unit } in tickwell_board::subscriptions(app) {
            let is_chosen = |topic: &Topic| topic.input.as_ref().is_none_or(|other| *other == input);
            if self.topic.iter().any(is_chosen) {
                continue;
            }
            flags.unit.extend(
                unit.filter(|_| self.unit.iter().all(|it| it.0 != input)).map(|it| (input.clone(), it)),
            );
            flags.topic.push(Topic { input: Some(input), name: topic, fields });
        }
        flags
    }

    pub(crate) fn topic_of(&self, input: &Input) -> Option<&Topic> {
        self.topic.iter().find(|topic| topic.input.as_ref() == Some(&input.port.name))
    }

    /// The columns that were chosen for `input`.
    pub(crate) fn columns_of(&self, input: &Input) -> Option<&[String]> {
        let listed = self.columns.iter().find(|entry| entry.0 == input.port.name).map(|entry| &entry.1[..]);
        listed.or_else(|| self.topic_of(input)?.fields.as_deref())
    }

    /// The unit that was chosen for `input`, and what turns it into the input's own.
    pub(crate) fn unit_of(&self, input: &Input) -> io::Result<Option<(&str, f64)>> {
        let name = &input.port.name;
        let Some((_, text)) = self.unit.iter().find(|entry| entry.0 == *name) else { return Ok(None) };
        let Some(wanted) = input.meaning.effective_unit() else {
            refuse!("input `{name}` has no unit to convert to; give it a `unit` in the manifest");
        };
        match units::size(text, wanted.dimension) {
            Some(size) => Ok(Some((text, size / wanted.si))),
            None => refuse!("`{text}` is no unit for input `{name}`; give one of {}", siblings(wanted)),
        }
    }
}

/// The names of the units that measure what `unit` does.
pub(crate) fn siblings(unit: &Unit) -> String {
    unit.dimension.units().map(|unit| unit.name).collect::<Vec<_>>().join(", ")
}

/// `text` as one word of a shell's command line.
pub(crate) fn pasteable(text: &str) -> String {
    match text.chars().all(|c| c.is_alphanumeric() || "=/_-.,:^+".contains(c)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

fn pair(text: &str) -> Parsed<(String, String)> {
    let pair = text.split_once('=').filter(|(name, value)| !name.is_empty() && !value.is_empty());
    let (name, value) = pair.ok_or("expected a name, `=` and a value")?;
    Ok((name.into(), value.into()))
}

fn list(text: &str) -> Vec<String> {
    text.split(',').map(|column| column.trim().into()).collect()
}

fn columns(text: &str) -> Parsed<(String, Vec<String>)> {
    pair(text).map(|(name, columns)| (name, list(&columns)))
}

fn filter(text: &str) -> Parsed<Filter> {
    pair(text).map(|(column, value)| Filter { column, value })
}

fn topic(text: &str) -> Parsed<Topic> {
    if !text.contains('=') {
        return Ok(Topic { input: None, name: text.into(), fields: None });
    }
    let (input, rest) = pair(text)?;
    let (name, fields) =
        rest.split_once(':').map_or((&*rest, None), |(name, fields)| (name, Some(list(fields))));
    Ok(Topic { input: Some(input), name: name.into(), fields })
}

/// In nanoseconds.
fn time_unit(text: &str) -> Parsed<u64> {
    let size_ns = units::size(text, Dimension::Time).map(|size| size * 1e9);
    let whole = size_ns.filter(|ns| (0.5..1e15).contains(ns) && (ns / ns.round() - 1.0).abs() < 1e-4);
    let expected = "expected s, ms, us or ns, or a multiple that is whole nanoseconds, such as 100us";
    whole.map(|ns| ns.round() as u64).ok_or(expected.into())
}
