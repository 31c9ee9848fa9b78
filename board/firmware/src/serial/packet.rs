//! Packets on a stream of bytes: checksummed, and delimited as in SLIP.
//!
//! No length has to be believed, so the receiver is in step again at the next delimiter. Whatever lies between
//! packets, such as console text, fails its checksum and is dropped.

use crate::bytes::field;

const VERSION: u8 = 1;
const END: u8 = 0xc0;
const ESCAPE: u8 = 0xdb;
const ESCAPED_END: u8 = 0xdc;
const ESCAPED_ESCAPE: u8 = 0xdd;
const HEADER_BYTES: usize = 14;
/// The longest packet. It holds at least one row of any app that can be fed.
pub(super) const PACKET_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Request,
    Answer,
    /// Its head is the reason, as text.
    Refusal,
    /// Its body ends with a signature.
    SignedRequest,
}

impl Kind {
    pub(super) fn is_request(self) -> bool {
        matches!(self, Self::Request | Self::SignedRequest)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Packet {
    pub(super) kind: Kind,
    /// An answer has that of its request.
    pub(super) id: u64,
    /// JSON.
    pub(super) head: Vec<u8>,
    pub(super) body: Vec<u8>,
}

impl Packet {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut plain = vec![VERSION, self.kind as u8];
        plain.extend(self.id.to_le_bytes());
        plain.extend((self.head.len() as u32).to_le_bytes());
        plain.extend_from_slice(&self.head);
        plain.extend_from_slice(&self.body);
        plain.extend(crc32fast::hash(&plain).to_le_bytes());
        let mut bytes = vec![END];
        for byte in plain {
            match byte {
                END => bytes.extend([ESCAPE, ESCAPED_END]),
                ESCAPE => bytes.extend([ESCAPE, ESCAPED_ESCAPE]),
                _ => bytes.push(byte),
            }
        }
        bytes.push(END);
        bytes
    }

    fn decode(plain: &[u8]) -> Option<Self> {
        let (checked, checksum) = plain.split_last_chunk()?;
        let (header, rest) = checked.split_at_checked(HEADER_BYTES)?;
        if header[0] != VERSION || crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
            return None;
        }
        let (head, body) = rest.split_at_checked(u32::from_le_bytes(field(header, 10)) as usize)?;
        let kind =
            *[Kind::Request, Kind::Answer, Kind::Refusal, Kind::SignedRequest].get(usize::from(header[1]))?;
        Some(Self { kind, id: u64::from_le_bytes(field(header, 2)), head: head.into(), body: body.into() })
    }
}

#[derive(Default)]
pub(super) struct Decoder {
    plain: Vec<u8>,
    is_escaped: bool,
}

impl Decoder {
    /// The sound packets that `bytes` complete.
    pub(super) fn take(&mut self, bytes: &[u8]) -> Vec<Packet> {
        let mut packets = Vec::new();
        for &byte in bytes {
            match (std::mem::take(&mut self.is_escaped), byte) {
                (_, END) => packets.extend(Packet::decode(&std::mem::take(&mut self.plain))),
                _ if self.plain.len() == PACKET_BYTES => {}
                (false, ESCAPE) => self.is_escaped = true,
                (true, ESCAPED_END) => self.plain.push(END),
                (true, ESCAPED_ESCAPE) => self.plain.push(ESCAPE),
                _ => self.plain.push(byte),
            }
        }
        packets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_has_the_documented_bytes() {
        // From Python's struct.pack("<BBQI", ...) and zlib.crc32.
        let packet = Packet { kind: Kind::Answer, id: 7, head: b"null".into(), body: vec![END, ESCAPE] };
        assert_eq!(
            crate::bytes::hex(&packet.encode()),
            "c001010700000000000000040000006e756c6cdbdcdbddf52d9fbcc0"
        );
    }

    #[test]
    fn every_sound_packet_is_found_among_text_and_noise_and_no_other() {
        for seed in 0..200 {
            let (mut random, mut bytes, mut sound) = (fastrand::Rng::with_seed(seed), Vec::new(), Vec::new());
            for id in 0..20 {
                let body = (0..random.usize(..300)).map(|_| random.u8(0xb0..)).collect();
                let packet = Packet { kind: Kind::Request, id, head: b"{}".into(), body };
                let mut encoded = packet.encode();
                let at = random.usize(1..encoded.len() - 1);
                match random.u8(..5) {
                    0 => encoded[at] ^= 1 << random.u8(..8),
                    1 => encoded.truncate(at),
                    _ => sound.push(packet),
                }
                bytes.extend(encoded);
                bytes.extend(&b"tickwell: health\r\n\xdb"[random.usize(..18)..]);
            }
            let mut decoder = Decoder::default();
            let found: Vec<_> =
                bytes.chunks(random.usize(1..99)).flat_map(|chunk| decoder.take(chunk)).collect();
            assert_eq!(found, sound, "seed {seed}");
        }
    }
}
