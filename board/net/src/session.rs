//! Opening a Zenoh session. It listens only where it is told to, and scouts only if it is given no address at all.

use std::io::{self, ErrorKind, IsTerminal};
use std::net::TcpListener;

use serde_json::json;
pub use tickwell_firmware::net::Tls;
use tickwell_firmware::net::check_endpoint;
use tracing_subscriber::EnvFilter;
use zenoh::{Config, Session, Wait};

/// How many others may be connected to one session, or be joining it as after its restart. Zenoh's own limits are
/// 1,000 and 100.
const MOST_SESSIONS: usize = 20_000;

/// What a session is to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It talks to those that it is connected to. It opens at once, and connects whenever it can.
    Peer,
    /// It talks through one router, which must be there when it opens. It connects again if that is lost.
    Client,
    /// As a peer, and it also carries messages between those that are connected to it.
    Router,
}

/// Where a session finds the others. An address is such as `tcp/10.0.0.1:7447` or `tls/router.example:7447`.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The addresses to connect to.
    pub connect: Vec<String>,
    /// The addresses to listen on.
    pub listen: Vec<String>,
    /// For those that start with `tls/`.
    pub tls: Tls,
}

impl Options {
    /// Checks the options, and gives them in Zenoh's form.
    pub fn config(&self, role: Role) -> io::Result<Config> {
        let addresses = || self.connect.iter().chain(&self.listen);
        addresses().try_for_each(|address| check_endpoint(address).map(drop)).map_err(io::Error::other)?;
        self.tls.check(&self.connect, &self.listen).map_err(io::Error::other)?;
        self.tls.check_contents().map_err(io::Error::other)?;
        // Zenoh's own message for this is hard to read. A suffix may change how the port is bound.
        let plain = self.listen.iter().filter(|address| !address.contains(['?', '#']));
        plain.map(|address| try_port(address)).collect::<io::Result<Vec<_>>>()?;
        let (Tls { ca, cert, key }, scouts) = (&self.tls, addresses().next().is_none());
        // A listener with an authority asks for certificates, and a caller with a certificate shows it.
        let is_mutual = cert.is_some() && (self.listen.is_empty() || ca.is_some());
        let config = json!({
            "mode": format!("{role:?}").to_lowercase(),
            "connect": { "endpoints": self.connect },
            "listen": { "endpoints": self.listen },
            "scouting": { "multicast": { "enabled": scouts }, "gossip": { "enabled": scouts }, "delay": 0 },
            "transport": {
                "unicast": { "max_sessions": MOST_SESSIONS, "accept_pending": MOST_SESSIONS },
                "link": { "tls": {
                    "root_ca_certificate": ca, "enable_mtls": is_mutual,
                    "listen_certificate": cert, "listen_private_key": key,
                    "connect_certificate": cert, "connect_private_key": key,
                } },
            },
        });
        Config::from_json5(&config.to_string()).map_err(failure)
    }
}

/// The bridge of a run that has just ended may still have the port.
fn try_port(address: &str) -> io::Result<TcpListener> {
    let bind = || match TcpListener::bind(&address["tcp/".len()..]) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            Err(io::Error::new(ErrorKind::ResourceBusy, error))
        }
        bound => bound,
    };
    tickwell_disk::retry_while_busy(bind).map_err(|error| {
        io::Error::other(format!(
            "cannot listen on {address}: {error}; give an address of this machine, with a port that is free"
        ))
    })
}

/// Opens a session, with what [`Options::config`] gave. `RUST_LOG` sends Zenoh's own log to standard error.
pub fn open(config: Config) -> io::Result<Session> {
    if let Ok(filter) = EnvFilter::try_from_default_env() {
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
        _ = log.with_ansi(io::stderr().is_terminal()).try_init();
    }
    zenoh::open(config).wait().map_err(failure)
}

/// Whether a session has a router or a peer now. The library does not list its clients.
pub fn is_connected(session: &Session) -> bool {
    session.info().routers_zid().wait().chain(session.info().peers_zid().wait()).next().is_some()
}

/// One of Zenoh's errors, without the places in its source.
pub fn failure(error: zenoh::Error) -> io::Error {
    let text = error.to_string();
    let is_place = |word: &&str| word.contains(".rs:");
    let words: Vec<_> = text.split(' ').collect();
    let kept = words
        .iter()
        .enumerate()
        .filter(|&(at, word)| !(is_place(word) || *word == "at" && words.get(at + 1).is_some_and(is_place)));
    io::Error::other(kept.map(|(_, word)| *word).collect::<Vec<_>>().join(" "))
}
