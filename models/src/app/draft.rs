//! A commented manifest for a model, to start from.
//!
//! Every name from the model goes through [`string`] or [`key`], in comments too, so none can end a line.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use tickwell_bundle::Dtype;

use super::bind::{Binder, Request, could_feed};
use super::files::{self, Files};
use super::shape::pattern_text;
use crate::Error;
use crate::manifest::is_plain;
use crate::onnx::{Declared, Model};

const ADVICE: &str = r#"
# A stage computes a signal from others, and a model's input takes the signal that `feed` names:
#   [input.samples]
#   shape = [160]
#
#   [stage.frame]
#   kind = "window" # or select, join, scale, history, previous, stft, log_mel, clamp, ...
#   from = "samples"
#   size = 400

[tick]
# rate_hz = 100 # needed to run live by a timer
# budget = "2ms" # from release to commit; the default is the period

[fault]
action = "hold" # after a NaN or a value out of range; or "safe", "rewind", "reset", "stop"

[store]
interval = "1s" # between checkpoints, in a run with --store
"#;

/// The manifest for the model at `path`. It refers to the model as `file`.
pub fn draft(path: &Path, file: &str) -> Result<String, Error> {
    let fail = |why: String| Error::new(format!("{}: {why}", path.display()));
    let mut files = Files { folder: Some(files::folder_of(path).into()), ..Files::default() };
    let bytes = files.read(&files::model_role(""), path).map(<[u8]>::to_vec);
    let bytes = bytes.map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))?;
    let model = Model::parse(&bytes, &mut |location| files.side_file("", path, location));
    let model = model.map_err(|error| fail(error.to_string()))?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name: String = stem.chars().map(|c| if is_plain(c) { c } else { '_' }).collect();
    let mut text = String::new();
    Draft { name, inputs: model.inputs(), outputs: model.outputs() }
        .write(&mut text, file)
        .map_err(|error| fail(error.to_string()))?;
    Ok(text)
}

struct Draft {
    name: String,
    inputs: Vec<Declared>,
    outputs: Vec<Declared>,
}

impl Draft {
    fn write(&self, text: &mut String, file: &str) -> std::fmt::Result {
        let Self { name, inputs, outputs } = self;
        let (request, none) = (&Request::default(), &BTreeSet::new());
        let (recorded, recording_overrides) = (None, false);
        let binder = Binder {
            inputs,
            outputs,
            request,
            prefix: "",
            wired: none,
            timed: none,
            recorded,
            recording_overrides,
        };
        let pairs = binder.pairs(&mut Vec::new());
        let read = || inputs.iter().filter(|input| input.read);
        let live = || read().filter(|input| !pairs.contains_key(&input.name));
        let given = || outputs.iter().filter(|output| !pairs.values().any(|taken| *taken == output.name));

        writeln!(text, "# `tickwell inspect` checks this file, and shows what the app takes and gives.")?;
        writeln!(text, "name = {}\n\n[model.{name}]\nfile = {}", string(name), string(file))?;
        writeln!(text, "# precision = \"f16\" # or \"int8\": smaller and faster weights")?;
        writeln!(text, "\n# The output on the right feeds the input on the left on the next tick.")?;
        writeln!(
            text,
            "# The pairs were proposed from names. Check them: an input that is not here must be fed."
        )?;
        writeln!(text, "[model.{name}.state]")?;
        for input in read() {
            let fitting = given().find(|output| input.shape.is_some() && could_feed(output, input));
            match (pairs.get(&input.name), fitting) {
                (Some(output), _) => writeln!(text, "{} = {}", key(&input.name), string(output))?,
                (None, Some(output)) => {
                    writeln!(text, "# {} = {} # if it is state", key(&input.name), string(&output.name))?;
                }
                (None, None) => {}
            }
        }
        let mut open =
            read().filter(|input| input.shape.as_ref().is_none_or(|dims| dims.contains(&None))).peekable();
        if open.peek().is_some() {
            writeln!(
                text,
                "\n# The model leaves these sizes open. Give those of one tick.\n[model.{name}.shape]"
            )?;
        }
        for input in open {
            match binder.shape(input, pairs.get(&input.name), &mut Vec::new()) {
                Ok(shape) => {
                    writeln!(text, "{} = {shape:?} # declared as {}", key(&input.name), declared(input))?
                }
                Err(_) => writeln!(text, "# {} = [1, 1] # needed", key(&input.name))?,
            }
        }
        writeln!(text, "\n# Inputs that never change, such as one that sets a shape or chooses a branch.")?;
        writeln!(text, "[model.{name}.const]")?;
        for input in live().filter(|input| input.dtype != Some(Dtype::F32)) {
            writeln!(text, "# {} = 1", key(&input.name))?;
        }
        writeln!(
            text,
            "\n# Inputs that take a stage's result, or an input of another name.\n[model.{name}.feed]"
        )?;
        live().take(1).try_for_each(|input| writeln!(text, "# {} = \"frame\"", key(&input.name)))?;
        // Left as comments, since an input that becomes state, constant or fed must not have a table.
        for input in live() {
            writeln!(text, "\n# [input.{}] # {}", key(&input.name), declared(input))?;
            writeln!(text, "# range = [-1.0, 1.0] # a sample outside it is rejected")?;
            writeln!(
                text,
                "# quantity = \"acceleration\" # or angular_rate, magnetic_field, dt, audio, ..."
            )?;
            writeln!(
                text,
                "# columns = [\"a\", \"b\"] # a name for each element, as in a CSV file's header"
            )?;
        }
        for output in given() {
            writeln!(text, "\n# [output.{}] # {}", key(&output.name), declared(output))?;
            writeln!(text, "# safe = 0 # what an actuator gets after a fault")?;
            writeln!(text, "# columns = [\"a\", \"b\"]")?;
        }
        text.write_str(ADVICE)
    }
}

fn declared(port: &Declared) -> String {
    port.shape.as_deref().map_or("any shape".into(), pattern_text)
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
