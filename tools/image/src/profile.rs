//! Board profiles: the built-in ones of `board/profiles`, and a user's own.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tickwell_bundle::text::decode;

use crate::cortex_m;
use crate::error::{Error, Result, at};

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../board/profiles/", $name, ".toml")))),*] };
}

pub(crate) use built_in;

/// Each name, with its text.
const BUILT_IN: [(&str, &str); 5] =
    built_in!("qemu-x86_64", "qemu-aarch64", "uefi-x86_64", "uefi-aarch64", "raspberry-pi-4");

/// A board's architecture.
#[allow(missing_docs, reason = "clap would show them")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Arch {
    /// `x86` or `arm`, whichever is this architecture's.
    pub(crate) fn pick<T>(self, x86: T, arm: T) -> T {
        if self == Self::X86_64 { x86 } else { arm }
    }

    pub(crate) fn is_host(self) -> bool {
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

/// What an image needs to know of a board. `docs/reference/images.md` has each key.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// That of its file.
    #[serde(skip)]
    pub name: String,
    /// Its file.
    #[serde(skip)]
    pub text: String,
    /// A line for a list.
    #[serde(default)]
    pub description: String,
    /// Where its relative paths start.
    #[serde(skip)]
    pub(crate) folder: PathBuf,
    pub(crate) arch: Arch,
    pub(crate) boot: Boot,
    #[serde(default)]
    pub(crate) kernel: Vec<String>,
    #[serde(default)]
    pub(crate) cmdline: String,
    pub(crate) overlays: Option<Vec<PathBuf>>,
    #[serde(default)]
    pub(crate) config: Vec<String>,
    pub(crate) link: Option<PathBuf>,
    pub(crate) baud: Option<u32>,
    pub(crate) cpu: u32,
    pub(crate) hang_seconds: Option<u32>,
    #[serde(default)]
    pub(crate) modules: Vec<String>,
    #[serde(default)]
    pub(crate) network_modules: Vec<String>,
    #[serde(default)]
    pub(crate) can_modules: Vec<String>,
    #[serde(default)]
    pub(crate) qemu_disk: QemuDisk,
}

impl Profile {
    /// The profiles of `board/profiles`.
    pub fn built_in() -> Result<Vec<Self>> {
        BUILT_IN.iter().map(|(name, text)| Self::parse(name, text.as_bytes())).collect()
    }

    /// A built-in profile, or else a file.
    pub fn find(board: &Path) -> Result<Self> {
        if let Some((name, text)) = BUILT_IN.iter().find(|(name, _)| board == Path::new(name)) {
            return Self::parse(name, text.as_bytes());
        }
        if !board.is_file() {
            let names = BUILT_IN.iter().chain(&cortex_m::BUILT_IN).map(|(name, _)| *name);
            let names = names.collect::<Vec<_>>().join(", ");
            return Err(Error::at(
                board,
                format!("no such board; choose one of {names}, or give a profile's file"),
            ));
        }
        let name = board.file_stem().unwrap_or_default().to_string_lossy();
        let profile = Self::parse(&name, &std::fs::read(board).map_err(at(board))?)?;
        Ok(Self { folder: board.parent().unwrap_or(board).into(), ..profile })
    }

    pub(crate) fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let refuse = |why: &dyn fmt::Display| Error::new(format!("the profile {name}: {why}"));
        let text = decode(bytes).map_err(|error| refuse(&error))?.replace("\r\n", "\n");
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
