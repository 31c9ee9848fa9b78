//! What Zenoh's connections do when the network goes silent. Zenoh has no settings for it, and does not lend its sockets.
//!
//! It sets `SO_LINGER` to 10 s on each, and closes them while it holds its routing table. So a router would stand still
//! for 10 s for every board that vanishes (eclipse-zenoh/zenoh#1101 and #2718). This module takes the place of the C
//! library's `setsockopt`, and sets a timeout instead. `close` then returns at once, and the kernel goes on sending.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use libc::{IPPROTO_TCP, SO_LINGER, SOL_SOCKET, TCP_USER_TIMEOUT, socklen_t};

/// 0 leaves it to the kernel.
static TIMEOUT_MS: AtomicI32 = AtomicI32::new(0);

/// Has each later connection end, and lose what it holds, once the kernel has sent something again for this long in vain.
pub(crate) fn give_up_after(timeout: Duration) {
    TIMEOUT_MS.store(timeout.as_millis().clamp(1, i32::MAX as u128) as i32, Relaxed);
}

/// # Safety
/// As for the C library's: `value` has `len` bytes.
// SAFETY: the C library's symbol is weak, and this one has its signature and its results.
#[unsafe(no_mangle)]
unsafe extern "C" fn setsockopt(
    socket: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: socklen_t,
) -> c_int {
    let timeout = TIMEOUT_MS.load(Relaxed);
    let (level, name, value, len) = match (level, name) {
        (SOL_SOCKET, SO_LINGER) => {
            (IPPROTO_TCP, TCP_USER_TIMEOUT, (&raw const timeout).cast(), size_of::<c_int>() as socklen_t)
        }
        _ => (level, name, value, len),
    };
    // SAFETY: the kernel only reads the value, which is the caller's or the number above.
    unsafe { libc::syscall(libc::SYS_setsockopt, socket, level, name, value, len) as c_int }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::net::TcpListener;
    use std::os::fd::BorrowedFd;

    use rustix::net::sockopt::socket_linger;
    use rustix::net::{SocketAddrAny, getpeername};

    use crate::session::{Options, Role, open};

    #[test]
    fn zenohs_sockets_do_not_linger() {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (address, none) = (vec![format!("tcp/{port}")], Options::default());
        let _router = open(Options { listen: address.clone(), ..none.clone() }.config(Role::Router).unwrap());
        let _client = open(Options { connect: address, ..none }.config(Role::Client).unwrap());
        let lingers: Vec<_> = fs::read_dir("/proc/self/fd")
            .unwrap()
            .filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok())
            // SAFETY: it is only asked about, which fails harmlessly if another test has closed it.
            .map(|number| unsafe { BorrowedFd::borrow_raw(number) })
            .filter(|socket| getpeername(socket) == Ok(Some(SocketAddrAny::from(port))))
            .map(socket_linger)
            .collect();
        assert_eq!(lingers, [Ok(None)]);
    }
}
