//! The link's [packets](tickwell_drivers::packet), on the heap.

pub(super) use tickwell_drivers::packet::Kind;
use tickwell_drivers::packet::{self, Packet as Lent};

/// The longest packet. It holds at least one row of any app that can be fed.
pub(super) const PACKET_BYTES: usize = 16 << 20;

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
        let mut bytes = Vec::new();
        Lent { kind: self.kind, id: self.id, head: &self.head, body: &self.body }
            .encode(|byte| bytes.push(byte));
        bytes
    }
}

#[derive(Default)]
pub(super) struct Decoder {
    line: packet::Decoder,
    plain: Vec<u8>,
}

impl Decoder {
    /// The sound packets that `bytes` complete.
    pub(super) fn take(&mut self, bytes: &[u8]) -> Vec<Packet> {
        self.plain.resize(PACKET_BYTES.min(self.line.gathered() + bytes.len()), 0);
        let complete = |&byte| {
            let len = self.line.take(byte, &mut self.plain)?;
            let Lent { kind, id, head, body } = Lent::decode(&self.plain[..len])?;
            Some(Packet { kind, id, head: head.into(), body: body.into() })
        };
        bytes.iter().filter_map(complete).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_of_every_kind_are_whole_however_their_bytes_come() {
        let kinds = [Kind::Request, Kind::Answer, Kind::Refusal, Kind::SignedRequest];
        let packet = |(kind, id)| Packet { kind, id, head: b"{}".into(), body: (0..=255).collect() };
        let packets: Vec<_> = kinds.into_iter().zip(0..).map(packet).collect();
        let bytes: Vec<_> = packets.iter().flat_map(Packet::encode).collect();
        for len in [1, 7, 300, bytes.len()] {
            let mut decoder = Decoder::default();
            assert_eq!(bytes.chunks(len).flat_map(|chunk| decoder.take(chunk)).collect::<Vec<_>>(), packets);
        }
    }
}
