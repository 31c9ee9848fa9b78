//! Recordings on standard input.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use super::*;

fn start(sandbox: &Sandbox, flags: &str) -> Child {
    let mut command = sandbox.command(&format!("run imu.bundle --input - --output - {flags}"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[test]
fn a_pipe_gives_what_the_file_does() {
    let sandbox = apps();
    let names =
        "clean euroc units spreadsheet title cut-off nan unstated-g collapsed-time no-gyro".split(' ');
    for (name, flags) in names.map(|name| (name, "")).chain([("unstated-g", "--unit accel=g")]) {
        let bytes = file(&format!("imu-{name}.csv"));
        sandbox.write("x.csv", &bytes);
        let wanted = sandbox.run(&format!("run imu.bundle --input x.csv --output - {flags}"));
        let mut child = start(&sandbox, flags);
        child.stdin.take().unwrap().write_all(&bytes).unwrap();
        let found = Outcome::from(child.wait_with_output().unwrap());
        assert_eq!((found.status, &found.stdout), (wanted.status, &wanted.stdout), "{name}");
        for line in wanted.stderr.lines().filter(|line| line.contains("x.csv")) {
            assert!(found.stderr.contains(&line.replace("x.csv", "/dev/stdin")), "{line}\n{}", found.stderr);
        }
    }
}

/// Sends the first `split` bytes, and the others only once a row has come out.
fn in_two_parts(sandbox: &Sandbox, bytes: &[u8], split: usize) -> Outcome {
    let mut child = start(sandbox, "");
    let (mut stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    stdin.write_all(&bytes[..split]).unwrap();
    let mut lines = BufReader::new(stdout).lines().map(|line| line.unwrap() + "\n");
    let early: String = lines.by_ref().take(2).collect();
    stdin.write_all(&bytes[split..]).unwrap();
    drop(stdin);
    let stdout = early + &lines.collect::<String>();
    let mut outcome = Outcome::from(child.wait_with_output().unwrap());
    outcome.stdout = stdout;
    outcome
}

#[test]
fn rows_are_taken_as_they_come() {
    let sandbox = apps();
    sandbox.write("x.csv", clean());
    let wanted = sandbox.run("run imu.bundle --input x.csv --output -").ok().stdout;
    let wide: Vec<u8> = clean().encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(in_two_parts(&sandbox, &wide, 3001).ok().stdout, wanted);
    assert_eq!(in_two_parts(&sandbox, &file("imu-cut-off.csv"), 1500).exits(0, &["line 82"]).stdout, wanted);
    let stopped = in_two_parts(&sandbox, (clean() + "0,0,0,9,0,0,0\n").as_bytes(), 1500);
    assert_eq!(stopped.exits(1, &["backwards at line 82"]).stdout, wanted);
}

#[test]
fn a_redirected_file_is_not_replaced_by_the_output() {
    let sandbox = apps();
    sandbox.write("x.csv", clean());
    let mut command = sandbox.command("run imu.bundle --input - --output x.csv");
    let output = command.stdin(fs::File::open(sandbox.path("x.csv")).unwrap()).output().unwrap();
    Outcome::from(output).refused(&["also uses"]);
}
