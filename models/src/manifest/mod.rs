//! `app.toml`, as `docs/reference/manifest.md` describes it.
//!
//! Keys are strict. Names of tensors keep their place in the file, since they can be checked only
//! once the model has been read.

pub(crate) mod devices;
mod models;
mod modes;
mod ports;
mod settings;
mod stages;
mod tasks;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use serde::de::IgnoredAny;
use tickwell_bundle::{FaultPolicy, MOST_GUARDS, Precision, StoreSettings, TickSettings, limits};
use toml::de::{DeTable, Deserializer};

pub(crate) use self::models::{ByInput, ModelTable, Request};
pub(crate) use self::modes::{Check, ModeTable, Test, needs_modes};
pub(crate) use self::ports::{Initial, PortTable};
pub(crate) use self::tasks::TaskTable;
use crate::keys::Named;
use crate::problem::{At, Problem};
use crate::stages::{Lists, Names, Stage};

/// The most tables of these groups.
const LIMITS: [(&str, usize); 4] =
    [("model", 32), ("stage", 256), ("task", limits::TASKS - 1), ("guard", MOST_GUARDS)];

/// The file as it is written. Stages and devices are read apart, since their keys depend on their `kind`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    name: Option<String>,
    names: Named<At<Vec<String>>>,
    model: Named<models::Model>,
    stage: Named<IgnoredAny>,
    input: Named<ports::Input>,
    output: Named<ports::Output>,
    state: Named<ports::State>,
    tick: settings::Tick,
    task: Named<IgnoredAny>,
    fault: settings::Fault,
    mode: Option<At<modes::Keys>>,
    guard: Named<modes::GuardKeys>,
    store: settings::Store,
    clock: IgnoredAny,
    sensor: IgnoredAny,
    actuator: IgnoredAny,
}

#[derive(Debug, Default)]
pub(crate) struct Manifest {
    pub name: String,
    pub models: Vec<ModelTable>,
    pub precision: Precision,
    pub stages: Vec<Stage>,
    pub inputs: Vec<PortTable>,
    pub outputs: Vec<PortTable>,
    pub state: Vec<PortTable>,
    pub tick: TickSettings,
    /// The tasks beside the main one, the fastest first.
    pub tasks: Vec<TaskTable>,
    pub fault: FaultPolicy,
    pub modes: Option<ModeTable>,
    pub store: StoreSettings,
    pub devices: devices::DeviceTables,
}

impl Manifest {
    /// The manifest that a model without one stands for.
    pub fn bare(name: &str, model: &str) -> Self {
        Self { name: name.into(), models: vec![ModelTable::bare(model)], ..Self::default() }
    }

    /// What goes before the names of a model's tensors, so that those of several models differ.
    pub fn prefix(&self, model: &ModelTable) -> String {
        if self.models.len() > 1 { format!("{}.", model.name.value) } else { String::new() }
    }

    /// Whether the app's inputs may be other than one model's own.
    pub fn is_wired(&self) -> bool {
        !matches!(&self.models[..], [only] if only.feed.is_empty())
            || !self.stages.is_empty()
            || !self.tasks.is_empty()
            || self.watched().next().is_some()
            || self.inputs.iter().any(|input| input.shape.is_some())
    }

    /// The signals that its life cycle watches.
    pub fn watched(&self) -> impl Iterator<Item = &At<String>> {
        self.modes.iter().flat_map(ModeTable::checks).map(|check| &check.from)
    }

