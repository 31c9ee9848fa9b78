//! The folders that show the app: `/live`, from its control socket, and `/memory`, from its store.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde::Serialize;
use tickwell_control::{Reply, Request, Values, ask, connect};
use tickwell_store::memory::{self, Entry};

use crate::path::{self, LIVE, MEMORY};
use crate::storage::file::digest;
use crate::storage::tree::Tree;
use crate::threads::lock;

/// How old a listing of the memories may be for a request that names them, and for one that passes through.
const FRESH: Duration = Duration::from_millis(250);
const RECENT: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(crate) struct App {
    pub store: Option<PathBuf>,
    pub control: Option<PathBuf>,
    listing: Arc<Mutex<Listing>>,
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// JSON with a line for each tensor, so that `grep` finds one by its name.
fn tensors(tick: &serde_json::Value, tensors: &[Values]) -> String {
    let line = |one: &Values| {
        format!(
            ",\n  {}: {{\"shape\": {}, \"values\": {}}}",
            json(&one.name),
            json(&one.shape),
            json(&one.values)
        )
    };
    let lines: String = tensors.iter().map(line).collect();
    format!("{{\"tick\": {tick}, \"tensors\": {{{}\n}}}}\n", lines.trim_start_matches(','))
}

impl App {
    pub fn new(store: Option<PathBuf>, control: Option<PathBuf>) -> Self {
        Self { store, control, listing: Arc::default() }
    }

    /// Empty if no app answers.
    pub fn live(&self) -> Tree {
        let reply = self.control.as_ref().map(|control| ask(control, control, &Request::Look));
        let Some(Ok(Reply::Look(look))) = reply else { return Tree::default() };
        let health = serde_json::to_value(&look.status).unwrap_or_default();
        let files = [
            ("health", format!("{health:#}\n")),
            ("outputs", tensors(&health["tick"], &look.outputs)),
            ("state", tensors(&health["tick"], &look.state)),
        ];
        Tree::ephemeral(files.map(|(name, content)| (format!("{LIVE}/{name}"), content)).into())
    }

    /// What changes when a run starts or ends, and when a command changes the store between runs.
    fn version(&self) -> Option<(u64, i64, i64)> {
        let found = self.control.iter().chain(&self.store).find_map(|path| path.metadata().ok())?;
        Some((found.ino(), found.ctime(), found.ctime_nsec()))
    }

    /// The listing, which counts as old if the store may since have been reset or replaced.
    fn listing(&self) -> MutexGuard<'_, Listing> {
        let (mut listing, version) = (lock(&self.listing), self.version());
        if std::mem::replace(&mut listing.version, version) != version {
            listing.read_at = None;
        }
        listing
    }

    /// For a request that names `path` in `/memory`. A running app is asked to store what it has just learned.
    pub fn memories_now(&self, path: &str) -> Arc<Memories> {
        let listing = &mut *self.listing();
        let has_path = |memories: &Memories| path == MEMORY || memories.has(path);
        if !listing.is_younger_than(FRESH) || !has_path(&listing.memories) {
            let is_running = self.control.as_ref().is_some_and(|control| connect(control).is_ok());
            if !is_running || !listing.has_stages {
                listing.update(self.store.as_deref());
            }
            if let Some(store) = self.store.as_deref().filter(|_| is_running && listing.has_stages) {
                // If that fails, the last checkpoint is still worth listing.
                _ = tickwell_control::memory::refresh(store, self.control.as_deref());
                listing.update(Some(store));
            }
        }
        listing.memories.clone()
    }

    /// For a request that only passes through `/memory`, and must stay quick.
    pub fn memories_lately(&self) -> Arc<Memories> {
        let listing = &mut *self.listing();
        if !listing.is_younger_than(RECENT) {
            listing.update(self.store.as_deref());
        }
        listing.memories.clone()
    }
}

/// The entries of an app's `recall` stages, as `/memory/STAGE/LABEL/ID`.
#[derive(Default)]
pub(crate) struct Memories {
    pub tree: Tree,
    /// Why the store could not be read.
    pub problem: Option<String>,
    /// The folder of each label that has a name, by the path that has the name in place of the number.
    numbered: HashMap<String, String>,
    /// The path of each entry and label, with its [tag](path::untagged).
    tagged: HashMap<String, String>,
}

impl Memories {
    /// `path` with its label's number, if it gives the label's name.
    pub fn by_number(&self, path: &str) -> String {
        let renamed = |named: &str| Some(format!("{}{}", self.numbered.get(named)?, &path[named.len()..]));
        let is_there = self.tree.file(path).is_some() || self.tree.is_folder(path);
        let found = (!is_there).then(|| renamed(path).or_else(|| renamed(path::parent(path))));
        found.flatten().unwrap_or_else(|| path.into())
    }

    /// What a link calls whatever is at `path` now.
    pub fn link_name<'a>(&'a self, path: &'a str) -> &'a str {
        self.tagged.get(path).map_or(path, String::as_str)
    }

    fn has(&self, path: &str) -> bool {
        let path = self.by_number(path);
        self.tree.file(&path).is_some() || self.tree.is_folder(&path)
    }
}

/// The memories as they were last read.
#[derive(Default)]
struct Listing {
    memories: Arc<Memories>,
    read_at: Option<Instant>,
    /// The [`App::version`] that they were read at.
    version: Option<(u64, i64, i64)>,
    has_stages: bool,
    /// Of its files, so that they are indexed again only if they have changed.
    digest: u64,
}

impl Listing {
    fn is_younger_than(&self, age: Duration) -> bool {
        self.read_at.is_some_and(|at| at.elapsed() < age)
    }

    fn update(&mut self, store: Option<&Path>) {
        let stored = store.filter(|store| store.exists()).map(memory::read).transpose();
        let problem = stored.as_ref().err().map(ToString::to_string);
        let stages = stored.ok().flatten().map(|stored| stored.memories).unwrap_or_default();
        let (mut files, mut numbered, mut tagged) = (Vec::new(), HashMap::new(), Vec::new());
        for stage in &stages {
            let top = format!("{MEMORY}/{}", stage.name());
            for Entry { id, label, name, pinned, nonce, .. } in stage.entries() {
                let folder =
                    label.map_or_else(|| format!("{top}/unlabelled"), |label| format!("{top}/{label}"));
                let (label, text) = (json(&label), json(&name));
                let content =
                    format!("{{\"id\": {id}, \"label\": {label}, \"name\": {text}, \"pinned\": {pinned}}}\n");
                let (file, nonce) = (format!("{folder}/{id}"), nonce.unwrap_or_default());
                // What was learned before there were nonces has no tag, and nor have the links to it.
                for (path, bits) in [(&file, nonce.bits()), (&folder, nonce.label_bits())] {
                    let tag = digest(format!("{bits} {text}").as_bytes()) as u32;
                    tagged.extend((bits != 0).then(|| (path.clone(), format!("{path}.{tag:08x}"))));
                }
                files.push((file, content));
                numbered.extend(name.map(|name| (format!("{top}/{name}"), folder)));
            }
        }
        let found = digest(json(&(&files, &tagged, &problem)).as_bytes());
        if std::mem::replace(&mut self.digest, found) != found {
            self.memories = Arc::new(Memories {
                tree: Tree::ephemeral(files),
                problem,
                numbered,
                tagged: tagged.into_iter().collect(),
            });
        }
        (self.read_at, self.has_stages) = (Some(Instant::now()), !stages.is_empty());
    }
}
