//! The elements of a constant. A model's weights stay in its file until they are packed into the plan.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use tickwell_bundle::Blob;

#[derive(Clone, Debug)]
pub(crate) enum Data {
    Held(Rc<[f32]>),
    /// Little-endian floats: of 16 bits if there is a way to `widen` them, and otherwise of 32.
    Stored {
        bytes: Blob,
        widen: Option<fn(u16) -> f32>,
    },
}

impl Data {
    pub fn len(&self) -> usize {
        match self {
            Self::Held(values) => values.len(),
            Self::Stored { bytes, widen } => bytes.size() / if widen.is_some() { 2 } else { 4 },
        }
    }

    pub fn read(&self, range: Range<usize>) -> io::Result<Cow<'_, [f32]>> {
        Ok(match self {
            Self::Held(values) => values[range].into(),
            Self::Stored { bytes, widen: None } => elements::<f32>(bytes, range)?.into(),
            Self::Stored { bytes, widen: Some(widen) } => {
                elements(bytes, range)?.into_iter().map(widen).collect()
            }
        })
    }

    pub fn all(&self) -> io::Result<Cow<'_, [f32]>> {
        self.read(0..self.len())
    }
}

fn elements<T: bytemuck::Pod>(bytes: &Blob, range: Range<usize>) -> io::Result<Vec<T>> {
    let mut elements = vec![T::zeroed(); range.len()];
    bytes.read_at(range.start * size_of::<T>(), bytemuck::cast_slice_mut(&mut elements))?;
    Ok(elements)
}
