//! `/dev/serial/by-id`, with the names that udev gives, so that a manifest finds the same adapter on a
//! workstation and on a board.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// udev cuts a maker's or a product's name to this.
const NAME_BYTES: usize = 63;

/// Keeps the links up to date for as long as adapters come and go.
pub(super) fn maintain() -> io::Result<()> {
    let mut changes = File::from(inotify::init(CreateFlags::CLOEXEC)?);
    inotify::add_watch(&changes, "/dev", WatchFlags::CREATE | WatchFlags::DELETE)?;
    loop {
        refresh(Path::new("/"))?;
        _ = changes.read(&mut [0; 4096])?;
    }
}

fn refresh(root: &Path) -> io::Result<()> {
    let folder = root.join("dev/serial/by-id");
    fs::create_dir_all(&folder)?;
    let ports = fs::read_dir(root.join("sys/class/tty"))?.flatten();
    let mut wanted: BTreeMap<_, _> = ports
        .filter(|port| root.join("dev").join(port.file_name()).exists())
        .filter_map(|port| {
            Some((folder.join(name(&port.path())?), Path::new("../..").join(port.file_name())))
        })
        .collect();
    for link in fs::read_dir(&folder)?.flatten().map(|entry| entry.path()) {
        if wanted.get(&link) == fs::read_link(&link).ok().as_ref() {
            wanted.remove(&link);
        } else {
            fs::remove_file(link)?;
        }
    }
    // One adapter with a name that is too long must not cost the others theirs.
    wanted.iter().for_each(|(link, port)| _ = symlink(port, link));
    Ok(())
}

/// `usb-MAKER_PRODUCT[_SERIAL]-ifNN[-portN]`, for a port in sysfs that is on USB.
fn name(port: &Path) -> Option<PathBuf> {
    let device = port.join("device").canonicalize().ok()?;
    let read =
        |folder: &Path, name| fs::read_to_string(folder.join(name)).ok().map(|text| text.trim().to_owned());
    let (interface, number) =
        device.ancestors().find_map(|folder| Some((folder, read(folder, "bInterfaceNumber")?)))?;
    let usb = |name| read(interface.parent()?, name);
    let [maker, product] = [usb("manufacturer").or(usb("idVendor"))?, usb("product").or(usb("idProduct"))?]
        .map(|text| plain(&text[..text.floor_char_boundary(NAME_BYTES)]));
    let is_sound = |serial: &String| {
        !serial.is_empty() && serial.bytes().all(|c| (0x20..0x80).contains(&c) && c != b',')
    };
    let serial =
        usb("serial").filter(is_sound).map(|serial| format!("_{}", plain(&serial))).unwrap_or_default();
    let port = read(&device, "port_number").map(|number| format!("-port{number}")).unwrap_or_default();
    Some(format!("usb-{maker}_{product}{serial}-if{number}{port}").into())
}

/// Each run of spaces, and each ASCII character that udev does not allow, becomes `_`.
fn plain(text: &str) -> String {
    let is_barred = |c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && !"#+-.:=@_".contains(c);
    text.split_ascii_whitespace().collect::<Vec<_>>().join("_").replace(is_barred, "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adapters_have_the_names_that_udev_gives_for_as_long_as_they_are_plugged_in() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let plug = |port: &str, device: &str, attributes: &[(&str, &str)]| {
            let usb = root.join("sys/devices").join(port);
            [usb.join(device), root.join("sys/class/tty").join(port), root.join("dev")]
                .iter()
                .for_each(|folder| fs::create_dir_all(folder).unwrap());
            symlink(usb.join(device), root.join("sys/class/tty").join(port).join("device")).unwrap();
            attributes
                .iter()
                .for_each(|(name, text)| fs::write(usb.join(name), format!("{text}\n")).unwrap());
            fs::write(root.join("dev").join(port), "").unwrap();
        };
        let links = || {
            refresh(root).unwrap();
            let links = fs::read_dir(root.join("dev/serial/by-id")).unwrap().flatten();
            let mut links: Vec<_> = links
                .map(|link| {
                    format!("{} {}", link.file_name().display(), link.path().read_link().unwrap().display())
                })
                .collect();
            links.sort();
            links
        };
        let bridge = [("if/bInterfaceNumber", "00"), ("if/port/port_number", "0")];
        plug("ttyS0", "uart", &[]);
        plug(
            "ttyUSB0",
            "if/port",
            &[
                &bridge[..],
                &[("manufacturer", "FTDI"), ("product", "FT232R USB UART"), ("serial", "A50285BI")],
            ]
            .concat(),
        );
        plug(
            "ttyUSB1",
            "if/port",
            &[&bridge[..], &[("idVendor", "1a86"), ("product", "USB2.0-Serial")]].concat(),
        );
        plug(
            "ttyACM0",
            "if",
            &[
                ("if/bInterfaceNumber", "02"),
                ("manufacturer", "Arduino (www.arduino.cc)"),
                ("idProduct", "0043"),
                ("serial", "7543"),
            ],
        );
        let expected = [
            "usb-1a86_USB2.0-Serial-if00-port0 ../../ttyUSB1",
            "usb-Arduino__www.arduino.cc__0043_7543-if02 ../../ttyACM0",
            "usb-FTDI_FT232R_USB_UART_A50285BI-if00-port0 ../../ttyUSB0",
        ];
        assert_eq!(links(), expected);
        fs::remove_file(root.join("dev/ttyUSB0")).unwrap();
        assert_eq!(links(), expected[..2]);
    }
}
