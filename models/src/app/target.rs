//! Works out what a target is, and gathers its sources into a [`Job`].

use std::fs::File;
use std::io::Read;
use std::path::Path;

use tickwell_bundle::{Blob, Bundle, MAGIC, Sources, text};

use super::built::Built;
use super::files::{self, Files, MANIFEST};
use super::job::Job;
use super::options::{Options, Recipe, Recorded};
use super::pictures::{self, Pictures};
use crate::error::Error;
use crate::manifest::Manifest;
use crate::stages::PHASE;

const DEMO_MANIFEST: &[u8] = include_bytes!("../../apps/demo/app.toml");
const DEMO_MODEL: &[u8] = include_bytes!("../../apps/demo/head.onnx");
/// The name of the demo's `[model]` table.
const DEMO_MODEL_NAME: &str = "head";
/// The identity of the demo's first model, whose bundles and stores users still have. It has the present one's
/// inputs and outputs, and each tensor of its state has a place there.
pub const FIRST_DEMO_ID: &str = "4b952c2f6ba10e05ffac6fb2267b7b091f4d26e9bdb9d4988189ca5249190b17";

/// What is to be compiled.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// A manifest or its folder, a bundle, or an ONNX file.
    Path(&'a Path),
    /// The built-in app.
    Demo,
}

/// Compiles `source`. The arrays of a recording decide which inputs are live, and their shapes.
///
/// A bundle is taken as it is, unless the options change it or its plan is for another release.
pub fn load(source: Source<'_>, options: &Options, recorded: Option<&Recorded>) -> Result<Built, Error> {
    let path = match source {
        Source::Path(path) if path.is_dir() => &path.join("app.toml"),
        Source::Path(path) => path,
        Source::Demo => {
            let kept = [
                (MANIFEST.into(), Blob::new(DEMO_MANIFEST)),
                (files::model_role(DEMO_MODEL_NAME), Blob::new(DEMO_MODEL)),
            ];
            return Job::new("demo", Files { kept: kept.into(), ..Files::default() }, options).run();
        }
    };
    let has_extension =
        |wanted: &str| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(wanted));
    if starts_as_bundle(path) || (has_extension("bundle") && path.is_file()) {
        return bundle(path, options, recorded);
    }
    let mut files = Files { folder: Some(files::folder_of(path).into()), ..Files::default() };
    let role =
        if has_extension("toml") { MANIFEST.into() } else { files::model_role(super::job::BARE_MODEL) };
    files.read(&role, path).map_err(|error| {
        let help = "help: a target is an app.toml, a bundle, an .onnx file or the word `demo`";
        Error::new(format!("cannot read {}: {error}\n{help}", path.display()))
    })?;
    let mut job = Job::new(&path.display().to_string(), files, options);
    job.recorded = recorded;
    job.run()
}

/// The pictures that `source` takes unless it is told of others, without compiling it. What is wrong with it is left
/// for [`load`] to report.
pub fn stated_pictures(source: Source<'_>) -> Pictures {
    let Source::Path(path) = source else { return Pictures::new() };
    let path = if path.is_dir() { &path.join("app.toml") } else { path };
    let of_manifest = || {
        let is_manifest = path.is_file() && path.extension()?.eq_ignore_ascii_case("toml");
        let text = text::decode(&is_manifest.then(|| std::fs::read(path))?.ok()?).ok()?;
        Some(pictures::of_manifest(&Manifest::parse(&text).ok()?))
    };
    let of_bundle = || Sources::open(path).and_then(|sources| recipe(&sources)).ok();
    let found =
        if starts_as_bundle(path) { of_bundle().map(|recipe| recipe.pictures) } else { of_manifest() };
    found.unwrap_or_default()
}

/// Compiles `bundle` again from its sources, for these pictures.
pub fn with_pictures(bundle: &Bundle, pictures: Pictures) -> Result<Bundle, Error> {
    let (label, options) = (&bundle.app().name, Options { pictures, ..Options::default() });
    let fail = |error: tickwell_bundle::Error| Error::new(format!("{label}: {error}"));
    let sources = bundle.sources().map_err(fail)?;
    let recipe = recipe(&sources).map_err(fail)?;
    let mut job = Job::new(label, Files { kept: sources.files, ..Files::default() }, &options);
    job.recipe = Some(recipe);
    job.run().map(|built| built.bundle)
}

