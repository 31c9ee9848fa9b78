//! A folder that runs an app as a service, on a board that keeps its own Linux.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tickwell_firmware::update::Package;
use tickwell_firmware::{KNOWLEDGE_PARTS, SETTINGS_FILE, Settings};

use crate::board::folder_slots;
use crate::error::{Error, Result};
use crate::firmware::{self, Program};
use crate::network::{Extra, Networking};
use crate::observer::Observer;
use crate::preload::Preload;
use crate::profile::Arch;

const UNIT: &str = include_str!("../../../board/profiles/tickwell.service");

/// Where a service goes, and what it runs on.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct ServiceOptions {
    /// The board's architecture
    #[arg(long)]
    arch: Arch,
    /// The folder to make
    #[arg(short, long, value_name = "DIR")]
    pub output: PathBuf,
    /// The board's serial port for the link, such as /dev/ttyGS0
    #[arg(long, value_name = "PORT")]
    link: Option<PathBuf>,
    /// A static firmware binary [default: built from this command's sources, and cached]
    #[arg(long, value_name = "FILE")]
    firmware: Option<PathBuf>,
    #[command(flatten)]
    preload: Preload,
    #[command(flatten)]
    networking: Networking,
}

impl ServiceOptions {
    /// Refuses a folder that holds anything.
    pub fn check(&self) -> Result {
        match fs::read_dir(&self.output).map_or(self.output.exists(), |mut entries| entries.next().is_some())
        {
            true => Err(Error::at(
                &self.output,
                "it exists, and is not replaced; choose another name, or use `tickwell image update`",
            )),
            false => Ok(()),
        }
    }

    /// Writes the folder, which appears whole or not at all. `key` is what `--key` names.
    pub fn write(&self, package: &Package, key: Option<&Path>, observer: &dyn Observer) -> Result {
        let extras =
            self.networking.extras((package, key), None, (self.arch, self.firmware.is_some()), observer)?;
        let parts = self.preload.parts(observer)?;
        let firmware = firmware::find(Program::FIRMWARE, self.arch, self.firmware.as_deref(), observer)?;
        let server = self.preload.server(self.arch, self.firmware.is_some(), observer)?;
        let parent = self.output.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let mut settings = Settings::new("service", package.signer());
        settings.link = self.link.clone();
        settings.knowledge_parts = if server.is_some() { parts.len() } else { 0 };
        let write = || {
            let draft = tempfile::Builder::new().prefix(".tickwell-").tempdir_in(parent)?;
            let file = |name| draft.path().join(name);
            fs::write(file(SETTINGS_FILE), settings.to_json()?)?;
            fs::write(file("tickwell.service"), UNIT)?;
            for (program, bytes) in [(Program::FIRMWARE, Some(firmware)), (Program::KNOWLEDGE, server)] {
                let Some(bytes) = bytes else { continue };
                fs::write(file(program.name), bytes)?;
                fs::set_permissions(file(program.name), fs::Permissions::from_mode(0o755))?;
            }
            let parts = KNOWLEDGE_PARTS.into_iter().zip(parts);
            let parts = parts.map(|(name, part)| Extra { name, mode: 0o600, bytes: part.bytes });
            for Extra { name, mode, bytes } in parts.chain(extras) {
                OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(mode)
                    .open(file(name))?
                    .write_all(&bytes)?;
            }
            folder_slots(draft.path(), &settings, true)?.install(package)?;
            fs::rename(draft.path(), &self.output)
        };
        write().map_err(|error| Error::at(&self.output, format!("cannot write it: {}", error.kind())))
    }
}
