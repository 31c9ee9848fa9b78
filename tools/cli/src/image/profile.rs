//! Board profiles: the built-in ones of `board/profiles`, and a user's own.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tickwell_models::internal::decode_text;

use super::at;
use crate::{Failure, Result};

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../../board/profiles/", $name, ".toml")))),*] };
}

/// Each name, with its text.
pub const BUILT_IN: [(&str, &str); 5] =
    built_in!("qemu-x86_64", "qemu-aarch64", "uefi-x86_64", "uefi-aarch64", "raspberry-pi-4");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Arch {
    /// `x86` or `arm`, whichever is this architecture's.
    pub fn pick<T>(self, x86: T, arm: T) -> T {
        if self == Self::X86_64 { x86 } else { arm }
    }

    pub fn is_host(self) -> bool {
        self.to_string() == std::env::consts::ARCH
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.pick("x86_64", "aarch64"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Boot {
    Uefi,
    RaspberryPi,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QemuDisk {
    #[default]
    Virtio,
    Nvme,
    Usb,
}

/// `docs/flash.md` has each key.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub text: String,
    #[serde(default)]
    pub description: String,
    pub arch: Arch,
    pub boot: Boot,
    #[serde(default)]
    pub kernel: Vec<String>,
    #[serde(default)]
    pub cmdline: String,
    pub link: Option<PathBuf>,
    pub baud: Option<u32>,
    pub cpu: u32,
    pub hang_seconds: Option<u32>,
    #[serde(default)]
    pub modules: Vec<String>,
    #[serde(default)]
    pub qemu_disk: QemuDisk,
}

impl Profile {
    /// A built-in profile, or else a file.
    pub fn find(board: &Path) -> Result<Self> {
        if let Some((name, text)) = BUILT_IN.iter().find(|(name, _)| board == Path::new(name)) {
            return Self::parse(name, text.as_bytes());
        }
        if !board.is_file() {
            let names = BUILT_IN.map(|(name, _)| name).join(", ");
            return Err(Failure::at(
                board,
                format!("no such board; choose one of {names}, or give a profile's file"),
            ));
        }
        let name = board.file_stem().unwrap_or_default().to_string_lossy();
        Self::parse(&name, &std::fs::read(board).map_err(at(board))?)
    }

    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let refuse = |why: &dyn fmt::Display| Failure::new(format!("the profile {name}: {why}"));
        let text = decode_text(bytes)
            .ok_or_else(|| refuse(&"it is not text; save it as UTF-8"))?
            .replace("\r\n", "\n");
        let profile: Self = toml::from_str(&text).map_err(|error| refuse(&error))?;
        let is_package = |name: &String| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        let checks = [
            (
                profile.cmdline.contains(char::is_control) || profile.cmdline.len() > 1500,
                "`cmdline` must be one line, of at most 1,500 bytes",
            ),
            (!profile.kernel.iter().all(is_package), "`kernel` must list names of Debian packages"),
            (profile.baud.is_some_and(|baud| baud < 300), "`baud` must be at least 300"),
            (profile.cpu > 255, "`cpu` must be from 0 to 255"),
            (
                profile.hang_seconds.is_some_and(|s| !(2..=600).contains(&s)),
                "`hang_seconds` must be from 2 to 600",
            ),
            (
                profile.boot == Boot::RaspberryPi && profile.arch != Arch::Aarch64,
                "a Raspberry Pi's `arch` is aarch64",
            ),
        ];
        match checks.iter().find(|(is_wrong, _)| *is_wrong) {
            Some((_, why)) => Err(refuse(why)),
            None => Ok(Self { name: name.into(), text, ..profile }),
        }
    }
}
