//! Brings the description in a bundle of format version 1 up to date.

use crate::device::Devices;
use crate::{App, layer};

/// Version 1 did not say which state is kept, nor name the PCM sensor that was its clock.
pub(crate) fn upgrade(app: &mut App) {
    layer::keep_learned(&mut app.state);
    let Devices { clock, sensors, .. } = &mut app.devices;
    let pcm =
        sensors.iter().find(|sensor| sensor.device.keys.get("format").is_some_and(|format| format == "pcm"));
    clock.by = clock.by.take().or(pcm.map(|sensor| sensor.name.clone()));
}
