//! A link to or from `/memory` dies with its entry, whatever later takes the same numbers.

use tickwell_tests::Sandbox;

use crate::{recalling, run};

const ENTRY: &str = "/memory/m/5/1";

/// A memory whose first entry, and that entry's label, are linked both ways with a document.
fn linked() -> Sandbox {
    let sandbox = recalling(2, "capacity = 2");
    run(&sandbox, &[1.0, 0.0], &[5.0], "");
    link(&sandbox, ENTRY);
    link(&sandbox, "/memory/m/5");
    sandbox
}

fn link(sandbox: &Sandbox, path: &str) {
    sandbox.run("fs --store s write /ada.md private").ok();
    sandbox.run(&format!("fs --store s link {path} /ada.md")).ok();
    sandbox.run(&format!("fs --store s link /ada.md {path}")).ok();
}

/// How many links lead from the entry, to it, from the document and to that.
#[track_caller]
fn counts(sandbox: &Sandbox, entry: &str) -> [usize; 4] {
    let count =
        |(verb, path)| sandbox.run(&format!("fs --store s {verb} {path}")).ok().stdout.lines().count();
    [("links", entry), ("backlinks", entry), ("links", "/ada.md"), ("backlinks", "/ada.md")].map(count)
}

#[test]
fn the_same_lesson_in_a_new_store_has_no_links() {
    let reset = |sandbox: &Sandbox| _ = sandbox.run("state reset s --force").ok();
    let delete = |sandbox: &Sandbox| std::fs::remove_file(sandbox.path("s")).unwrap();
    for start_afresh in [reset as fn(&Sandbox), delete] {
        let sandbox = linked();
        assert_eq!(counts(&sandbox, ENTRY), [1, 1, 2, 2]);
        assert_eq!(sandbox.run("fs --store s links /ada.md").stdout, format!("/memory/m/5\n{ENTRY}\n"));
        start_afresh(&sandbox);
        run(&sandbox, &[1.0, 0.0], &[5.0], "");
        assert_eq!(counts(&sandbox, ENTRY), [0; 4]);
        link(&sandbox, ENTRY);
        assert_eq!(counts(&sandbox, ENTRY), [1; 4]);
    }
}

#[test]
fn an_entry_of_a_restored_copy_or_of_another_device_has_no_links() {
    let sandbox = recalling(2, "capacity = 2");
    run(&sandbox, &[0.0, 1.0], &[4.0], "");
    let copy = sandbox.read("s");
    run(&sandbox, &[1.0, 0.0], &[5.0], "");
    link(&sandbox, "/memory/m/5/2");
    sandbox.write("s", copy);
    run(&sandbox, &[1.0, 0.0], &[5.0], "");
    assert_eq!(counts(&sandbox, "/memory/m/5/2"), [0; 4]);

    let sandbox = linked();
    sandbox.run("run app.toml --input x.npz --store other").ok();
    sandbox.run("memory export other theirs.npz").ok();
    sandbox.run("state reset s --force").ok();
    sandbox.run("run app.toml --store s --ticks 0").ok();
    sandbox.run("memory import s theirs.npz").ok();
    assert_eq!(counts(&sandbox, ENTRY), [0; 4]);
}

#[test]
fn a_label_keeps_its_links_when_its_own_export_replaces_it() {
    let sandbox = linked();
    sandbox.run("memory export s backup.npz").ok();
    sandbox.run("memory import s backup.npz --replace").ok();
    assert_eq!(counts(&sandbox, "/memory/m/5/2"), [1, 0, 1, 1]);
}

#[test]
fn a_label_keeps_its_links_for_as_long_as_it_has_an_entry() {
    let sandbox = linked();
    // The third entry evicts the first.
    run(&sandbox, &[0.0, 1.0, -1.0, 0.1], &[5.0, 5.0], "");
    assert_eq!(counts(&sandbox, "/memory/m/5/3"), [1, 0, 1, 1]);
    sandbox.run("memory forget s --label 5").ok();
    run(&sandbox, &[1.0, 0.0], &[5.0], "");
    assert_eq!(counts(&sandbox, "/memory/m/5/4"), [0; 4]);
    sandbox.run(&format!("fs --store s link --remove /ada.md {ENTRY}")).ok();
}
