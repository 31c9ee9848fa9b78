//! `tickwell memory`: what an app's `recall` and `adapt` stages have learned.

mod arrays;

use std::path::{Path, PathBuf};

use serde_json::json;
use tickwell_control::memory::{change as change_memory, refresh};
use tickwell_store::memory::{self, Change, Changed, Layer, Memory, Stored};

use crate::{Failure, Result, note, out, output, warning};

#[derive(clap::Args)]
pub struct Args {
    /// The stage, if the app has several that learn
    #[arg(long, value_name = "NAME", global = true)]
    stage: Option<String>,
    /// The running app's socket, if it was started with --control
    #[arg(long, value_name = "PATH", global = true)]
    control: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each stage that learns, and the entries of each memory
    List {
        /// The app's store
        store: PathBuf,
    },
    /// Write a memory's entries, or a layer's weights, to an .npz
    Export {
        /// The app's store
        store: PathBuf,
        /// The .npz to write
        file: PathBuf,
    },
    /// Add the entries of an .npz to a memory, or give a layer its weights
    Import {
        /// The store, on which the app has run before and does not run now
        store: PathBuf,
        /// The .npz to read
        file: PathBuf,
        /// Drop the memory's own entries first, pinned ones too
        #[arg(long)]
        replace: bool,
    },
    /// Erase entries for good, from older generations, snapshots and flight records too
    Forget {
        /// The app's store
        store: PathBuf,
        #[command(flatten)]
        entries: Entries,
    },
    /// Stop learning, and go on answering
    Freeze {
        /// The app's store
        store: PathBuf,
        /// Learn again
        #[arg(long)]
        off: bool,
    },
    /// Erase all that a stage has learned, for good
    Reset {
        /// The app's store
        store: PathBuf,
    },
}

/// What is to be forgotten.
#[derive(clap::Args)]
#[group(required = true, multiple = true)]
#[command(about = None, long_about = None)]
pub struct Entries {
    /// The entry with this id
    #[arg(long, value_name = "N")]
    id: Vec<u64>,
    /// Every entry with this label or name
    #[arg(long, value_name = "LABEL")]
    label: Vec<String>,
    /// Only what the store still holds of entries that have been evicted or replaced
    #[arg(long)]
    gone: bool,
}

impl Entries {
    pub fn forget(&self) -> Change {
        Change::Forget { ids: self.id.clone(), labels: self.label.clone() }
    }
}

pub fn run(args: Args) -> Result {
    match &args.command {
        Command::List { store } => args.list(store),
        Command::Export { store, file } => args.export(store, file),
        Command::Import { store, file, replace } => args.import(store, file, *replace),
        Command::Forget { store, entries } => args.change(store, &entries.forget()),
        Command::Freeze { store, off } => args.change(store, &Change::Freeze(!off)),
        Command::Reset { store } => args.change(store, &Change::Reset),
    }
}

/// One stage that learns.
#[derive(Clone, Copy)]
enum Stage<'a> {
    Recall(&'a Memory),
    Adapt(&'a Layer),
}

fn stages(stored: &Stored) -> Vec<Stage<'_>> {
    stored.memories.iter().map(Stage::Recall).chain(stored.layers.iter().map(Stage::Adapt)).collect()
}

impl Args {
    /// As of now, if an app runs on the store.
    fn read(&self, store: &Path) -> Result<Stored> {
        if let Err(error) = refresh(store, self.control.as_deref()) {
            warning!("this is the last checkpoint, and the app may have learned more since: {error}");
        }
        let stored = memory::read(store)?;
        stored.warnings.iter().for_each(output::warn);
        Ok(stored)
    }

