//! One compilation, from sources to bundle: manifest, models, binding, wiring, plan, description.
//!
//! A bare model is compiled as an app whose manifest says nothing. Options override a bundle's
//! recipe, which overrides the manifest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tickwell_bundle::text::suggest;
use tickwell_bundle::{App, Bundle, Parts, Planned, Sources, text};
use tickwell_disk::ram;

use super::bind::Feed;
use super::built::Built;
use super::files::{self, Files, MANIFEST};
use super::member::Member;
use super::options::{Options, Pinned, Recipe, Recorded};
use super::ports::{self, Ports};
use super::tasks::Tasks;
use super::wiring::Wiring;
use super::{audio, calibration, identity, initial, pictures, ramp};
use crate::constant::Constant;
use crate::error::Error;
use crate::manifest::{ByInput, Manifest, ModelTable, Request};
use crate::onnx::{Declared, Model, ModelError};
use crate::problem::{At, Problem};
use crate::stages::Kind;

/// What a model without a manifest is called among the sources.
pub(super) const BARE_MODEL: &str = "main";

pub(super) struct Job<'a> {
    /// Names the target in messages.
    label: String,
    files: Files,
    options: &'a Options,
    pub recorded: Option<&'a Recorded>,
    pub recipe: Option<Recipe>,
    pub notes: Vec<String>,
    /// The manifest's text, for quoting.
    text: String,
    /// The inputs and outputs of the model that was parsed last.
    declared: Option<[Vec<Declared>; 2]>,
}

impl<'a> Job<'a> {
    pub fn new(label: &str, files: Files, options: &'a Options) -> Self {
        let (label, notes, text) = (label.into(), Vec::new(), String::new());
        Self { label, files, options, recorded: None, recipe: None, notes, text, declared: None }
    }

    pub fn run(mut self) -> Result<Built, Error> {
        match self.build() {
            Ok(bundle) => Ok(Built { bundle, notes: self.notes, files: self.files.paths }),
            Err(problem) => {
                let mut message = problem.render(&self.label, &self.text);
                // What was assumed is often the cause.
                message.extend(self.notes.iter().map(|note| format!("\nnote: {note}")));
                Err(Error { message, declared: self.declared })
            }
        }
    }

    fn build(&mut self) -> Result<Bundle, Problem> {
        let manifest = self.manifest()?;
        let mut members = Vec::new();
        for table in &manifest.models {
            let model = self.model(table)?;
            self.declared = Some([model.inputs(), model.outputs()]);
            members.push(Member::bind(&manifest, table, model, self.recorded, &mut self.notes)?);
        }
        // Known now, this is a better answer than the first allocation that fails.
        let weights: usize = members.iter().map(|member| member.model.weight_elements()).sum();
        let needed = weights.saturating_mul(manifest.precision.bytes());
        ram::check(needed as u64)
            .map_err(|error| Problem::new(format!("cannot compile the app: {error}")))?;
        self.assemble(&Wiring::new(&manifest, &members)?)
    }

    /// The manifest, with the recipe and the options laid over it.
    fn manifest(&mut self) -> Result<Manifest, Problem> {
        let mut manifest = match self.files.kept.get(MANIFEST) {
            Some(bytes) => {
                self.text = bytes
                    .to_vec()
                    .and_then(|bytes| text::decode(&bytes))
                    .map_err(|error| Problem::new(error.to_string()))?;
                Manifest::parse(&self.text)?
            }
            None => {
                let stem = Path::new(&self.label).file_stem().unwrap_or_default();
                Manifest::bare(&stem.to_string_lossy(), BARE_MODEL)
            }
        };
        let options = self.options;
        if let Some(recipe) = &self.recipe {
            (manifest.name, manifest.precision) = (recipe.name.clone(), recipe.precision);
            manifest.tick.period_ns = recipe.period_ns;
            manifest.models.iter_mut().for_each(|model| _ = model.request.state.get_or_insert_default());
            overlay_all(&mut manifest, &recipe.state, &recipe.shapes, &recipe.constants)?;
            choose_outputs(&mut manifest, &recipe.outputs)?;
            pictures::set(&mut manifest, &recipe.pictures);
        }
        overlay_all(&mut manifest, &options.state, &options.shapes, &options.constants)?;
        choose_outputs(&mut manifest, &options.outputs)?;
        let fitted = pictures::fitted(pictures::of_manifest(&manifest), options, self.recorded)?;
        pictures::set(&mut manifest, &fitted);
        for stage in &manifest.stages {
            if matches!(&stage.kind, Kind::Constant(setting) if setting.value.is_none()) {
                let name = &stage.name.value;
                self.notes.push(format!("nothing sets `{name}`, so it is zero; give --const {name}=VALUE"));
            }
        }
        manifest.precision = options.precision.unwrap_or(manifest.precision);
        if let Some(rate_hz) = options.rate_hz {
            manifest.tick.period_ns = Some(text::period_ns(rate_hz).map_err(Problem::new)?);
        }
        Ok(manifest)
    }

