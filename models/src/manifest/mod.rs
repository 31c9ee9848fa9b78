//! `app.toml`, as `docs/manifest.md` describes it.
//!
//! Keys are strict. Names of tensors keep their place in the file, since they can be checked only
//! once the model has been read.

pub(crate) mod devices;
mod learning;
mod settings;
mod stages;
mod table;
mod tensors;
#[cfg(test)]
mod tests;

use tickwell_bundle::{FaultPolicy, Precision, StoreSettings, TickSettings};
use toml::de::DeTable;

use self::table::{Item, Table, optional};
pub(crate) use self::tensors::{Initial, Tensor};
use crate::constant::Constant;
use crate::problem::{At, Problem};
use crate::stages::Stage;

const MAX_MODELS: usize = 32;
const MAX_STAGES: usize = 256;
const PRECISIONS: [(&str, Precision); 3] =
    [("f32", Precision::F32), ("f16", Precision::F16), ("int8", Precision::Int8)];

#[derive(Debug, Default)]
pub(crate) struct Manifest {
    pub name: String,
    pub models: Vec<ModelTable>,
    pub precision: Precision,
    pub stages: Vec<Stage>,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    pub state: Vec<Tensor>,
    pub tick: TickSettings,
    pub fault: FaultPolicy,
    pub store: StoreSettings,
    pub devices: devices::DeviceTables,
}

/// `[model.NAME]`
#[derive(Debug, Default)]
pub(crate) struct ModelTable {
    pub name: At<String>,
    /// `None` for a bare model.
    pub file: Option<At<String>>,
    /// Where to get the file, in the author's words.
    pub source: Option<String>,
    pub request: Request,
    /// For an input, the signal that it takes.
    pub feed: ByInput<String>,
    precision: Option<At<Precision>>,
}

/// Entries by the name of an input.
pub(crate) type ByInput<T> = Vec<(At<String>, At<T>)>;

/// What the manifest and the options ask for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    /// `None` asks for proposals.
    pub state: Option<ByInput<String>>,
    pub shapes: ByInput<Vec<usize>>,
    pub constants: ByInput<Constant>,
}

impl Manifest {
    /// The manifest that a model without one stands for.
    pub fn bare(name: &str, model: &str) -> Self {
        Self {
            name: name.into(),
            models: vec![ModelTable { name: At::option(model.into()), ..ModelTable::default() }],
            ..Self::default()
        }
    }

    /// What goes before the names of a model's tensors, so that those of several models differ.
    pub fn prefix(&self, model: &ModelTable) -> String {
        if self.models.len() > 1 { format!("{}.", model.name.value) } else { String::new() }
    }

    /// Whether the app's inputs may be other than one model's own.
    pub fn is_wired(&self) -> bool {
        !matches!(&self.models[..], [only] if only.feed.is_empty())
            || !self.stages.is_empty()
            || self.inputs.iter().any(|input| input.shape.is_some())
    }

    pub fn parse(text: &str) -> Result<Self, Problem> {
        let document = DeTable::parse(text).map_err(|error| Problem {
            span: error.span(),
            ..Problem::new(format!("this is not valid TOML: {}", error.message()))
        })?;
        let [name, models, stages, inputs, outputs, state, tick, fault, store, _, _, _] =
            Table::new(document.get_ref()).keys([
                "name", "model", "stage", "input", "output", "state", "tick", "fault", "store", "clock",
                "sensor", "actuator",
            ])?;
        let models = named_tables(&models, MAX_MODELS, "file = \"net.onnx\"", model)?;
        let stages = named_tables(&stages, MAX_STAGES, "kind = \"window\"", stages::stage)?;
        let Some(first) = models.first().map(|model| &model.name).or(stages.first().map(|stage| &stage.name))
        else {
            let help =
                "name the model in its table, as in [model.net], and put `file = \"net.onnx\"` under it";
            return Err(Problem::new("the manifest has no model").help(help));
        };
        let fault = optional(&fault, settings::fault)?.unwrap_or_default();
        Ok(Self {
            name: optional(&name, Item::text)?.unwrap_or(&first.value).into(),
            precision: precision(&models)?,
            models,
            stages,
            inputs: tensors::all(&inputs, tensors::input)?,
            outputs: tensors::all(&outputs, tensors::output)?,
            state: tensors::all(&state, tensors::state)?,
            tick: optional(&tick, |table| settings::tick(table, &fault))?.unwrap_or_default(),
            fault,
            store: optional(&store, settings::store)?.unwrap_or_default(),
            devices: devices::DeviceTables::parse(text)?,
        })
    }
}

