//! Tables of text, however they were saved.

use tickwell_tests::npz::Array;
use tickwell_tests::onnx::{DataType, Graph, accumulator};

use super::*;

const HEADER: &str = "t,ax,ay,az,gx,gy,gz\n";

#[test]
fn the_sample_files_give_their_results() {
    let sandbox = apps();
    for name in ["clean", "euroc", "units", "spreadsheet", "title"] {
        let outcome = as_clean(&sandbox, file(&format!("imu-{name}.csv")), "");
        assert!(!outcome.stderr.contains("warning: x.csv"), "{}", outcome.stderr);
    }
    as_clean(&sandbox, file("imu-units.csv"), "")
        .exits(0, &["`Accelerometer Z (g)` in g", "in deg/s", "200 Hz"]);
    as_clean(&sandbox, file("imu-cut-off.csv"), "").exits(0, &["warning: x.csv: line 82"]);
    let summary = feed(&sandbox, file("imu-nan.csv"), "").ok().json();
    assert_eq!((summary["ticks"].as_u64(), summary["rejected_ticks"].as_u64()), (Some(80), Some(1)));
    assert!(sandbox.load("y.npz", "y").values().iter().all(|value| value.is_finite()));
    feed(&sandbox, file("imu-unstated-g.csv"), "").refused(&["1.00 m/s^2", "--unit accel=g"]);
    as_clean(&sandbox, file("imu-unstated-g.csv"), "--unit accel=g");
    feed(&sandbox, file("imu-collapsed-time.csv"), "").refused(&["`t`", "all equal", "--rate"]);
    as_clean(&sandbox, file("imu-collapsed-time.csv"), "--rate 200");
    feed(&sandbox, file("imu-no-gyro.csv"), "").refused(&["`gyro`", "found `t`, `ax`, `ay`, `az`"]);
}

#[test]
fn separators_line_ends_and_case_change_nothing() {
    let (sandbox, clean) = (apps(), clean());
    for separator in ["\t", ";", "|", " ", "    ", ", ", " ; ", ",\t"] {
        as_clean(&sandbox, clean.replace(',', separator), "");
    }
    for separator in ["\t", " ", "|"] {
        as_clean(&sandbox, clean.replace(',', separator).replace('.', ","), "");
    }
    for end in ["\r\n", "\r", "\r\r\n", "\n\n", ",\n", " \n", ",,\r\n"] {
        as_clean(&sandbox, clean.replace('\n', end), "");
    }
    for text in
        [clean.trim_end().into(), clean.to_uppercase(), clean.clone() + "\0\0\0\0", clean.clone() + "\x1a"]
    {
        as_clean(&sandbox, text, "");
    }
}

#[test]
fn encodings_change_nothing() {
    let sandbox = apps();
    let text =
        String::from_utf8(file("imu-units.csv")).unwrap().replace("deg/s", "°/s").replace('\n', "\r\n");
    as_clean(&sandbox, text.chars().map(|c| c as u8).collect::<Vec<_>>(), "");
    for text in [format!("\u{feff}{text}"), text] {
        as_clean(&sandbox, &text, "");
        as_clean(&sandbox, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), "");
        as_clean(&sandbox, text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>(), "");
        as_clean(&sandbox, text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect::<Vec<_>>(), "");
    }
}

#[test]
fn numbers_may_be_spelled_in_many_ways() {
    let sandbox = apps();
    let spellings: [fn(&str) -> String; 9] = [
        |cell| format!("\"{cell}\""),
        |cell| format!("\"{}\"", cell.replace('.', ",")),
        |cell| format!("{:.18e}", cell.parse::<f64>().unwrap()),
        |cell| format!("{:+E}", cell.parse::<f64>().unwrap()).replace('E', "D"),
        |cell| cell.replace('-', "−"),
        |cell| cell.strip_prefix("0.").map_or(cell.into(), |rest| format!(".{rest}")),
        |cell| cell.strip_prefix('-').map_or(cell.into(), |rest| format!("({rest})")),
        |cell| format!("=\"{cell}\""),
        |cell| format!("\u{a0}'{cell}'"),
    ];
    for spell in spellings {
        as_clean(
            &sandbox,
            rewritten(HEADER, |_, cells| cells.iter().map(|cell| spell(cell)).collect::<Vec<_>>().join(",")),
            "",
        );
    }
    let grouped =
        |row: usize, mark: &str| format!("{}{mark}{:03}", 1 + (800 + 5 * row) / 1000, (800 + 5 * row) % 1000);
    let header = "t_ms;ax;ay;az;gx;gy;gz\n";
    for (mark, point) in [(",", "."), (".", ","), (" ", ","), ("'", ".")] {
        let row = |row, cells: &[&str]| {
            format!("{};{}", grouped(row, mark), cells[1..].join(";").replace('.', point))
        };
        as_clean(&sandbox, rewritten(header, row), "");
    }
    let mixed = |_, cells: &[&str]| format!("{};{}", cells[0], cells[1..].join(";").replace('.', ","));
    as_clean(&sandbox, rewritten(&HEADER.replace(',', ";"), mixed), "");
}

