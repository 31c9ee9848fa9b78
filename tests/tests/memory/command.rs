//! `tickwell memory` on a store whose app does not run.

use serde_json::json;
use tickwell_tests::Sandbox;
use tickwell_tests::npz::Array;

use crate::{column, holds, listed, noise, recalling, run, write_app};

/// A memory of two-element keys with the labels 7 and 3, in which format 1 was first written.
const VERSION_1: &[u8] = include_bytes!("recall-v1.store.zip");

fn strings(texts: &[&str]) -> Array {
    let padded = |text: &&str| {
        format!("{text:\0<8}").chars().flat_map(|c| u32::from(c).to_le_bytes()).collect::<Vec<_>>()
    };
    Array::raw("<U8", &[texts.len()], texts.iter().flat_map(padded))
}

fn empty(keys: &str) -> Sandbox {
    let sandbox = recalling(2, keys);
    run(&sandbox, &[1.0, 1.0], &[-1.0], "");
    sandbox
}

#[test]
fn a_store_of_format_1_still_recalls() {
    let sandbox = recalling(2, "capacity = 4\nprecision = 'f16'\n[store]\ngenerations = 2\nsnapshots = 0");
    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(VERSION_1)).unwrap();
    std::io::copy(&mut archive.by_index(0).unwrap(), &mut std::fs::File::create(sandbox.path("s")).unwrap())
        .unwrap();
    assert_eq!(run(&sandbox, &[0.1, 1.0, 1.0, 0.1], &[-1.0; 2], "").0, [3.0, 7.0]);
}

#[test]
fn entries_are_imported_recalled_and_exported_as_they_were() {
    let sandbox = empty("capacity = 4");
    let keys = Array::f32(&[3, 2], &[1.5, 0.1, -3e19, 2e20, -1.0, 0.0]);
    let pinned = Array::raw("|b1", &[3], [0, 1, 0]);
    sandbox.save(
        "in.npz",
        &[("keys", keys.clone()), ("names", strings(&["tåg", "", "tåg"])), ("pinned", pinned)],
    );
    assert_eq!(
        sandbox.run("memory import s in.npz --json").ok().json(),
        json!({"stage": "m", "entries": 3, "warnings": []})
    );
    assert_eq!(run(&sandbox, &[1.0, 0.0, 0.0, 1.0], &[-1.0; 2], "").0, [0.0, -1.0]);
    assert_eq!(column(&sandbox, "name"), json!(["tåg", null, "tåg"]));
    assert!(sandbox.run("memory list s").ok().stdout.contains("3 of 4 entries"));
    sandbox.run("memory export s out.npz").ok();
    assert_eq!(sandbox.load("out.npz", "keys"), keys);
    sandbox.run("memory import s out.npz").refused(&["room for 1 more", "--replace"]);
    let before = listed(&sandbox);
    sandbox.run("memory import s out.npz --replace").ok();
    assert_eq!(column(&sandbox, "id"), json!([4, 5, 6]));
    for field in ["label", "name", "pinned", "taught", "recalled"] {
        assert_eq!(column(&sandbox, field)[0], before["entries"][0][field]);
        assert_eq!(column(&sandbox, field)[1], before["entries"][1][field]);
    }
    sandbox.run("memory export s s").refused(&[]);
}

#[test]
fn a_resized_memory_keeps_its_ids_and_so_its_links() {
    let sandbox = recalling(2, "capacity = 4");
    run(&sandbox, &[1.0, 0.0, 0.0, 1.0, -1.0, 0.0, 0.0, -1.0], &[5.0, 6.0, 7.0, 8.0], "");
    sandbox.run("fs --store s write /six.md text").ok();
    sandbox.run("fs --store s link /memory/m/6/2 /six.md").ok();
    sandbox.run("memory forget s --id 1 --id 4").ok();
    sandbox.run("memory export s out.npz").ok();
    write_app(&sandbox, 2, "capacity = 8");
    sandbox.run("run app.toml --store s --on-mismatch reset --ticks 0").ok();
    sandbox.run("memory import s out.npz").ok();
    assert!(sandbox.run("fs --store s backlinks /six.md").ok().stdout.contains("/memory/m/6/2"));
    run(&sandbox, &[-1.0, -1.0], &[9.0], "");
    assert_eq!((column(&sandbox, "id"), column(&sandbox, "label")), (json!([2, 3, 5]), json!([6, 7, 9])));

    // Of these ids, one has been given, one is none, and one comes twice.
    let (ids, labels) = (Array::i64(&[4], &[4, 9, 0, 9]), Array::i64(&[4], &[1, 2, 3, 4]));
    sandbox.save("in.npz", &[("keys", Array::f32(&[4, 2], &[1.0; 8])), ("ids", ids), ("labels", labels)]);
    sandbox.run("memory import s in.npz --replace").ok();
    assert_eq!(column(&sandbox, "id"), json!([9, 10, 11, 12]));
    assert_eq!(column(&sandbox, "label"), json!([2, 1, 3, 4]));
}