    pub fn parse(text: &str) -> Result<Self, Problem> {
        let document = DeTable::parse(text).map_err(|error| Problem {
            span: error.span(),
            ..Problem::new(format!("this is not valid TOML: {}", error.message()))
        })?;
        let group = |name: &str| document.get_ref().get(name).and_then(|tables| tables.get_ref().as_table());
        for name in ["model", "stage", "input", "output", "state", "task", "guard"] {
            group(name).map_or(Ok(()), |tables| check_group(name, tables))?;
        }
        let keys = Document::deserialize(Deserializer::from(document.clone())).map_err(|error| {
            let is_dotted =
                error.span().and_then(|span| text.get(span.end..)).is_some_and(|rest| rest.starts_with('.'));
            let problem = Problem::from(error);
            let dotted =
                is_dotted.then(|| "a dot starts a table; put a name that holds dots in quotes".into());
            Problem { help: problem.help.or(dotted), ..problem }
        })?;
        let lists = &lists(&keys)?;
        let models: Vec<_> = keys.model.0.into_iter().map(models::model).collect::<Result<_, _>>()?;
        let stages = keys.stage.0.into_iter().filter_map(|(name, _)| {
            let table = group("stage")?.get(name.value.as_str())?.clone();
            Some(stages::stage(name, table, text, lists))
        });
        let stages: Vec<_> = stages.collect::<Result<_, _>>()?;
        let Some(first) = models.first().map(|model| &model.name).or(stages.first().map(|stage| &stage.name))
        else {
            let help =
                "name the model in its table, as in [model.net], and put `file = \"net.onnx\"` under it";
            return Err(Problem::new("the manifest has no model").help(help));
        };
        let fault = keys.fault.settle()?;
        Ok(Self {
            name: keys.name.unwrap_or_else(|| first.value.clone()),
            precision: models::precision(&models)?,
            models,
            stages,
            inputs: keys
                .input
                .0
                .into_iter()
                .map(|table| ports::input(table, lists))
                .collect::<Result<_, _>>()?,
            outputs: keys
                .output
                .0
                .into_iter()
                .map(|table| ports::output(table, lists))
                .collect::<Result<_, _>>()?,
            state: keys.state.0.into_iter().map(ports::state).collect(),
            tick: keys.tick.settle(&fault)?,
            tasks: group("task").map(tasks::tasks).transpose()?.unwrap_or_default(),
            fault,
            modes: modes::modes(keys.mode, keys.guard)?,
            store: keys.store.settle(),
            devices: devices::DeviceTables::parse(text)?,
        })
    }
}

/// The lists under `[names]`. An expression must be able to tell each from a signal.
fn lists(keys: &Document) -> Result<Lists, Problem> {
    let signals =
        || keys.input.0.iter().map(|(name, _)| name).chain(keys.stage.0.iter().map(|(name, _)| name));
    let list = |(name, names): &(At<String>, At<Vec<String>>)| {
        if signals().any(|signal| signal.value == name.value) {
            return Err(name
                .problem(format!("`{}` is both a list and a signal", name.value))
                .help("rename one"));
        }
        Ok((name.value.clone(), Names::new(names.clone())?))
    };
    keys.names.0.iter().map(list).collect()
}

/// Whether the name of a model or a stage may hold it. Dots and slashes stay free to qualify names.
pub(crate) fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Whatever is in a group such as `[model]` must be a table of its own, or a stage's expression.
///
/// Models, stages and tasks have plain names, and a limit.
fn check_group(group: &str, tables: &DeTable<'_>) -> Result<(), Problem> {
    let most = LIMITS.iter().find(|(limited, _)| *limited == group).map(|(_, most)| *most);
    let mut tables: Vec<_> = tables.iter().collect();
    tables.sort_by_key(|(name, _)| name.span().start);
    for (index, (name, table)) in tables.into_iter().enumerate() {
        let at @ At { value: name, .. } = &At::from(name.clone());
        let is_expression = group == "stage" && name != "kind" && table.get_ref().is_str();
        if !table.get_ref().is_table() && !is_expression {
            let help =
                format!("name the {group} in its table, as in [{group}.NAME], and put its keys under that");
            return Err(at.problem(format!("`{name}` is outside any {group}'s table")).help(help));
        } else if most.is_some() && (name.is_empty() || !name.chars().all(is_plain)) {
            return Err(at.problem(format!("a {group}'s name is made of ASCII letters, digits, `_` and `-`")));
        } else if most == Some(index) {
            let besides = if group == "task" { " beside the main one" } else { "" };
            return Err(at.problem(format!("an app has at most {index} {group}s{besides}")));
        }
    }
    Ok(())
}
