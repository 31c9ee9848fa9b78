//! The picture in a `sensor_msgs/Image`.

use tickwell_bundle::picture::{Picture, PixelFormat};

use super::Message;

/// Each encoding that is read: what it becomes, the bytes of a pixel in a message, and which of those are kept, in
/// order. YUV is taken in pairs of pixels. Of 16 bits, the high byte of a little-endian number is named.
const ENCODINGS: [(&str, PixelFormat, usize, &[usize]); 16] = [
    ("rgb8", PixelFormat::Rgb, 3, &[0, 1, 2]),
    ("rgba8", PixelFormat::Rgb, 4, &[0, 1, 2]),
    ("rgb16", PixelFormat::Rgb, 6, &[1, 3, 5]),
    ("rgba16", PixelFormat::Rgb, 8, &[1, 3, 5]),
    ("bgr8", PixelFormat::Bgr, 3, &[0, 1, 2]),
    ("bgra8", PixelFormat::Bgr, 4, &[0, 1, 2]),
    ("bgr16", PixelFormat::Bgr, 6, &[1, 3, 5]),
    ("bgra16", PixelFormat::Bgr, 8, &[1, 3, 5]),
    ("mono8", PixelFormat::Grey, 1, &[0]),
    ("8UC1", PixelFormat::Grey, 1, &[0]),
    ("mono16", PixelFormat::Grey, 2, &[1]),
    ("yuv422_yuy2", PixelFormat::Yuyv, 4, &[0, 1, 2, 3]),
    ("yuyv", PixelFormat::Yuyv, 4, &[0, 1, 2, 3]),
    ("yuv422", PixelFormat::Yuyv, 4, &[1, 0, 3, 2]),
    ("uyvy", PixelFormat::Yuyv, 4, &[1, 0, 3, 2]),
    ("nv12", PixelFormat::Nv12, 1, &[0]),
];

/// An `Image` or a `CompressedImage`, decoded with its [`data`](super::Flat::data).
#[derive(Clone, Copy)]
pub struct Image<'a>(pub &'a Message);

impl<'a> Image<'a> {
    /// The pixels, or the compressed file.
    pub fn data(self) -> &'a [u8] {
        self.0.flat.data.as_deref().unwrap_or_default()
    }

    /// Whether it is a `CompressedImage`, to which the other methods do not apply.
    pub fn is_compressed(self) -> bool {
        !self.0.names.iter().any(|name| name == "encoding")
    }

    fn size(self, name: &str) -> usize {
        self.0.number(name) as u32 as usize
    }

    fn encoding(self) -> Result<(PixelFormat, usize, &'static [usize]), String> {
        let name = self.0.text("encoding");
        let known = ENCODINGS.iter().find(|known| known.0 == name).ok_or_else(|| {
            format!("its encoding `{}` is not read; convert it to rgb8, bgr8 or mono8", name.escape_debug())
        })?;
        Ok((known.1, known.2, known.3))
    }

    /// What it says that it holds. The size is yet to be checked.
    pub fn picture(self) -> Result<Picture, String> {
        Ok(Picture::packed(self.encoding()?.0, self.size("width"), self.size("height")))
    }

    /// Refuses one with too few bytes for its [`picture`](Self::picture).
    pub fn check_length(self, own: &Picture) -> Result<(), String> {
        let ((_, len, kept), step, bytes) = (self.encoding()?, self.size("step"), self.data().len());
        if step < own.stride / kept.len() * len || bytes < step * own.rows() {
            return Err(format!(
                "{bytes} bytes in steps of {step} are too few for {}x{}",
                own.width, own.height
            ));
        }
        Ok(())
    }

    /// Fills the `bytes` of `picture`, which is its own but for the stride. Its length must have been checked.
    pub fn copy(self, picture: &Picture, bytes: &mut [u8]) -> Result<(), String> {
        let (_, len, kept) = self.encoding()?;
        let is_swapped = self.size("is_bigendian") != 0 && self.0.text("encoding").ends_with("16");
        let (is_plain, row) = (kept.iter().copied().eq(0..len), picture.row_bytes());
        for (to, from) in bytes.chunks_mut(picture.stride).zip(self.data().chunks(self.size("step"))) {
            if is_plain {
                to[..row].copy_from_slice(&from[..row]);
                continue;
            }
            for (to, from) in to[..row].chunks_mut(kept.len()).zip(from.chunks(len)) {
                to.iter_mut().zip(kept).for_each(|(to, &at)| *to = from[at - usize::from(is_swapped)]);
            }
        }
        Ok(())
    }
}
