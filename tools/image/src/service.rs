//! A folder that runs an app as a service, on a board that keeps its own Linux.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tickwell_firmware::update::Package;
use tickwell_firmware::{SETTINGS_FILE, Settings};

use crate::board::folder_slots;
use crate::error::{Error, Result};
use crate::firmware;
use crate::observer::Observer;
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

    /// Writes the folder, which appears whole or not at all.
    pub fn write(&self, package: &Package, observer: &dyn Observer) -> Result {
        let firmware = firmware::find(self.arch, self.firmware.as_deref(), observer)?;
        let parent = self.output.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let mut settings = Settings::new("service", package.signer());
        settings.link = self.link.clone();
        let write = || {
            let draft = tempfile::Builder::new().prefix(".tickwell-").tempdir_in(parent)?;
            let file = |name| draft.path().join(name);
            fs::write(file(SETTINGS_FILE), settings.to_json()?)?;
            fs::write(file("tickwell.service"), UNIT)?;
            fs::write(file(firmware::NAME), firmware)?;
            fs::set_permissions(file(firmware::NAME), fs::Permissions::from_mode(0o755))?;
            folder_slots(draft.path(), &settings, true)?.install(package)?;
            fs::rename(draft.path(), &self.output)
        };
        write().map_err(|error| Error::at(&self.output, format!("cannot write it: {}", error.kind())))
    }
}
