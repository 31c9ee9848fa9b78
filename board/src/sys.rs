//! The calls to the C library that the standard one lacks.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::mem::zeroed;
use std::os::fd::AsRawFd;

const SPEEDS: [(u32, libc::speed_t); 22] = {
    use libc::*;
    [
        (300, B300), (600, B600), (1200, B1200), (2400, B2400), (4800, B4800), (9600, B9600), (19_200, B19200),
        (38_400, B38400), (57_600, B57600), (115_200, B115200), (230_400, B230400), (460_800, B460800),
        (500_000, B500000), (576_000, B576000), (921_600, B921600), (1_000_000, B1000000), (1_152_000, B1152000),
        (1_500_000, B1500000), (2_000_000, B2000000), (2_500_000, B2500000), (3_000_000, B3000000), (4_000_000, B4000000),
    ]
};

fn checked(result: c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Sets a terminal to 8 data bits, no parity, 1 stop bit, no flow control, and no editing or echo.
pub(crate) fn make_raw(port: &File, baud: u32) -> io::Result<()> {
    let &(_, speed) = SPEEDS.iter().find(|(rate, _)| *rate == baud).ok_or_else(|| {
        io::Error::other(format!("`baud` must be one of {:?}", SPEEDS.map(|(rate, _)| rate)))
    })?;
    // SAFETY: a `termios` is plain integers, and each call gets a valid pointer to one and an open file.
    unsafe {
        let mut settings: libc::termios = zeroed();
        checked(libc::tcgetattr(port.as_raw_fd(), &mut settings))?;
        libc::cfmakeraw(&mut settings);
        settings.c_cflag = settings.c_cflag & !(libc::CSTOPB | libc::CRTSCTS) | libc::CLOCAL | libc::CREAD;
        settings.c_iflag &= !libc::IXOFF;
        checked(libc::cfsetspeed(&mut settings, speed))?;
        checked(libc::tcsetattr(port.as_raw_fd(), libc::TCSANOW, &settings))
    }
}

/// Waits until a terminal has sent all that was written to it.
pub(crate) fn drain(port: &File) -> io::Result<()> {
    loop {
        // SAFETY: the file is open.
        match checked(unsafe { libc::tcdrain(port.as_raw_fd()) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