#[test]
fn what_surrounds_the_rows_is_passed_over() {
    let (sandbox, clean) = (apps(), clean());
    let rows = clean.strip_prefix(HEADER).unwrap();
    for header in [
        "sep=,\nt,ax,ay,az,gx,gy,gz\n",
        "Run 4,,,,,,\nRate,200,,,,,\n200,,,,,,\n2024-01-01 10:00:00\nt,ax,ay,az,gx,gy,gz\n",
        "// made by a logger, version 2\n# t ax ay az gx gy gz\n",
        "t,ax,ay,az,gx,gy,gz\n# logged, at, two, hundred, hertz, by, us\n-,-,-,-,-,-,--- \n",
        "\"Bench run\nt,ax,ay,az,gx,gy,gz\n",
        "\"t\",\"ax\n(m/s^2)\",\"ay\",\"az\",\"gx\",\"gy\",\"gz\"\n",
        "0,1,2,3,4,5,6\n",
        "",
    ] {
        as_clean(&sandbox, format!("{header}{rows}"), "");
    }
    let units = String::from_utf8(file("imu-units.csv")).unwrap();
    as_clean(&sandbox, units.replace(',', " "), "");
    let rows = units.split_once('\n').unwrap().1;
    as_clean(&sandbox, format!("t,gx,gy,gz,ax,ay,az\ns,deg/s,deg/s,deg/s,[g],[g],[g]\n{rows}"), "");
    as_clean(&sandbox, clean.replace("0.200,", &format!("# paused\n{HEADER}0.200,")), "");
    as_clean(&sandbox, clean.clone() + "End of log\nSamples,80\n", "").exits(0, &["line 82", "2 lines"]);
    let noted = |row, cells: &[&str]| {
        format!("{row},{},{}", cells.join(","), ["\"a,\n\"\"b\"\"\"", "5\" disk", ""][row % 3])
    };
    as_clean(&sandbox, rewritten(",t,ax,ay,az,gx,gy,gz,note\n", noted), "");
}

#[test]
fn a_bad_row_is_refused_by_its_line_and_a_missing_value_is_rejected() {
    let (sandbox, clean) = (apps(), clean());
    for (row, words) in [
        ("0.1975,1,2,3,4,5\n", "only 6 of 7"),
        ("0.1975,1,2,3,4,5,6,7\n", "8 cells"),
        ("0.1975,1,2,x,4,5,6\n", "`x` under `az`"),
        ("rebooting\n", "only 1 of 7"),
    ] {
        feed(&sandbox, clean.replace("0.200,", &format!("{row}0.200,")), "--store s")
            .refused(&["line 42", words]);
        assert!(!sandbox.path("s").exists() && !sandbox.path("y.npz").exists());
    }
    feed(&sandbox, clean.replace('.', ","), "").refused(&["line 2", "cells instead of 7"]);
    feed(&sandbox, clean.clone() + "0.4,1,2,x,4,5,6\n", "").refused(&["line 82"]);
    for cut in ["0.4,1,2,3,4,5,", "0.4,1,2,3,4,5,-1e", "0.4,1,2,3,4,5,-", "0.4,1\n", "0"] {
        as_clean(&sandbox, clean.clone() + cut, "").exits(0, &["line 82"]);
    }
    for row in ["0.1975,1,,3,4,5,6\n", "0.1975,1,#N/A,3,4,5,6\n", ",1,2,3,4,5,6\n", "#N/A,1,2,3,4,5,6\n"] {
        let summary = feed(&sandbox, clean.replace("0.200,", &format!("{row}0.200,")), "").ok().json();
        assert_eq!(
            (summary["ticks"].as_u64(), summary["rejected_ticks"].as_u64()),
            (Some(81), Some(1)),
            "{row}"
        );
    }
    feed(&sandbox, HEADER, "").refused(&["no rows of numbers"]);
    feed(&sandbox, "", "").refused(&["empty"]);
    feed(&sandbox, b"\0\0\0\x20ftypM4A ", "").refused(&["MP4", "convert"]);
}

#[test]
fn flags_settle_what_the_header_leaves_open() {
    let sandbox = apps();
    let twice = rewritten("t,imu1_ax,imu1_ay,imu1_az,imu2_ax,imu2_ay,imu2_az,gx,gy,gz\n", |_, cells| {
        format!("{},1,2,3,{}", cells[0], cells[1..].join(","))
    });
    feed(&sandbox, &twice, "").refused(&["ambiguous", "--columns accel=5,6,7"]);
    as_clean(&sandbox, &twice, "--columns accel=5-7");
    as_clean(&sandbox, &twice, "--columns accel=imu2_ax,IMU2_AY,7");
    feed(&sandbox, clean(), "--unit accel=deg/s").refused(&["no unit for input `accel`"]);
    feed(&sandbox, clean(), "--channel 1").refused(&["--channel does not apply"]);
    let degrees = String::from_utf8(file("imu-units.csv")).unwrap().replace(" (deg/s)", "");
    feed(&sandbox, &degrees, "").refused(&["--unit gyro=deg/s"]);
    as_clean(&sandbox, &degrees, "--unit gyro=deg/s");
}

