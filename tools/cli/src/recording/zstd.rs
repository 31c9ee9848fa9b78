//! Zstandard, which ROS 2 may apply to a bag's chunks, to each message, or to the whole file.

use std::io::{self, BufRead, Read};

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

pub const MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

/// What one or more frames unpack to.
pub struct Frames<R> {
    source: R,
    decoder: FrameDecoder,
}

impl<R: BufRead> Frames<R> {
    pub fn new(source: R) -> Self {
        Self { source, decoder: FrameDecoder::new() }
    }
}

impl<R: BufRead> Read for Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { source, decoder } = self;
        while decoder.can_collect() == 0 {
            if !decoder.is_finished() {
                decoder
                    .decode_blocks(&mut *source, BlockDecodingStrategy::UptoBlocks(1))
                    .map_err(io::Error::other)?;
            } else if source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                decoder.reset(&mut *source).map_err(io::Error::other)?;
            }
        }
        decoder.read(buffer)
    }
}
