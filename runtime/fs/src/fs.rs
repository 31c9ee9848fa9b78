//! An open filesystem, which any number of threads read while one changes it.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::mpsc::SyncSender;
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};

use tickwell_disk::{Access, DynDisk, FileDisk};

use crate::app::App;
use crate::error::{Result, refuse};
use crate::storage::commit::Change;
use crate::storage::shelf::{Need, Shelf, batches};
use crate::storage::tree::Tree;
use crate::storage::volume::{Root, Volume};
use crate::threads::lock;
use crate::view::{Node, View};

/// How many of a file's targets are loaded ahead.
const PREFETCHED: usize = 32;

pub(crate) struct Fs {
    pub tree: RwLock<Tree>,
    pub shelf: Shelf,
    pub app: App,
    /// `None` if it is open only for reading.
    pub volume: Option<Mutex<Volume>>,
    /// For the index and the resident files together.
    pub ram_budget: usize,
    /// Takes the paths of files that have just been opened.
    pub opened: OnceLock<SyncSender<String>>,
}

fn open_disk(path: &Path, access: Access) -> Result<Option<Box<DynDisk>>> {
    match FileDisk::open(path, access) {
        Ok(disk) => Ok(Some(Box::new(disk))),
        Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(None),
        Err(error) if error.kind() == ErrorKind::InvalidInput => refuse!("{}: {error}", path.display()),
        Err(error) => refuse!("cannot open {}: {error}; check the path and its permissions", path.display()),
    }
}

impl Fs {
    /// With nothing stored.
    pub fn empty(app: App) -> Self {
        Self::assemble(Tree::default(), Shelf::default(), None, app, 0)
    }

    /// `None` if it is to be written, and another process has it.
    pub fn open(path: &Path, access: Access, app: App, ram_budget: usize) -> Result<Option<Self>> {
        let writer = match access {
            Access::Read => None,
            _ => match open_disk(path, access)? {
                None => return Ok(None),
                writer => writer,
            },
        };
        let reader = open_disk(path, Access::Read)?;
        reader
            .map(|reader| Self::on(reader, writer, app, ram_budget).map_err(|error| error.at(path)))
            .transpose()
    }

    /// On two handles of one disk, so that a read never waits for a flush.
    pub fn on(
        mut reader: Box<DynDisk>,
        writer: Option<Box<DynDisk>>,
        app: App,
        ram_budget: usize,
    ) -> Result<Self> {
        let mut volume = writer.map(Volume::open).transpose()?;
        let tree = match &mut volume {
            Some(volume) => {
                let root = volume.root.clone();
                let tree = Tree::load(volume.disk(), &root)?;
                let contents = tree.records.values().map(|file| file.place);
                root.places.into_iter().chain(contents).for_each(|place| volume.claim(place));
                tree
            }
            None => {
                let root = Root::read(&mut *reader)?;
                Tree::load(&mut *reader, &root)?
            }
        };
        Ok(Self::assemble(tree, Shelf::new(reader), volume, app, ram_budget))
    }

    fn assemble(tree: Tree, shelf: Shelf, volume: Option<Volume>, app: App, ram_budget: usize) -> Self {
        shelf.set_room(ram_budget.saturating_sub(tree.footprint()));
        Self {
            tree: RwLock::new(tree),
            shelf,
            app,
            volume: volume.map(Mutex::new),
            ram_budget,
            opened: OnceLock::new(),
        }
    }

    /// Makes the change that `plan` draws up, with no other between the two. It is durable on return.
    pub fn change<'c>(&self, root: &str, plan: &mut dyn FnMut(&View<'_>) -> Result<Change<'c>>) -> Result {
        let Some(volume) = &self.volume else { refuse!("the filesystem is open only for reading") };
        let volume = &mut *lock(volume);
        let committed = {
            let view = View::new(self, root);
            plan(&view)?.commit(&view.tree, volume)?
        };
        let mut tree = self.tree.write().unwrap_or_else(PoisonError::into_inner);
        if committed.show(&mut tree, volume) {
            self.shelf.drop_dead();
        }
        self.shelf.set_room(self.ram_budget.saturating_sub(tree.footprint()));
        Ok(())
    }

    /// Loads what the file at `path` links to, in up to a quarter of the room for files.
    pub fn prefetch(&self, path: &str) {
        let view = View::new(self, "/");
        let Ok(Node::File(file)) = view.node(path) else { return };
        let added = view.added_links(path).filter_map(|mark| view.tree.file(mark.text));
        let mut targets: Vec<_> =
            added.chain(file.marks().filter_map(|mark| Some(view.resolve(file, &mark)?.0))).collect();
        let (mut seen, mut room) = (std::collections::HashSet::from([path]), self.shelf.usage().1 / 4);
        targets.retain(|target| {
            seen.insert(&target.path)
                && room.checked_sub(target.size as usize).map(|rest| room = rest).is_some()
        });
        targets.truncate(PREFETCHED);
        // A file that cannot be read is reported when someone asks for it.
        self.shelf.contents(&targets, Need::Wanted);
    }

    /// Loads one batch of the files from `start`, if everything fits the budget. Gives the next start.
    pub fn warm(&self, start: &str) -> Option<String> {
        let view = View::new(self, "/");
        let fits = || {
            view.tree.records.values().map(|file| file.size as usize).sum::<usize>() <= self.shelf.usage().1
        };
        let files: Vec<_> = view.tree.onward(start).take(256).collect();
        let batch = *batches(&files).first().filter(|_| !start.is_empty() || fits())?;
        self.shelf.contents(batch, Need::Passing);
        Some(format!("{}\0", batch.last()?.path))
    }
}
