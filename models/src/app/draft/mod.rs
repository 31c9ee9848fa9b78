//! A commented manifest for a model, to start from.
//!
//! Every name from the model goes through [`string`], [`key`] or [`plain`], in comments too, so none can end a line.

mod policy;
mod robot;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};
use std::path::Path;

use tickwell_bundle::shape::elements;
use tickwell_bundle::{Dtype, text};

use self::policy::Policy;
use self::robot::Robot;
use super::bind::Binder;
use super::files::{self, Files};
use super::pairing::could_feed;
use crate::Error;
use crate::manifest::{Request, is_plain};
use crate::onnx::{Declared, Model};

/// The most outputs that are offered as the next value of one input.
const CANDIDATES: usize = 4;
/// The most elements that are offered a name each.
const COLUMNS: usize = 12;
const ADVICE: &str = r#"
# A stage computes a signal from others, and a model's input takes the signal that `feed` names:
#   [input.samples]
#   shape = [160]
#
#   [stage.frame]
#   kind = "window" # or select, join, scale, history, previous, stft, log_mel, clamp, ...
#   from = "samples"
#   size = 400
#
#   [stage.scaled]
#   expr = "(frame - mean(frame)) * 0.5"

[tick]
"#;
const SETTINGS: &str = r#"# budget = "2ms" # from release to commit; the default is the period

[fault]
action = "hold" # after a NaN or a value out of range; or "safe", "rewind", "reset", "stop"

[store]
interval = "1s" # between checkpoints, in a run with --store
"#;

/// The manifest for the model at `path`, and notes for the user. It refers to the model as `file`.
pub fn draft(path: &Path, file: &str, rate_hz: Option<f64>) -> Result<(String, Vec<String>), Error> {
    rate_hz.map(text::period_ns).transpose().map_err(Error::new)?;
    let fail = |why: String| Error::new(format!("{}: {why}", path.display()));
    let mut files = Files { folder: Some(files::folder_of(path).into()), ..Files::default() };
    let bytes = files.read(&files::model_role(""), path);
    let bytes = bytes.map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))?;
    let model = Model::parse(&bytes, &mut |location| files.side_file("", path, location));
    let model = model.map_err(|error| fail(error.to_string()))?;
    let none = &BTreeSet::new();
    let binder = Binder {
        inputs: &model.inputs(),
        outputs: &model.outputs(),
        request: &Request::default(),
        prefix: "",
        wired: &BTreeMap::new(),
        timed: none,
        recorded: None,
        recording_overrides: false,
    };
    let name = plain(&path.file_stem().unwrap_or_default().to_string_lossy());
    let pairs = binder.propose().pairs.iter().map(|pair| (pair.input.into(), pair.output.into())).collect();
    let (draft, mut text) = (Draft { name, pairs, binder }, String::new());
    let robot = Policy::read(&model.metadata).map(|policy| Robot::new(&draft, policy?));
    let written = match &robot {
        Some(Ok(robot)) => robot.write(&mut text, file, rate_hz),
        _ => draft.write(&mut text, file, rate_hz),
    };
    written.map_err(|error| fail(error.to_string()))?;
    let notes = match robot {
        None => Vec::new(),
        Some(Err(why)) => {
            vec![format!("the model's metadata names a robot's joints, but is not used: {why}")]
        }
        Some(Ok(_)) => {
            let is_open = |(line, _): &(&str, usize)| line.contains("\"?\"") || line.contains("* ?");
            let open = text.lines().zip(1..).filter(is_open);
            open.map(|(line, number)| format!("the metadata does not settle line {number}: {line}")).collect()
        }
    };
    Ok((text, notes))
}

struct Draft<'a> {
    name: String,
    binder: Binder<'a>,
    /// The output that is proposed for each state input.
    pairs: BTreeMap<String, String>,
}

