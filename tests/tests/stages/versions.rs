//! One app with a clamp, a rate limit and a stage that learns, as each format version holds it.

use tickwell_bundle::Bundle;
use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;

use crate::output;

const VERSIONS: [&[u8]; 2] =
    [include_bytes!("../../fixtures/v1-stages.bundle"), include_bytes!("../../fixtures/v2-stages.bundle")];

#[test]
fn what_is_learned_is_kept() {
    for file in VERSIONS {
        let bundle = Bundle::from_bytes(file).unwrap();
        let forgotten = bundle.app().state.iter().filter(|state| !state.keep);
        assert_eq!(forgotten.map(|state| state.port.name()).collect::<Vec<_>>(), ["y", "guess.pending"]);
    }
}

#[test]
fn the_command_ramps_from_the_safe_value_and_resumes_the_same_store() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npz", &[("x", Array::f32(&[2, 1], &[9., 9.]))]);
    for (file, wanted) in VERSIONS.into_iter().zip([[1.125, 1.25], [1.375, 1.5]]) {
        sandbox.write("app.bundle", file);
        assert_eq!(output(&sandbox, "app.bundle --input x.npz --store s", "y"), wanted);
        let report = sandbox.run("inspect app.bundle --json").ok().json();
        assert_eq!(report["model_id"], Bundle::from_bytes(VERSIONS[0]).unwrap().app().model_id.to_string());
        assert_eq!(report["outputs"][0]["range"]["low"][0], 0.5);
    }
}

#[test]
fn a_version_1_app_that_is_now_refused_runs_without_its_safe_values() {
    let mut file = VERSIONS[0].to_vec();
    let at = file.windows(8).position(|text| text == b"safe = 1").unwrap();
    file[at + 7] = b'0';
    let checksum = crc32fast::hash(&[&file[..12], &file[16..]].concat());
    file[12..16].copy_from_slice(&checksum.to_le_bytes());
    let sandbox = Sandbox::new();
    sandbox.write("app.bundle", file);
    let report = sandbox
        .run("inspect app.bundle --json")
        .exits(0, &["drives no actuator", "outside its range"])
        .json();
    assert_eq!((&report["outputs"][0]["name"], report["outputs"][0].get("safe")), (&"y".into(), None));
}
