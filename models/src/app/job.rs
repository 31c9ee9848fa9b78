//! One compilation, from sources to bundle: manifest, model, binding, plan, description.
//!
//! A bare model is compiled as an app whose manifest says nothing. Options override a bundle's
//! recipe, which overrides the manifest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tickwell_bundle::{App, Bundle, ModelId, Parts, Precision, Sources};
use tickwell_plan::Plan;

use super::bind::{Binder, ByInput};
use super::files::{self, Files, MANIFEST};
use super::health::{self, Ports};
use super::options::Recipe;
use super::problem::{At, Problem};
use super::shape::pattern_text;
use super::{Constant, Declaration, Options, Recorded, identity};
use crate::manifest::{Manifest, units};
use crate::onnx::{self, Binding, Declared, Feed, Model};
use crate::{Compiled, Error};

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
    /// The model's inputs and outputs, once it has been parsed.
    declared: Option<[Vec<Declared>; 2]>,
}

impl<'a> Job<'a> {
    pub fn new(label: &str, files: Files, options: &'a Options) -> Self {
        let (label, notes, text) = (label.into(), Vec::new(), String::new());
        Self { label, files, options, recorded: None, recipe: None, notes, text, declared: None }
    }

    pub fn run(mut self) -> Result<Compiled, Error> {
        match self.build() {
            Ok(bundle) => Ok(Compiled { bundle, notes: self.notes, files: self.files.paths }),
            Err(problem) => {
                let mut message = problem.render(&self.label, &self.text);
                // What was assumed is often the cause.
                message.extend(self.notes.iter().map(|note| format!("\nnote: {note}")));
                let declared =
                    self.declared.map(|sides| sides.map(|side| side.iter().map(declaration).collect()));
                Err(Error { message, declared })
            }
        }
    }

    fn build(&mut self) -> Result<Bundle, Problem> {
        let manifest = self.manifest()?;
        let model = self.model(&manifest)?;
        let [inputs, outputs] = &*self.declared.insert([model.inputs(), model.outputs()]);
        let (request, recorded) = (&manifest.model.request, self.recorded);
        let binder =
            Binder { inputs, outputs, request, recorded, recording_overrides: manifest.model.file.is_none() };
        let bound = binder.bind(&mut self.notes).map_err(|mut problem| {
            // Better to learn now that no binding will do.
            if let Some(unsupported) = model.unsupported() {
                let help = problem.help.take().map(|help| help + "; ").unwrap_or_default();
                problem.help = Some(format!("{help}besides, {unsupported}"));
            }
            problem
        })?;
        let unread = inputs.iter().map(|input| &input.name);
        let unread = unread.filter(|name| !bound.contains_key(*name)).cloned().collect();
        let precision = match manifest.model.precision {
            Precision::F16 => onnx::Precision::F16,
            Precision::Int8 => onnx::Precision::Int8,
            _ => onnx::Precision::F32,
        };
        let binding = Binding { inputs: bound, precision };
        let compiled = model.compile(&binding).map_err(|error| self.model_problem(&manifest, error))?;
        self.assemble(&manifest, &binding, &compiled, unread)
    }

    /// The manifest, with the recipe and the options laid over it.
    fn manifest(&mut self) -> Result<Manifest, Problem> {
        let mut manifest = match self.files.kept.get(MANIFEST) {
            Some(bytes) => {
                self.text = crate::manifest::decode(bytes)?;
                Manifest::parse(&self.text)?
            }
            None => {
                let stem = Path::new(&self.label).file_stem().unwrap_or_default();
                Manifest::bare(&stem.to_string_lossy(), BARE_MODEL)
            }
        };
        let (model, options) = (&mut manifest.model, self.options);
        if let Some(recipe) = &self.recipe {
            (manifest.name, model.precision) = (recipe.name.clone(), recipe.precision);
            manifest.tick.period_ns = recipe.period_ns;
            overlay(model.request.state.get_or_insert_default(), &recipe.state);
            overlay(&mut model.request.shapes, &recipe.shapes);
            overlay(&mut model.request.constants, &recipe.constants);
        }
        if !options.state.is_empty() {
            overlay(model.request.state.get_or_insert_default(), &options.state);
        }
        overlay(&mut model.request.shapes, &options.shapes);
        overlay(&mut model.request.constants, &options.constants);
        model.precision = options.precision.unwrap_or(model.precision);
        if let Some(rate_hz) = options.rate_hz {
            manifest.tick.period_ns = Some(units::period_ns(rate_hz).map_err(Problem::new)?);
        }
        Ok(manifest)
    }