#[test]
fn joints_are_never_taken_by_place_when_one_is_misspelt() {
    let sandbox = tickwell_tests::Sandbox::new();
    sandbox.write("app.toml", "input.pos.columns = ['hip', 'knee']\nstage.y = 'pos'\n[output.y]");
    sandbox.write("x.csv", "pos.knee,pos.hip\n2,1\n");
    sandbox.run("run app.toml --input x.csv --output y.csv").ok();
    assert_eq!(sandbox.read("y.csv"), b"tick,hip,knee\n0,1.0,2.0\n");
    sandbox.write("x.csv", "pos.kne,pos.hip\n2,1\n");
    for flags in ["", " --columns pos=pos"] {
        sandbox.run(&format!("run app.toml --input x.csv --output z.csv{flags}")).refused(&["`knee`"]);
    }
}

#[test]
fn a_bare_model_takes_columns_by_name_or_in_order() {
    let sandbox = tickwell_tests::Sandbox::new();
    sandbox.write("sum.onnx", accumulator(2).bytes());
    for text in ["x[1],x[0]\n10,1\n20,2\n", "1,10\n2,20\n", "t,left,right\n0,1,10\n1,2,20\n"] {
        sandbox.write("x.csv", text);
        sandbox.run("run sum.onnx --input x.csv --output y.npz").ok();
        assert_eq!(sandbox.load("y.npz", "y").values(), [1., 10., 3., 30.], "{text}");
    }
    let whole =
        Graph::default().typed_input("n", DataType::Int64, &[1]).typed_output("m", DataType::Int64, &[1]);
    sandbox.write("whole.onnx", whole.node("Identity", &["n"], &["m"]).bytes());
    sandbox.write("x.csv", "n\n3\n-4\n");
    sandbox.run("run whole.onnx --input x.csv --output y.csv").ok();
    assert_eq!(sandbox.read("y.csv"), b"tick,m\n0,3\n1,-4\n");
    sandbox.write("x.csv", "n\n3\n4.5\n");
    sandbox.run("run whole.onnx --input x.csv").refused(&["line 3", "not a whole number"]);
    let large = "n\n1700000000123456789\n-9223372036854775808\n";
    sandbox.write("x.csv", large);
    sandbox.run("run whole.onnx --input x.csv --output y.npz").ok();
    assert_eq!(sandbox.load("y.npz", "m"), Array::i64(&[2, 1], &[1_700_000_000_123_456_789, i64::MIN]));
    let bytes =
        Graph::default().typed_input("n", DataType::Uint8, &[1]).typed_output("m", DataType::Uint8, &[1]);
    sandbox.write("bytes.onnx", bytes.node("Identity", &["n"], &["m"]).bytes());
    sandbox.write("x.csv", "n\n3\n255\n");
    sandbox.run("run bytes.onnx --input x.csv --output y.npz").ok();
    assert_eq!(sandbox.load("y.npz", "m"), Array::raw("|u1", &[2, 1], [3, 255]));
}

#[test]
fn every_command_takes_a_table() {
    let sandbox = tickwell_tests::Sandbox::new();
    sandbox.write("x.csv", file("imu-unstated-g.csv"));
    let given =
        |command: &str| sandbox.run(&format!("{command} --input x.csv --unit accel=g")).exits(0, &["in g"]);
    assert_eq!(given("demo --json --output y.csv").json()["ticks"], 80);
    assert!(sandbox.read("y.csv").starts_with(b"t,qw,qx,qy,qz\n0.0,"));
    given("bench demo --seconds 0.01");
    assert!(given("compile demo --precision f16 -o demo.bundle").stdout.contains("over 80 ticks"));
    assert_eq!(given("inspect demo --precision f16 --json").json()["accuracy"]["ticks"], 80);
}

#[test]
fn latin_1_headings_keep_their_units_and_can_be_chosen() {
    let sandbox = apps();
    let latin = |header: &str| -> Vec<u8> {
        loggers::logged(header, "{ms}000,{a},{w}").chars().map(|c| c as u8).collect()
    };
    as_clean(&sandbox, latin("µs,ax (m/sec²),ay (m·s-²),az,gx (rad·s-¹),gy,gz\n"), "");
    as_clean(
        &sandbox,
        latin("µs,Accél X,Accél Y,Accél Z,gx,gy,gz\n"),
        "--columns accel=AccélX,AccélY,AccélZ",
    );
    feed(&sandbox, latin("µs,ax (µg),ay (µg),az (µg),gx,gy,gz\n"), "").refused(&["µg", "--unit"]);
}
