//! Keys on disk.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tickwell_bundle::text::decode;
use tickwell_firmware::net::{BoardKey, check_name};
use tickwell_firmware::update::{PublicKey, SecretKey};

use crate::error::{Error, Result, at};
use crate::folders::{own_folder, own_path};
use crate::observer::Observer;

const KEY_BYTES: u64 = 4096;
const DEFAULT_KEY: &str = "update.key";
const CONFIG: (&str, &str) = ("XDG_CONFIG_HOME", ".config");

fn key_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(KEY_BYTES).read_to_end(&mut bytes)).map_err(at(path))?;
    Ok(decode(&bytes).unwrap_or_default())
}

pub fn secret_key(path: &Path) -> Result<SecretKey> {
    let refuse = || {
        Error::at(
            path,
            "it is not a secret key; give the one that the boards trust, or for new ones use `tickwell image keygen FILE`",
        )
    };
    SecretKey::parse(&key_text(path)?).ok_or_else(refuse)
}

/// The public key in a file, or that of the secret key or the board's key in it.
pub fn public_key(path: &Path) -> Result<PublicKey> {
    let text = key_text(path)?;
    let of_board = || serde_json::from_str::<BoardKey>(&text).ok().map(|key| key.fleet);
    PublicKey::parse(&text).or_else(of_board).map_or_else(|| Ok(secret_key(path)?.public()), Ok)
}

/// The board's key in a file, or one for the board of this `name` from the secret key in it.
pub fn board_key(path: &Path, name: impl FnOnce() -> Result<String>) -> Result<BoardKey> {
    let text = key_text(path)?;
    match (SecretKey::parse(&text), serde_json::from_str::<BoardKey>(&text)) {
        (Some(key), _) => Ok(BoardKey::enrol(&key, &name()?)),
        (None, Ok(key)) if check_name(&key.name).is_ok() => Ok(key),
        _ => Err(Error::at(
            path,
            "it is neither a secret key nor a board's; `tickwell fleet enrol NAME -o FILE` makes a board's key",
        )),
    }
}

/// The secret key that commands a fleet: `given`, or the default one.
pub fn fleet_key(given: Option<&Path>, observer: &dyn Observer) -> Result<SecretKey> {
    secret_key(&key_path(given, false, observer)?)
}

/// Writes the key of the boards of this name.
pub fn enrol(fleet: &SecretKey, name: &str, path: &Path) -> Result {
    write_key(path, &serde_json::to_string(&BoardKey::enrol(fleet, name)).map_err(Error::new)?)
}

/// The key to sign a board's orders with: `given`, or the default one if there is one.
pub fn link_key(given: Option<&Path>) -> Result<Option<SecretKey>> {
    let default = own_path(CONFIG).map(|folder| folder.join(DEFAULT_KEY)).filter(|path| path.exists());
    given.or(default.as_deref()).map(secret_key).transpose()
}

/// `given`, or else the default key, which is made if it is missing and `may_make`.
pub fn key_path(given: Option<&Path>, may_make: bool, observer: &dyn Observer) -> Result<PathBuf> {
    if let Some(path) = given {
        return Ok(path.into());
    }
    let path = own_folder(CONFIG)?.join(DEFAULT_KEY);
    if !path.exists() {
        if !may_make {
            return Err(Error::at(&path, "no such key; give the --key that the image was built with"));
        }
        match make_key(&path) {
            Ok(_) => observer.note(&format!(
                "note: made the key {}; back it up, since boards obey only what it signs",
                path.display()
            )),
            // Another command has just made it.
            Err(_) if path.exists() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(path)
}

/// Writes a new secret key that only its owner can read.
pub fn make_key(path: &Path) -> Result<PublicKey> {
    let mut seed = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut seed)?;
    let key = SecretKey::new(seed);
    write_key(path, &key.text()).map(|()| key.public())
}

/// The file appears whole or not at all, and replaces none.
fn write_key(path: &Path, text: &str) -> Result {
    let write = || {
        let mut draft =
            tempfile::Builder::new().prefix(".tickwell-").tempfile_in(path.with_file_name("."))?;
        writeln!(draft, "{text}").and_then(|()| draft.as_file().sync_all())?;
        draft.persist_noclobber(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => {
            Error::at(path, "it exists, and is not replaced; choose another name")
        }
        kind => Error::at(path, format!("cannot write it: {kind}")),
    })
}
