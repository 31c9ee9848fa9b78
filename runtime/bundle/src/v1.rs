//! Brings the description in a bundle of format version 1 up to date.

use crate::{App, layer};

/// Version 1 did not say which state is kept.
pub(crate) fn upgrade(app: &mut App) {
    layer::keep_learned(&mut app.state);
}