/// Whether the bundle was compiled from the built-in app's model, or from its first one.
pub fn is_demo(bundle: &Bundle) -> bool {
    let is_model = |file: &Blob| file.head(DEMO_MODEL.len() + 1).is_ok_and(|head| head == DEMO_MODEL);
    bundle.app().model_id.to_string() == FIRST_DEMO_ID
        || bundle.sources().is_ok_and(|sources| sources.files.values().any(is_model))
}

fn starts_as_bundle(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == MAGIC
}

fn bundle(path: &Path, options: &Options, recorded: Option<&Recorded>) -> Result<Built, Error> {
    let fail = |error: tickwell_bundle::Error| Error::new(format!("{}: {error}", path.display()));
    let rebuild = |sources: Result<Sources, _>, why: Option<String>| {
        let sources = sources.map_err(fail)?;
        let (label, recipe) = (path.display().to_string(), recipe(&sources).map_err(fail)?);
        let mut job =
            Job::new(&label, Files { kept: sources.files, paths: vec![path.into()], folder: None }, options);
        // A recording has no say in a bundle but for the size of its pictures.
        job.recorded = recorded.filter(|_| !recipe.pictures.is_empty());
        job.recipe = Some(recipe);
        job.notes.extend(why.map(|why| format!("{label} has {why}; rebuilt from its sources")));
        job.run()
    };
    let (mut bundle, mut notes) = match Bundle::open(path) {
        Ok(bundle) if changes_plan(&bundle, options) => return rebuild(bundle.sources(), None),
        Ok(bundle) if changes_pictures(&bundle, options, recorded) => {
            return rebuild(bundle.sources(), Some("a plan for another picture".into()));
        }
        Ok(bundle) => (bundle, Vec::new()),
        Err(tickwell_bundle::Error::PlanVersion(found)) => {
            return rebuild(
                Sources::open(path),
                Some(format!("a plan of version {found}, not {}", tickwell_plan::VERSION)),
            );
        }
        Err(error) => return Err(fail(error)),
    };
    // Version 1 has no ranges of outputs, starts rate limits at zero, and may hold a wrong mel filter bank.
    if bundle.version() == 1 && !options.keeps_old_plan {
        let refusal = match rebuild(bundle.sources(), Some("format version 1".into())) {
            Err(refusal) => refusal,
            built => return built,
        };
        notes.push(format!(
            "the app runs as it was compiled, but with no safe values, so it drives no actuator: {refusal}"
        ));
        let mut app = bundle.app().clone();
        app.outputs.iter_mut().for_each(|output| output.safe = None);
        bundle = bundle.with_app(&app).map_err(fail)?;
    }
    if let Some(rate_hz) = options.rate_hz {
        bundle = paced(&bundle, text::period_ns(rate_hz).map_err(Error::new)?).map_err(fail)?;
    }
    Ok(Built { bundle, notes, files: vec![path.into()] })
}

fn changes_plan(bundle: &Bundle, options: &Options) -> bool {
    let binds = !(options.state.is_empty()
        && options.shapes.is_empty()
        && options.constants.is_empty()
        && options.outputs.is_empty());
    let has_phase = bundle.app().state.iter().any(|state| state.port.name.contains(PHASE));
    let changes_phase = has_phase && options.rate_hz.is_some();
    binds || changes_phase || options.precision.is_some_and(|precision| precision != bundle.app().precision)
}

fn changes_pictures(bundle: &Bundle, options: &Options, recorded: Option<&Recorded>) -> bool {
    let compiled = pictures::of_app(bundle.app());
    !pictures::fitted(compiled.clone(), options, recorded).is_ok_and(|fitted| fitted == compiled)
}

fn recipe(sources: &Sources) -> Result<Recipe, tickwell_bundle::Error> {
    serde_json::from_slice(&sources.recipe)
        .map_err(|error| tickwell_bundle::Error::Damaged(format!("its recipe is malformed ({error})")))
}

/// The same plan at another rate, which a rebuild will keep.
fn paced(bundle: &Bundle, period_ns: u64) -> Result<Bundle, tickwell_bundle::Error> {
    let mut app = bundle.app().clone();
    app.tick.period_ns = Some(period_ns);
    let recipe = Recipe { period_ns: Some(period_ns), ..recipe(&bundle.sources()?)? };
    Ok(bundle.with_app(&app)?.with_recipe(recipe.to_bytes()))
}
