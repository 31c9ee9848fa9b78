//! `import` and `export`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use tickwell_tests::Sandbox;

use crate::{cramped, fs, text, with_manual};

#[test]
fn importing_again_touches_only_what_changed() {
    let sandbox = with_manual();
    let volume = sandbox.read("s.fs");
    assert_eq!(text(&sandbox, "import manual /m"), "0 added, 0 changed, 2 unchanged, 0 removed\n");
    assert_eq!(sandbox.read("s.fs"), volume);

    text(&sandbox, "write /m/mine kept");
    sandbox.write("other/extra", "kept too");
    text(&sandbox, "import other /m");
    std::fs::remove_dir_all(sandbox.path("manual/parts")).unwrap();
    sandbox.write("manual/parts", "now a file");
    sandbox.write("manual/pump.md", "changed");
    assert_eq!(text(&sandbox, "import manual /m"), "1 added, 1 changed, 0 unchanged, 1 removed\n");
    assert_eq!(text(&sandbox, "ls /m"), "extra\nmine\nparts\npump.md\n");
    assert_eq!(text(&sandbox, "import manual /m --delete"), "0 added, 0 changed, 2 unchanged, 2 removed\n");
    text(&sandbox, "import other/extra /m");
    assert_eq!(text(&sandbox, "cat /m/extra /m/pump.md"), "kept toochanged");
}

#[test]
fn odd_files_come_back_byte_for_byte_or_are_skipped_by_name() {
    let sandbox = Sandbox::new();
    let files: [(&str, &[u8]); 5] = [
        ("-rf", b"\0\xff\x01"),
        ("a b\n*é", b"caf\xe9\r\n"),
        ("deep/.hidden", b""),
        ("...", b"\xff\xfea\0"),
        ("links:x", b"x"),
    ];
    files.iter().for_each(|(name, bytes)| sandbox.write(&format!("in/{name}"), bytes));
    std::fs::create_dir(sandbox.path("in/empty")).unwrap();
    std::fs::write(sandbox.path("in").join(OsStr::from_bytes(b"latin\xe9")), "").unwrap();
    sandbox.write("secret", "secret");
    symlink(".", sandbox.path("in/loop")).unwrap();
    symlink("../secret", sandbox.path("in/leak")).unwrap();
    std::os::unix::net::UnixListener::bind(sandbox.path("in/socket")).unwrap();
    fs(&sandbox, "import in /")
        .exits(0, &["loop: a symbolic link", "leak: a symbolic link", "not UTF-8", "socket: neither"]);
    text(&sandbox, "export / out");
    files.iter().for_each(|(name, bytes)| assert_eq!(sandbox.read(&format!("out/{name}")), *bytes));
    assert!(sandbox.path("out/empty").is_dir());
    assert_eq!(sandbox.path("out").read_dir().unwrap().count(), files.len() + 1);
}

#[test]
fn a_file_that_is_too_large_is_named_and_the_rest_imported() {
    let sandbox = with_manual();
    sandbox.write("manual/new", "new");
    std::fs::File::create(sandbox.path("manual/huge")).unwrap().set_len(65 << 20).unwrap();
    assert!(fs(&sandbox, "import manual /m").refused(&["huge", "64 MiB"]).stdout.starts_with("1 added"));
    fs(&sandbox, "import manual /live").refused(&["read-only"]);
    fs(&sandbox, "import manual /../up").refused(&[".."]);
}

#[test]
fn export_replaces_nothing_unasked() {
    let sandbox = with_manual();
    sandbox.write("out/pump.md", "mine");
    fs(&sandbox, "export /m out").refused(&["pump.md", "--force"]);
    assert!(sandbox.read("out/pump.md") == b"mine" && !sandbox.path("out/parts").exists());
    text(&sandbox, "export /m out --force");
    assert_eq!(sandbox.read("out/pump.md"), sandbox.read("manual/pump.md"));
    fs(&sandbox, "export /m/pump.md s.fs --force").refused(&["s.fs"]);
}

#[test]
fn import_replaces_nothing_that_was_written_at_run_time_unasked() {
    let sandbox = with_manual();
    text(&sandbox, "write --append /m/pump.md Oiled.");
    sandbox.write("manual/new", "new");
    let refused = fs(&sandbox, "import manual /m").refused(&["/m/pump.md", "--force"]);
    assert_eq!(refused.stdout, "1 added, 0 changed, 1 unchanged, 0 removed\n");
    assert!(text(&sandbox, "cat /m/pump.md").ends_with("Oiled."));
    assert_eq!(text(&sandbox, "import manual /m --force"), "0 added, 1 changed, 2 unchanged, 0 removed\n");
}

#[test]
fn an_export_that_runs_out_of_room_leaves_each_file_whole() {
    let sandbox = Sandbox::new();
    sandbox.write("out/large", "large\n".repeat(100_000));
    text(&sandbox, "import out /m");
    cramped(&sandbox, "export /m out").ok();
    sandbox.write("out/large", "mine");
    cramped(&sandbox, "export /m out --force").refused(&["large"]);
    cramped(&sandbox, "export /m/large out/new").refused(&["new"]);
    assert_eq!(sandbox.read("out/large"), b"mine");
    assert_eq!(sandbox.path("out").read_dir().unwrap().count(), 1);
}

#[test]
fn exporting_a_file_makes_its_folders() {
    let sandbox = with_manual();
    for (destination, file) in [("a/b/c.md", "a/b/c.md"), ("d/", "d/pump.md"), ("e.md", "e.md")] {
        text(&sandbox, &format!("export /m/pump.md {destination}"));
        assert_eq!(sandbox.read(file), sandbox.read("manual/pump.md"));
    }
}
