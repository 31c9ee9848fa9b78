//! What a board or a run needs to be on a network, and in a fleet.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use tickwell_bundle::App;
use tickwell_firmware::net::{
    Addressing, BoardKey, Membership, NET_PROGRAM, NET_SETTINGS_FILE, NetSettings, Tls, Wired,
    check_endpoint, check_name,
};
use tickwell_firmware::update::Package;

use crate::error::{Error, Result, at};
use crate::firmware::{self, Program};
use crate::keys::{board_key, key_path};
use crate::observer::Observer;
use crate::profile::{Arch, Profile};

/// The name of a board that is given none.
const BOARD_NAME: &str = "board-{mac}";
/// What the files of [`Tls`] are called on a board.
const TLS_FILES: [&str; 3] = ["tls-ca.pem", "tls-cert.pem", "tls-key.pem"];
/// What any CAN bus needs, and one that is only in memory.
const CAN_MODULES: [&str; 2] = ["can-raw", "vcan"];

/// The files of a `tls/` address.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct TlsFlags {
    /// For a tls/ address: an authority, in PEM. A router admits only its certificates; others trust it beside the public ones
    #[arg(long, value_name = "FILE", global = true, help_heading = "Fleet")]
    tls_ca: Option<PathBuf>,
    /// This end's certificate
    #[arg(long, value_name = "FILE", global = true, help_heading = "Fleet")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", global = true, help_heading = "Fleet")]
    tls_key: Option<PathBuf>,
}

impl TlsFlags {
    /// What they name.
    pub fn files(&self) -> Tls {
        Tls { ca: self.tls_ca.clone(), cert: self.tls_cert.clone(), key: self.tls_key.clone() }
    }
}

/// Which fleet to join, and as whom.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Joining {
    /// Join the fleet at this router, such as tcp/10.0.0.1:7447. Of several, the first that answers is used
    #[arg(long, value_name = "ADDRESS", value_parser = check_endpoint, help_heading = "Fleet")]
    fleet: Vec<String>,
    /// The name in the fleet, where {mac} stands for the Ethernet address [default: a run's host name, or board-{mac}]
    #[arg(long, value_parser = check_name, requires = "fleet", help_heading = "Fleet")]
    name: Option<String>,
    #[command(flatten)]
    tls: TlsFlags,
}

impl Joining {
    /// Whether there are TLS files, and no fleet to use them.
    pub fn has_idle_files(&self) -> bool {
        self.fleet.is_empty() && self.tls.files().files().iter().any(Option::is_some)
    }

    /// How to join, if that is asked for. `key` is the fleet's secret key, a board's key, or else the default key.
    pub fn membership(
        &self,
        key: Option<&Path>,
        default_name: impl FnOnce() -> String,
        observer: &dyn Observer,
    ) -> Result<Option<Membership>> {
        if self.fleet.is_empty() {
            return Ok(None);
        }
        let tls = self.tls.files();
        tls.check(&self.fleet, &[]).map_err(Error::new)?;
        tls.check_contents().map_err(Error::new)?;
        let name = || match &self.name {
            Some(name) => Ok(name.clone()),
            None => check_name(&default_name()).map_err(|why| Error::new(format!("{why}; give --name"))),
        };
        let path = key_path(key, true, observer)?;
        let key = board_key(&path, name)?;
        match self.name.as_ref().filter(|name| **name != key.name) {
            Some(name) => {
                Err(Error::at(&path, format!("it is the key of `{}`, and not of `{name}`", key.name)))
            }
            None => Ok(Some(Membership { connect: self.fleet.clone(), tls, key })),
        }
    }
}

/// The flags that an image and a service share.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Networking {
    #[command(flatten)]
    joining: Joining,
    /// A static tickwell-firmware-net, for a fleet or a network's devices [default: built and cached as the firmware is]
    #[arg(long, value_name = "FILE", help_heading = "Fleet")]
    net: Option<PathBuf>,
}

/// How an image gets its address.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct WiredFlags {
    /// The Ethernet ports' address: dhcp, one such as 10.0.0.7/24, or none [default: dhcp, if the fleet or a device needs it]
    #[arg(long, value_name = "ADDRESS", value_parser = addressing, help_heading = "Network")]
    network: Option<Addressing>,
    /// The only port to use [default: all for dhcp, and otherwise eth0]
    #[arg(long, value_name = "NAME", requires = "network", help_heading = "Network")]
    interface: Option<String>,
    /// The way to other networks [default: what DHCP says]
    #[arg(long, value_name = "ADDRESS", requires = "network", help_heading = "Network")]
    gateway: Option<Ipv4Addr>,
    /// A server of names [default: what DHCP says]
    #[arg(long, value_name = "ADDRESS", requires = "network", help_heading = "Network")]
    dns: Vec<Ipv4Addr>,
}