    fn model(&mut self, table: &ModelTable) -> Result<Model, Problem> {
        let name = &table.name.value;
        let path = match &table.file {
            Some(file) if self.files.folder.is_some() => self.find_model(file, table.source.as_deref())?,
            _ => self.files.paths.first().cloned().unwrap_or_default(),
        };
        let bytes = self.files.read(&files::model_role(name), &path);
        let bytes =
            bytes.map_err(|error| Problem::new(format!("cannot read {}: {error}", path.display())))?;
        Model::parse(&bytes, &mut |location| self.files.side_file(name, &path, location))
            .map_err(|error| table.problem(error))
    }

    fn find_model(&mut self, file: &At<String>, source: Option<&str>) -> Result<PathBuf, Problem> {
        let weights = self.options.weights.as_deref();
        let candidates = self.files.model_candidates(&file.value, weights);
        let Some(found) = candidates.iter().find(|path| path.exists()) else {
            let below = weights.map_or(Vec::new(), |folder| files::in_subfolders(folder, &file.value));
            if let [only] = &below[..] {
                self.notes.push(format!("taking {} from {}", file.value, files::folder_of(only).display()));
                return Ok(only.clone());
            }
            return Err(not_found(file, source, &candidates, &below));
        };
        if let Some(weights) = weights.filter(|weights| !found.starts_with(weights)) {
            self.notes.push(format!(
                "{} is not in {}; taking {}",
                file.value,
                weights.display(),
                found.display()
            ));
        }
        Ok(found.clone())
    }

    fn assemble(&mut self, wiring: &Wiring<'_>) -> Result<Bundle, Problem> {
        let Wiring { manifest, members, .. } = *wiring;
        let mut tasks = Tasks::lower(wiring)?;
        let (precision, ranges) =
            calibration::step(tasks.programs(), manifest.precision, self.options, self.recipe.as_ref())?;
        let ([inputs, outputs, state], signals) = (&tasks.ports(), tasks.signals());
        Ports { inputs, outputs, state }.check_names(manifest)?;
        let (mut plans, mut fed_by, mut memories) = (Vec::new(), Vec::new(), Vec::new());
        for program in tasks.programs() {
            let planned = program.plan(precision).map_err(ModelError::from);
            let (plan, kernels) = planned.map_err(|error| match members {
                [only] => only.table.problem(error),
                _ => Problem::new(error.to_string()),
            })?;
            let words = program.state.last().map_or(0, |last| last.words().end);
            plans.push(Planned { plan, kernels, initial_state: vec![0.0; words] });
            fed_by.append(&mut program.fed_by);
            memories.extend(program.memories.iter().map(|(settings, _)| settings.clone()));
        }
        let mut app = App {
            name: manifest.name.clone(),
            model_id: identity::of(wiring, &self.files)
                .map_err(|error| Problem::new(format!("cannot read a model: {error}")))?,
            precision: manifest.precision,
            inputs: inputs.iter().map(|port| ports::input(manifest, port)).collect::<Result<_, _>>()?,
            unread: members.iter().flat_map(Member::unread).map(String::from).collect(),
            outputs: (outputs.iter().zip(&wiring.outputs))
                .map(|(port, (_, source))| ports::output(wiring, port, *source, &signals[source]))
                .collect::<Result<_, _>>()?,
            state: ports::state(manifest, state, &fed_by)?,
            memories,
            tick: manifest.tick,
            fault: manifest.fault,
            store: manifest.store,
            devices: Default::default(),
            tasks: tasks.describe(),
            handovers: Vec::new(),
            modes: None,
        };
        let handed = tasks.connect(&mut app)?;
        app.tick.period_ns = app.tick.period_ns.or(audio::period_ns(manifest, &app.task(0))?);
        app.modes = tasks.modes(&app)?;
        let mut read = |place: &str, file: &str| {
            self.files.read(&files::device_role(place), &self.files.beside_manifest(file))
        };
        manifest.devices.attach(&mut app, self.options.check_devices, &mut read)?;
        let words = state.last().map_or(0, |last| last.words().end);
        let mut initial_state = initial::region(manifest, &app.state, words, &mut self.files)?;
        ramp::start(wiring, &signals, &app, handed, &mut initial_state, &mut self.notes)?;
        for (task, Planned { initial_state: own, .. }) in plans.iter_mut().enumerate() {
            let words = app.bases(task).state..app.bases(task).state + own.len();
            own.copy_from_slice(&initial_state[words]);
        }
        let sources = Sources {
            recipe: Recipe { ranges, ..recipe(manifest, members) }.to_bytes(),
            files: std::mem::take(&mut self.files.kept),
        };
        Bundle::new(Parts { app: &app, plans, sources }).map_err(|error| Problem::new(error.to_string()))
    }
}

