//! UDP and named pipes.

use std::fs;

use tickwell_tests::Sandbox;
use tickwell_tests::onnx::{DataType, Graph};

use crate::support::{Live, SAFE, Wire, eventually, make_pipe, socket, summing};

#[test]
fn udp_stays_on_loopback_and_carries_a_sample_a_line() {
    let (sandbox, (ours, our_port), (_, port)) = (summing(""), socket(), socket());
    let flags = format!("--sensor udp:{port} --actuator udp:{our_port},timeout=60s --ticks 3");
    let run = Live::start(&sandbox, &flags);
    let sockets = fs::read_to_string(format!("/proc/{}/net/udp", run.pid())).unwrap();
    assert!(sockets.contains(&format!("0100007F:{port:04X} ")), "{sockets}");

    for datagram in ["1", "", "junk", "2\n4\n"] {
        ours.send_to(datagram.as_bytes(), ("127.0.0.1", port)).unwrap();
    }
    run.wait().ok();
    let mut buffer = [0; 64];
    for expected in ["-1.0\n", "1.0\n", "3.0\n", "7.0\n", "-1.0\n"] {
        let len = ours.recv(&mut buffer).unwrap();
        assert_eq!(&buffer[..len], expected.as_bytes());
    }
}

#[test]
fn text_carries_every_digit_of_an_integer_up_to_the_end_of_its_range() {
    let (sandbox, (ours, our_port), (_, port)) = (Sandbox::new(), socket(), socket());
    let graph = Graph::default().typed_input("n", DataType::Int64, &[1]).node("Neg", &["n"], &["y"]);
    sandbox.write("m.onnx", graph.typed_output("y", DataType::Int64, &[1]).bytes());
    let ports = "[input.n]\nrange = [0, 1798600000123456789]\n[output.y]\nsafe = 0";
    sandbox.write("app.toml", format!("name = 'a'\n[model.m]\nfile = 'm.onnx'\n{ports}"));
    let run = Live::start(
        &sandbox,
        &format!("--sensor udp:{port} --actuator udp:{our_port},timeout=60s --ticks 2"),
    );
    for datagram in ["16777217", "1.6777217e7", "1798600000123456789"] {
        ours.send_to(datagram.as_bytes(), ("127.0.0.1", port)).unwrap();
    }
    run.wait().exits(0, &["not exact as an integer"]);
    let mut buffer = [0; 64];
    for expected in ["0.0\n", "-16777217\n", "-1798600000123456789\n", "0.0\n"] {
        let len = ours.recv(&mut buffer).unwrap();
        assert_eq!(&buffer[..len], expected.as_bytes());
    }
}

#[test]
fn a_pipe_outlasts_its_writers_and_its_own_removal() {
    let sandbox = summing("");
    make_pipe(&sandbox, "in");
    let mut run = Live::start(&sandbox, "--sensor pipe:in --output -");
    Wire::pipe(&sandbox, "in", true).send("1\n9");
    run.says("was lost", 1);
    Wire::pipe(&sandbox, "in", true).send("2\n");
    run.gives(|row| row[1] == 3.0);

    fs::remove_file(sandbox.path("in")).unwrap();
    make_pipe(&sandbox, "in");
    Wire::pipe(&sandbox, "in", true).send("4\n");
    run.gives(|row| row[1] == 7.0);
    run.stop().exits(0, &["3 samples"]);
}

#[test]
fn an_output_pipe_may_get_its_reader_late() {
    let sandbox = summing("");
    ["in", "out"].iter().for_each(|name| make_pipe(&sandbox, name));
    let run = Live::start(&sandbox, "--sensor pipe:in --actuator pipe:out,timeout=60s");
    let mut out = Wire::pipe(&sandbox, "out", false);
    out.reaches(&[SAFE]);
    Wire::pipe(&sandbox, "in", true).send("2\n");
    out.reaches(&[2.0]);
    run.stop().exits(0, &["waits for a reader"]);
    assert_eq!(out.values(), [SAFE, 2.0, SAFE]);
}

#[test]
fn device_threads_stay_off_the_tick_core() {
    let (sandbox, (_ours, port)) = (summing(""), socket());
    make_pipe(&sandbox, "in");
    let run = Live::start(&sandbox, &format!("--sensor pipe:in --actuator udp:{port}"));
    let cpus = |name: &str| {
        let threads = fs::read_dir(format!("/proc/{}/task", run.pid())).unwrap();
        let mut statuses =
            threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok());
        let status = statuses.find(|status| status.starts_with(&format!("Name:\t{name}\n")))?;
        let mask = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed:\t"))?;
        Some(mask.chars().filter_map(|digit| digit.to_digit(16)).collect::<Vec<_>>())
    };
    let has_one_cpu = rustix::thread::sched_getaffinity(None).unwrap().count() == 1;
    for name in ["sensor", "actuator"] {
        eventually(|| {
            let are_apart = cpus(name)?.iter().zip(cpus("tick")?).all(|(own, tick)| own & tick == 0);
            (are_apart != has_one_cpu).then_some(())
        });
    }
    run.stop();
}
