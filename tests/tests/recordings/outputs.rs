//! Outputs as text and as MCAP.

use super::*;

#[test]
fn text_has_a_header_and_the_exact_time_first() {
    let sandbox = apps();
    let start = "t,y[0],y[1],y[2],y[3],y[4],y[5],y[6]\n1700000000.123456789,0.0,0.7,9.7,0.0,0.5,0.0,0.005\n";
    for (name, separator) in [("y.csv", ","), ("Y.TSV", "\t")] {
        sandbox.write("x.csv", file("imu-euroc.csv"));
        sandbox.run(&format!("run imu.bundle --input x.csv --output {name}")).ok();
        assert!(sandbox.read(name).starts_with(start.replace(',', separator).as_bytes()));
        as_clean(&sandbox, sandbox.read(name), "--columns accel=2-4 --columns gyro=5-7");
    }
}

#[test]
fn names_stay_text() {
    let sandbox = apps();
    sandbox.write("x.csv", clean());
    sandbox.write(
        "named.toml",
        format!("{IMU}[output.y]\ncolumns = ['=1+1', 'a,b', 'say \"so\"', '@c', 'd', 'e', 'f']"),
    );
    sandbox.run("run named.toml --input x.csv --output y.csv").ok();
    assert!(sandbox.read("y.csv").starts_with(b"t,'=1+1,\"a,b\",\"say \"\"so\"\"\",'@c,d,e,f\n"));
    sandbox.write("named.toml", format!("{IMU}[output.y]\ncolumns = ['t', 'a', 'b', 'c', 'd', 'e', 'f']"));
    sandbox.run("run named.toml --input x.csv --output y.csv").ok();
    assert!(sandbox.read("y.csv").starts_with(b"t,y.t,y.a,"));
}

#[test]
fn our_mcap_is_read_back() {
    let sandbox = apps();
    // Enough for several chunks, and to pass what waits in memory.
    let rows: String = (0..9000).map(|row| format!("{},{row},0,9,0,0,0\n", 5 * row)).collect();
    feed(&sandbox, format!("t_ms,ax,ay,az,gx,gy,gz\n{rows}"), "--unit accel=m/s^2").ok();
    let wanted = sandbox.load("y.npz", "y").values();
    sandbox
        .run("run imu.bundle --input x.csv --unit accel=m/s^2 --output bag/../y.mcap")
        .refused(&["folder"]);
    sandbox.write("bag/metadata.yaml", "");
    sandbox.run("run imu.bundle --input x.csv --unit accel=m/s^2 --output bag/y.mcap").ok();
    let flags = "--columns accel=1-3 --columns gyro=4-6 --unit accel=m/s^2 --unit gyro=rad/s";
    sandbox
        .run(&format!("run imu.bundle --input bag --output back.npz {flags}"))
        .exits(0, &["`/y`", "log_time"]);
    assert_eq!(sandbox.load("back.npz", "y").values(), wanted);

    let mut bag = sandbox.read("bag/y.mcap");
    let ticks =
        feed(&sandbox, &bag[..bag.len() - 150_000], flags).exits(0, &["cut off"]).json()["ticks"].as_u64();
    assert!(ticks.is_some_and(|ticks| (1..9000).contains(&ticks)));
    feed(&sandbox, &bag, "--topic /imu").refused(&["--topic /y"]);
    bag[5000] ^= 1;
    feed(&sandbox, &bag, flags).refused(&["checksum"]);
}
