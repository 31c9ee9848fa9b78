//! `app.toml`, as `docs/manifest.md` describes it.
//!
//! Keys are strict. Names of tensors keep their place in the file, since they can be checked only
//! once the model has been read.

mod settings;
mod table;
mod tensors;
#[cfg(test)]
mod tests;
pub mod units;

use tickwell_bundle::{FaultPolicy, Precision, StoreSettings, TickSettings};
use toml::de::DeTable;

use self::table::{Item, Table, optional};
pub(crate) use self::tensors::{Initial, Range, Tensor};
use crate::app::bind::{ByInput, Request};
use crate::app::problem::{At, Problem};

const PRECISIONS: [(&str, Precision); 3] =
    [("f32", Precision::F32), ("f16", Precision::F16), ("int8", Precision::Int8)];

#[derive(Debug, Default)]
pub(crate) struct Manifest {
    pub name: String,
    pub model: ModelTable,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    pub state: Vec<Tensor>,
    pub tick: TickSettings,
    pub fault: FaultPolicy,
    pub store: StoreSettings,
}

/// `[model.NAME]`
#[derive(Debug, Default)]
pub(crate) struct ModelTable {
    pub name: String,
    /// `None` for a bare model.
    pub file: Option<At<String>>,
    pub request: Request,
    pub precision: Precision,
}

/// The text of a manifest as editors save it: UTF-8, or UTF-16 with a byte-order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => {
            char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
        }
        _ => None,
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.ok_or_else(|| Problem::new("the manifest is not valid Unicode text").help("save it as UTF-8"))
}

impl Manifest {
    /// The manifest that a model without one stands for.
    pub fn bare(name: &str, model: &str) -> Self {
        Self {
            name: name.into(),
            model: ModelTable { name: model.into(), ..ModelTable::default() },
            ..Self::default()
        }
    }

    pub fn parse(text: &str) -> Result<Self, Problem> {
        let document = DeTable::parse(text).map_err(|error| Problem {
            span: error.span(),
            ..Problem::new(format!("this is not valid TOML: {}", error.message()))
        })?;
        let [name, models, inputs, outputs, state, tick, fault, store] = Table::new(document.get_ref())
            .keys(["name", "model", "input", "output", "state", "tick", "fault", "store"])?;
        let model = only_model(models)?;
        let fault = optional(&fault, settings::fault)?.unwrap_or_default();
        Ok(Self {
            name: optional(&name, Item::text)?.unwrap_or(&model.name).into(),
            model,
            inputs: tensors::all(&inputs, tensors::input)?,
            outputs: tensors::all(&outputs, tensors::output)?,
            state: tensors::all(&state, tensors::state)?,
            tick: optional(&tick, |table| settings::tick(table, &fault))?.unwrap_or_default(),
            fault,
            store: optional(&store, settings::store)?.unwrap_or_default(),
        })
    }
}

fn only_model(models: Option<Item<'_>>) -> Result<ModelTable, Problem> {
    let help = "name the model in its table, as in [model.net], and put `file = \"net.onnx\"` under it";
    let tables = optional(&models, Item::table)?.map_or(Vec::new(), |table| table.0);
    if let Some(stray) = tables.iter().find(|item| item.table().is_err()) {
        return Err(stray
            .key
            .problem(format!("`{}` is outside any model's table", stray.key.value))
            .help(help));
    }
    match tables.as_slice() {
        [] => Err(Problem::new("the manifest has no model").help(help)),
        [table] => model(table),
        [_, second, ..] => {
            Err(second.key.problem("an app has one model").help("give this one a manifest of its own"))
        }
    }
}

fn model(table: &Item<'_>) -> Result<ModelTable, Problem> {
    let name = &table.key.value;
    // Dots and slashes stay free to qualify a tensor's name by its model's.
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
        return Err(table.key.problem("a model's name is made of ASCII letters, digits, `_` and `-`"));
    }
    let [file, state, shape, constants, precision] =
        table.table()?.keys(["file", "state", "shape", "const", "precision"])?;
    let file = file.ok_or_else(|| {
        table.key.problem(format!("model `{name}` has no file")).help(format!("add `file = \"{name}.onnx\"`"))
    })?;
    let request = Request {
        state: optional(&state, |table| by_input(table, |item| Ok(item.text()?.into())))?,
        shapes: optional(&shape, |table| by_input(table, dimensions))?.unwrap_or_default(),
        constants: optional(&constants, |table| by_input(table, Item::constant))?.unwrap_or_default(),
    };
    Ok(ModelTable {
        name: name.clone(),
        file: Some(file.at(file.text()?.into())),
        request,
        precision: optional(&precision, |item| item.choice(&PRECISIONS))?.unwrap_or_default(),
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

fn dimensions(item: &Item<'_>) -> Result<Vec<usize>, Problem> {
    let sizes = item.list().ok_or_else(|| item.expected("a list of sizes, such as [1, 1, 7]"))?;
    sizes.iter().map(|size| size.integer(1..=u32::MAX.into())).collect()
}

