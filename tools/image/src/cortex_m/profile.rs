//! A microcontroller board's profile, and what its chip has.

use std::path::Path;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use tickwell_bundle::text::{decode, size_bytes, size_text};
use tickwell_cortex_m::store::SECTOR_BYTES;

use crate::error::{Error, Result};
use crate::profile::built_in;

/// Each name, with its text.
pub(crate) const BUILT_IN: [(&str, &str); 3] = built_in!("qemu-cortex-m4", "qemu-cortex-m7", "pico-2");
/// QEMU backs this much of an MPS2's memory with the image's file. The store is at its end.
pub(super) const BACKED_BYTES: u64 = 16 << 20;

/// A chip that the firmware has code for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Chip {
    Mps2An386,
    Mps2An500,
    Rp2350,
}

impl Chip {
    pub const RAM_ADDRESS: u64 = 0x2000_0000;

    pub fn is_emulated(self) -> bool {
        self != Self::Rp2350
    }

    /// An emulated chip has that of a usual part with its core.
    pub fn clock_hz(self) -> u64 {
        match self {
            Self::Mps2An386 => 168_000_000,
            Self::Mps2An500 => 480_000_000,
            Self::Rp2350 => 150_000_000,
        }
    }

    /// Where the firmware is linked. An MPS2 shows the same memory there as at 0, and no small number is then
    /// mistaken for a function's address when the stack is bounded.
    pub fn code_address(self) -> u64 {
        if self.is_emulated() { 0x0040_0000 } else { 0x1000_0000 }
    }

    /// The most flash and RAM that it can have, and the longest timeout of its watchdog in seconds.
    fn limits(self) -> [u64; 3] {
        if self.is_emulated() { [12 << 20, 4 << 20, 120] } else { [16 << 20, 512 << 10, 8] }
    }
}

/// What firmware needs to know of a board. `docs/reference/cortex-m.md` has each key.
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
    pub(super) chip: Chip,
    #[serde(deserialize_with = "size")]
    pub(super) flash: u64,
    #[serde(deserialize_with = "size")]
    pub(super) ram: u64,
    #[serde(deserialize_with = "size")]
    pub(super) store: u64,
    pub(super) erase_cycles: u32,
    pub(super) baud: Option<u32>,
    pub(super) hang_seconds: u32,
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<u64, D::Error> {
    size_bytes(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

impl Profile {
    /// Those of `board/profiles`.
    pub fn built_in() -> Result<Vec<Self>> {
        BUILT_IN.iter().map(|(name, text)| Self::parse(name, text)).collect()
    }

    /// A built-in profile, or else a file that has a `chip`. Any other board is one for Linux.
    pub fn find(board: &Path) -> Result<Option<Self>> {
        if let Some((name, text)) = BUILT_IN.iter().find(|(name, _)| board == Path::new(name)) {
            return Self::parse(name, text).map(Some);
        }
        let text = board.is_file().then(|| decode(&std::fs::read(board).ok()?).ok()).flatten();
        let has_chip =
            |text: &String| text.parse::<toml::Table>().is_ok_and(|keys| keys.contains_key("chip"));
        let name = board.file_stem().unwrap_or_default().to_string_lossy();
        text.filter(has_chip).map(|text| Self::parse(&name, &text)).transpose()
    }

    fn parse(name: &str, text: &str) -> Result<Self> {
        let profile: Self =
            toml::from_str(text).map_err(|error| Error::new(format!("the profile {name}: {error}")))?;
        Self { name: name.into(), text: text.into(), ..profile }.checked()
    }

    /// The same with a store of another size.
    pub fn with_store(self, store: Option<u64>) -> Result<Self> {
        Self { store: store.unwrap_or(self.store), ..self }.checked()
    }

    fn checked(self) -> Result<Self> {
        let [flash, ram, hang_seconds] = self.chip.limits();
        let is_whole = |bytes: u64| bytes.is_multiple_of(SECTOR_BYTES as u64);
        let checks = [
            (
                self.flash <= flash && is_whole(self.flash),
                format!("`flash` must be whole sectors of 4 KiB, up to {}", size_text(flash)),
            ),
            (
                self.ram <= ram && self.ram.is_multiple_of(8),
                format!("`ram` must be a multiple of 8 bytes, up to {}", size_text(ram)),
            ),
            (
                self.store < self.flash && is_whole(self.store),
                format!(
                    "`store` and --state-size must be whole sectors of 4 KiB, below the flash's {}",
                    size_text(self.flash)
                ),
            ),
            (self.erase_cycles > 0, "`erase_cycles` must be above 0".into()),
            (
                self.baud.is_none_or(|baud| (300..=4_000_000).contains(&baud)),
                "`baud` must be from 300 to 4,000,000".into(),
            ),
            (
                (1..=hang_seconds).contains(&self.hang_seconds.into()),
                format!("`hang_seconds` must be from 1 to {hang_seconds}"),
            ),
        ];
        match checks.into_iter().find(|(holds, _)| !holds) {
            Some((_, why)) => Err(Error::new(format!("the profile {}: {why}", self.name))),
            None => Ok(self),
        }
    }

    /// The flash that is left for the firmware.
    pub(super) fn room(&self) -> u64 {
        (self.flash - self.store).min(if self.chip.is_emulated() { 4 << 20 } else { u64::MAX })
    }

    pub(super) fn store_address(&self) -> u64 {
        let end = match self.chip {
            Chip::Mps2An386 => 0x2100_0000 + BACKED_BYTES,
            Chip::Mps2An500 => 0x6000_0000 + BACKED_BYTES,
            Chip::Rp2350 => self.chip.code_address() + self.flash,
        };
        end - self.store
    }
}
