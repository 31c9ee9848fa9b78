//! A SocketCAN interface. Frames are the kernel's `can_frame` and `canfd_frame`, which differ only in their length.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::Duration;

use libc::{CAN_EFF_FLAG, CAN_EFF_MASK, CAN_MTU, CAN_RTR_FLAG, CANFD_BRS, CANFD_MTU};
use rustix::io::Errno;
use rustix::net::sockopt::set_socket_send_buffer_size;
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketType};
use socketcan::nl::{CanBitTiming, CanCtrlModes, Mtu};
use socketcan::{CanCtrlMode, CanFdSocket, CanInterface, InterfaceCanParams, Socket, SocketOptions};
use tickwell_board::Inlet;
use tickwell_board::bridge::{Can, now, scalars};

use super::frames::Frames;
use crate::devices::actuator::Outlet;
use crate::devices::{Result, refuse};

const DATA_AT: usize = 8;
/// The most filters that the kernel takes.
const FILTERS: usize = 512;
/// A frame that cannot leave for this long has nobody to acknowledge it.
const SEND_PATIENCE: Duration = Duration::from_millis(100);
/// About one frame at 1 Mbit/s. A full queue gives an error, and nothing to wait on.
const SEND_PAUSE: Duration = Duration::from_micros(100);
/// How long a controller stays off the bus after too many errors.
const RESTART_MS: u32 = 100;

pub fn check(keys: &Can) -> Result {
    if !keys.interface.contains('/') && keys.interface.len() >= libc::IFNAMSIZ {
        refuse!("interface", "`{}` is too long for the name of an interface, such as can0", keys.interface);
    } else if keys.data_bitrate.is_some() && keys.bitrate.is_none() {
        refuse!("data_bitrate", "it needs a `bitrate` too");
    }
    Ok(())
}

/// Sets an interface up if it is down and the keys say how. One that is up is left as it is.
fn prepare(keys: &Can, sends_fd: bool) -> Result {
    let name = &keys.interface;
    let Ok(interface) = CanInterface::open(name) else {
        refuse!("", "there is no interface {name}; `ip link` lists them")
    };
    let details = || interface.details().map_err(io::Error::other);
    let timing = |bitrate| CanBitTiming { bitrate, ..CanBitTiming::default() };
    match (details()?.is_up, keys.bitrate) {
        (true, _) => {}
        (false, None) => refuse!("", "{name} is down; give its `bitrate`, or set it up with `ip link`"),
        (false, Some(bitrate)) => {
            let settings = InterfaceCanParams {
                bit_timing: Some(timing(bitrate)),
                data_bit_timing: keys.data_bitrate.map(timing),
                ctrl_mode: keys.data_bitrate.map(|_| CanCtrlModes::from_mode(CanCtrlMode::Fd, true)),
                restart_ms: Some(RESTART_MS),
                ..InterfaceCanParams::default()
            };
            // Another device's bridge may be quicker.
            if let Err(error) = interface.set_can_params(&settings).and_then(|()| interface.bring_up())
                && !details()?.is_up
            {
                refuse!(
                    "",
                    "cannot set {name} up at {bitrate} bit/s: {error}; that takes root, or CAP_NET_ADMIN"
                );
            }
        }
    }
    let details = details()?;
    if let Some((own, wanted)) = details.can.bit_timing.map(|it| it.bitrate).zip(keys.bitrate)
        && own.abs_diff(wanted) > wanted / 100
    {
        refuse!("", "{name} is up at {own} bit/s, and not {wanted}; set it down, or correct `bitrate`");
    } else if sends_fd && details.mtu == Some(Mtu::Standard) {
        refuse!(
            "",
            "{name} is not set up for CAN FD; set it down and give `data_bitrate`, or give `fd = false`"
        );
    }
    Ok(())
}

