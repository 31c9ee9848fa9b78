//! An update keeps a copy of the state to roll back to, which forgetting has to reach.

use serde_json::json;
use tickwell_tests::Sandbox;

use crate::service::Service;
use crate::{PARTS, partition};

const APP: &str = "input = { key.shape = [4], label.shape = [1] }\n\
                   output = { m = {}, a = {} }\n\
                   stage.m = { kind = 'recall', from = 'key', label = 'label', capacity = 4 }\n\
                   stage.a = { kind = 'adapt', from = 'key', target = 'label' }";
/// With a largest element of 1, a key is stored as it is.
const KEY: [f32; 4] = [1.0, 0.371_293, -0.640_117, 0.208_533];

/// A service that has learned [`KEY`] as 7 and another as 8, in the trial of an update.
fn on_trial() -> (Sandbox, Service) {
    let sandbox = crate::sandbox();
    let rows = [KEY, [0.0, 1.0, 0.0, 0.0]].concat();
    let array = tickwell_tests::npz::Array::f32;
    sandbox.save("x.npz", &[("key", array(&[2, 4], &rows)), ("label", array(&[2, 1], &[7.0, 8.0]))]);
    sandbox.write("app.toml", APP);
    for line in [
        "image service app.toml --input x.npz --arch x86_64 --firmware firmware -o board",
        "run app.toml --input x.npz --store board/state",
        "image sign app.toml --input x.npz --trial 1h -o app.update",
        "image update board app.update",
    ] {
        sandbox.run(line).ok();
    }
    let mut service = Service::start(&sandbox);
    service.says("resumed at tick");
    service.says("waiting for rows");
    assert_eq!(holders(&sandbox), [true; 2]);
    (sandbox, service)
}

/// Whether the state holds the key, and whether its copy does.
fn holders(sandbox: &Sandbox) -> [bool; 2] {
    let key = KEY.map(f32::to_le_bytes).concat();
    ["board/state", "board/undo"].map(|file| sandbox.read(file).windows(key.len()).any(|bytes| bytes == key))
}

/// Rolls the update back, and gives how many lessons the layer then has.
#[track_caller]
fn roll_back(sandbox: &Sandbox) -> u64 {
    let mut service = Service::start(sandbox);
    service.says("the update is rolled back");
    service.says("resumed at tick 2");
    service.stop();
    assert_eq!(holders(sandbox), [false; 2]);
    let stages = sandbox.run("memory list board/state --json").ok().json()["stages"].take();
    let labels: Vec<_> = stages[0]["entries"].as_array().unwrap().iter().map(|it| &it["label"]).collect();
    assert_eq!(labels, [&json!(8)]);
    stages[1]["updates"].as_u64().unwrap()
}

#[test]
fn a_board_that_runs_erases_its_copy() {
    let (sandbox, mut service) = on_trial();
    sandbox.run("serial board ctl forget --label 7 --label 9").exits(1, &["no entry had label `9`"]);
    for _ in 0..10 {
        if holders(&sandbox) != [false; 2] {
            service.says("health:");
        }
    }
    assert_eq!(holders(&sandbox), [false; 2]);
    service.stop();
    assert_eq!(roll_back(&sandbox), 2);
}

#[test]
fn the_copy_of_a_service_at_rest_is_erased_at_once() {
    let (sandbox, service) = on_trial();
    service.stop();
    sandbox.run("memory forget board/state --label 7").ok();
    assert_eq!(holders(&sandbox), [false; 2]);
    assert_eq!(roll_back(&sandbox), 2);
}

/// As a card's is.
#[test]
fn no_rollback_brings_back_what_a_state_forgot_elsewhere() {
    let (sandbox, service) = on_trial();
    service.stop();
    sandbox.write("card", sandbox.read("board/state"));
    sandbox.run("memory forget card --id 1").ok();
    sandbox.run("memory reset card --stage a").ok();
    sandbox.write("board/state", sandbox.read("card"));
    assert_eq!(holders(&sandbox), [false, true]);
    assert_eq!(roll_back(&sandbox), 0);
}

#[test]
fn a_flash_in_a_trial_keeps_nothing_that_was_forgotten_or_else_warns() {
    let (sandbox, service) = on_trial();
    service.stop();
    sandbox.run(&format!("image build app.toml --input x.npz {PARTS} -o disk.img")).ok();
    let mut parts = tickwell_firmware::PARTS.map(|part| sandbox.read(&format!("board/{part}")));
    sandbox.run("memory forget board/state --label 7").ok();
    parts[3] = sandbox.read("board/state");
    let flash = |parts: &[Vec<u8>]| {
        let mut card = sandbox.read("disk.img");
        for (bytes, number) in parts.iter().zip(2..) {
            let at = partition(&card, number);
            card[at..][..bytes.len()].copy_from_slice(bytes);
        }
        sandbox.write("card", card);
        let said = sandbox.run("flash disk.img card --yes --keep-state").ok().stderr;
        sandbox.run("image show card --save-state kept").ok();
        let listed = sandbox.run("memory list kept --json").ok().json();
        std::fs::remove_file(sandbox.path("kept")).unwrap();
        (listed["stages"][0]["entries"].as_array().unwrap().len(), said.contains("forget it again"))
    };
    assert_eq!(flash(&parts), (1, false));
    // All that is left of the state is its note that something was forgotten.
    parts[3][3 * tickwell_disk::BLOCK..].fill(0);
    assert_eq!(flash(&parts), (2, true));
}
