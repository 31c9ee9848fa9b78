//! `tickwell state`: a store, without its app.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use tickwell_bundle::{Span, Tensor};
use tickwell_recordings::npz;
use tickwell_store::Catalog;
use tickwell_store::offline::{self, Survey, Which};

use crate::{Failure, Result, out, output};

#[derive(clap::Args)]
pub struct Args {
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the model, tensors, generations and snapshots in a store
    Show {
        /// The file or partition
        store: PathBuf,
    },
    /// Check every checksum, and exit with 1 if anything is damaged
    Verify {
        /// The file or partition
        store: PathBuf,
    },
    /// Write the state to an .npz, with an array for each tensor
    Export {
        /// The file or partition
        store: PathBuf,
        /// The .npz to write
        file: PathBuf,
        /// Read this snapshot, and not the newest generation
        #[arg(long, value_name = "NAME")]
        snapshot: Option<String>,
        /// Read this generation, as `show` numbers them
        #[arg(long, value_name = "N", conflicts_with = "snapshot")]
        generation: Option<u64>,
    },
    /// Make the arrays of an .npz the state that the next run resumes
    Import {
        /// The file or partition, on which the app has run before
        store: PathBuf,
        /// The .npz to read
        file: PathBuf,
        /// Write this snapshot, and not a new generation
        #[arg(long, value_name = "NAME")]
        snapshot: Option<String>,
        /// The tick count to give it [default: the store's]
        #[arg(long, value_name = "N")]
        tick: Option<u64>,
    },
    /// Empty a store, so that any app starts afresh on it
    Reset {
        /// The file or partition
        store: PathBuf,
        /// Even if it holds snapshots or what was learned, is damaged, or is not a store at all
        #[arg(long)]
        force: bool,
    },
}

pub fn run(Args { json, command }: Args) -> Result {
    match command {
        Command::Show { store } => show(&store, json),
        Command::Verify { store } => verify(&store, json),
        Command::Export { store, file, snapshot, generation } => {
            let which = snapshot.as_deref().map(Which::Snapshot).or(generation.map(Which::Generation));
            export(&store, &file, which.unwrap_or(Which::Newest), json)
        }
        Command::Import { store, file, snapshot, tick } => {
            let arrays = npz::read(&file)?;
            let values = |catalog: &Catalog| gather(catalog, &arrays, &file);
            let (tick, warnings) = offline::import(&store, snapshot.as_deref(), tick, values)?;
            Moved { tick, tensors: arrays.len(), warnings }.print("imported from", &file, json)
        }
        Command::Reset { store, force } => {
            offline::reset(&store, force)?;
            if json {
                return output::json(&serde_json::json!({ "reset": true }));
            }
            out!("{} is empty; the next run starts at tick 0", store.display());
            Ok(())
        }
    }
}

/// What `show` and `verify` print as JSON.
#[derive(Serialize)]
struct Listing<'a> {
    /// The tick count that a run would resume from.
    tick: Option<u64>,
    app: Option<&'a str>,
    model_id: Option<&'a str>,
    state: &'a [Tensor],
    #[serde(flatten)]
    survey: &'a Survey,
}

impl<'a> Listing<'a> {
    fn new(survey: &'a Survey) -> Self {
        let catalog = survey.catalog.as_ref();
        Self {
            tick: survey.generations.first().map(|newest| newest.tick),
            app: catalog.map(|catalog| catalog.app.as_str()),
            model_id: catalog.map(|catalog| catalog.model.as_str()),
            state: catalog.map_or(&[], |catalog| &catalog.state),
            survey,
        }
    }
}

fn show(store: &Path, json: bool) -> Result {
    let survey = offline::survey(store)?;
    survey.faults.iter().for_each(output::warn);
    if json {
        return output::json(&Listing::new(&survey));
    }
    let Survey { version, bytes, lifetime_bytes, .. } = survey;
    let Some(catalog) = &survey.catalog else {
        out!("{} is an empty store", store.display());
        return Ok(());
    };
    out!("store       format {version}, {bytes} bytes, {lifetime_bytes} written since it was formatted");
    out!("app         {}", catalog.app.escape_debug());
    out!("model       {}", catalog.model.escape_debug());
    for tensor in &catalog.state {
        out!("state       {:24} {}", tensor.name, tensor.signature());
    }
    for region in &catalog.regions {
        out!("region      {:24} {} bytes", region.name, region.bytes);
    }
    for (index, info) in survey.generations.iter().enumerate() {
        let newest = if index == 0 { " (a run resumes this)" } else { "" };
        out!("generation  {:<24} tick {}, saved {}{newest}", info.generation, info.tick, age(info.saved_at));
    }
    for info in &survey.snapshots {
        out!("snapshot    {:24} tick {}, saved {}", info.name, info.tick, age(info.saved_at));
    }
    Ok(())
}