/// `below` are the files of that name one folder under `--weights`: none, or too many.
fn not_found(file: &At<String>, source: Option<&str>, tried: &[PathBuf], below: &[PathBuf]) -> Problem {
    let listed = |paths: &[PathBuf]| {
        paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" or ")
    };
    let message = match below {
        [] => format!("cannot find the model file: there is no {}", listed(tried)),
        _ => format!("the model file could be {}", listed(below)),
    };
    let source = source.map(|source| format!("\nits source: {}", source.replace(char::is_control, " ")));
    let help = format!("name the folder that holds it with --weights DIR{}", source.unwrap_or_default());
    file.problem(message).help(help)
}

fn overlay_all(
    manifest: &mut Manifest,
    state: &BTreeMap<String, String>,
    shapes: &BTreeMap<String, Vec<usize>>,
    constants: &BTreeMap<String, impl Clone + Into<Constant>>,
) -> Result<(), Problem> {
    overlay(manifest, state, |request| request.state.get_or_insert_default())?;
    overlay(manifest, shapes, |request| &mut request.shapes)?;
    let mut constants = constants.clone();
    for stage in &mut manifest.stages {
        if let Kind::Constant(setting) = &mut stage.kind
            && let Some(value) = constants.remove(&stage.name.value)
        {
            setting.value = Some(At::option(value.into()));
        }
    }
    overlay(manifest, &constants, |request| &mut request.constants)
}

/// The model of an input or an output, and its name there. With several models, `name` starts with its model's.
fn owner<'n>(manifest: &Manifest, name: &'n str, kind: &str) -> Result<(usize, &'n str), Problem> {
    let within = |(index, model)| Some((index, name.strip_prefix(&manifest.prefix(model))?));
    manifest.models.iter().enumerate().find_map(within).ok_or_else(|| {
        let models = suggest("", "models", manifest.models.iter().map(|model| model.name.value.as_str()));
        let problem = Problem::new(format!("`{name}` does not say which model's {kind} it is"));
        problem.help(format!("write it as MODEL.{}; {models}", kind.to_uppercase()))
    })
}

/// Replaces the `outputs` of each model that `names` has any of.
fn choose_outputs(manifest: &mut Manifest, names: &[String]) -> Result<(), Problem> {
    let owned = names.iter().map(|name| owner(manifest, name, "output")).collect::<Result<Vec<_>, _>>()?;
    owned.iter().for_each(|&(model, _)| manifest.models[model].request.outputs.clear());
    for (model, name) in owned {
        manifest.models[model].request.outputs.push(At::option(name.into()));
    }
    Ok(())
}

fn overlay<T>(
    manifest: &mut Manifest,
    over: &BTreeMap<String, impl Clone + Into<T>>,
    part: fn(&mut Request) -> &mut ByInput<T>,
) -> Result<(), Problem> {
    for (name, value) in over {
        let (index, input) = owner(manifest, name, "input")?;
        let entries = part(&mut manifest.models[index].request);
        entries.retain(|(key, _)| key.value != input);
        entries.push((At::option(input.into()), At::option(value.clone().into())));
    }
    Ok(())
}

fn recipe(manifest: &Manifest, members: &[Member<'_>]) -> Recipe {
    let (mut state, mut shapes, mut constants) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for Member { table, bound, feeds, prefix, .. } in members {
        let asked = table.request.shapes.iter().filter(|(name, _)| feeds.contains_key(&name.value));
        shapes.extend(asked.map(|(name, shape)| (format!("{prefix}{}", name.value), shape.value.clone())));
        for (name, (shape, feed)) in bound {
            let name = format!("{prefix}{name}");
            shapes.insert(name.clone(), shape.clone());
            match feed {
                Feed::Live => {}
                Feed::State(output) => state.extend([(name, output.clone())]),
                Feed::Const(values) => {
                    constants.extend([(name, Pinned { shape: vec![values.len()], values: values.clone() })]);
                }
            }
        }
    }
    for stage in &manifest.stages {
        if let Kind::Constant(setting) = &stage.kind
            && let Some(At { value: Constant { shape, values }, .. }) = setting.value.clone()
        {
            constants.insert(stage.name.value.clone(), Pinned { shape, values });
        }
    }
    let (name, precision, period_ns) = (manifest.name.clone(), manifest.precision, manifest.tick.period_ns);
    let outputs = members.iter().flat_map(|Member { table, prefix, .. }| {
        table.request.outputs.iter().map(move |name| format!("{prefix}{}", name.value))
    });
    Recipe {
        name,
        state,
        shapes,
        constants,
        outputs: outputs.collect(),
        pictures: pictures::of_manifest(manifest),
        precision,
        ranges: BTreeMap::new(),
        period_ns,
    }
}
