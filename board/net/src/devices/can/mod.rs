//! `kind = "can"`: the signals of DBC files, on SocketCAN.

mod bus;
mod database;
mod frames;
mod signal;

use std::collections::HashMap;

use tickwell_board::bridge::{Can, Carried, Setup, Side, Tag};
use tickwell_board::columns::Header;
use tickwell_bundle::units;

use self::bus::{Receiver, Transmitter};
use self::database::{Database, Place};
use self::frames::Frames;
use super::gather::{Gather, scaled};
use super::{Result, Serve, actuator, refuse, run};

/// One of a device's values: its signal, and what turns that signal's unit into its port's.
struct Binding {
    place: Place,
    factor: f64,
}

/// The signals of a port: those that were chosen, those with its names, or else those that a table's columns would be.
fn find(database: &Database, Carried { input, chosen, .. }: &Carried) -> Result<Vec<Place>> {
    let (name, count, columns) = (&input.port.name, input.port.elements(), &input.meaning.columns);
    let own = Some(columns).filter(|_| columns.iter().any(|column| !database.called(column).is_empty()));
    if let Some(names) = chosen.as_ref().or(own) {
        if names.len() != count {
            refuse!("signals", "`{name}` has {count} values, and is given {} signals", names.len());
        }
        return names.iter().map(|name| database.find(name, "signals")).collect();
    }
    let places: Vec<Place> = database.places().collect();
    let names: Vec<String> = places.iter().map(|&at| database.signal(at).name.clone()).collect();
    match Header::new(&names).candidates(input, None).as_deref() {
        Ok([only]) => Ok(only.iter().map(|&column| places[column]).collect()),
        _ => refuse!(
            "signals",
            "it is not clear which signals `{name}` is; list its {count} in `signals`, each as Message.Signal"
        ),
    }
}

fn bind(database: &Database, port: &Carried) -> Result<Vec<Binding>> {
    let own = port.input.meaning.effective_unit().filter(|_| !port.has_stated_unit);
    let bind = |place: Place| {
        database.check(place.0)?;
        let stated = &database.signal(place).unit;
        let Some(own) = own.filter(|_| !["", "-"].contains(&stated.as_str())) else {
            return Ok(Binding { place, factor: 1.0 });
        };
        let Some(size) = units::size(stated, own.dimension) else {
            let (signal, name) = (database.name(place), &port.input.port.name);
            refuse!(
                "signals",
                "`{signal}` is in \"{stated}\", which cannot be converted for `{name}`, in {}; choose another signal, correct \
                 the file, or give a sensor's `units`",
                own.name
            );
        };
        Ok(Binding { place, factor: size / own.si })
    };
    find(database, port)?.into_iter().map(bind).collect()
}

pub fn check<'a>(keys: &'a Can, setup: &'a Setup) -> Result<Serve<'a>> {
    bus::check(keys)?;
    let database = Database::read(keys)?;
    let bindings = setup.ports.iter().map(|port| bind(&database, port)).collect::<Result<Vec<_>>>()?;
    let bindings: Vec<Binding> = bindings.into_iter().flatten().collect();
    Ok(match &setup.side {
        Side::Sensor => Box::new(move |_| listen(keys, &database, &bindings)),
        Side::Actuator { safe, timeout_ns } => {
            let frames = Frames::new(database, bindings, keys, safe)?;
            Box::new(move |channel| {
                actuator::serve(channel, &mut Transmitter::open(keys, frames)?, *timeout_ns)
            })
        }
    })
}

fn listen(keys: &Can, database: &Database, bindings: &[Binding]) -> Result {
    let mut by_id = HashMap::<u32, Vec<usize>>::new();
    for (index, binding) in bindings.iter().enumerate() {
        by_id.entry(database.0[binding.place.0].id).or_default().push(index);
    }
    let (mut bus, mut gather) = (Receiver::open(keys, by_id.keys().copied())?, Gather::new(bindings.len()));
    run::tell(Tag::Ready, "");
    while run::goes_on() {
        let Some((id, data, arrival)) = bus.receive()? else { continue };
        let take = |&index: &usize| {
            let Binding { place, factor } = bindings[index];
            let (message, signal) = (&database.0[place.0], database.signal(place));
            if data.len() < message.len {
                return Err(format!(
                    "a frame of `{}` with {} bytes instead of {}",
                    message.name,
                    data.len(),
                    message.len
                ));
            } else if !message.has(place.1, |by| Some(message.signals[by].read(data))) {
                return Ok(());
            }
            // Devices say "not available" with a value beyond the range.
            let value = signal.decode(signal.read(data));
            if !signal.allows(value.to_f64()) {
                return Err(format!(
                    "{value} for `{}`, which is outside its range in the DBC file",
                    database.name(place)
                ));
            }
            gather.set(index, scaled(value, factor), arrival);
            Ok(())
        };
        match by_id.get(&id).into_iter().flatten().try_for_each(take) {
            Ok(()) => gather.send(0),
            Err(what) => _ = run::tell(Tag::Malformed, &what),
        }
    }
    Ok(())
}