fn addressing(text: &str) -> std::result::Result<Addressing, &'static str> {
    let fixed = || {
        let (address, prefix) = text.split_once('/')?;
        let is_own = |it: &Ipv4Addr| {
            !(it.is_unspecified() || it.is_loopback() || it.is_multicast() || it.is_broadcast())
        };
        let prefix = prefix.parse().ok().filter(|prefix| (1..=32).contains(prefix))?;
        Some(Addressing::Fixed(address.parse().ok().filter(is_own)?, prefix))
    };
    match text {
        "dhcp" => Ok(Addressing::Dhcp),
        "none" => Ok(Addressing::None),
        _ => fixed().ok_or("expected dhcp, none, or an IPv4 address with its prefix, such as 10.0.0.7/24"),
    }
}

fn has_device(app: &App, kinds: &[&str]) -> bool {
    let sensors = app.devices.sensors.iter().map(|sensor| &sensor.device);
    sensors
        .chain(app.devices.actuators.iter().map(|actuator| &actuator.device))
        .any(|it| kinds.contains(&&*it.kind))
}

impl WiredFlags {
    /// What an image with this app does with its ports, if anything.
    pub(crate) fn settings(&self, app: &App, networking: &Networking) -> Option<Wired> {
        let is_needed = !networking.joining.fleet.is_empty() || has_device(app, &["ros2", "zenoh"]);
        let address = self.network.or(is_needed.then_some(Addressing::Dhcp))?;
        Some(Wired {
            address,
            interface: self.interface.clone(),
            gateway: self.gateway,
            dns: self.dns.clone(),
        })
    }
}

/// The profile's modules, with the drivers that its ports and the app's buses need.
pub(crate) fn modules(profile: &Profile, app: &App, wired: Option<&Wired>) -> Vec<String> {
    let mut modules = profile.modules.clone();
    if wired.is_some_and(|wired| wired.address != Addressing::None) {
        modules.extend_from_slice(&profile.network_modules);
    }
    if has_device(app, &["can"]) {
        modules.extend(CAN_MODULES.map(String::from).into_iter().chain(profile.can_modules.iter().cloned()));
    }
    modules
}

/// A file that lies beside the firmware.
pub(crate) struct Extra {
    pub(crate) name: &'static str,
    pub(crate) mode: u32,
    pub(crate) bytes: Vec<u8>,
}

impl Networking {
    /// The files that are read.
    pub(crate) fn inputs(&self) -> Vec<PathBuf> {
        self.joining.tls.files().files().into_iter().flatten().chain(&self.net).cloned().collect()
    }

    /// The network's program, its settings and its TLS files, as far as the board needs them.
    pub(crate) fn extras(
        &self,
        (package, key): (&Package, Option<&Path>),
        wired: Option<Wired>,
        (arch, has_own_firmware): (Arch, bool),
        observer: &dyn Observer,
    ) -> Result<Vec<Extra>> {
        let private = |name, bytes| Extra { name, mode: 0o600, bytes };
        let mut fleet = self.joining.membership(key, || BOARD_NAME.into(), observer)?;
        if let Some(BoardKey { fleet, .. }) =
            fleet.as_ref().map(|it| &it.key).filter(|it| it.fleet != package.signer())
        {
            let (fleet, signer) = (fleet.short(), package.signer().short());
            return Err(Error::new(format!(
                "the app is signed with the key {signer}, and the fleet's would be {fleet}; give --key the app's \
                 secret key, or what `tickwell fleet enrol` made with that"
            )));
        }
        let (tls, mut extras) = (self.joining.tls.files(), Vec::new());
        if self.joining.has_idle_files() {
            // They are for the app's devices.
            tls.check_contents().map_err(Error::new)?;
        }
        for (name, path) in TLS_FILES.into_iter().zip(tls.files()) {
            extras.extend(
                path.map(|path| fs::read(path).map_err(at(path))).transpose()?.map(|it| private(name, it)),
            );
        }
        let [ca, cert, key] = std::array::from_fn(|at| tls.files()[at].map(|_| TLS_FILES[at].into()));
        if let Some(fleet) = &mut fleet {
            fleet.tls = Tls { ca, cert, key };
        }
        let has_settings = wired.is_some() || fleet.is_some();
        if has_settings {
            let settings = serde_json::to_vec_pretty(&NetSettings { wired, fleet }).map_err(Error::new)?;
            extras.push(private(NET_SETTINGS_FILE, settings));
        }
        if has_settings || self.net.is_some() || tickwell_board::needs_network(package.bundle()?.app()) {
            if has_own_firmware && self.net.is_none() {
                return Err(Error::new(
                    "nothing would speak to the network; with --firmware, give --net FILE too",
                ));
            }
            let bytes = firmware::find(Program::NET, arch, self.net.as_deref(), observer)?;
            extras.push(Extra { name: NET_PROGRAM, mode: 0o755, bytes });
        }
        Ok(extras)
    }
}
