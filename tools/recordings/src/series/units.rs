//! Refuses a recording whose samples contradict what was assumed of it, and works out the flags that would fit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tickwell_board::plausibility::{Misfit, Plausibility};
use tickwell_bundle::units::GRAVITY;
use tickwell_bundle::{Input, Quantity, Span};

use super::feed::Feed;
use super::timing::{Timing, rate_text, unit_name};
use super::track::Track;
use super::{pace, titles};
use crate::bytes::refuse;
use crate::columns::{Binding, numbered};
use crate::flags::{ReadFlags, Remark, pasteable};

/// A pass over the rows, as the app would get them. It gives the count of those that were left out.
pub type Pass<'a> = dyn Fn(&mut dyn FnMut(Duration, &mut [f32])) -> io::Result<u64> + 'a;

/// The mean size of three axes, and its spread as a share of that.
fn size_and_spread(span: Span, pass: &Pass<'_>) -> io::Result<(f64, f64)> {
    let (mut count, mut sum, mut squares) = (0.0, 0.0, 0.0);
    pass(&mut |_, row| {
        let square: f64 = span.values(row).map(|value| value.to_f64().powi(2)).sum();
        if square.is_finite() {
            (count, sum, squares) = (count + 1.0, sum + square.sqrt(), squares + square);
        }
    })?;
    let spread =
        if sum > 0.0 { (squares * count / (sum * sum) - 1.0).max(0.0).sqrt() } else { f64::INFINITY };
    Ok((sum / count, spread))
}

fn unit_flag(input: &str, unit: &str) -> String {
    format!(" --unit {}", pasteable(&format!("{input}={unit}")))
}

fn own_unit(input: &Input) -> &'static str {
    input.meaning.effective_unit().map_or("", |unit| unit.name)
}

pub fn fitting_flags(misfits: &[Misfit]) -> String {
    misfits.iter().map(|misfit| unit_flag(&misfit.input, misfit.unit.as_deref().unwrap_or("UNIT"))).collect()
}

pub struct Units<'a> {
    /// The first has the clock.
    pub tracks: &'a [Arc<Track>],
    pub flags: &'a ReadFlags,
    pub pass: &'a Pass<'a>,
}