/// A socket that hears the frames with these ids, and never blocks.
fn open(keys: &Can, ids: &[u32], sends_fd: bool) -> Result<OwnedFd> {
    let socket = if keys.interface.contains('/') {
        let simulator = || {
            let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None)?;
            rustix::net::connect(&socket, &SocketAddrUnix::new(&keys.interface)?).map(|()| socket)
        };
        simulator().map_err(io::Error::from)?
    } else {
        prepare(keys, sends_fd)?;
        let socket = CanFdSocket::open(&keys.interface)?;
        let filters: Vec<_> =
            ids.iter().map(|&id| (id, CAN_EFF_FLAG | CAN_RTR_FLAG | CAN_EFF_MASK)).collect();
        if ids.len() <= FILTERS {
            socket.set_filters(&filters)?;
        }
        // The least that it can be, a few frames. More would only be commands that grow old while the bus is cut.
        set_socket_send_buffer_size(&socket, 0).map_err(io::Error::from)?;
        std::os::fd::AsFd::as_fd(&socket).try_clone_to_owned()?
    };
    rustix::io::ioctl_fionbio(&socket, true).map_err(io::Error::from)?;
    Ok(socket)
}

pub struct Receiver {
    inlet: Inlet,
    frame: [u8; CANFD_MTU],
}

impl Receiver {
    pub fn open(keys: &Can, ids: impl Iterator<Item = u32>) -> Result<Self> {
        Ok(Self { inlet: Inlet::new(open(keys, &ids.collect::<Vec<_>>(), false)?)?, frame: [0; CANFD_MTU] })
    }

    /// The id, the data and the arrival of a frame, if one comes within a few milliseconds.
    pub fn receive(&mut self) -> io::Result<Option<(u32, &[u8], Duration)>> {
        let Some(len) = self.inlet.read(&mut self.frame)? else { return Ok(None) };
        let [a, b, c, d, count, ..] = self.frame;
        let data =
            self.frame[..len].get(DATA_AT..DATA_AT + usize::from(count)).ok_or(ErrorKind::UnexpectedEof)?;
        let waited = self.inlet.arrival().map_or(Duration::ZERO, |arrival| arrival.elapsed());
        Ok(Some((u32::from_ne_bytes([a, b, c, d]), data, now().saturating_sub(waited))))
    }
}

pub struct Transmitter {
    socket: OwnedFd,
    frames: Frames,
    is_congested: bool,
}

impl Transmitter {
    pub fn open(keys: &Can, frames: Frames) -> Result<Self> {
        Ok(Self { socket: open(keys, &[], frames.has_fd())?, frames, is_congested: false })
    }
}

impl Outlet for Transmitter {
    fn publish(&mut self, body: &[u8]) -> io::Result<()> {
        self.is_congested = false;
        for frame in self.frames.fill(&scalars(body).collect::<Vec<_>>()) {
            let (mut bytes, since) = ([0; CANFD_MTU], now());
            bytes[..4].copy_from_slice(&frame.id.to_ne_bytes());
            [bytes[4], bytes[5]] =
                [frame.data.len() as u8, if frame.switches_rate { CANFD_BRS as u8 } else { 0 }];
            bytes[DATA_AT..][..frame.data.len()].copy_from_slice(&frame.data);
            let bytes = &bytes[..if frame.is_fd { CANFD_MTU } else { CAN_MTU }];
            while let Err(error) = rustix::net::send(&self.socket, bytes, SendFlags::NOSIGNAL) {
                if !matches!(error, Errno::AGAIN | Errno::NOBUFS) {
                    return Err(error.into());
                } else if now() - since > SEND_PATIENCE {
                    return Err(io::Error::other(
                        "the bus takes no frames; check its wiring, termination and bit rate",
                    ));
                }
                self.is_congested = true;
                std::thread::sleep(SEND_PAUSE);
            }
        }
        Ok(())
    }

    fn is_congested(&self) -> bool {
        self.is_congested
    }
}
