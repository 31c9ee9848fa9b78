//! The live view, on a terminal of the test's own.

use std::ffi::CStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use tickwell_tests::Sandbox;

use crate::support::{Running, forge};

/// Starts the view, and gives the user's end of its terminal once it has drawn.
fn watched(sandbox: &Sandbox) -> (Running, File) {
    let open =
        |path: &str| File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path).unwrap();
    let (mut user, mut name) = (open("/dev/ptmx"), [0u8; 64]);
    let size = libc::winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the descriptor is open, and each pointer is valid for its call.
    unsafe {
        assert_eq!(libc::unlockpt(user.as_raw_fd()), 0);
        assert_eq!(libc::ptsname_r(user.as_raw_fd(), name.as_mut_ptr().cast(), name.len()), 0);
        assert_eq!(libc::ioctl(user.as_raw_fd(), libc::TIOCSWINSZ, &raw const size), 0);
    }
    let end = || open(CStr::from_bytes_until_nul(&name).unwrap().to_str().unwrap());
    let run = Running::spawn(sandbox.command("trace top t").stdin(end()).stdout(end()).stderr(end()));
    read_to(&mut user, "quits");
    (run, user)
}

fn read_to(terminal: &mut File, text: &str) {
    let (mut shown, mut byte) = (Vec::new(), [0]);
    while !shown.ends_with(text.as_bytes()) {
        terminal.read_exact(&mut byte).unwrap();
        shown.extend(byte);
    }
}

#[test]
fn it_ends_on_a_key_and_when_its_terminal_has_gone() {
    const SHOW_CURSOR: &str = "\x1b[?25h";
    let sandbox = Sandbox::new();
    forge(&sandbox, "t", 10, |_| ());
    let (run, mut terminal) = watched(&sandbox);
    terminal.write_all(b"q").unwrap();
    read_to(&mut terminal, SHOW_CURSOR);
    assert_eq!(run.status(), Some(0));

    let (run, terminal) = watched(&sandbox);
    drop(terminal);
    assert_eq!(run.status(), Some(1));
}
