//! What `tickwell-net` is told, by a run or by a board's settings. It is here because those link no network library.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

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
    /// The authority that the other end's certificate must come from.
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
