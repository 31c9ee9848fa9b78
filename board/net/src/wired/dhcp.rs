//! A DHCP client, after RFC 2131. Every message is a broadcast, so it needs neither raw sockets nor a route.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};
use std::{io, thread};

use socket2::{Domain, Socket, Type};
use tickwell_firmware::net::Wired;

use super::{LOOK, Lease, Port, property};

const SERVER_PORT: u16 = 67;
const CLIENT_PORT: u16 = 68;
const COOKIE: [u8; 4] = [99, 130, 83, 99];
const COOKIE_AT: usize = 236;
/// Some relays drop a shorter message.
const LEAST_BYTES: usize = 300;
// Kinds of message.
const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const REQUEST: u8 = 3;
const ACK: u8 = 5;
// Options.
const MASK: u8 = 1;
const ROUTER: u8 = 3;
const DNS: u8 = 6;
const WANTED_ADDRESS: u8 = 50;
const LEASE_TIME: u8 = 51;
const KIND: u8 = 53;
const SERVER: u8 = 54;
const WANTED_OPTIONS: u8 = 55;
const END: u8 = 255;

/// A server may first make sure that nobody has the address.
const ANSWER_PATIENCE: Duration = Duration::from_secs(4);
/// The pause after a failure doubles, within these.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(16)];

/// What tells one exchange from others.
#[derive(Clone, Copy)]
struct Exchange {
    id: [u8; 4],
    mac: [u8; 6],
}

/// A server's message.
struct Reply {
    address: Ipv4Addr,
    options: BTreeMap<u8, Vec<u8>>,
}

impl Exchange {
    /// `own` is the address that the port has already, if the message is about that one.
    fn message(self, kind: u8, own: Option<Ipv4Addr>, options: &[(u8, Ipv4Addr)]) -> Vec<u8> {
        // A port with no address hears only broadcasts.
        let (own, flags) = own.map_or(([0; 4], 0x80), |own| (own.octets(), 0));
        let mut bytes = [&[1, 1, 6, 0], &self.id, &[0, 0, flags, 0], &own, &[0; 12][..], &self.mac].concat();
        bytes.resize(COOKIE_AT, 0);
        bytes.extend(COOKIE.into_iter().chain([KIND, 1, kind, WANTED_OPTIONS, 3, MASK, ROUTER, DNS]));
        options
            .iter()
            .for_each(|(code, address)| bytes.extend([*code, 4].into_iter().chain(address.octets())));
        bytes.push(END);
        bytes.resize(LEAST_BYTES, 0);
        bytes
    }

    fn reply(self, bytes: &[u8]) -> Option<Reply> {
        let (head, rest) = bytes.split_at_checked(COOKIE_AT)?;
        let is_ours = head[0] == 2 && head[4..8] == self.id && head[28..34] == self.mac;
        let (mut rest, mut options) =
            (rest.strip_prefix(&COOKIE).filter(|_| is_ours)?, BTreeMap::<_, Vec<_>>::new());
        loop {
            rest = match rest {
                [] | [END, ..] => {
                    return Some(Reply { address: Ipv4Addr::from(*head[16..].first_chunk::<4>()?), options });
                }
                [0, rest @ ..] => rest,
                [code, len, rest @ ..] => {
                    let (value, rest) = rest.split_at_checked((*len).into())?;
                    options.entry(*code).or_default().extend(value);
                    rest
                }
                _ => return None,
            };
        }
    }

    /// Broadcasts a message, and gives the first reply of this kind.
    fn ask(self, socket: &UdpSocket, message: &[u8], kind: u8) -> Option<Reply> {
        socket.send_to(message, (Ipv4Addr::BROADCAST, SERVER_PORT)).ok()?;
        let (start, mut bytes) = (Instant::now(), [0; 1500]);
        while start.elapsed() < ANSWER_PATIENCE {
            let reply = socket.recv(&mut bytes).ok().and_then(|len| self.reply(&bytes[..len]));
            if let Some(reply) =
                reply.filter(|reply| reply.options.get(&KIND).is_some_and(|own| *own == [kind]))
            {
                return Some(reply);
            }
        }
        None
    }

    fn renew(self, socket: &UdpSocket, own: Ipv4Addr) -> Option<Lease> {
        self.ask(socket, &self.message(REQUEST, Some(own), &[]), ACK)?.lease()
    }

    fn discover(self, socket: &UdpSocket) -> Option<Lease> {
        let offer = self.ask(socket, &self.message(DISCOVER, None, &[]), OFFER)?;
        let chosen = [(WANTED_ADDRESS, offer.address), (SERVER, offer.addresses(SERVER).next()?)];
        self.ask(socket, &self.message(REQUEST, None, &chosen), ACK)?.lease()
    }
}

