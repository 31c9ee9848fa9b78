//! Bad input gets exit 1 and a remedy, and costs nothing that was there before.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;

use tickwell_tests::Outcome;
use tickwell_tests::npz::Array;
use tickwell_tests::onnx::{Graph, accumulator};

use crate::{SUMS, summing, y_of};

#[test]
fn files_that_are_no_model() {
    let sandbox = summing();
    let model = sandbox.read("sum.onnx");
    sandbox.write("cut.onnx", &model[..model.len() / 2]);
    sandbox.write("empty.onnx", "");
    sandbox.write("text.onnx", "<!DOCTYPE html>\n<p>Not found</p>\n");
    for name in ["cut.onnx", "empty.onnx", "text.onnx", "x.npz"] {
        for command in ["inspect", "compile -o out.bundle", "run --input x.npz --output out.npz"] {
            sandbox.run(&format!("{command} {name}")).refused(&[name, "ONNX"]);
        }
    }
    sandbox.run("inspect absent.onnx").refused(&["absent.onnx", "a target is"]);
    sandbox.run("inspect /dev/zero").refused(&["not a regular file"]);
    assert!(!sandbox.path("out.bundle").exists() && !sandbox.path("out.npz").exists());
}

#[test]
fn inspect_names_every_node_that_stops_a_model() {
    let sandbox = summing();
    let graph =
        Graph::default().input("x", &[1, 2]).node("Mystery", &["x"], &["a"]).node("Enigma", &["a"], &["y"]);
    sandbox.write("odd.onnx", graph.output("y", &[1, 2]).bytes());
    let nodes = ["make_a", "Mystery", "make_y", "Enigma"];
    assert!(sandbox.run("inspect odd.onnx").refused(&nodes).stdout.contains("1x2"));
    let report = sandbox.run("inspect odd.onnx --json").refused(&nodes).json();
    assert_eq!((&report["compiles"], &report["inputs"][0]["name"]), (&false.into(), &"x".into()));
    assert!(report["error"].as_str().unwrap().contains("Mystery"));
}

#[test]
fn wrong_shapes() {
    let sandbox = summing();
    sandbox.run("compile sum.onnx -o sum.bundle").ok();
    sandbox.save("wide.npz", &[("x", Array::f32(&[1, 1, 3], &[0.; 3]))]);
    sandbox.save("flat.npz", &[("x", Array::f32(&[1, 3], &[0.; 3]))]);
    for (target, file) in [("sum.onnx", "wide.npz"), ("sum.onnx", "flat.npz"), ("sum.bundle", "wide.npz")] {
        sandbox
            .run(&format!("run {target} --input {file} --store s"))
            .refused(&["`x`", "1x2", file, "--shape"]);
    }
    sandbox.run("inspect sum.onnx --shape x=2").refused(&["`x`", "1x2", "2 dimensions"]);
    sandbox.run("inspect sum.onnx --shape x=99999999999x99999999999").refused(&["`x`", "elements"]);
    sandbox.run("inspect sum.onnx --shape x=3x2").refused(&["h_out"]);
    assert!(!sandbox.path("s").exists());
}

#[test]
fn a_store_of_another_model_is_kept_until_the_user_chooses() {
    let sandbox = summing();
    sandbox.write("other.onnx", accumulator(2).node("Neg", &["x"], &["z"]).output("z", &[1, 2]).bytes());
    y_of(&sandbox, "sum.onnx --input x.npz --store s");
    let store = sandbox.read("s");
    sandbox.run("run other.onnx --input x.npz --store s --output new.npz").refused(&["--on-mismatch"]);
    assert!(sandbox.read("s") == store && !sandbox.path("new.npz").exists());
    assert_eq!(y_of(&sandbox, "other.onnx --input x.npz --store s --on-mismatch carry --ticks 1"), [7., 70.]);
    assert_eq!(y_of(&sandbox, "sum.onnx --input x.npz --store s --on-mismatch reset"), SUMS);
}