impl Units<'_> {
    fn bindings(&self) -> impl Iterator<Item = (&Feed, &Binding)> {
        self.tracks
            .iter()
            .map(|track| &track.feed)
            .flat_map(|feed| feed.bindings.iter().map(move |binding| (feed, binding)))
    }

    fn assumed(&self) -> impl Iterator<Item = (&Feed, &Binding)> {
        self.bindings().filter(|(_, binding)| binding.is_assumed)
    }

    fn of(&self, quantity: Quantity) -> Option<&Binding> {
        self.bindings().map(|it| it.1).find(|binding| binding.input.meaning.quantity == Some(quantity))
    }

    /// A watch on the inputs whose unit is assumed and, if `stated`, on those whose unit only the file states.
    pub fn watch(&self, stated: bool) -> Plausibility {
        let inputs: Vec<&Input> = self.bindings().map(|(_, binding)| &binding.input).collect();
        Plausibility::new(&inputs, |input| {
            let is_assumed = self.assumed().any(|(_, binding)| binding.input.port == input.port);
            is_assumed || (stated && matches!(self.flags.unit_of(input), Ok(None)))
        })
    }

    /// What is found if each row is changed first.
    fn trial(&self, stated: bool, change: impl Fn(&mut [f32])) -> io::Result<Plausibility> {
        let (mut watch, has_times) = (self.watch(stated), self.tracks[0].timing.step_ns > 0);
        // With no times, rows are taken to come so fast that only gravity's size and the rates' range count.
        let mut count = 0;
        (self.pass)(&mut |time, row| {
            change(row);
            count += 1;
            watch.add(if has_times || !time.is_zero() { time } else { Duration::from_millis(count) }, row);
        })?;
        Ok(watch)
    }

    pub fn check(&self, remarks: &mut Vec<Remark>) -> io::Result<()> {
        if self.watch(true).is_idle() {
            return Ok(());
        }
        let found = self.trial(true, |_| ())?;
        let is_assumed = |misfit: &Misfit| self.assumed().any(|(_, it)| it.input.port.name == misfit.input);
        let (misfits, stated): (Vec<_>, Vec<_>) = found.misfits().into_iter().partition(is_assumed);
        self.check_filled()?;
        self.check_order(&misfits)?;
        self.check_scales(&found, &misfits)?;
        self.check_time(&found, &misfits)?;
        if !misfits.is_empty() {
            return Err(self.refusal(&misfits));
        }
        self.check_titles(&found)?;
        remarks.extend(stated.iter().map(|it| Remark::Warning(format!("in the unit that it states, {it}"))));
        Ok(())
    }

    fn refusal(&self, misfits: &[Misfit]) -> io::Error {
        let causes: Vec<String> = misfits.iter().map(Misfit::to_string).collect();
        let own =
            self.assumed().map(|it| &it.1.input).filter(|it| misfits.iter().any(|m| m.input == it.port.name));
        let own: String = own.map(|input| unit_flag(&input.port.name, own_unit(input))).collect();
        io::Error::other(format!(
            "it states no unit, and {}\nhelp: give{}\nhelp: for a sensor's counts, put its scale first, as in 0.061mg; \
             acceleration must include gravity; and if the values are right as they are, give{own}",
            causes.join(", and "),
            fitting_flags(misfits)
        ))
    }

    /// A topic of an accelerometer alone has rates too, all zero, which no gyroscope gives.
    fn check_filled(&self) -> io::Result<()> {
        let is_rate = |it: &Binding| it.input.meaning.quantity == Some(Quantity::AngularRate);
        let gyro = self.assumed().find(|(feed, binding)| feed.is_bag() && is_rate(binding));
        let (Some((_, Binding { input, .. })), Some(accel)) = (gyro, self.of(Quantity::Acceleration)) else {
            return Ok(());
        };
        if size_and_spread(input.port.span(), self.pass)?.0 == 0.0
            && size_and_spread(accel.input.port.span(), self.pass)?.1 > 1e-4
        {
            let name = &input.port.name;
            refuse!(
                "`{name}` is zero in every message, as where only the acceleration is filled in\nhelp: choose its \
                 topic, with --topic {name}=NAME\nhelp: if the zeros are right, give{}",
                unit_flag(name, own_unit(input))
            );
        }
        Ok(())
    }

    /// Columns with no names may have the gyroscope first. The accelerometer is the steadier of the two.
    fn check_order(&self, misfits: &[Misfit]) -> io::Result<()> {
        let (Some(accel), Some(gyro)) = (self.of(Quantity::Acceleration), self.of(Quantity::AngularRate))
        else {
            return Ok(());
        };
        let (a, g) = (accel.input.port.span(), gyro.input.port.span());
        if !(accel.is_dealt && gyro.is_dealt && accel.is_assumed && a.words().len() == g.words().len()) {
            return Ok(());
        }
        let ((_, own_spread), (size, spread)) =
            (size_and_spread(a, self.pass)?, size_and_spread(g, self.pass)?);
        let is_gravity = [1.0, GRAVITY, 1e3].iter().any(|g| (size / g).ln().abs() < 0.1);
        let swapped = self.trial(false, |row| a.words().zip(g.words()).for_each(|(a, g)| row.swap(a, g)))?;
        let is_swapped = match misfits.is_empty() {
            true => is_gravity && spread < own_spread / 3.0,
            false => {
                spread < own_spread || (swapped.misfits().is_empty() && !(1e-6..0.2).contains(&own_spread))
            }
        };
        if !is_swapped {
            return Ok(());
        }
        let columns = |of: &Binding, from: &Binding| {
            format!(" --columns {}={}", of.input.port.name, numbered(from.columns.iter().map(|it| it.0)))
        };
        refuse!(
            "its columns have no names, and those that `{}` would take hold gravity\nhelp: give{}{}{}",
            gyro.input.port.name,
            columns(accel, gyro),
            columns(gyro, accel),
            fitting_flags(&swapped.misfits())
        )
    }

    /// A line above the rows may give a factor for raw counts, or only record one that has been applied.
    fn check_scales(&self, found: &Plausibility, misfits: &[Misfit]) -> io::Result<()> {
        let scales = self.assumed().filter_map(|(feed, Binding { input, .. })| {
            let (scale, line) = titles::scale(feed.titles(), input.meaning.quantity?)?;
            let is_contradicted = misfits.iter().any(|misfit| misfit.input == input.port.name);
            let is_rate = input.meaning.quantity == Some(Quantity::AngularRate);
            let is_open = is_rate && !(misfits.is_empty() && found.are_rates_borne_out() && scale < 0.1);
            (scale < 1.0 && (is_contradicted || is_open)).then_some((input, scale, line))
        });
        let scales: Vec<_> = scales.collect();
        if scales.is_empty() {
            return Ok(());
        }
        let rescale = |row: &mut [f32]| {
            for (span, scale) in scales.iter().map(|(input, scale, _)| (input.port.span(), scale)) {
                (0..span.elements)
                    .for_each(|at| _ = span.set(row, at, (span.get(row, at).to_f64() * scale).into()));
            }
        };
        let (mut left, mut flags) = (self.trial(false, rescale)?.misfits(), String::new());
        for (input, scale, line) in &scales {
            let fitting = left.extract_if(.., |it| it.input == input.port.name).next().and_then(|it| it.unit);
            let named =
                input.meaning.effective_unit().and_then(|unit| titles::units(line, unit.dimension).next());
            let unit = fitting.as_deref().or(named.map(|unit| unit.name)).unwrap_or(own_unit(input));
            flags += &unit_flag(&input.port.name, &format!("{scale}{unit}"));
        }
        refuse!(
            "`{}` above the rows gives a scale, and no unit is stated\nhelp: give{flags}{}",
            scales[0].2,
            fitting_flags(&left)
        )
    }

    /// What the motion would have the intervals multiplied by, if it shows that.
    fn pace(&self) -> io::Result<Option<f32>> {
        let axes = |quantity| self.of(quantity).map(|it| &it.input).filter(|it| it.port.elements() == 3);
        match (axes(Quantity::Acceleration), axes(Quantity::AngularRate), self.tracks[0].timing.step_ns) {
            (Some(accel), Some(gyro), step_ns @ 1..) => pace::shown(accel, gyro, step_ns, self.pass),
            _ => Ok(None),
        }
    }

    /// The motion shows how fast the time runs, too.
    fn check_time(&self, found: &Plausibility, misfits: &[Misfit]) -> io::Result<()> {
        let Timing { unit_ns, step_ns, is_assumed: true, .. } = self.tracks[0].timing else { return Ok(()) };
        // Nothing counts tenths of a second.
        let pace = if unit_ns == Some(1_000_000_000) { None } else { self.pace()? };
        let Some(unit_ns) = unit_ns else {
            if misfits.is_empty() && pace.is_some_and(|pace| pace != 1.0) {
                refuse!(
                    "it has no times, and its motion does not fit the app's {}\nhelp: give its own rate, with --rate HZ",
                    rate_text(step_ns as f64)
                );
            }
            return Ok(());
        };
        let ratio = found.turn_ratio();
        if (pace == Some(0.1) || ratio.is_some_and(|ratio| (8.0..12.5).contains(&ratio))) && unit_ns >= 10 {
            let (taken, other) = (unit_name(unit_ns), unit_name(unit_ns / 10));
            refuse!(
                "its times state no unit, and in {taken} the rates would turn gravity ten times further than it turns\n\
                 help: give --time-unit {other}\nhelp: if the rates are in rpm, give that with --unit"
            );
        }
        let Some(refusal) = &self.tracks[0].timing.rival else { return Ok(()) };
        let is_slow = step_ns > 10_000_000;
        let speed = self.of(Quantity::AngularRate).map(|it| size_and_spread(it.input.port.span(), self.pass));
        let has_other_cause = !misfits.is_empty() && speed.transpose()?.is_some_and(|speed| speed.0 > 3.0);
        // Rates in deg/s under times in tenths of a millisecond give a ratio of 0.57 in microseconds.
        let is_settled = pace == Some(1.0)
            || ratio.is_some_and(|ratio| (0.7..2.0).contains(&ratio))
            || (is_slow && (has_other_cause || found.is_still() || found.are_rates_borne_out()));
        if is_settled { Ok(()) } else { refuse!("{refusal}") }
    }

    /// Slow turns in deg/s look like fast ones in rad/s, so a line that names another unit of rate must be ruled out.
    fn check_titles(&self, found: &Plausibility) -> io::Result<()> {
        for (feed, Binding { input, .. }) in self.assumed().filter(|_| !found.are_rates_borne_out()) {
            let own = input
                .meaning
                .effective_unit()
                .filter(|_| input.meaning.quantity != Some(Quantity::Acceleration));
            let Some(own) = own.filter(|_| input.meaning.quantity != Some(Quantity::Dt)) else { continue };
            let named: Vec<_> =
                feed.titles().iter().flat_map(|line| titles::units(line, own.dimension)).collect();
            if let Some(other) = named.first().filter(|_| !named.contains(&own)) {
                let (name, own, other) = (&input.port.name, own.name, other.name);
                refuse!(
                    "the columns of `{name}` state no unit, and the lines above them name {other}\nhelp: give{}\n\
                     help: if they are in {own}, give{}",
                    unit_flag(name, other),
                    unit_flag(name, own)
                );
            }
        }
        Ok(())
    }
}
