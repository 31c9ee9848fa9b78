//! Bundles as files: reproducible, self-contained, checked, and rebuilt when they are out of date.

use std::path::Path;

use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;

use crate::{SUMS, summing, y_of};

const MANIFEST: &str = r#"name = "fixture"

[model.sum]
file = "sum.onnx"
state = { h_in = "h_out" }
const = { k = 2 }

[input.x]
range = [-50, [2.5, 50]]

[output.y]
safe = [-1, -2]

[state.h_in]
range = [-1e6, 1e6]
initial = "warm.npy"

[tick]
rate_hz = 100
ring = 8

[fault]
action = "safe"
rewind_ticks = 2
escalate = { after = 3, action = "rewind" }

[store]
interval = "2s"
"#;
/// What that app makes of `x.npz`.
const FIXTURE_Y: [f32; 6] = [122., 240., 166., 320., -1., -2.];

/// A folder with an app that has every kind of source, compiled to `app.bundle`.
pub fn full_app() -> Sandbox {
    let graph =
        (tickwell_tests::onnx::Graph::default().input("x", &[1, 2]).input("h_in", &[1, 2]).input("k", &[]))
            .external_weights("w", &[2, 2], "w.bin")
            .node("MatMul", &["x", "w"], &["p"])
            .node("Mul", &["p", "k"], &["q"])
            .node("Add", &["q", "h_in"], &["h_out"])
            .node("Relu", &["h_out"], &["y"]);
    let sandbox = summing();
    sandbox.write("sum.onnx", graph.output("y", &[1, 2]).output("h_out", &[1, 2]).bytes());
    sandbox.write("w.bin", Array::f32(&[2, 2], &[1., 0., 1., 2.]).data);
    sandbox.write("warm.npy", Array::f32(&[2], &[100., 200.]).to_npy());
    sandbox.write("app.toml", MANIFEST);
    sandbox.run("compile app.toml -o app.bundle").ok();
    sandbox
}

pub type Sections = Vec<([u8; 4], Vec<u8>)>;

/// Reads a bundle by `docs/formats/bundle.md` alone.
pub fn split(file: &[u8]) -> Sections {
    let number = |at: usize| u64::from_le_bytes(file[at..at + 8].try_into().unwrap()) as usize;
    let mut start = (32 + 16 * number(24)).next_multiple_of(64);
    let section = |entry: usize| {
        let body = file[start..][..number(entry + 8)].to_vec();
        start += body.len().next_multiple_of(64);
        (file[entry..entry + 4].try_into().unwrap(), body)
    };
    (32..).step_by(16).take(number(24)).map(section).collect()
}

/// Writes a bundle by `docs/formats/bundle.md` alone.
pub fn join(sections: &Sections) -> Vec<u8> {
    let mut file =
        [b"TWBUNDLE\x02\0\0\0".as_slice(), &[0; 12], &(sections.len() as u64).to_le_bytes()].concat();
    for (tag, body) in sections {
        file.extend([tag.as_slice(), &[0; 4], &(body.len() as u64).to_le_bytes()].concat());
    }
    for (_, body) in sections {
        file.resize(file.len().next_multiple_of(64), 0);
        file.extend(body);
    }
    file.resize(file.len().next_multiple_of(64), 0);
    let length = file.len() as u64;
    file[16..24].copy_from_slice(&length.to_le_bytes());
    seal(&mut file);
    file
}

/// Makes the checksum hold.
pub fn seal(file: &mut [u8]) {
    let checksum = crc32fast::hash(&[&file[..12], &file[16..]].concat());
    file[12..16].copy_from_slice(&checksum.to_le_bytes());
}

pub fn body<'a>(sections: &'a mut Sections, tag: &[u8; 4]) -> &'a mut Vec<u8> {
    &mut sections.iter_mut().find(|section| section.0 == *tag).unwrap().1
}

#[test]
fn the_bytes_are_reproducible_and_as_specified() {
    let (here, there) = (full_app(), full_app());
    let bundle = here.read("app.bundle");
    assert!(bundle == there.read("app.bundle") && bundle == join(&split(&bundle)));
    there.run(&format!("compile {} -o far.bundle", here.path("app.toml").display())).ok();
    there.run("compile far.bundle --precision f16 -o half.bundle").ok();
    there.run("compile half.bundle --precision f32 -o back.bundle").ok();
    assert!(bundle == there.read("far.bundle") && bundle == there.read("back.bundle"));
}

