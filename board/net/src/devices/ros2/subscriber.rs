//! A `ros2` sensor: from messages to samples.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tickwell_board::bridge::{Carried, Tag, now, push_scalar};
use tickwell_board::columns::Header;
use tickwell_board::pixels;
use tickwell_board::ros::schema::Field;
use tickwell_board::ros::{Codec, Image, Message};
use tickwell_bundle::Scalar;
use tickwell_bundle::picture::{Picture, PixelFormat};
use tickwell_bundle::text::quoted;

use super::dds::{self, Topic};
use super::fields::bind;
use crate::devices::gather::{Gather, scaled};
use crate::devices::{Failure, Result, run};

/// How long joints that a message lacks may take to come from another publisher.
const OTHER_PUBLISHERS: Duration = Duration::from_secs(2);
/// The most names that are remembered while they are awaited.
const NAMES: usize = 4096;

/// What to tell the run in place of a sample.
type Flaw = (Tag, String);

fn malformed(what: String) -> Flaw {
    (Tag::Malformed, what)
}

struct Numbers<'a> {
    ports: &'a [Carried],
    factors: Vec<f64>,
    /// The numbers of the joint states so far, and when the first came.
    seen: Vec<String>,
    since: Option<Duration>,
    /// The name of each value, once that is settled, and how many numbers the message had then.
    wanted: Option<(Vec<String>, usize)>,
    /// Where messages with the present names have each value.
    places: std::result::Result<Vec<Option<usize>>, String>,
    gather: Gather,
}

impl Numbers<'_> {
    /// Finds the values in a message whose names are new.
    fn locate(&mut self, message: &Message) -> std::result::Result<Vec<Option<usize>>, String> {
        let has_joints = Header::new(&message.names).has_joints();
        let (numbers, texts): (Vec<_>, Vec<_>) =
            message.names.iter().zip(&message.flat.values).partition(|it| it.1.is_ok());
        if self.wanted.is_none() {
            // As in a bag, joints may be spread over the messages of several publishers.
            self.seen.truncate(if has_joints { NAMES } else { 0 });
            self.since = has_joints.then(|| self.since.unwrap_or_else(now));
            let known: HashSet<String> = self.seen.iter().cloned().collect();
            self.seen.extend(numbers.iter().map(|it| it.0).filter(|name| !known.contains(*name)).cloned());
            let names: Vec<String> = self.seen.iter().chain(texts.iter().map(|it| it.0)).cloned().collect();
            let wanted = bind(&names, self.seen.len(), self.ports).map_err(|Failure(_, why)| why)?;
            let mut rest = wanted.iter().map(String::as_str);
            let said = |Carried { input, .. }: &Carried| {
                let own: Vec<&str> = rest.by_ref().take(input.port.elements()).collect();
                format!("{} from {}", input.port.name, quoted(own))
            };
            run::tell(
                Tag::Note,
                &format!("takes {}", self.ports.iter().map(said).collect::<Vec<_>>().join("; ")),
            );
            (self.wanted, self.since) = (Some((wanted, numbers.len())), None);
        }
        let Some((wanted, count)) = &self.wanted else { unreachable!("it has just been settled") };
        let places: HashMap<&String, usize> = message.names.iter().zip(0..).collect();
        let places: Vec<_> = wanted.iter().map(|name| places.get(name).copied()).collect();
        let is_array = numbers.iter().all(|it| it.0.starts_with("data["));
        match wanted.iter().zip(&places).find(|it| it.1.is_none()) {
            Some((name, _)) if !has_joints => Err(format!("it has no `{name}`")),
            _ if is_array && numbers.len() != *count => {
                Err(format!("it has {} numbers, and not {count}", numbers.len()))
            }
            _ => Ok(places),
        }
    }

    fn take(
        &mut self,
        message: &Message,
        has_new_names: bool,
        arrival: Duration,
    ) -> std::result::Result<(), Flaw> {
        if has_new_names {
            self.places = self.locate(message);
        }
        let places = match &self.places {
            Err(_) if self.since.is_some_and(|since| now() - since < OTHER_PUBLISHERS) => return Ok(()),
            places => {
                places.as_ref().map_err(|why| malformed(format!("a message that does not fit ({why})")))?
            }
        };
        for (index, at) in places.iter().enumerate().filter_map(|(index, at)| Some((index, (*at)?))) {
            let Some(Ok(value)) = message.value(at) else {
                return Err(malformed(format!("a message that gives no number for `{}`", message.names[at])));
            };
            self.gather.set(index, scaled(value, self.factors[index]), arrival);
        }
        self.gather.send(message.stamp_ns());
        Ok(())
    }
}

/// Fills `bytes`, which are those of `wanted`.
fn convert(image: Image<'_>, wanted: &Picture, bytes: &mut [u8]) -> std::result::Result<(), Flaw> {
    let plain = Picture::packed(PixelFormat::Rgb, wanted.width, wanted.height);
    let refusal = |why: String| (Tag::Refused, why);
    if image.is_compressed() {
        if !image.data().starts_with(b"\xff\xd8") || *wanted != plain {
            return Err(refusal(format!(
                "a compressed image must be a JPEG, and its input {plain}; or take the raw topic"
            )));
        }
        let decoded = pixels::decode_jpeg(image.data(), [wanted.width, wanted.height], bytes);
        return decoded.map_err(|why| malformed(format!("a JPEG that does not fit ({why})")));
    }
    let own = image.picture().map_err(refusal)?;
    if let Some(why) = own.misfit() {
        return Err(malformed(format!("an image that {why}")));
    }
    image.check_length(&own).map_err(|why| malformed(format!("an image in which {why}")))?;
    if (own.format, own.width, own.height) == (wanted.format, wanted.width, wanted.height) {
        return image.copy(wanted, bytes).map_err(refusal);
    } else if *wanted != Picture::packed(PixelFormat::Rgb, own.width, own.height) {
        return Err(refusal(format!(
            "it gives {own}, and the app was compiled for {wanted}\nhelp: compile it with --picture {own}"
        )));
    }
    let mut raw = vec![0; own.bytes()];
    image.copy(&own, &mut raw).map_err(refusal).map(|()| pixels::to_rgb(&own, &raw, bytes))
}

pub fn serve(
    topic: &Topic,
    fields: Vec<Field>,
    ports: &[Carried],
    factors: Vec<f64>,
    picture: Option<Picture>,
) -> Result {
    let (codec, mut message, mut body) =
        (Codec::Ros { fields, is_cdr: true }, Message::default(), Vec::new());
    message.flat.data = picture.map(|_| Vec::new());
    let gather = Gather::new(if picture.is_some() { 0 } else { factors.len() });
    let (seen, places) = (Vec::new(), Ok(Vec::new()));
    let mut numbers = Numbers { ports, factors, seen, since: None, wanted: None, places, gather };
    let mut take = |bytes: &[u8], arrival| {
        let has_new_names =
            message.decode(&codec, bytes).map_err(|why| malformed(format!("a message that {why}")))?;
        let Some(picture) = &picture else { return numbers.take(&message, has_new_names, arrival) };
        body.clear();
        push_scalar(&mut body, Scalar::Int(message.stamp_ns()));
        let start = body.len();
        body.resize(start + picture.bytes(), 0);
        convert(Image(&message), picture, &mut body[start..]).map(|()| run::sample(arrival, &body))
    };
    dds::subscribe(topic, picture.is_some(), &mut |bytes, arrival| {
        if let Err((tag, text)) = take(bytes, arrival) {
            run::tell(tag, &text);
        }
    })
}
