//! Layouts that loggers, sketches and data frames give, beyond one header over rows of numbers.

use super::*;

/// The clean rows, each as `row` with `{i}`, `{t}`, `{ms}`, `{a}`, `{w}` and `{1}` to `{6}` filled in.
pub fn logged(header: &str, row: &str) -> String {
    rewritten(header, |index, cells| {
        let (a, w) = (cells[1..4].join(","), cells[4..].join(","));
        let named = [
            ("i", index.to_string()),
            ("t", cells[0].into()),
            ("ms", (5 * index).to_string()),
            ("a", a),
            ("w", w),
        ];
        let fill = |row: String, (name, text): (String, String)| row.replace(&format!("{{{name}}}"), &text);
        let numbered = (1..7).map(|at| (at.to_string(), cells[at].to_string()));
        named.into_iter().map(|(name, text)| (name.to_string(), text)).chain(numbered).fold(row.into(), fill)
    })
}

#[test]
fn other_layouts_give_the_clean_rows() {
    let sandbox = apps();
    for (header, row) in [
        (",ax,ay,az,gx,gy,gz\n", "{t},{a},{w}"),
        (",0,1,2,3,4,5,6\n", "{i},{t},{a},{w}"),
        (",acc,acc,acc,gyr,gyr,gyr\n,x,y,z,x,y,z\ntime,,,,,,\n", "{t},{a},{w}"),
        (",Gyroscope,,,Accelerometer,,\nTime (s),X,Y,Z,X,Y,Z\n", "{t},{w},{a}"),
        ("t,ax,ay,az,gx,gy,gz\nclock,front,left,up,roll,pitch,yaw\n", "{t},{a},{w}"),
        ("offset,1,1,1,0,0,0\nt,ax,ay,az,gx,gy,gz\n", "{t},{a},{w}"),
        ("t,ax (m/sÂ²),ay,az,gx,gy,gz\n", "{t},{a},{w}"),
        ("gps_time,Second,imu_time,ax,ay,az,gx,gy,gz\n", "17,,{t},{a},{w}"),
        ("time_step,ax,ay,az,gx,gy,gz\n", "{ms},{a},{w}"),
        ("tv_sec,tv_nsec,ax,ay,az,gx,gy,gz\n", "1700000000,{ms}000000,{a},{w}"),
        ("time,ax,ay,az,gx,gy,gz\n", "2024-5-6 9:8:7:{ms},{a},{w}"),
        ("t,ax,ay,az,gx,gy,gz,height\n", "{t},{a},{w},\n{t}1,,,,,,,5"),
        ("\"t,ax,ay,az,gx,gy,gz\"\n", "\"{t},{a},{w}\""),
        ("", "({t},{a},{w})"),
        ("10:00:00.000 -> ms,ax,ay,az,gx,gy,gz\n", "10:00:00.030 -> {ms},{a},{w}"),
        ("Starting\n", "gx:{4},gy:{5},gz:{6},ax:{1},ay:{2},az:{3},millis:{ms}"),
        ("", "t = {t} | AcX = {1} | AcY = {2} | AcZ = {3} | GyX = {4} | GyY = {5} | GyZ = {6}"),
        ("", r#"{"t": {t}, "gx": {4}, "gy": {5}, "gz": {6}, "ax": {1}, "ay": {2}, "az": {3}}"#),
    ] {
        as_clean(&sandbox, logged(header, row), "");
    }
    let units = String::from_utf8(file("imu-units.csv")).unwrap();
    let (names, rows) = ("t,gx,gy,gz,ax,ay,az\n", units.split_once('\n').unwrap().1);
    as_clean(&sandbox, format!("s,deg/s,deg/s,deg/s,g,g,g\n{names}{rows}"), "");
    as_clean(&sandbox, clean() + "mean,1,1,9,0,0,0\n", "").exits(0, &["line 82"]);
}

#[test]
fn what_may_be_misread_is_pointed_out() {
    let (sandbox, header) = (apps(), "t,ax,ay,az,gx,gy,gz\n");
    feed(&sandbox, logged(header, "{t},{a},{w}\n{t}04,{a},{w}"), "").exits(0, &["come in bursts"]);
    feed(&sandbox, logged("", "{t},{a},{w},0.5"), "").refused(&["8 columns have no names"]);
    let swapped =
        logged("", "t:{t},ax:{1},ay:{2},az:{3},gx:{4},gy:{5},gz:{6}").replace("t:0.200,ax", "t:0.200,mx");
    feed(&sandbox, swapped, "").refused(&["line 41"]);
}

#[test]
fn settings_and_counters_are_no_scales_or_devices() {
    let (sandbox, header) = (apps(), "t,ax,ay,az,gx,gy,gz\n");
    for title in ["# gyro resolution: 16 bit", "# gyro scale: ±2000 dps"] {
        feed(&sandbox, logged(&format!("{title}\n{header}"), "{t},{a},0,0,0"), "").ok();
    }
    let labelled = |heading: &str, label: fn(usize) -> usize| {
        rewritten(&format!("{heading},{header}"), |row, cells| format!("{},{}", label(row), cells.join(",")))
    };
    as_clean(&sandbox, labelled("frame", |row| row % 16), "");
    feed(&sandbox, labelled("device", |row| row / 40), "").refused(&["2 devices", "--where device=0"]);
}

#[test]
fn arrays_from_python_2_are_read() {
    let sandbox = apps();
    let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (1L, 256L), }\n";
    let (start, values) = (b"\x93NUMPY\x01\x00", Vec::from_iter((0..256).map(|at| at as f32 / 256.0)));
    let data: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    sandbox.write("x.npy", [&start[..], &[header.len() as u8, 0], header.as_bytes(), &data].concat());
    sandbox.run("run audio.bundle --input x.npy --output y.npz").ok();
    assert_eq!(sandbox.load("y.npz", "y").values(), values);
}