#[test]
fn nothing_precious_is_replaced() {
    let sandbox = summing();
    sandbox.write("app.toml", "[model.sum]\nfile = \"sum.onnx\"\n");
    sandbox.write("unrelated.onnx", "weights");
    sandbox.run("run sum.onnx --input x.npz --store s").ok();
    symlink("x.npz", sandbox.path("link.npz")).unwrap();
    fs::hard_link(sandbox.path("sum.onnx"), sandbox.path("alias")).unwrap();
    let names = ["x.npz", "./x.npz", "link.npz", "sum.onnx", "alias", "app.toml", "unrelated.onnx", "s"];
    let before = names.map(|name| sandbox.read(name));
    for name in names {
        for command in ["run app.toml --output", "run app.toml --record", "compile app.toml -o"] {
            sandbox.run(&format!("{command} {name} --input x.npz")).refused(&[name, "not replaced"]);
        }
        if name != "s" {
            sandbox
                .run(&format!("run app.toml --input x.npz --on-mismatch reset --store {name}"))
                .refused(&["store"]);
        }
    }
    assert_eq!(names.map(|name| sandbox.read(name)), before);
    for flag in ["--store", "--record"] {
        sandbox.run(&format!("run sum.onnx --input x.npz {flag} new --output ./new")).refused(&["also uses"]);
    }
    assert!(!sandbox.path("new").exists());
}

#[test]
fn a_file_is_replaced_only_by_one_of_its_kind() {
    let sandbox = summing();
    sandbox.run("run sum.onnx --input x.npz --store s --record flight --output y.npz").ok();
    sandbox.run("compile sum.onnx -o app.bundle").ok();
    sandbox.write("notes", "precious");
    sandbox.write("letter.docx", [&b"PK\x03\x04"[..], &[0; 22], b"\x08\0\0\0word.xml"].concat());
    let writers = [
        ("run sum.onnx --input x.npz --output", "y.npz"),
        ("state export s", "y.npz"),
        ("compile sum.onnx -o", "app.bundle"),
    ];
    for (command, own) in writers {
        for name in
            ["y.npz", "app.bundle", "flight", "notes", "letter.docx"].into_iter().filter(|name| *name != own)
        {
            let before = sandbox.read(name);
            sandbox.run(&format!("{command} {name}")).refused(&[name]);
            assert_eq!(sandbox.read(name), before);
        }
        sandbox.write("empty", "");
        for name in [own, own, "empty", "empty"] {
            sandbox.run(&format!("{command} {name}")).ok();
        }
        sandbox.run(&format!("{command} notes")).refused(&["is not named ."]);
    }
    sandbox
        .run("run sum.onnx --input x.npz --record flight --output flight.previous")
        .refused(&["also uses"]);
    let held = fs::File::open(sandbox.path("y.npz")).unwrap();
    held.lock().unwrap();
    sandbox.run("state export s y.npz").refused(&["in use"]);
}

#[test]
fn a_failed_write_gives_one_error_and_keeps_the_earlier_output() {
    let sandbox = summing();
    let run = "demo --pace max --store s --output y.npz --ticks";
    sandbox.run(&format!("{run} 1")).ok();
    let before = sandbox.read("y.npz");
    let limit = libc::rlimit { rlim_cur: 100_000, rlim_max: 100_000 };
    let mut command = sandbox.command(&format!("{run} 10000"));
    // SAFETY: the hook makes one system call, with a pointer that is valid for it.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, move || {
            Ok(_ = libc::setrlimit(libc::RLIMIT_FSIZE, &limit))
        })
    };
    let outcome = tickwell_tests::Outcome::from(command.output().unwrap()).refused(&["cannot write y.npz"]);
    assert!(!outcome.stderr.contains("ZipWriter"), "{}", outcome.stderr);
    assert_eq!(sandbox.read("y.npz"), before);
}

#[test]
fn an_output_that_cannot_be_written_is_found_before_the_run() {
    let sandbox = summing();
    fs::create_dir(sandbox.path("folder")).unwrap();
    for (output, words) in
        [("absent/y.npz", "create it"), ("folder", "not a regular file"), ("y.json", ".npz")]
    {
        sandbox
            .run(&format!("run sum.onnx --input x.npz --store s --output {output}"))
            .refused(&[output, words]);
    }
    assert!(!sandbox.path("s").exists());
}

#[test]
fn a_failed_write_leaves_the_old_output_and_no_litter() {
    let sandbox = summing();
    sandbox.save("long.npz", &[("x", Array::f32(&[4000, 2], &[1.; 8000]))]);
    sandbox.write("y.npz", "old");
    let mut command = sandbox.command("run sum.onnx --input long.npz --output y.npz --json");
    let limit = || {
        // SAFETY: the pointer is to a live value.
        match unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 4096, rlim_max: 4096 }) }
        {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    let output = unsafe { command.pre_exec(limit) }.output().unwrap();
    assert_eq!(Outcome::from(output).refused(&["cannot write y.npz"]).json()["ticks"], 4000);
    assert_eq!(sandbox.read("y.npz"), b"old");
    assert_eq!(fs::read_dir(sandbox.path(".")).unwrap().count(), 4);
}
