//! Keys on disk.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tickwell_bundle::text::decode;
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
    let refuse = || Error::at(path, "it is not a secret key; `tickwell image keygen FILE` makes one");
    SecretKey::parse(&key_text(path)?).ok_or_else(refuse)
}

/// The public key in a file, or that of the secret key in it.
pub fn public_key(path: &Path) -> Result<PublicKey> {
    PublicKey::parse(&key_text(path)?).map_or_else(|| Ok(secret_key(path)?.public()), Ok)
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
        make_key(&path)?;
        observer.note(&format!(
            "note: made the key {}; back it up, since boards obey only what it signs",
            path.display()
        ));
    }
    Ok(path)
}

/// Writes a new secret key that only its owner can read.
pub fn make_key(path: &Path) -> Result<PublicKey> {
    let mut seed = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut seed)?;
    let key = SecretKey::new(seed);
    let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    let mut file = created.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => {
            Error::at(path, "it exists, and is not replaced; choose another name")
        }
        _ => Error::at(path, error),
    })?;
    writeln!(file, "{}", key.text()).and_then(|()| file.sync_all()).map_err(at(path))?;
    Ok(key.public())
}
