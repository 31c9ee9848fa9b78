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
    fs(&sandbox, "import in / --hidden").exits(
        0,
        &[
            "loop: a symbolic link",
            "leak: a symbolic link",
            "name is not UTF-8",
            "save it as UTF-8",
            "socket: neither",
        ],
    );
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

#[test]
fn a_disk_that_is_not_mounted_takes_nothing_from_the_tree() {
    let sandbox = with_manual();
    let (tree, volume) = (text(&sandbox, "find /m"), sandbox.read("s.fs"));
    let holds = |flags: &str, status, words: &[&str]| {
        fs(&sandbox, &format!("import manual /m {flags}")).exits(status, words);
        assert!(text(&sandbox, "find /m").starts_with(&tree));
    };
    std::fs::remove_dir_all(sandbox.path("manual/parts")).unwrap();
    holds("", 0, &["kept 1 files", "/m/parts/valve.md"]);
    std::fs::remove_file(sandbox.path("manual/pump.md")).unwrap();
    sandbox.write("manual/.mount-point", "");
    for flags in ["", "--delete", "--force"] {
        holds(flags, 1, &["not mounted"]);
    }
    assert_eq!(sandbox.read("s.fs"), volume);
    std::fs::create_dir(sandbox.path("manual/parts")).unwrap();
    sandbox.write("manual/unmounted.txt", "the disk goes here");
    holds("", 0, &["kept 2 files"]);
    std::fs::remove_file(sandbox.path("manual/unmounted.txt")).unwrap();
    assert!(text(&sandbox, "import manual /m --delete --force").ends_with("3 removed\n"));
}

#[test]
fn what_was_deleted_or_moved_leaves_the_tree() {
    let sandbox = with_manual();
    sandbox.write("manual/old.md", "old");
    sandbox.write("manual/extras/spare.md", "spare");
    text(&sandbox, "import manual /m");
    std::fs::remove_file(sandbox.path("manual/old.md")).unwrap();
    std::fs::rename(sandbox.path("manual/parts"), sandbox.path("manual/pieces")).unwrap();
    std::fs::remove_dir_all(sandbox.path("manual/extras")).unwrap();
    let done = fs(&sandbox, "import manual /m --json").ok().json();
    assert!(done["removed"] == 2 && done["kept"] == 1 && done["warnings"][0].is_string(), "{done}");
    text(&sandbox, "import manual /m --delete");
    assert_eq!(text(&sandbox, "find /m -type f"), "/m/pieces/valve.md\n/m/pump.md\n");
}

#[test]
fn hidden_and_ignored_files_are_taken_only_on_request() {
    let sandbox = Sandbox::new();
    let files = [(".env", "KEY=1"), (".git/HEAD", ""), (".gitignore", "build/\n"), (".ignore", "*.key\n")];
    for (name, content) in files.into_iter().chain([("a.md", "a"), ("build/out", "b"), ("id.key", "c")]) {
        sandbox.write(&format!("repo/{name}"), content);
    }
    let taken = |flags: &str| {
        text(&sandbox, &format!("import repo /r {flags}"));
        text(&sandbox, "ls /r").replace('\n', " ")
    };
    assert_eq!(taken("--no-ignore"), "a.md build id.key ");
    assert_eq!(taken("--hidden"), ".env .git .gitignore .ignore a.md ");
    assert_eq!(taken(""), "a.md ");
    assert!(text(&sandbox, "import repo/.env /asked").starts_with("1 added"));
}

#[test]
fn a_folder_under_a_new_name_keeps_its_links_from_the_root() {
    let sandbox = Sandbox::new();
    let page = "[a](/guide/parts/a.md), guide/b.md, [c](/c.md); but not other/README.md or other/d.md\n";
    let code = "import guide.util\nimport numpy.random\n";
    for name in ["parts/a.md", "b.md", "c.md", "README.md", "parts/d.md", "util.py", "random.py"] {
        sandbox.write(&format!("guide/{name}"), "");
    }
    sandbox.write("guide/parts/page.md", page);
    sandbox.write("guide/parts/main.py", code);
    text(&sandbox, "import guide /m");
    std::fs::rename(sandbox.path("guide"), sandbox.path("copy")).unwrap();
    text(&sandbox, "import copy /n");
    for top in ["/m", "/n"] {
        let linked = text(&sandbox, &format!("links {top}/parts/page.md"));
        assert_eq!(linked, format!("{top}/b.md\n{top}/c.md\n{top}/parts/a.md\n"));
        assert_eq!(text(&sandbox, &format!("backlinks {top}/b.md")), format!("{top}/parts/page.md\n"));
    }
    assert_eq!(text(&sandbox, "links /m/parts/main.py"), "/m/util.py\n");
    assert_eq!(text(&sandbox, "backlinks /m/util.py"), "/m/parts/main.py\n");
}
