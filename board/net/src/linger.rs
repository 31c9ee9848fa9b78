//! Keeps a lost connection from holding up the others.
//!
//! Zenoh sets `SO_LINGER` to 10 s on each of its sockets, and closes them while it holds its routing table. So a router
//! stands still for 10 s for every board that vanishes (eclipse-zenoh/zenoh#1101 and #2718). Zenoh's only setting for
//! that is the time, at build time, and 0 would drop what is still unsent, such as an actuator's safe value. With the
//! option off, `close` returns at once and the kernel goes on sending.

use std::error::Error;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// From now on, setting `SO_LINGER` anywhere in this process succeeds and does nothing.
pub(crate) fn prevent() -> Result<(), Box<dyn Error>> {
    let is = |at, value| SeccompCondition::new(at, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value as u64);
    let rule = SeccompRule::new(vec![is(1, libc::SOL_SOCKET)?, is(2, libc::SO_LINGER)?])?;
    let (rules, arch) = ([(libc::SYS_setsockopt, vec![rule])].into(), std::env::consts::ARCH.try_into()?);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(0), arch)?;
    Ok(seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)?)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::net::TcpListener;

    use rustix::net::sockopt::socket_linger;
    use rustix::net::{SocketAddrAny, getpeername};
    use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

    use crate::session::{Options, Role, open};

    #[test]
    fn zenohs_sockets_do_not_linger() {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (address, none) = (vec![format!("tcp/{port}")], Options::default());
        let _router = open(Options { listen: address.clone(), ..none.clone() }.config(Role::Router).unwrap());
        let _client = open(Options { connect: address, ..none }.config(Role::Client).unwrap());
        let process = pidfd_open(getpid(), PidfdFlags::empty()).unwrap();
        let lingers: Vec<_> = fs::read_dir("/proc/self/fd")
            .unwrap()
            .filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok())
            .filter_map(|number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok())
            .filter(|socket| getpeername(socket) == Ok(Some(SocketAddrAny::from(port))))
            .map(socket_linger)
            .collect();
        assert_eq!(lingers, [Ok(None)]);
    }
}
