//! Signed apps, and the two slots that hold them. `docs/reference/updates.md` gives the reasons, and
//! `docs/formats/image.md` the bytes.

mod area;
mod choice;
mod key;
mod package;
mod slots;
#[cfg(test)]
mod tests;
mod vectors;

pub use area::Area;
pub use choice::Phase;
pub use key::{PublicKey, SecretKey};
pub use package::{PACKAGE_BYTES, PACKAGE_MAGIC, Package, Source, Terms};
pub use slots::{MAY_BE_BACK, Overview, SlotView, Slots, is_destroyed, slot_name};
pub use vectors::{record_vectors, self_test};
