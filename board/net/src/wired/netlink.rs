//! The four changes to a port, as the messages of rtnetlink(7).

use std::io;
use std::net::Ipv4Addr;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};

use super::Lease;

const HEADER_BYTES: usize = 16;
const INET: u8 = libc::AF_INET as u8;
const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_REPLACE;
/// The gateway is on this link, even if it is outside the port's own network.
const ON_LINK: u32 = 4;

/// Sends one message to the kernel, and waits for its verdict. Each attribute is whole words long.
fn tell(kind: u16, flags: i32, head: &[u8], attributes: &[(u16, &[u8])]) -> io::Result<()> {
    let mut body = head.to_vec();
    for (kind, value) in attributes {
        body.extend([&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), *value].concat());
    }
    let (len, flags) =
        ((HEADER_BYTES + body.len()) as u32, (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16);
    let message =
        [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat();
    let (socket, mut answer) =
        (socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?, [0; 256]);
    send(&socket, &message, SendFlags::empty())?;
    recv(&socket, &mut answer, RecvFlags::empty())?;
    match i32::from_ne_bytes(std::array::from_fn(|at| answer[HEADER_BYTES + at])) {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(-errno)),
    }
}

pub(super) fn bring_up(port: u32) -> io::Result<()> {
    let up = libc::IFF_UP as u32;
    tell(libc::RTM_NEWLINK, 0, [0, port, up, up].map(u32::to_ne_bytes).as_flattened(), &[])
}

fn address(kind: u16, flags: i32, port: u32, lease: &Lease) -> io::Result<()> {
    let head = [[INET, lease.prefix, 0, libc::RT_SCOPE_UNIVERSE], port.to_ne_bytes()];
    let (own, life) = (lease.address.octets(), [lease.seconds, lease.seconds, 0, 0].map(u32::to_ne_bytes));
    let attributes =
        [(libc::IFA_LOCAL, &own[..]), (libc::IFA_ADDRESS, &own), (libc::IFA_CACHEINFO, life.as_flattened())];
    tell(kind, flags, head.as_flattened(), &attributes)
}

pub(super) fn add_address(port: u32, lease: &Lease) -> io::Result<()> {
    address(libc::RTM_NEWADDR, CREATE, port, lease)
}

pub(super) fn remove_address(port: u32, lease: &Lease) -> io::Result<()> {
    address(libc::RTM_DELADDR, 0, port, lease)
}

/// Each port has one of its own, and that of the first port is preferred.
pub(super) fn add_default_route(port: u32, gateway: Ipv4Addr) -> io::Result<()> {
    let kind = [libc::RT_TABLE_MAIN, libc::RTPROT_STATIC, libc::RT_SCOPE_UNIVERSE, libc::RTN_UNICAST];
    let (head, port) = ([[INET, 0, 0, 0], kind, ON_LINK.to_ne_bytes()], port.to_ne_bytes());
    let attributes =
        [(libc::RTA_GATEWAY, &gateway.octets()[..]), (libc::RTA_OIF, &port), (libc::RTA_PRIORITY, &port)];
    tell(libc::RTM_NEWROUTE, CREATE, head.as_flattened(), &attributes)
}
