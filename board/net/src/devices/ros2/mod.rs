//! `kind = "ros2"`, over DDS. Messages are read as a bag's are, by a definition and not by generated code.

mod dds;
mod fields;
mod publisher;
mod subscriber;
mod template;

use std::time::Duration;

use tickwell_board::bridge::{Carried, Ros2, Setup, Side};
use tickwell_board::ros::schema::{self, Count, Field, Kind};
use tickwell_board::ros::{VALUES, is_in_si};

use self::dds::Topic;
use self::publisher::Publisher;
use self::template::Template;
use super::{Failure, Result, Serve, actuator, refuse};

/// The fields of the device's type.
fn definition(keys: &Ros2) -> Result<Vec<Field>> {
    let section = |(file, text): &(String, String)| {
        format!("\n===\nMSG: {}\n{}", file.strip_suffix(".msg").unwrap_or(file), text.replace('\r', "\n"))
    };
    let mut text: String = keys.msg.iter().map(section).collect();
    // The user's own file for the type comes before a standard one of the same name.
    let short = keys.kind.rsplit('/').next().unwrap_or_default();
    text = text.replacen(&format!("MSG: {short}\n"), &format!("MSG: {}\n", keys.kind), 1);
    let (key, origin) = if text.is_empty() { ("type", "tickwell") } else { ("msg", "`msg`") };
    schema::parse(&keys.kind, "msg", &text, origin).map_err(|why| {
        let help = "\nhelp: list the .msg files of the type, and of those within it, in `msg`";
        Failure(key, if why.starts_with(origin) { why + help } else { why })
    })
}

/// How many values a message has, with one element in each list of no fixed length. An empty message counts as one.
fn least_values(fields: &[Field]) -> usize {
    let of_field = |field: &Field| {
        let each = if let Kind::Message(inner) = &field.kind { least_values(inner) } else { 1 };
        if let Count::Fixed(len) = field.count { each.saturating_mul(len) } else { each }
    };
    fields.iter().map(of_field).fold(0, usize::saturating_add).max(1)
}

/// For each value, what turns it from the message's unit into its port's.
fn factors(keys: &Ros2, ports: &[Carried]) -> Vec<f64> {
    let of_port = |port: &Carried| {
        let unit =
            port.input.meaning.effective_unit().filter(|_| is_in_si(&keys.kind) && !port.has_stated_unit);
        std::iter::repeat_n(unit.map_or(1.0, |unit| unit.si.recip()), port.input.port.elements())
    };
    ports.iter().flat_map(of_port).collect()
}

pub fn check<'a>(keys: &'a Ros2, setup: &'a Setup) -> Result<Serve<'a>> {
    let (topic, fields, ports) = (Topic::new(keys)?, definition(keys)?, &setup.ports[..]);
    if least_values(&fields) > VALUES {
        refuse!("msg", "its message passes the limit of {VALUES} values; correct the lengths of its arrays");
    }
    let is_image =
        ["sensor_msgs/Image", "sensor_msgs/CompressedImage"].contains(&&*schema::canonical(&keys.kind));
    if is_image && (ports.len() > 1 || ports[0].chosen.is_some()) {
        refuse!("fields", "an image is one whole input or output; name only that, and give no `fields`");
    }
    Ok(match &setup.side {
        Side::Sensor => {
            let picture = ports.iter().find_map(|port| port.input.meaning.picture);
            match (is_image, picture) {
                (true, None) => {
                    refuse!("feeds", "it feeds no picture; put `picture = {{}}` in the input's table")
                }
                (false, Some(_)) => {
                    refuse!("type", "a picture needs a sensor_msgs/msg/Image or CompressedImage")
                }
                (false, None) => drop(fields::foresee(&fields, ports, true)?),
                (true, Some(_)) => {}
            }
            Box::new(move |_| subscriber::serve(&topic, fields, ports, factors(keys, ports), picture))
        }
        Side::Actuator { timeout_ns, .. } => {
            let template = match is_image {
                true => Template::of_image(&fields, &ports[0].input.port, &keys.set)?,
                false => {
                    let names = fields::foresee(&fields, ports, false)?;
                    Template::new(&fields, &names, &factors(keys, ports), &keys.set)?
                }
            };
            Box::new(move |channel| {
                let mut publisher = Publisher::open(&topic, template, Duration::from_nanos(*timeout_ns))?;
                actuator::serve(channel, &mut publisher, *timeout_ns)
            })
        }
    })
}
