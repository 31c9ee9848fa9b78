//! The user's own folders: for keys, for rescued states, and the cache.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use crate::error::{Error, Result, at};
use crate::observer::Observer;

/// The user's own `tickwell` folder under `variable`, or else under `default` in their home.
pub fn own_path((variable, default): (&str, &str)) -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute(variable).or_else(|| Some(absolute("HOME")?.join(default)))?.join("tickwell"))
}

/// As [`own_path`], and made if it is missing.
pub fn own_folder(place: (&str, &str)) -> Result<PathBuf> {
    let folder =
        own_path(place).ok_or_else(|| Error::new(format!("HOME is not set; set it, or {}", place.0)))?;
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(at(&folder))?;
    Ok(folder)
}

/// A folder of the cache, which no other command uses for as long as this lives.
pub struct Cache {
    pub path: PathBuf,
    _lock: File,
}

impl Cache {
    pub fn open(name: &str, observer: &dyn Observer) -> Result<Self> {
        let path = own_folder(("XDG_CACHE_HOME", ".cache"))?.join(name);
        let lock = fs::create_dir_all(&path).and_then(|()| File::open(&path)).map_err(at(&path))?;
        if lock.try_lock().is_err() {
            observer.note(&format!("waiting for another tickwell to finish with {}", path.display()));
            lock.lock().map_err(at(&path))?;
        }
        Ok(Self { path, _lock: lock })
    }
}
