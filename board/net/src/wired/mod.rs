//! An image's Ethernet ports. Only an image's settings ask for this, so no other machine's network is ever changed.

mod dhcp;
mod netlink;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use tickwell_firmware::net::{Addressing, Wired};

const PORTS: &str = "/sys/class/net";
/// Its number in every kernel.
const LOOPBACK: u32 = 1;
/// How often a new port, or a change of cable, is looked for.
const LOOK: Duration = Duration::from_millis(500);
/// How long a port on USB may take to appear.
const PORT_PATIENCE: u32 = 20;

/// An Ethernet port.
#[derive(Clone)]
struct Port {
    name: String,
    index: u32,
    mac: [u8; 6],
}

/// What a port is given.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Lease {
    address: Ipv4Addr,
    prefix: u8,
    gateway: Option<Ipv4Addr>,
    dns: Vec<Ipv4Addr>,
    /// `u32::MAX` is for ever.
    seconds: u32,
}

fn property(port: &str, name: &str) -> Option<String> {
    fs::read_to_string(PathBuf::from_iter([PORTS, port, name])).ok().map(|text| text.trim().into())
}

/// Those that are hardware and have a cable, in the order of their names.
fn ports() -> Vec<Port> {
    let port = |name: String| {
        let has = |part| Path::new(PORTS).join(&name).join(part).exists();
        let bytes = property(&name, "address").filter(|_| has("device") && !has("phy80211"))?;
        let bytes: Vec<_> = bytes.split(':').flat_map(|byte| u8::from_str_radix(byte, 16)).collect();
        Some(Port { index: property(&name, "ifindex")?.parse().ok()?, mac: bytes.try_into().ok()?, name })
    };
    let entries = fs::read_dir(PORTS).into_iter().flatten().flatten();
    let names: BTreeSet<_> = entries.flat_map(|entry| entry.file_name().into_string()).collect();
    names.into_iter().filter_map(port).collect()
}

/// The first port's own address, which tells a board from the others of its image.
pub(crate) fn mac_digits() -> io::Result<String> {
    for _ in 0..PORT_PATIENCE {
        match ports().first() {
            Some(port) => return Ok(tickwell_firmware::hex(&port.mac)),
            None => thread::sleep(LOOK),
        }
    }
    Err(io::Error::other(
        "there is no Ethernet port to take the board's name from; \
         list its driver in the profile's `network_modules`, or give a --name without {mac}",
    ))
}

/// Sets up each port as it appears, for ever.
pub(crate) fn keep_up(wired: &Wired) -> io::Result<()> {
    netlink::bring_up(LOOPBACK)?;
    if wired.address == Addressing::None {
        return Ok(());
    }
    // Two ports cannot have one address.
    let only =
        wired.interface.as_deref().or(matches!(wired.address, Addressing::Fixed(..)).then_some("eth0"));
    let (mut known, mut looks) = (BTreeSet::new(), 0u32);
    loop {
        for port in ports().into_iter().filter(|port| only.is_none_or(|only| only == port.name)) {
            if known.insert(port.index) {
                let wired = wired.clone();
                let complain =
                    |port: &Port, error| eprintln!("warning: {} has no network: {error}", port.name);
                let attend = move || port.attend(&wired).unwrap_or_else(|error| complain(&port, error));
                thread::Builder::new().name("port".into()).spawn(attend)?;
            }
        }
        looks = looks.saturating_add(1);
        if known.is_empty() && looks == PORT_PATIENCE {
            let port = only.unwrap_or("Ethernet port");
            eprintln!(
                "warning: there is no {port}; its driver must be among the profile's `network_modules`"
            );
        }
        thread::sleep(LOOK);
    }
}

impl Port {
    fn attend(&self, wired: &Wired) -> io::Result<()> {
        netlink::bring_up(self.index)?;
        let Addressing::Fixed(address, prefix) = wired.address else { return dhcp::keep_lease(self, wired) };
        let lease =
            Lease { address, prefix, gateway: wired.gateway, dns: wired.dns.clone(), seconds: u32::MAX };
        self.take(&lease, None)
    }

    /// Puts a lease in force. The kernel drops the address and its routes if the lease runs out.
    fn take(&self, lease: &Lease, before: Option<&Lease>) -> io::Result<()> {
        let place = |lease: &Lease| (lease.address, lease.prefix);
        if let Some(before) = before.filter(|before| place(before) != place(lease)) {
            _ = netlink::remove_address(self.index, before);
        }
        netlink::add_address(self.index, lease)?;
        lease.gateway.iter().try_for_each(|&gateway| netlink::add_default_route(self.index, gateway))?;
        if !lease.dns.is_empty() {
            let lines: String = lease.dns.iter().map(|server| format!("nameserver {server}\n")).collect();
            fs::create_dir_all("/etc").and_then(|()| fs::write("/etc/resolv.conf", lines))?;
        }
        if before.map(place) != Some(place(lease)) {
            eprintln!("{} has the address {}/{}", self.name, lease.address, lease.prefix);
        }
        Ok(())
    }
}
