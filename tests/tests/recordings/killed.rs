//! What a live run leaves of its output, however it ends.

use std::io::Write;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::*;

fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(60), "{what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A run that has been sent `bytes`, and waits for more.
fn waiting(sandbox: &Sandbox, arguments: &str, bytes: &[u8]) -> Child {
    let mut command = sandbox.command(&format!("run {arguments} --input -"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    child
}

#[test]
fn a_killed_run_keeps_every_row() {
    let sandbox = apps();
    // Enough to outgrow the room that an archive starts with.
    let sound: Vec<u8> = (0..256 * 1100_u32).flat_map(|at| (at as u16 % 999).to_le_bytes()).collect();
    let wanted: Vec<f32> = (0..256 * 1100_u32).map(|at| f32::from(at as u16 % 999) / 32768.0).collect();
    for format in ["csv", "npz", "npy", "mcap", "wav"] {
        let name = format!("kept.{format}");
        let mut child = waiting(&sandbox, &format!("audio.bundle --output {name}"), &sound);
        let is_whole = || {
            if format == "npz" {
                return fs::read(sandbox.path(&name))
                    .is_ok_and(|bytes| bytes.windows(5).take(200).any(|it| it == b"(1100"));
            }
            let outcome = sandbox.run(&format!(
                "run audio.bundle --input {name} --json{}",
                if format == "csv" {
                    " --columns x=2-257"
                } else if format == "mcap" {
                    " --columns x=data"
                } else {
                    ""
                }
            ));
            outcome.status == Some(0) && outcome.json()["ticks"] == 1100
        };
        eventually(format, is_whole);
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(is_whole(), "{format}");
    }
    assert!(sandbox.load("kept.npz", "y").values() == wanted);
    assert!(
        fs::read_dir(sandbox.path("")).unwrap().all(|it| !it
            .unwrap()
            .file_name()
            .to_string_lossy()
            .starts_with('.'))
    );
}

#[test]
fn a_run_with_no_good_tick_fails_and_spares_an_earlier_output() {
    let sandbox = apps();
    sandbox.write("x.csv", loggers::logged("t,ax,ay,az,gx,gy,gz\n", "{t},{a},nan,0,0"));
    for pace in ["live", "max"] {
        sandbox.write("y.csv", "earlier");
        sandbox
            .run(&format!("run imu.bundle --input x.csv --output y.csv --pace {pace}"))
            .refused(&["ticks were rejected"]);
        assert_eq!(sandbox.read("y.csv"), b"earlier");
    }
}

#[test]
fn a_blocked_standard_output_is_interrupted() {
    let sandbox = apps();
    sandbox.write("x.wav", audio::wav(1, 16, 1, 16000, &vec![1; 1 << 20]));
    let mut command = sandbox.command("run audio.bundle --input x.wav --output -");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let pipe = child.stdout.take().unwrap();
    let nearly_full = rustix::pipe::fcntl_getpipe_size(&pipe).unwrap() as u64 - 4096;
    eventually("the pipe fills", || rustix::io::ioctl_fionread(&pipe).unwrap() >= nearly_full);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    eventually("the run ends", || child.try_wait().unwrap().is_some());
    assert!(child.wait().unwrap().success());
}