#[test]
fn noise_has_whole_labels() {
    let sandbox = recalling(2, "capacity = 4");
    let timed = sandbox.run("bench app.toml --seconds 0.1 --json").ok().json();
    assert_eq!(timed["back_to_back"]["rejected_ticks"], 0);
    let checked = sandbox.run("check app.toml --rate 10 --seconds 0.3 --allow 100% --json").ok().json();
    assert_eq!(checked["rejected_ticks"], 0);
}

#[test]
fn a_bad_import_changes_nothing() {
    let sandbox = empty("capacity = 4");
    let (store, keys) = (sandbox.read("s"), || ("keys", Array::f32(&[2, 2], &[1.0, 0.0, 0.0, 1.0])));
    for (arrays, words) in [
        (vec![("labels", Array::i64(&[1], &[1]))], "no array `keys`"),
        (vec![("keys", Array::f32(&[2, 3], &[1.0; 6]))], "must have shape 2x2"),
        (vec![("keys", Array::f32(&[1, 2], &[1.0, f32::NAN]))], "not a finite"),
        (vec![("keys", Array::f32(&[1, 2], &[0.0; 2]))], "all zeros"),
        (vec![keys(), ("label", Array::i64(&[2], &[1, 2]))], "not one of"),
        (vec![keys(), ("labels", Array::f32(&[2], &[1.0, 2.5]))], "row 1 of `labels`"),
        (vec![keys(), ("ids", Array::i64(&[2], &[1, -1]))], "row 1 of `ids`"),
        (vec![keys(), ("values", Array::f32(&[2], &[1.0, 2.5]))], "`values`"),
        (vec![keys(), ("names", strings(&["a"]))], "1 `names` for 2"),
        (vec![keys(), ("names", strings(&["a", "b\nc"]))], "control characters"),
        (vec![keys(), ("names", Array::i64(&[2], &[1, 2]))], "not a list of strings"),
    ] {
        sandbox.save("in.npz", &arrays);
        sandbox.run("memory import s in.npz --replace").refused(&[words]);
    }
    sandbox.run("memory forget s --id 9").refused(&["no entry has id 9"]);
    sandbox.run("memory reset s --stage n").refused(&["`m`"]);
    sandbox.run("memory forget s").exits(2, &[]);
    sandbox.run("memory list missing").refused(&["missing"]);
    assert!(sandbox.read("s") == store);
}

#[test]
fn what_is_forgotten_is_in_no_generation() {
    let sandbox = recalling(4, "capacity = 4");
    // With a largest element of 1, a key is stored as it is.
    let keys: Vec<Vec<f32>> = (0..6).map(|seed| [vec![1.0], noise(seed, 3)].concat()).collect();
    let is_stored = |index: usize| holds(&sandbox.read("s"), &Array::f32(&[4], &keys[index]).data);
    for (key, label) in keys.iter().zip([0.0, 1.0, 2.0, 3.0, 3.0]) {
        run(&sandbox, key, &[label], "");
    }
    let ids = column(&sandbox, "id");
    let evicted = (0..5).find(|index| !ids.as_array().unwrap().contains(&json!(index + 1))).unwrap();
    assert!(evicted < 3 && (0..5).all(is_stored));
    sandbox.run("memory forget s --gone").ok();
    assert!((0..5).all(|index| is_stored(index) == (index != evicted)));
    sandbox.run("memory forget s --label 3 --id 77").refused(&["id 77", "the others are gone"]);
    assert!(!is_stored(3) && !is_stored(4) && column(&sandbox, "id").as_array().unwrap().len() == 2);
    sandbox.run("state verify s").ok();

    sandbox.run("memory freeze s").ok();
    run(&sandbox, &keys[5], &[5.0], "");
    assert!(!is_stored(5) && listed(&sandbox)["frozen"] == true);
    sandbox.run("memory freeze s --off").ok();
    assert_eq!(sandbox.run("memory reset s --json").ok().json()["forgotten"], 2);
    assert!(!(0..6).any(is_stored));
    assert_eq!(run(&sandbox, &keys[5], &[5.0], "").0, [-1.0]);
    assert_eq!(column(&sandbox, "id"), json!([6]));
}
