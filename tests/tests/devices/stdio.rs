//! Standard input and output.

use tickwell_tests::npz::Array;
use tickwell_tests::{Outcome, Sandbox};

use crate::support::{SAFE, Wire, echoing, make_pipe, piped, rows, summing};

fn audio() -> Sandbox {
    let meaning = "quantity = 'audio'\nsample_rate_hz = 8000\n";
    echoing(&[("x", 64)], &format!("[input.x]\n{meaning}[output.x_seen]\n{meaning}"))
}

fn wav_header(rate_hz: u32) -> Vec<u8> {
    let rates = [rate_hz, 2 * rate_hz].map(u32::to_le_bytes).concat();
    [b"RIFF\x24\0\0\x80WAVEfmt \x10\0\0\0\x01\0\x01\0", &rates[..], b"\x02\0\x10\0data\0\0\0\x80"].concat()
}

#[test]
fn pcm_passes_through_whole_with_or_without_a_header() {
    let mut random = fastrand::Rng::with_seed(1);
    let pcm: Vec<u8> = (0..128 * 1000).map(|_| random.u8(..)).collect();
    for (flag, header) in [("--input -", vec![]), ("--sensor stdin --pace max", wav_header(8000))] {
        let output =
            piped(&audio(), &format!("run app.toml {flag} --output -"), &[header, pcm.clone()].concat());
        assert!(output.stdout == pcm, "{}", String::from_utf8_lossy(&output.stderr));
        Outcome::from(output).exits(0, &["1000 from tick 0", "0 allocations"]);
    }
    Outcome::from(piped(&audio(), "run app.toml --sensor stdin", &wav_header(44_100)))
        .refused(&["44100 Hz", "-r 8000"]);
    Outcome::from(piped(&audio(), "run app.toml --input - --time-unit ms", &pcm[..256]))
        .refused(&["--time-unit"]);
}

#[test]
fn a_header_on_standard_input_names_columns_and_units() {
    let sandbox = echoing(&[("accel", 3)], "[input.accel]\nquantity = 'acceleration'\n");
    let text = "\u{feff}az (g);ay (g);ax (g);time (ms)\r\n1;0;0,5;250\r\n";
    let outcome = Outcome::from(piped(&sandbox, "run app.toml --input - --output -", text.as_bytes())).ok();
    let row = &rows(&outcome.stdout)[0];
    assert!(row.iter().zip([0.25, 4.903325, 0.0, 9.80665]).all(|(a, b)| (a - b).abs() < 1e-5), "{row:?}");
}

#[test]
fn a_header_may_be_a_comment_or_follow_a_title() {
    let sandbox = echoing(&[("a", 1), ("b", 1)], "");
    let run =
        |text: &str| Outcome::from(piped(&sandbox, "run app.toml --input - --output -", text.as_bytes()));
    for header in ["# b,a\n# a note\n", "My walk\n,\n\nb,a\n", "Walk 3 of 2024\nb,a\n"] {
        assert_eq!(rows(&run(&format!("{header}2,1\n")).ok().stdout), [[0.0, 1.0, 2.0]], "{header}");
    }
    run("b,c\n2,1\n").refused(&["no columns feed `a`"]);
}

#[test]
fn coarse_timestamps_are_pointed_out() {
    let sandbox = echoing(&[("accel", 3)], "[input.accel]\nquantity = 'acceleration'\n");
    let run = |keys: &str, step: usize| {
        let text: String = (0..60).map(|at| format!("{},0,0,1\n", 5 + at * step)).collect();
        let line = format!("run app.toml --pace max --sensor stdin,time=ms{keys}");
        Outcome::from(piped(&sandbox, &line, text.as_bytes()))
    };
    run(",units=g", 0).exits(0, &["repeats a timestamp"]);
    assert!(!run(",units=g", 1).ok().stderr.contains("warning"));
}

#[test]
fn standard_output_gets_what_a_csv_file_would() {
    let sandbox = echoing(&[("x", 2)], "[output.x_seen]\ncolumns = ['=1+1', 'a,b']\n");
    let text = "t,x[0],x[1]\n0.5,1,2\n0.75,3,4\n";
    sandbox.write("in.csv", text);
    Outcome::from(piped(&sandbox, "run app.toml --input - --output out.csv", text.as_bytes())).ok();
    let expected = "t,'=1+1,\"a,b\"\n0.5,1.0,2.0\n0.75,3.0,4.0\n";
    assert_eq!(sandbox.read("out.csv"), expected.as_bytes());
    assert_eq!(sandbox.run("run app.toml --input in.csv --output -").ok().stdout, expected);
}

#[test]
fn input_that_holds_no_sample_is_a_failure() {
    Outcome::from(piped(&summing(""), "run app.toml --sensor stdin", b"1,2\n3,4\n"))
        .refused(&["2 fields instead of 1"]);
}

#[test]
fn a_replay_moves_no_actuator_unless_asked() {
    let sandbox = summing(
        "[sensor.dial]\nkind = 'serial'\npath = 'absent'\n[actuator.motor]\nkind = 'pipe'\npath = 'out'\ntimeout = '60s'\n",
    );
    make_pipe(&sandbox, "out");
    let mut out = Wire::pipe(&sandbox, "out", false);
    sandbox.save("x.npz", &[("x", Array::f32(&[2, 1, 1], &[1.0, 2.0]))]);
    sandbox.run("run app.toml --input x.npz").exits(0, &["--actuate"]);
    Outcome::from(piped(&sandbox, "run app.toml --input -", b"1\n")).exits(0, &["--actuate"]);
    assert!(out.values().is_empty());
    sandbox.run("run app.toml --input x.npz --actuate").ok();
    assert_eq!(out.values(), [SAFE, 1.0, 3.0, SAFE]);
}
