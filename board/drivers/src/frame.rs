//! Checksummed binary frames, as `docs/reference/devices.md` specifies them.
//!
//! The receiver knows how many values a frame has, so a damaged count cannot make it wait or skip.

const SYNC: [u8; 2] = [0xa5, 0x5a];
const TIME_AT: usize = 4;
const HEADER_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;

/// The bytes in a frame of `count` values.
pub const fn len(count: usize) -> usize {
    HEADER_BYTES + 4 * count + CHECKSUM_BYTES
}

fn opening(count: usize) -> [u8; TIME_AT] {
    let [low, high] = (count as u16).to_le_bytes();
    [SYNC[0], SYNC[1], low, high]
}

/// Fills `frame`, which must have the [`len`] for `values`.
pub fn encode(time_ns: u64, values: &[f32], frame: &mut [u8]) {
    encode_from(time_ns, values.iter().copied(), &mut frame[..len(values.len())]);
}

/// As [`encode`], for values that do not lie in a slice.
pub fn encode_from(time_ns: u64, values: impl Iterator<Item = f32>, frame: &mut [u8]) {
    let (body, checksum) = frame.split_at_mut(frame.len() - CHECKSUM_BYTES);
    let (header, floats) = body.split_at_mut(HEADER_BYTES);
    let floats = floats.as_chunks_mut().0;
    header[..TIME_AT].copy_from_slice(&opening(floats.len()));
    header[TIME_AT..].copy_from_slice(&time_ns.to_le_bytes());
    floats.iter_mut().zip(values).for_each(|(float, value)| *float = value.to_le_bytes());
    checksum.copy_from_slice(&crc32fast::hash(body).to_le_bytes());
}

/// Where the first undamaged frame of `count` values starts.
pub fn find(bytes: &[u8], count: usize) -> Option<usize> {
    bytes.windows(len(count)).position(|frame| {
        let (body, checksum) = frame.split_at(frame.len() - CHECKSUM_BYTES);
        body.starts_with(&opening(count)) && crc32fast::hash(body).to_le_bytes() == checksum
    })
}

/// Fills `values` from a frame that [`find`] found, and gives its time in nanoseconds.
pub fn decode(frame: &[u8], values: &mut [f32]) -> u64 {
    values.iter_mut().zip(self::values(frame)).for_each(|(value, found)| *value = found);
    time_ns(frame)
}

/// The values of the frame that `frame` starts with. Take no more than it has.
pub fn values(frame: &[u8]) -> impl Iterator<Item = f32> {
    frame[HEADER_BYTES..].as_chunks().0.iter().map(|float| f32::from_le_bytes(*float))
}

/// Its time.
pub fn time_ns(frame: &[u8]) -> u64 {
    u64::from_le_bytes(core::array::from_fn(|at| frame[TIME_AT + at]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_has_the_documented_bytes() {
        // From Python's struct.pack("<2sHQ2f", ...) and zlib.crc32.
        let mut bytes = [0; len(2)];
        encode(1_000_000, &[1.0, -2.5], &mut bytes);
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, "a55a020040420f00000000000000803f000020c01da96f5a");
    }
}