#[test]
fn a_plan_of_another_version_is_rebuilt_from_the_sources() {
    let (built, sandbox) = (full_app(), summing());
    built.run("compile app.bundle --rate 50 -o paced.bundle").ok();
    let mut sections = split(&built.read("paced.bundle"));
    body(&mut sections, b"PLAN")[0] ^= 0x80;
    sandbox.write("old.bundle", join(&sections));
    sandbox.run("run old.bundle --input x.npz --output y.npz").exits(0, &["rebuilt from its sources"]);
    assert_eq!(sandbox.load("y.npz", "y").values(), FIXTURE_Y);
    sandbox.run("compile old.bundle -o new.bundle").ok();
    assert!(sandbox.read("new.bundle") == built.read("paced.bundle"));
    let refusal = tickwell_runtime::Bundle::open(sandbox.path("old.bundle")).unwrap_err().to_string();
    assert!(refusal.contains("tickwell compile"), "{refusal}");
}

#[test]
fn every_flipped_byte_and_every_cut_is_refused() {
    let sandbox = full_app();
    let bundle = sandbox.read("app.bundle");
    for at in 0..bundle.len() {
        let mut flipped = bundle.clone();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [&flipped, &bundle[..at]] {
            assert!(tickwell_bundle::Bundle::from_bytes(damaged).is_err(), "byte {at}");
        }
        if [0, 8, 20, bundle.len() / 2].contains(&at) {
            for damaged in [&flipped, &bundle[..at]] {
                sandbox.write("bad.bundle", damaged);
                sandbox.run("run bad.bundle --input x.npz").refused(&["bad.bundle", "tickwell compile"]);
            }
        }
    }
    let mut later = bundle;
    later[8] = 99;
    seal(&mut later);
    sandbox.write("later.bundle", later);
    sandbox.run("inspect later.bundle").refused(&["version 99", "update tickwell"]);
}

#[test]
fn identity_follows_the_meaning_of_state_and_nothing_else() {
    let sandbox = summing();
    sandbox.write("renamed.onnx", sandbox.read("sum.onnx"));
    sandbox.write(
        "app.toml",
        "name = \"a\"\n[model.b]\nfile = \"sum.onnx\"\n[tick]\nrate_hz = 5\n[state.h_in]\ninitial = 1\n",
    );
    sandbox.run("compile sum.onnx --precision int8 -o b").ok();
    let id =
        |arguments: &str| sandbox.run(&format!("inspect {arguments} --json")).ok().json()["model_id"].clone();
    for same in ["renamed.onnx", "app.toml", "b", "sum.onnx --state h_in=h_out --rate 9 --precision f16"] {
        assert_eq!(id(same), id("sum.onnx"), "{same}");
    }
    assert_ne!(id("sum.onnx --state h_in=y"), id("sum.onnx"));
    assert_ne!(id("sum.onnx --const x=1"), id("sum.onnx --const x=2"));
    assert_eq!(id("sum.onnx --const x=1"), id("sum.onnx --const x=[1,1.0]"));

    assert_eq!(y_of(&sandbox, "renamed.onnx --input x.npz --store s"), SUMS);
    assert_eq!(y_of(&sandbox, "b --input x.npz --store s --ticks 1"), [7., 70.]);
}

#[test]
fn a_version_1_bundle_still_runs() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/v1.bundle");
    let sandbox = summing();
    sandbox.write("v1.bundle", std::fs::read(fixture).unwrap());
    // The flag forces a rebuild, which must give the same app and the same identity.
    let ids = ["v1.bundle", "v1.bundle --shape x=1x2"].map(|arguments| {
        assert_eq!(y_of(&sandbox, &format!("{arguments} --input x.npz")), FIXTURE_Y);
        sandbox.run(&format!("inspect {arguments} --json")).ok().json()["model_id"].clone()
    });
    assert_eq!(ids[0], ids[1]);
}
