//! The processes behind `ros2`, `zenoh` and `can` devices.

use std::process::ExitCode;

/// Serves one device, for the run that is on standard input.
pub fn main() -> ExitCode {
    eprintln!("error: no network device is known");
    ExitCode::FAILURE
}
