//! Building, booting, signing, updating and flashing disk images. `docs/reference/images.md` is the manual.
//!
//! Nothing here prints: what a user should hear of goes to an [`Observer`]. Options derive clap's `Args`, since
//! messages name them by their flags.

mod assemble;
mod board;
pub mod cortex_m;
mod debian;
mod disk;
mod error;
mod firmware;
mod flash;
mod folders;
mod kernel;
mod keys;
mod loader;
mod machine;
mod network;
mod observer;
mod preload;
mod profile;
mod qemu;
mod service;
mod signing;
mod update;

pub use assemble::{Image, Ingredients};
pub use board::{Board, LinkOptions, StateSummary, carry_erasures, rescue_from};
pub use disk::is_image;
pub use error::Error;
pub use flash::{Flash, FlashOptions};
pub use keys::{enrol, fleet_key, key_path, make_key, public_key};
pub use network::{Joining, TlsFlags};
pub use observer::Observer;
pub use profile::{Arch, Profile};
pub use qemu::{BootOptions, boot};
pub use service::ServiceOptions;
pub use signing::{is_update, read_update, sign};
pub use update::{Updated, update};