    fn model(&mut self, manifest: &Manifest) -> Result<Model, Problem> {
        let name = &manifest.model.name;
        let path = match &manifest.model.file {
            Some(file) if self.files.folder.is_some() => self.find_model(file)?,
            _ => self.files.paths.first().cloned().unwrap_or_default(),
        };
        let bytes = self.files.read(&files::model_role(name), &path).map(<[u8]>::to_vec);
        let bytes =
            bytes.map_err(|error| Problem::new(format!("cannot read {}: {error}", path.display())))?;
        Model::parse(&bytes, &mut |location| self.files.side_file(name, &path, location))
            .map_err(|error| self.model_problem(manifest, error))
    }

    fn find_model(&mut self, file: &At<String>) -> Result<PathBuf, Problem> {
        let weights = self.options.weights.as_deref();
        let candidates = self.files.model_candidates(&file.value, weights);
        let Some(found) = candidates.iter().find(|path| path.exists()) else {
            let tried: Vec<String> = candidates.iter().map(|path| path.display().to_string()).collect();
            let problem =
                file.problem(format!("cannot find the model file: there is no {}", tried.join(" or ")));
            return Err(problem.help("name the folder that holds it with --weights DIR"));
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

    fn model_problem(&self, manifest: &Manifest, error: onnx::ModelError) -> Problem {
        Problem::new(match &manifest.model.file {
            Some(file) => format!("{}: {error}", file.value),
            None => error.to_string(),
        })
    }

    fn model_id(&self, model: &str, binding: &Binding) -> ModelId {
        let (kept, prefix) = (&self.files.kept, files::side_role(model, ""));
        let side_files =
            kept.iter().filter(|(role, _)| role.starts_with(&prefix)).map(|(_, bytes)| &bytes[..]);
        identity::model_id(&kept[&files::model_role(model)], side_files, &binding.inputs)
    }

    fn assemble(
        &mut self,
        manifest: &Manifest,
        binding: &Binding,
        compiled: &onnx::Compiled,
        unread: Vec<String>,
    ) -> Result<Bundle, Problem> {
        let onnx::Compiled { plan, inputs, outputs, state, kernels } = compiled;
        Ports { inputs, outputs, state }.check_names(manifest)?;
        let recipe = recipe(manifest, binding);
        let app = App {
            name: manifest.name.clone(),
            model_id: self.model_id(&manifest.model.name, binding),
            precision: manifest.model.precision,
            inputs: inputs.iter().map(|port| health::input(manifest, port)).collect::<Result<_, _>>()?,
            unread,
            outputs: outputs.iter().map(|port| health::output(manifest, port)).collect::<Result<_, _>>()?,
            state: (state.iter().map(|port| health::state(manifest, port, &recipe.state[&port.name])))
                .collect::<Result<_, _>>()?,
            tick: manifest.tick,
            fault: manifest.fault,
            store: manifest.store,
        };
        let sizes = Plan::verify(plan.as_slice()).map_err(|error| Problem::new(error.to_string()))?.sizes();
        let initial_state = &health::initial_state(manifest, &app.state, sizes.state, &mut self.files)?;
        let sources = &Sources { recipe: recipe.to_bytes(), files: std::mem::take(&mut self.files.kept) };
        Bundle::new(Parts { app: &app, plan, initial_state, kernels, sources })
            .map_err(|error| Problem::new(error.to_string()))
    }
}

fn overlay<T: Clone>(entries: &mut ByInput<T>, over: &BTreeMap<String, T>) {
    entries.retain(|(name, _)| !over.contains_key(&name.value));
    entries.extend(over.iter().map(|(name, value)| (At::option(name.clone()), At::option(value.clone()))));
}

fn recipe(manifest: &Manifest, binding: &Binding) -> Recipe {
    let (mut state, mut shapes, mut constants) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for (name, (shape, feed)) in &binding.inputs {
        shapes.insert(name.clone(), shape.clone());
        match feed {
            Feed::Live => {}
            Feed::State(output) => state.extend([(name.clone(), output.clone())]),
            Feed::Const(values) => {
                constants
                    .extend([(name.clone(), Constant { shape: vec![values.len()], values: values.clone() })]);
            }
        }
    }
    let (name, precision, period_ns) =
        (manifest.name.clone(), manifest.model.precision, manifest.tick.period_ns);
    Recipe { name, state, shapes, constants, precision, period_ns }
}

fn declaration(declared: &Declared) -> Declaration {
    let Declared { name, dtype, shape, .. } = declared;
    let shape_text = shape.as_deref().map_or("unknown".into(), pattern_text);
    Declaration { name: name.clone(), dtype: *dtype, shape: shape.clone(), shape_text }
}
