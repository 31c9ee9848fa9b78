//! The cases file, and the recording that each case is fed.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use npyz::{NpyFile, Order};
use serde::Deserialize;
use serde_json::Value;
use tickwell_runtime::Bundle;

/// A model, and how its inputs are bound.
#[derive(Deserialize)]
pub struct Case {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub recording: PathBuf,
    pub model: PathBuf,
    /// The output that feeds each state input.
    #[serde(default)]
    pub state: IndexMap<String, String>,
    #[serde(default)]
    pub shapes: IndexMap<String, Vec<usize>>,
    #[serde(default)]
    pub constants: IndexMap<String, Value>,
}

/// The cases called `names`, or all if there are none, in the file's order.
pub fn load(path: &Path, names: &[String]) -> Result<Vec<Case>> {
    let text = fs::read_to_string(path)?;
    let cases: IndexMap<String, Case> = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    ensure!(!cases.is_empty(), "it has no cases");
    if let Some(name) = names.iter().find(|name| !cases.contains_key(*name)) {
        bail!("it has no case `{name}`, only {:?}", cases.keys());
    }
    let folder = path.parent().unwrap_or(path);
    let chosen = cases.into_iter().filter(|(name, _)| names.is_empty() || names.contains(name));
    let placed = chosen.map(|(name, case)| Case {
        recording: folder.join(format!("golden/{name}.in.npz")),
        model: folder.join(&case.model),
        name,
        ..case
    });
    Ok(placed.collect())
}

impl Case {
    /// The binding, as flags of the `tickwell` command.
    pub fn flags(&self) -> Vec<String> {
        let dimensions = |shape: &[usize]| shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        let state = self.state.iter().map(|(input, output)| format!("--state={input}={output}"));
        let shapes = self.shapes.iter().map(|(name, shape)| format!("--shape={name}={}", dimensions(shape)));
        let constants = self.constants.iter().map(|(name, value)| format!("--const={name}={value}"));
        state.chain(shapes).chain(constants).collect()
    }

    /// The recording as rows of `bundle`'s inputs. There is at least one.
    pub fn rows(&self, bundle: &Bundle) -> Result<Vec<Vec<f32>>> {
        let mut archive = zip::ZipArchive::new(File::open(&self.recording)?)?;
        let mut rows = Vec::new();
        // `tickwell compile` has checked the arrays' shapes against these ports.
        for port in bundle.inputs() {
            let name = format!("{}.npy", port.name());
            let values = floats(archive.by_name(&name).context(name.clone())?).context(name)?;
            let ticks = values.chunks_exact(port.elements());
            rows.resize(rows.len().max(ticks.len()), vec![0.0; bundle.input_len()]);
            for (row, tick) in rows.iter_mut().zip(ticks) {
                (0..tick.len()).try_for_each(|at| port.span().set(row, at, tick[at].into()))?;
            }
        }
        ensure!(!rows.is_empty(), "it has no ticks");
        Ok(rows)
    }
}

fn floats(file: impl Read) -> Result<Vec<f32>> {
    fn convert<T: npyz::Deserialize>(array: NpyFile<impl Read>, to: fn(T) -> f32) -> Result<Vec<f32>> {
        Ok(array.into_vec()?.into_iter().map(to).collect())
    }
    let array = NpyFile::new(file)?;
    ensure!(array.order() == Order::C, "it is in Fortran order; save np.ascontiguousarray of it");
    match array.dtype().descr().trim_matches(['\'', '<', '>', '|']) {
        "f4" => convert(array, |value: f32| value),
        "f8" => convert(array, |value: f64| value as f32),
        "i4" => convert(array, |value: i32| value as f32),
        "i8" => convert(array, |value: i64| value as f32),
        "b1" => convert(array, |value: bool| value.into()),
        other => bail!("it has the type {other}; save it as float32"),
    }
}
