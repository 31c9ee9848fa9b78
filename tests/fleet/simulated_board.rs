//! The firmware with a lighter loop, so that one small machine can run hundreds of boards.
//!
//! The supervisor, its slots and trials, the self-test and the agent are the real ones, and so are the app's step and
//! its store. Only the runtime's threads are replaced, by one that steps the demo on its simulated IMU. A tick misses
//! its deadline if the step alone takes longer than the budget.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, from_value, json};
use tickwell_board::SimulatedImu;
use tickwell_control::Status;
use tickwell_firmware::update::{Area, Package};
use tickwell_runtime::{Sensor, Stepper};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<ExitCode> {
    let job = env::args().nth(1).filter(|role| role == "--run").and(env::args().nth(2));
    match job.map(|job| serde_json::from_str::<Value>(&job)).transpose()? {
        Some(job) if job["task"] != "SelfTest" => run(&job).map(|()| ExitCode::SUCCESS),
        _ => Ok(tickwell_firmware::main()),
    }
}

/// Answers every command with the status.
fn serve(socket: &Path, status: Arc<Mutex<Status>>) -> Result {
    _ = fs::remove_file(socket);
    let listener = UnixListener::bind(socket)?;
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            _ = BufReader::new(&stream).read_line(&mut String::new());
            let line = format!("{}\n", json!(*status.lock().unwrap()));
            _ = stream.write_all(line.as_bytes());
        }
    });
    Ok(())
}

fn run(job: &Value) -> Result {
    let path = |name: &str| from_value::<PathBuf>(job[name].clone());
    let package = Package::read(&Area::open(&path("slot")?, false)?, from_value(job["key"].clone())?)?;
    let bundle = package.bundle()?;
    let (app, period) = (bundle.app(), bundle.period().ok_or("the app has no rate")?);
    let mut stepper = Stepper::with_store(&bundle, path("state")?, package.terms().on_mismatch)?;
    let (mut imu, mut row) = (SimulatedImu::new(&bundle, stepper.tick())?, bundle.input_row());
    let status = Arc::new(Mutex::new(Status {
        app: app.name.clone(),
        model_id: app.model_id.to_string(),
        pid: process::id(),
        ..Status::default()
    }));
    serve(&path("scratch")?.join("control.sock"), status.clone())?;
    let started =
        json!({"simd": bundle.simd(), "period": period, "is_fed_by_link": false, "drives_actuators": false});
    println!("{}", json!({ "Started": started }));
    println!("{}", json!({ "FirstTick": Duration::try_from(clock_gettime(ClockId::Monotonic))? }));

    let lifeline = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    while !lifeline.is_finished() {
        let (time, start) = (imu.read(&mut row)?.ok_or("the IMU has ended")?, Instant::now());
        let is_rejected = stepper.step(time, &row)?.fault.is_some();
        let (step_ns, mut status) = (start.elapsed().as_nanos() as u64, status.lock().unwrap());
        status.store = stepper.store_report();
        let health = &mut status.health;
        (health.tick, health.ticks) = (stepper.tick(), health.ticks + 1);
        health.rejected_ticks += u64::from(is_rejected);
        health.deadline_misses += u64::from(app.tick.budget_ns.is_some_and(|budget| step_ns > budget));
        health.latency_ns.get_or_insert_default().add(step_ns);
        health.step_ns.max = health.step_ns.max.max(step_ns);
        println!(
            r#"{{"Heartbeat": {{"is_waiting": false, "status": {}}}}}"#,
            serde_json::to_string(&*status)?
        );
        drop(status);
        thread::sleep(period);
    }
    Ok(stepper.finish().map(drop)?)
}
