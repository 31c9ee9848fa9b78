//! The topics of a bag whose type is `sensor_msgs/Image` or `sensor_msgs/CompressedImage`, as footage.

use std::io;

use tickwell_board::ros::Image;
use tickwell_bundle::picture::Picture;

use super::storage::Storage;
use super::{Decoder, Files};
use crate::bytes::{damaged, refuse};
use crate::pictures::footage::{Footage, Frames, Index, Time, checked, mismatch};
use crate::pictures::stills::{Still, check_canvas};
use crate::source::Source;

/// Those of `topics` that hold pictures. Depth maps are left out, unless there is nothing else.
pub fn footage(topics: &[Source], files: &[Storage]) -> Vec<Footage> {
    let is_image = |topic: &&Source| {
        topic.kind.as_ref().is_some_and(|kind| kind.ends_with("/Image") || kind.ends_with("/CompressedImage"))
    };
    let is_depth = |topic: &&Source| {
        let mut images = Images::new(files, &topic.name);
        let is_depth = |kind: &str| kind.starts_with("16UC1") || kind.starts_with("32FC1");
        images.advance().unwrap_or(false)
            && (is_depth(images.decoder.latest.text("encoding"))
                || is_depth(images.decoder.latest.text("format")))
    };
    let (depths, others): (Vec<_>, Vec<_>) = topics.iter().filter(is_image).partition(is_depth);
    let footage = |topic: &Source| {
        let (files, name) = (files.to_vec(), topic.name.clone());
        let blamed =
            move || survey(&files, &name).map_err(|why| io::Error::other(format!("in `{name}`, {why}")));
        let mut footage = Footage::new(&topic.name, blamed);
        footage.topic = Some(topic.clone());
        footage
    };
    if others.is_empty() { depths } else { others }.into_iter().map(footage).collect()
}

fn survey(files: &[Storage], topic: &str) -> io::Result<Index> {
    let (mut images, mut times, mut first) = (Images::new(files, topic), Vec::new(), None);
    while images.advance()? {
        let picture = images.picture().map_err(|error| images.blame(error))?;
        if *first.get_or_insert(picture) != picture {
            let (number, first) = (images.count, first.unwrap_or(picture));
            refuse!(
                "message {number} is {picture}, and the first is {first}; cut the bag where that changes"
            );
        }
        times.push(Time {
            taken_ns: Some(images.decoder.latest.stamp_ns().into()),
            logged_ns: images.files.message.log_ns,
        });
    }
    let Some(own) = first else { refuse!("there is no whole message; record it again") };
    let cut = images
        .files
        .is_cut
        .then(|| format!("it is cut off; {} messages of `{topic}` are whole", times.len()));
    let (files, topic, is_compressed) = (files.to_vec(), topic.to_owned(), images.image().is_compressed());
    let open = move |picture| {
        match is_compressed {
            true => check_canvas(own, picture)?,
            // A message does not say which matrix and range its YUV has, so the user may.
            false if picture == (Picture { matrix: picture.matrix, range: picture.range, ..own }) => {}
            false => return Err(mismatch(own, picture)),
        }
        Ok(Box::new((Images::new(&files, &topic), picture)) as _)
    };
    let warnings = cut.into_iter().collect();
    Ok(Index { picture: Ok(own), times, clock: "header.stamp", warnings, open: Box::new(open) })
}

/// One pass over a topic.
struct Images {
    files: Files,
    topic: String,
    decoder: Decoder,
    count: usize,
}

impl Images {
    fn new(files: &[Storage], topic: &str) -> Self {
        let mut decoder = Decoder::default();
        decoder.latest.flat.data = Some(Vec::new());
        Self { files: Files::new(files.to_vec()), topic: topic.into(), decoder, count: 0 }
    }

    fn advance(&mut self) -> io::Result<bool> {
        if !self.files.advance(&|topic| topic == self.topic)? {
            return Ok(false);
        }
        self.count += 1;
        self.decoder.decode(&self.files.message).map(|_| true).map_err(|why| self.blame(damaged(why)))
    }

    fn blame(&self, error: io::Error) -> io::Error {
        io::Error::other(format!("message {}: {error}", self.count))
    }

    fn image(&self) -> Image<'_> {
        Image(&self.decoder.latest)
    }

    /// The picture in the present message, which must be whole.
    fn picture(&self) -> io::Result<Picture> {
        if self.image().is_compressed() {
            let still = Still::new(self.image().data())?;
            return still.check_end().map(|()| still.picture());
        }
        let picture = checked(self.image().picture().map_err(io::Error::other)?)?;
        self.image().check_length(&picture).map(|()| picture).map_err(damaged)
    }

    fn copy(&self, picture: Picture, bytes: &mut [u8]) -> io::Result<()> {
        if self.image().is_compressed() {
            return Still::new(self.image().data())?.place(picture, bytes);
        }
        if self.picture()?.shape() != picture.shape() {
            refuse!("the file changed while it was being read");
        }
        self.image().copy(&picture, bytes).map_err(io::Error::other)
    }
}

impl Frames for (Images, Picture) {
    fn read(&mut self, number: usize, bytes: &mut [u8]) -> io::Result<bool> {
        let (images, picture) = self;
        while images.count <= number {
            if !images.advance()? {
                refuse!("the file changed while it was being read");
            }
        }
        images.copy(*picture, bytes).map(|()| true).map_err(|error| images.blame(error))
    }
}