/// How long ago `unix_seconds` was.
fn age(unix_seconds: u64) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
    match now.checked_sub(unix_seconds) {
        None => "by a clock that is ahead of this one".into(),
        Some(seconds @ ..120) => format!("{seconds} s ago"),
        Some(seconds @ ..7_200) => format!("{} min ago", seconds / 60),
        Some(seconds @ ..172_800) => format!("{} h ago", seconds / 3_600),
        Some(seconds) => format!("{} days ago", seconds / 86_400),
    }
}

fn verify(store: &Path, json: bool) -> Result {
    let mut survey = offline::survey(store)?;
    if !survey.formatted {
        survey.faults.push("it is blank: it has been truncated or erased, or no app has run on it".into());
    }
    let listing = Listing::new(&survey);
    if json {
        output::json(&listing)?;
    }
    if !survey.faults.is_empty() {
        let outlook = match listing.tick {
            Some(tick) => {
                format!("a run will resume from tick {tick}, and in time write over what is damaged")
            }
            None if !survey.formatted => "put back a copy, or a run will start at tick 0".into(),
            None => format!("put back a copy, or erase it with `tickwell state reset {}`", store.display()),
        };
        return Err(Failure::at(store, format!("{}; {outlook}", survey.faults.join("; "))));
    }
    let (generations, snapshots) = (survey.generations.len(), survey.snapshots.len());
    match listing.tick {
        _ if json => {}
        Some(tick) => out!(
            "{} is whole: tick {tick}, generations: {generations}, snapshots: {snapshots}",
            store.display()
        ),
        None => out!("{} is an empty store", store.display()),
    }
    Ok(())
}

/// What `export` and `import` did.
#[derive(Serialize)]
struct Moved {
    tick: u64,
    tensors: usize,
    warnings: Vec<String>,
}

impl Moved {
    fn print(&self, done: &str, file: &Path, json: bool) -> Result {
        self.warnings.iter().for_each(output::warn);
        if json {
            return output::json(self);
        }
        let plural = if self.tensors == 1 { "" } else { "s" };
        out!("{} tensor{plural} of tick {} {done} {}", self.tensors, self.tick, file.display());
        Ok(())
    }
}

fn export(store: &Path, file: &Path, which: Which<'_>, json: bool) -> Result {
    let contents = offline::export(store, which)?;
    let mut spans = contents.catalog.state_spans();
    npz::write(file, &[store.into()], |npz| {
        spans.try_for_each(|(tensor, span)| npz.array(tensor, span.values(&contents.values)))
    })?;
    Moved { tick: contents.tick, tensors: contents.catalog.state.len(), warnings: contents.warnings }.print(
        "exported to",
        file,
        json,
    )
}

/// The arrays end to end in the catalog's order, or all that is wrong with them.
fn gather(catalog: &Catalog, arrays: &[npz::Entry], file: &Path) -> std::result::Result<Vec<f32>, String> {
    let (mut values, mut problems) = (vec![0.0; catalog.state_words()], Vec::new());
    for (tensor, span) in catalog.state_spans() {
        let (name, wanted) = (&tensor.name, tensor.signature());
        let Some(array) = arrays.iter().find(|array| array.name == *name) else {
            problems.push(format!("`{name}` ({wanted}) is missing"));
            continue;
        };
        if array.shape != tensor.shape {
            let given = Tensor { name: name.clone(), dtype: array.dtype(), shape: array.shape.clone() };
            problems.push(format!("`{name}` is {} and must be {wanted}", given.signature()));
        } else if let Some(why) = fill(span, &mut values, array).err() {
            problems.push(format!("in `{name}`, {why}"));
        }
    }
    let unknown = arrays.iter().filter(|array| catalog.state.iter().all(|tensor| tensor.name != array.name));
    problems.extend(unknown.map(|array| format!("`{}` is not state", array.name)));
    if problems.is_empty() {
        return Ok(values);
    }
    let remedy = "`tickwell state export` writes a file of the right form";
    Err(format!("cannot import {}: {}; {remedy}", file.display(), problems.join("; ")))
}

/// Sets a tensor, or says why no tick could have left it so.
fn fill(span: Span, row: &mut [f32], array: &npz::Entry) -> std::result::Result<(), String> {
    let values = array.array().map_err(|error| error.to_string())?;
    values
        .iter()
        .zip(0..)
        .try_for_each(|(&value, at)| span.set(row, at, value))
        .map_err(|unfit| unfit.to_string())?;
    let invalid = span.first_invalid(row).and_then(|at| values.iter().nth(at));
    invalid.map_or(Ok(()), |value| Err(format!("{value} is not a finite {}", span.dtype)))
}
