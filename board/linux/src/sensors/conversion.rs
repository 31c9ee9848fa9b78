//! From a device's values to the app's inputs, and whether the units that this assumes can be right.

use std::time::Duration;

use tickwell_bundle::devices::Sensor;
use tickwell_bundle::units::{Dimension, Unit};
use tickwell_bundle::{App, Dtype, Input, Port, Unfit};

use crate::plausibility::Plausibility;

pub(super) struct Conversion {
    /// Each input, with the factor for the device's values.
    inputs: Vec<(Port, f64)>,
    /// The sensor's `units`.
    stated: Vec<String>,
    plausibility: Plausibility,
}

impl Conversion {
    pub(super) fn new(
        app: &App,
        sensor: &Sensor,
        native_unit: fn(Dimension) -> Option<&'static Unit>,
    ) -> Self {
        let measured = sensor.measured(app);
        let factor = |input: &Input| {
            let index = measured.iter().position(|other| other.port == input.port)?;
            let wanted = input.meaning.effective_unit()?;
            Some(sensor.unit(index, input).or(native_unit(wanted.dimension))?.factor_to(wanted))
        };
        Self {
            inputs: measured.iter().map(|input| (input.port.clone(), factor(input).unwrap_or(1.0))).collect(),
            stated: sensor.units.clone(),
            plausibility: Plausibility::new(&measured, |input| factor(input).is_none()),
        }
    }

    pub(super) fn convert(&self, mut values: &[f32], row: &mut [f32]) -> Result<(), Unfit> {
        for (port, factor) in &self.inputs {
            let given =
                values.split_off(..port.elements()).expect("the device gives a value for each element");
            let (span, scaled) = (port.span(), given.iter().map(|&value| f64::from(value) * factor));
            match span.dtype {
                Dtype::F32 => {
                    row[span.words()].iter_mut().zip(scaled).for_each(|(to, value)| *to = value as f32)
                }
                _ => scaled.enumerate().try_for_each(|(at, value)| span.set(row, at, value.into()))?,
            }
        }
        Ok(())
    }

    /// Whether a command may follow from `row`. It fails once the units are sure to be wrong.
    pub(super) fn judge(&mut self, row: &[f32], time: Duration) -> Result<bool, String> {
        self.plausibility.judge(row, time).map_err(|why| self.with_remedy(&why))
    }

    /// As [`Self::judge`], when the sensor has ended.
    pub(super) fn conclude(&self) -> Result<(), String> {
        self.plausibility.conclude().map_err(|why| self.with_remedy(&why))
    }

    fn with_remedy(&self, why: &str) -> String {
        let misfits = self.plausibility.misfits();
        let unit = |(index, (port, _)): (usize, &(Port, f64))| {
            let stated = self.stated.get(index).map(String::as_str).filter(|unit| !unit.is_empty());
            let misfit = misfits.iter().find(|misfit| misfit.input == port.name);
            misfit.map_or(stated.unwrap_or("-"), |misfit| misfit.unit.as_deref().unwrap_or("UNIT"))
        };
        let units: Vec<_> = self.inputs.iter().enumerate().map(unit).collect();
        format!(
            "{why}\nhelp: add `,units={}` to --sensor, or `units = {units:?}` to its table; a stated unit is \
             taken as it is",
            units.join("+")
        )
    }
}