impl Draft<'_> {
    fn read(&self) -> impl Iterator<Item = &Declared> {
        self.binder.inputs.iter().filter(|input| input.read)
    }

    fn live(&self) -> impl Iterator<Item = &Declared> {
        self.read().filter(|input| !self.pairs.contains_key(&input.name))
    }

    fn given(&self) -> impl Iterator<Item = &Declared> {
        self.binder.outputs.iter().filter(|output| !self.pairs.values().any(|taken| *taken == output.name))
    }

    fn write(&self, text: &mut String, file: &str, rate_hz: Option<f64>) -> fmt::Result {
        let name = &self.name;
        writeln!(text, "# `tickwell inspect` checks this file, and shows what the app takes and gives.")?;
        writeln!(text, "name = {}\n\n[model.{name}]\nfile = {}", string(name), string(file))?;
        writeln!(text, "# precision = \"f16\" # or \"int8\": smaller and faster weights")?;
        self.state(text)?;
        self.shapes(text)?;
        writeln!(text, "\n# Inputs that never change, such as one that sets a shape or chooses a branch.")?;
        writeln!(text, "[model.{name}.const]")?;
        for input in self.live().filter(|input| !input.dtype.is_some_and(Dtype::is_float)) {
            writeln!(text, "# {} = 1", key(&input.name))?;
        }
        writeln!(text, "\n# Inputs that take a stage's result, or an input of another name.")?;
        writeln!(text, "[model.{name}.feed]")?;
        self.live().take(1).try_for_each(|input| writeln!(text, "# {} = \"frame\"", key(&input.name)))?;
        self.ports(text)?;
        text.write_str(ADVICE)?;
        match rate_hz {
            Some(rate_hz) => writeln!(text, "rate_hz = {rate_hz}")?,
            None => writeln!(text, "# rate_hz = 100 # needed to run live by a timer")?,
        }
        text.write_str(SETTINGS)
    }

    fn state(&self, text: &mut String) -> fmt::Result {
        writeln!(text, "\n# The output on the right feeds the input on the left on the next tick.")?;
        writeln!(
            text,
            "# Pairs were proposed from names. Check them: an input that is not here must be fed."
        )?;
        writeln!(text, "[model.{}.state]", self.name)?;
        for input in self.read() {
            let name = key(&input.name);
            if let Some(output) = self.pairs.get(&input.name) {
                writeln!(text, "{name} = {}", string(output))?;
                continue;
            }
            let fitting = self.given().filter(|output| input.shape.is_some() && could_feed(output, input));
            for output in fitting.take(CANDIDATES) {
                writeln!(text, "# {name} = {} # if it is state", string(&output.name))?;
            }
        }
        Ok(())
    }

    fn shapes(&self, text: &mut String) -> fmt::Result {
        let is_open = |input: &&Declared| input.shape.as_ref().is_none_or(|dims| dims.contains(&None));
        for (index, input) in self.read().filter(is_open).enumerate() {
            if index == 0 {
                writeln!(text, "\n# The model leaves these sizes open. Give those of one tick.")?;
                writeln!(text, "[model.{}.shape]", self.name)?;
            }
            let name = key(&input.name);
            match self.binder.shape(input, self.pairs.get(&input.name), &mut Vec::new()) {
                Ok(shape) => writeln!(text, "{name} = {shape:?} # declared as {}", input.shape_text())?,
                Err(_) => writeln!(text, "# {name} = [1, 1] # needed")?,
            }
        }
        Ok(())
    }

    /// Left as comments, since an input that becomes state, constant or fed must not have a table.
    fn ports(&self, text: &mut String) -> fmt::Result {
        for input in self.live() {
            writeln!(text, "\n# [input.{}] # {}", key(&input.name), input.shape_text())?;
            writeln!(text, "# range = [-1.0, 1.0] # a sample outside it is rejected")?;
            writeln!(
                text,
                "# quantity = \"acceleration\" # or angular_rate, magnetic_field, dt, audio, ..."
            )?;
            columns(text, input)?;
        }
        for output in self.given() {
            writeln!(text, "\n# [output.{}] # {}", key(&output.name), output.shape_text())?;
            writeln!(text, "# safe = 0 # what an actuator gets while there is no command; it needs one")?;
            writeln!(text, "# range = [-1.0, 1.0] # a result outside it is rejected")?;
            columns(text, output)?;
        }
        Ok(())
    }
}

/// A name for each element, if they are few.
fn columns(text: &mut String, port: &Declared) -> fmt::Result {
    let sizes = port.shape.as_ref().map(|dims| dims.iter().map(|size| size.unwrap_or(1)).collect::<Vec<_>>());
    let Some(count @ 1..=COLUMNS) = sizes.and_then(|sizes| elements(&sizes)) else { return Ok(()) };
    let stem = plain(&port.name);
    let names: Vec<String> = (0..count).map(|index| format!("\"{stem}{index}\"")).collect();
    writeln!(text, "# columns = [{}] # as in a CSV file's header", names.join(", "))
}

fn plain(name: &str) -> String {
    name.replace(|c| !is_plain(c), "_")
}

/// A TOML string, in ASCII but for letters and digits.
fn string(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ if c.is_alphanumeric() => c.into(),
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

fn key(name: &str) -> String {
    if !name.is_empty() && name.chars().all(is_plain) { name.into() } else { string(name) }
}
