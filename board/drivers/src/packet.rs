//! The packets of a board's serial link: checksummed, and delimited as in SLIP. `docs/formats/image.md` has the bytes.
//!
//! No length has to be believed, so the receiver is in step again at the next delimiter. Whatever lies between
//! packets, such as console text, fails its checksum and is dropped.

const VERSION: u8 = 1;
const END: u8 = 0xc0;
const ESCAPE: u8 = 0xdb;
const ESCAPED_END: u8 = 0xdc;
const ESCAPED_ESCAPE: u8 = 0xdd;
const HEADER_BYTES: usize = 14;
/// The bytes of a packet besides its head and its body.
pub const OVERHEAD_BYTES: usize = HEADER_BYTES + 4;

/// What a packet is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A request that is not signed.
    Request,
    /// An answer.
    Answer,
    /// An answer whose head is the reason, as text.
    Refusal,
    /// A request whose body ends with a signature.
    SignedRequest,
}

impl Kind {
    /// Whether it is to be answered.
    pub fn is_request(self) -> bool {
        matches!(self, Self::Request | Self::SignedRequest)
    }
}

/// A packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// What it is.
    pub kind: Kind,
    /// An answer has that of its request.
    pub id: u64,
    /// JSON, or text.
    pub head: &'a [u8],
    /// Any bytes.
    pub body: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Gives `put` each byte that goes on the line.
    pub fn encode(&self, mut put: impl FnMut(u8)) {
        let (id, head_bytes) = (self.id.to_le_bytes(), (self.head.len() as u32).to_le_bytes());
        let parts = [&[VERSION, self.kind as u8][..], &id, &head_bytes, self.head, self.body];
        let mut hasher = crc32fast::Hasher::new();
        parts.iter().for_each(|part| hasher.update(part));
        put(END);
        for &byte in parts.into_iter().flatten().chain(&hasher.finalize().to_le_bytes()) {
            if matches!(byte, END | ESCAPE) {
                put(ESCAPE);
            }
            put(match byte {
                END => ESCAPED_END,
                ESCAPE => ESCAPED_ESCAPE,
                _ => byte,
            });
        }
        put(END);
    }

    /// The packet in the bytes that a [`Decoder`] has gathered, if they are a sound one.
    pub fn decode(plain: &'a [u8]) -> Option<Self> {
        let (checked, checksum) = plain.split_last_chunk()?;
        let (&[VERSION, kind], rest) = checked.split_first_chunk()? else { return None };
        let kind =
            *[Kind::Request, Kind::Answer, Kind::Refusal, Kind::SignedRequest].get(usize::from(kind))?;
        let (id, rest) = rest.split_first_chunk()?;
        let (head_bytes, rest) = rest.split_first_chunk()?;
        let (head, body) = rest.split_at_checked(u32::from_le_bytes(*head_bytes) as usize)?;
        let is_sound = crc32fast::hash(checked) == u32::from_le_bytes(*checksum);
        is_sound.then_some(Self { kind, id: u64::from_le_bytes(*id), head, body })
    }
}

/// Gathers the bytes between two delimiters.
#[derive(Debug, Default)]
pub struct Decoder {
    len: usize,
    is_escaped: bool,
}

impl Decoder {
    /// How much of the buffer is filled.
    pub fn gathered(&self) -> usize {
        self.len
    }

    /// Takes a byte off the line. At a delimiter, gives how much of `buffer` is filled. What does not fit is dropped.
    pub fn take(&mut self, byte: u8, buffer: &mut [u8]) -> Option<usize> {
        let plain = match (core::mem::take(&mut self.is_escaped), byte) {
            (_, END) => return Some(core::mem::take(&mut self.len)),
            (false, ESCAPE) => {
                self.is_escaped = true;
                return None;
            }
            (true, ESCAPED_END) => END,
            (true, ESCAPED_ESCAPE) => ESCAPE,
            _ => byte,
        };
        *buffer.get_mut(self.len)? = plain;
        self.len += 1;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(packet: Packet<'_>) -> Vec<u8> {
        let mut bytes = Vec::new();
        packet.encode(|byte| bytes.push(byte));
        bytes
    }

    #[test]
    fn a_packet_has_the_documented_bytes() {
        // From Python's struct.pack("<BBQI", ...) and zlib.crc32.
        let bytes = encoded(Packet { kind: Kind::Answer, id: 7, head: b"null", body: &[END, ESCAPE] });
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, "c001010700000000000000040000006e756c6cdbdcdbddf52d9fbcc0");
    }

    #[test]
    fn every_sound_request_that_fits_is_found_among_noise_and_no_other() {
        let (mut random, mut bytes, mut sound) = (fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
        for id in 0..2000 {
            let body: Vec<_> = (0..random.usize(..120)).map(|_| random.u8(0xb0..)).collect();
            let mut line = encoded(Packet { kind: Kind::Request, id, head: b"{}", body: &body });
            let at = random.usize(1..line.len() - 1);
            match random.u8(..5) {
                0 => line[at] ^= 1 << random.u8(..8),
                1 => line.truncate(at),
                _ => sound.extend((body.len() <= 100).then_some((id, body))),
            }
            bytes.extend(line.iter().chain(&b"noise\xdb"[random.usize(..6)..]));
        }
        let (mut decoder, mut buffer) = (Decoder::default(), [0; OVERHEAD_BYTES + 102]);
        let request = |byte| {
            let len = decoder.take(byte, &mut buffer)?;
            Packet::decode(&buffer[..len]).map(|packet| (packet.id, packet.body.to_vec()))
        };
        assert_eq!(bytes.into_iter().filter_map(request).collect::<Vec<_>>(), sound);
    }
}