impl Reply {
    fn addresses(&self, code: u8) -> impl Iterator<Item = Ipv4Addr> {
        self.options
            .get(&code)
            .into_iter()
            .flat_map(|value| value.as_chunks::<4>().0)
            .map(|&octets| octets.into())
    }

    fn lease(&self) -> Option<Lease> {
        let number = |code| self.addresses(code).next().map(Ipv4Addr::to_bits);
        let lease = Lease {
            address: self.address,
            prefix: number(MASK)?.leading_ones() as u8,
            gateway: self.addresses(ROUTER).next(),
            dns: self.addresses(DNS).collect(),
            seconds: number(LEASE_TIME).filter(|&seconds| seconds > 0)?,
        };
        Some(lease).filter(|_| !self.address.is_unspecified())
    }
}

fn open(port: &Port) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.bind_device(Some(port.name.as_bytes()))?;
    socket.set_broadcast(true)?;
    socket.set_read_timeout(Some(LOOK))?;
    socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, CLIENT_PORT)).into())?;
    Ok(socket.into())
}

/// Keeps a port in a lease for as long as the port is there. It asks again halfway through a lease, and whenever the
/// cable has been out, which may now lead to another network.
pub(super) fn keep_lease(port: &Port, wired: &Wired) -> io::Result<()> {
    let (socket, mut held, mut pause) = (open(port)?, None::<Lease>, PAUSES[0]);
    let cable = || property(&port.name, "carrier_changes");
    while property(&port.name, "ifindex") == Some(port.index.to_string()) {
        let (exchange, plugged) = (Exchange { id: fastrand::u32(..).to_ne_bytes(), mac: port.mac }, cable());
        let has_cable = property(&port.name, "carrier").as_deref() == Some("1");
        let ask = || {
            held.as_ref()
                .and_then(|held| exchange.renew(&socket, held.address))
                .or_else(|| exchange.discover(&socket))
        };
        let lease = has_cable.then(ask).flatten().map(|lease| Lease {
            gateway: wired.gateway.or(lease.gateway),
            dns: if wired.dns.is_empty() { lease.dns } else { wired.dns.clone() },
            ..lease
        });
        let complain = |error: &io::Error| eprintln!("warning: {} cannot take its lease: {error}", port.name);
        let rest = match lease.filter(|lease| port.take(lease, held.as_ref()).inspect_err(complain).is_ok()) {
            Some(lease) => {
                pause = PAUSES[0];
                Duration::from_secs(held.insert(lease).seconds.into()) / 2
            }
            None => {
                let longer = PAUSES[1].min(2 * pause);
                std::mem::replace(&mut pause, longer)
            }
        };
        let start = Instant::now();
        while start.elapsed() < rest && cable() == plugged {
            thread::sleep(LOOK);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_reply_to_this_exchange_gives_a_lease() {
        let exchange = Exchange { id: [1, 2, 3, 4], mac: [2, 0, 0, 0, 0, 7] };
        let mut bytes = exchange.message(REQUEST, None, &[]);
        assert!(exchange.reply(&bytes).is_none(), "a client's own message is no reply");
        bytes[0] = 2;
        bytes[16..20].copy_from_slice(&[192, 0, 2, 9]);
        bytes.truncate(COOKIE_AT + 4);
        // With padding, and the servers of names in two parts.
        bytes.extend([KIND, 1, ACK, 0, 0, MASK, 4, 255, 255, 252, 0, ROUTER, 4, 192, 0, 2, 1]);
        bytes.extend([DNS, 4, 192, 0, 2, 2, DNS, 4, 192, 0, 2, 3, LEASE_TIME, 4, 0, 0, 14, 16]);
        let address = |last| Ipv4Addr::new(192, 0, 2, last);
        let (gateway, dns) = (Some(address(1)), vec![address(2), address(3)]);
        let lease = |exchange: Exchange, bytes: &[u8]| exchange.reply(bytes)?.lease();
        assert_eq!(
            lease(exchange, &bytes),
            Some(Lease { address: address(9), prefix: 22, gateway, dns, seconds: 3600 })
        );
        assert!((0..bytes.len()).all(|len| lease(exchange, &bytes[..len]).is_none()));
        assert_eq!(lease(Exchange { id: [0; 4], ..exchange }, &bytes), None);
        assert_eq!(lease(Exchange { mac: [0; 6], ..exchange }, &bytes), None);
    }
}