/// Whether the name of a model or a stage may hold it. Dots and slashes stay free to qualify names.
pub(crate) fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Every `[model.NAME]` or `[stage.NAME]`. `example` is a line that belongs in one.
fn named_tables<T>(
    tables: &Option<Item<'_>>,
    most: usize,
    example: &str,
    read: fn(&Item<'_>) -> Result<T, Problem>,
) -> Result<Vec<T>, Problem> {
    let Some(tables) = tables else { return Ok(Vec::new()) };
    let kind = &tables.key.value;
    let checked = |(index, item): (usize, &Item<'_>)| {
        let name = &item.key.value;
        if item.table().is_err() {
            let help =
                format!("name the {kind} in its table, as in [{kind}.NAME], and put `{example}` under it");
            Err(item.key.problem(format!("`{name}` is outside any {kind}'s table")).help(help))
        } else if name.is_empty() || !name.chars().all(is_plain) {
            Err(item.key.problem(format!("a {kind}'s name is made of ASCII letters, digits, `_` and `-`")))
        } else if index == most {
            Err(item.key.problem(format!("an app has at most {most} {kind}s")))
        } else {
            read(item)
        }
    };
    tables.table()?.0.iter().enumerate().map(checked).collect()
}

/// One plan holds all its weights alike.
fn precision(models: &[ModelTable]) -> Result<Precision, Problem> {
    let of =
        |model: &ModelTable| model.precision.as_ref().map_or(Precision::F32, |precision| precision.value);
    let Some(stated) = models.iter().find_map(|model| model.precision.as_ref()) else {
        return Ok(Precision::F32);
    };
    match models.iter().find(|model| of(model) != stated.value) {
        None => Ok(stated.value),
        Some(other) => Err(stated
            .problem(format!("model `{}` has {} weights", other.name.value, of(other)))
            .help("give every model of an app the same `precision`")),
    }
}

fn model(table: &Item<'_>) -> Result<ModelTable, Problem> {
    let name = &table.key.value;
    let [file, source, state, shape, constants, feed, precision] =
        table.table()?.keys(["file", "source", "state", "shape", "const", "feed", "precision"])?;
    let file = file.ok_or_else(|| {
        table.key.problem(format!("model `{name}` has no file")).help(format!("add `file = \"{name}.onnx\"`"))
    })?;
    let request = Request {
        state: optional(&state, |table| by_input(table, |item| Ok(item.text()?.into())))?,
        shapes: optional(&shape, |table| by_input(table, Item::dimensions))?.unwrap_or_default(),
        constants: optional(&constants, |table| by_input(table, Item::constant))?.unwrap_or_default(),
    };
    Ok(ModelTable {
        name: table.key.clone(),
        file: Some(file.at(file.text()?.into())),
        source: optional(&source, Item::text)?.map(String::from),
        request,
        feed: optional(&feed, |table| by_input(table, |item| Ok(item.text()?.into())))?.unwrap_or_default(),
        precision: optional(&precision, |item| Ok(item.at(item.choice(&PRECISIONS)?)))?,
    })
}

fn by_input<'a, T>(
    table: &Item<'a>,
    read: fn(&Item<'a>) -> Result<T, Problem>,
) -> Result<ByInput<T>, Problem> {
    let entry = |item: &Item<'a>| match item.table() {
        Ok(_) => {
            Err(item.key.problem("a dot starts a table here").help("put a name that holds dots in quotes"))
        }
        Err(_) => Ok((item.key.clone(), item.at(read(item)?))),
    };
    table.table()?.0.iter().map(entry).collect()
}