    fn chosen<'a>(&self, stored: &'a Stored, store: &Path) -> Result<Stage<'a>> {
        let index = stored.choose(self.stage.as_deref()).map_err(|why| Failure::at(store, why))?;
        Ok(stages(stored)[index])
    }

    fn list(&self, store: &Path) -> Result {
        let stored = self.read(store)?;
        let shown = match self.stage {
            Some(_) => vec![self.chosen(&stored, store)?],
            None => stages(&stored),
        };
        if self.json {
            let shown: Vec<_> = shown.into_iter().map(Stage::json).collect();
            output::json(&json!({ "tick": stored.tick, "stages": shown }))?;
        } else if shown.is_empty() {
            note!("the app has no stage that learns");
        } else {
            shown.into_iter().for_each(Stage::print);
        }
        Ok(())
    }

    fn export(&self, store: &Path, file: &Path) -> Result {
        let stored = self.read(store)?;
        let stage = self.chosen(&stored, store)?;
        let entries = match stage {
            Stage::Recall(memory) => Some(arrays::export_entries(memory, file, store)?),
            Stage::Adapt(layer) => arrays::export_layer(layer, file, store).map(|()| None)?,
        };
        self.moved(stage, entries, "exported to", file)
    }

    fn import(&self, store: &Path, file: &Path, replace: bool) -> Result {
        let stored = memory::read(store)?;
        let stage = self.chosen(&stored, store)?;
        let entries = match stage {
            Stage::Recall(memory) => Some(arrays::import_entries(memory, file, store, replace)?),
            Stage::Adapt(layer) => arrays::import_layer(layer, file, store).map(|()| None)?,
        };
        self.moved(stage, entries, "imported from", file)
    }

    fn moved(&self, stage: Stage<'_>, entries: Option<usize>, done: &str, file: &Path) -> Result {
        if self.json {
            output::json(&json!({ "stage": stage.name(), "entries": entries }))?;
        } else {
            let what = entries.map_or("the weights".into(), count);
            out!("{what} of {} {done} {}", stage.name().escape_debug(), file.display());
        }
        Ok(())
    }

    fn change(&self, store: &Path, change: &Change) -> Result {
        let changed = change_memory(store, self.control.as_deref(), self.stage.as_deref(), change)?;
        if change.erases() && store.is_file() {
            tickwell_image::carry_erasures(store)?;
        }
        report(change, &changed, self.json)
    }
}

/// Prints what a change did. It fails if an entry that was named was not found.
pub fn report(change: &Change, changed: &Changed, json: bool) -> Result {
    let Changed { stages, forgotten, unknown, erased_records } = changed;
    let stages = stages.join(", ");
    match change {
        _ if json => output::json(changed)?,
        Change::Forget { .. } if *forgotten == 0 => out!("the store holds only the present entries"),
        Change::Forget { .. } => out!("forgot {} of {stages}", count(*forgotten)),
        Change::Freeze(true) => out!("froze {stages}"),
        Change::Freeze(false) => out!("thawed {stages}"),
        Change::Reset => out!("reset {stages}"),
    }
    erased_records.iter().for_each(|record| note!("erased the flight record {record}, which held a copy"));
    match unknown.is_empty() {
        true => Ok(()),
        false => Err(Failure::new(format!("no entry had {}; the others are gone", unknown.join(" or ")))),
    }
}

fn count(entries: usize) -> String {
    format!("{entries} {}", if entries == 1 { "entry" } else { "entries" })
}

impl<'a> Stage<'a> {
    fn name(self) -> &'a str {
        match self {
            Self::Recall(memory) => memory.name(),
            Self::Adapt(layer) => &layer.name,
        }
    }

    fn json(self) -> serde_json::Value {
        match self {
            Self::Recall(memory) => {
                let layout = memory.layout();
                json!({
                    "name": memory.name(), "kind": "recall", "frozen": memory.is_frozen(),
                    "capacity": layout.capacity, "key_len": layout.key_len, "value_len": layout.value_len,
                    "precision": layout.precision, "metric": layout.metric, "entries": memory.entries(),
                })
            }
            Self::Adapt(Layer { name, inputs, outputs, updates, frozen, .. }) => json!({
                "name": name, "kind": "adapt", "frozen": frozen, "inputs": inputs, "outputs": outputs,
                "updates": updates,
            }),
        }
    }

    fn print(self) {
        let (name, state) = (self.name().escape_debug(), |frozen| if frozen { "frozen" } else { "learning" });
        let memory = match self {
            Self::Recall(memory) => memory,
            Self::Adapt(&Layer { inputs, outputs, updates, frozen, .. }) => {
                return out!(
                    "{name}: adapt, {outputs}x{inputs} weights, {updates} updates, {}",
                    state(frozen)
                );
            }
        };
        let (entries, layout) = (memory.entries(), memory.layout());
        let (held, capacity, state) = (entries.len(), layout.capacity, state(memory.is_frozen()));
        out!(
            "{name}: recall, {held} of {capacity} entries, keys of {} {}, {state}",
            layout.key_len,
            layout.precision
        );
        if !entries.is_empty() {
            out!("{:>8} {:>8} {:>8} {:>10}  pinned  name", "id", "label", "taught", "recalled");
        }
        for entry in entries {
            let label = entry.label.map_or("-".into(), |label| label.to_string());
            let (pinned, name) = (if entry.pinned { "yes" } else { "no" }, entry.name.unwrap_or_default());
            let (id, taught, recalled, name) =
                (entry.id, entry.taught, entry.recalled, name.replace(char::is_control, " "));
            out!("{}", format!("{id:8} {label:>8} {taught:8} {recalled:10}  {pinned:6}  {name}").trim_end());
        }
    }
}
