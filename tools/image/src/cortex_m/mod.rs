//! Firmware for a Cortex-M, with no operating system. `docs/reference/cortex-m.md` is the manual.
//!
//! The app becomes code and constants, and cargo links those with `board/cortex-m/firmware`.

mod build;
mod cargo;
mod devices;
mod file;
mod profile;
mod remote;
mod state;
mod trace;

pub use self::build::{Firmware, Options, Report};
pub(crate) use self::file::qemu;
pub use self::file::{is_image, is_uf2, rescue_from, stored_in};
pub(crate) use self::profile::BUILT_IN;
pub use self::profile::Profile;
pub use self::remote::Remote;
pub use self::state::Stored;
