//! What `tickwell-net` is told, by a run or by a board's settings. It is here because those link no network library.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::serial::RunFiles;
use crate::update::{PublicKey, SecretKey};

/// The program's name. It lies beside whatever starts it.
pub const NET_PROGRAM: &str = "tickwell-net";
/// Its first argument on a board. The second is the supervisor's socket.
pub const BOARD_ROLE: &str = "board";
/// Its only argument beside a run. It then reads a line with a [`RunAgent`] from standard input.
pub const AGENT_ROLE: &str = "agent";
/// Holds a board's [`NetSettings`], beside its other settings.
pub const NET_SETTINGS_FILE: &str = "tickwell-net.json";
/// In a name, it stands for the 12 hexadecimal digits of a board's Ethernet address.
pub const MAC: &str = "{mac}";
const NAME_BYTES: usize = 63;

/// What a board does on the network. `docs/formats/fleet.md` has each key.
#[derive(Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
pub struct NetSettings {
    pub wired: Option<Wired>,
    pub fleet: Option<Membership>,
}

/// How an image sets its Ethernet ports up.
#[derive(Clone, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
pub struct Wired {
    pub address: Addressing,
    pub interface: Option<String>,
    pub gateway: Option<Ipv4Addr>,
    pub dns: Vec<Ipv4Addr>,
}

/// Where an address comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Addressing {
    /// There is only loopback.
    None,
    /// A server lends it.
    Dhcp,
    /// This one, with the length of its network's prefix.
    Fixed(Ipv4Addr, u8),
}

/// How a board joins its fleet.
#[derive(Clone, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
pub struct Membership {
    pub connect: Vec<String>,
    pub tls: Tls,
    pub key: BoardKey,
}

/// What lets a board check the fleet's commands, and answer under its own name. It can command nothing.
#[derive(Clone, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
pub struct BoardKey {
    pub fleet: PublicKey,
    pub name: String,
    pub secret: String,
}

impl BoardKey {
    /// For the boards of this name, which may hold [`MAC`].
    pub fn enrol(fleet: &SecretKey, name: &str) -> Self {
        Self { fleet: fleet.public(), name: name.into(), secret: fleet.secret_for(name) }
    }
}

/// What the agent beside a plain run is told.
#[derive(Serialize, Deserialize)]
pub struct RunAgent {
    /// The fleet to join.
    pub fleet: Membership,
    /// The run to speak for.
    pub files: RunFiles,
}

/// Checks a board's name, in which [`MAC`] may stand once, and gives it back. Such a name is safe as a file's, as
/// part of a Zenoh key, and on a terminal.
pub fn check_name(text: &str) -> Result<String, String> {
    let name = text.replacen(MAC, "000000000000", 1);
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    match is_plain && name.len() <= NAME_BYTES {
        true => Ok(text.into()),
        false => Err(format!(
            "a board's name has up to {NAME_BYTES} of a-z, A-Z, 0-9, `-`, `_` and `.`, and starts with a letter or a digit"
        )),
    }
}

/// Checks the form of a Zenoh address, and gives it back.
pub fn check_endpoint(text: &str) -> Result<String, String> {
    let place = text.strip_prefix("tcp/").or(text.strip_prefix("tls/"));
    let place = place.and_then(|place| place.split(['?', '#']).next()?.rsplit_once(':'));
    match place {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err(format!("`{text}` is not an address such as tcp/10.0.0.1:7447 or tls/router.example:7447")),
    }
}

/// The PEM files of a TLS link.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tls {
    /// The authority that callers' certificates must come from. A caller trusts it beside the web's public ones.
    pub ca: Option<PathBuf>,
    /// This end's certificate.
    pub cert: Option<PathBuf>,
    /// Its private key.
    pub key: Option<PathBuf>,
}

impl Tls {
    /// In the order of the fields.
    pub fn files(&self) -> [Option<&PathBuf>; 3] {
        [&self.ca, &self.cert, &self.key].map(Option::as_ref)
    }

    /// Refuses a file that cannot be read, or does not hold what its place is for. Zenoh would only fail to connect.
    pub fn check_contents(&self) -> Result<(), String> {
        let keys = ["PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY"];
        for (path, labels) in self.files().into_iter().zip([&["CERTIFICATE"][..], &["CERTIFICATE"], &keys]) {
            let Some(path) = path else { continue };
            let bytes = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
            let opening = |label: &str| format!("-----BEGIN {label}-----");
            let opens = |line: &str| labels.iter().any(|label| line.starts_with(&opening(label)));
            if !String::from_utf8_lossy(&bytes).lines().any(opens) {
                return Err(format!(
                    "{}: no line of it starts with {}; give it in PEM, with no password and no byte-order mark",
                    path.display(),
                    opening(labels[0])
                ));
            }
        }
        Ok(())
    }

    /// Refuses files that do not suit the addresses, so that no link is taken for encrypted when it is not.
    pub fn check(&self, connect: &[String], listen: &[String]) -> Result<(), &'static str> {
        let has_tls = |addresses: &[String]| addresses.iter().any(|address| address.starts_with("tls/"));
        if self.files().iter().any(Option::is_some) && !has_tls(connect) && !has_tls(listen) {
            Err("there are TLS files, and no address that uses them; start it with tls/ in place of tcp/")
        } else if self.cert.is_some() != self.key.is_some() {
            Err("a TLS certificate and its key go together; give both")
        } else if has_tls(listen) && self.cert.is_none() {
            Err("listening on a tls/ address needs a TLS certificate and its key")
        } else {
            Ok(())
        }
    }
}
