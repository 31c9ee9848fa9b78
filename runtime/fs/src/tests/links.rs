//! Each kind of reference, in both directions.

use super::{link, rm, with};
use crate::fs::Fs;
use crate::request::Request;

fn links(fs: &Fs, path: &str) -> Vec<String> {
    fs.text(&Request::Links { path: path.into(), long: false }).lines().map(Into::into).collect()
}

fn backlinks(fs: &Fs, path: &str) -> Vec<String> {
    fs.text(&Request::Backlinks { path: path.into(), long: false }).lines().map(Into::into).collect()
}

/// Checks that a file with `text` leads to all of `targets` and none of `decoys`, and that just those lead back.
#[track_caller]
fn check(source: &str, text: &str, targets: &[(&str, &str)], decoys: &[(&str, &str)]) {
    let mut expected: Vec<_> = targets.iter().map(|target| target.0).collect();
    expected.sort_unstable();
    let wide: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), wide] {
        // The source comes first, so that its links dangle at first.
        let fs = with(&[]);
        fs.write(source, bytes).unwrap();
        fs.import(targets.iter().chain(decoys).map(|&(path, text)| (path.into(), text.into())).collect())
            .unwrap();
        assert_eq!(links(&fs, source), expected);
        targets.iter().for_each(|(path, _)| assert_eq!(backlinks(&fs, path), [source], "{path}"));
        decoys.iter().for_each(|(path, _)| assert_eq!(backlinks(&fs, path), [""; 0], "{path}"));
    }
}

fn empty<const N: usize>(paths: [&str; N]) -> [(&str, &str); N] {
    paths.map(|path| (path, ""))
}

#[test]
fn markdown() {
    let text = "[a](a.md#part) [b][ref] ![c](<../img/c d.png>) [e](e%20f.md?x=1) [up](..) [[wiki]] [root](/top.md)\n\
                <a href='h.html'>h</a> [web](https://example.org/no.md) `[code](no.md)` [out](../../../../no.md) [self](s.md)\n\n[ref]: sub/\n";
    let targets = [
        "/m/d/a.md",
        "/m/d/sub/README.md",
        "/m/img/c d.png",
        "/m/d/e f.md",
        "/m/index.md",
        "/m/d/wiki.md",
        "/m/top.md",
        "/m/d/h.html",
    ];
    check("/m/d/s.md", text, &empty(targets), &empty(["/m/d/no.md", "/no.md", "/m/a.md"]));
}

#[test]
fn html() {
    let text = "<A class=x HREF = \"a.html#p\">a</A><img src=i.png><!-- <a href=no.html> -->\n\
                <script src='s.js'>'<a href=no.html>'</SCRIPT> 1 < 2 <a data-href=no.html href=\"b&amp;c.htm\"><a href=\"";
    check(
        "/w/s.html",
        text,
        &empty(["/w/a.html", "/w/i.png", "/w/s.js", "/w/b&c.htm"]),
        &empty(["/w/no.html"]),
    );
}

#[test]
fn restructured_text() {
    let text = "See :ref:`it <The\n  Label>`, :doc:`../up`, :doc:`x </mm/root>`, `page <p.html>`_ and Documentation/mm/named.rst.\n\n\
                .. include:: part.rst\n\n.. toctree::\n   :maxdepth: 1\n\n   one\n   Two <sub/index>\n\nno\n";
    let mut targets = empty([
        "/k/up.rst.txt",
        "/k/mm/root.rst.txt",
        "/k/d/p.html",
        "/k/mm/named.rst.txt",
        "/k/d/part.rst.txt",
        "/k/d/one.rst.txt",
        "/k/d/sub/index.rst.txt",
    ])
    .to_vec();
    targets.push(("/k/far.rst.txt", ".. _the label:\n\nFar\n===\n"));
    check(
        "/k/d/s.rst.txt",
        text,
        &targets,
        &[("/k/d/no.rst.txt", ""), ("/copy/far.rst.txt", ".. _the label:\n")],
    );
}

#[test]
fn rust() {
    let text = "mod child;\nuse crate::{a::{b::Thing, c as d}, Root};\nuse super::Parent;\nuse other_crate::x::Y;\nuse std::fs;\n\
                fn f() { helper_fn(); v.method_fn(); let plain = 1; }\nmod tests { use super::*; }\n";
    let mut targets = empty([
        "/r/src/m/s/child.rs",
        "/r/src/a/b.rs",
        "/r/src/a/c/mod.rs",
        "/r/src/lib.rs",
        "/r/src/m/mod.rs",
        "/other-crate-1.2.0/src/x.rs",
    ])
    .to_vec();
    targets.push(("/r/src/help.rs", "pub fn helper_fn() {}"));
    let decoys = [
        ("/r/src/fs.rs", "impl T { fn method_fn() {} }\nfn plain() {}"),
        ("/other-crate-1.2.0/src/lib.rs", ""),
        ("/far/help.rs", "fn helper_fn() {}"),
        ("/r/src/m/child.rs", ""),
    ];
    check("/r/src/m/s.rs", text, &targets, &decoys);
}

#[test]
fn c() {
    let text = "#include \"near.h\"\n#include <lib/far.h>\n#include <stdio.h>\nint main(void) { struct pump p; return go(MAX_RPM); }\n";
    let targets = [
        ("/c/src/near.h", ""),
        ("/c/include/lib/far.h", ""),
        ("/c/go.c", "static int *go(int x) { return 0; }"),
        ("/c/max.h", "#define MAX_RPM 9\n"),
        ("/c/pump.h", "struct pump { int x; };"),
    ];
    check("/c/src/s.c", text, &targets, &[("/c/other.h", "struct motor;"), ("/c/go.py", "def go(): pass")]);
}

#[test]
fn python() {
    let text = "import os, pkg.a as a\nfrom . import sibling, name\nfrom ..b import thing\nfrom pkg.c import *\nx = Robot()\n";
    let mut targets = empty([
        "/p/pkg/a.py",
        "/p/pkg/sub/sibling.py",
        "/p/pkg/sub/__init__.py",
        "/p/pkg/b.py",
        "/p/pkg/c/__init__.py",
    ])
    .to_vec();
    targets.push(("/p/robot.py", "class Robot:\n    pass\n"));
    check("/p/pkg/sub/s.py", text, &targets, &empty(["/p/pkg/__init__.py", "/p/pkg/sub/os.py"]));
}

#[test]
fn a_document_leads_to_the_symbols_that_it_clearly_names() {
    let targets = [("/a.c", "void open_valve(void) {}"), ("/b.py", "def drain(): pass")];
    let decoys =
        [("/c.rs", "fn water() {}"), ("/d.rs", "fn twice_over() {}"), ("/e.rs", "fn twice_over() {}")];
    check("/notes.txt", "Call open_valve, then `drain` the water, twice_over.", &targets, &decoys);
}

#[test]
fn refs_tells_definitions_from_uses_and_mentions() {
    let fs = with(&[
        ("/a.md", "Use spin.\nspinner\n"),
        ("/b.rs", "// spin\nfn go() { spin(\"spin\"); }\n"),
        ("/c.py", "class A:\n  def spin(self): pass\n"),
    ]);
    let expected = "/c.py:2:definition:def spin(self): pass\n/b.rs:2:use:fn go() { spin(\"spin\"); }\n/a.md:1:mention:Use spin.\n/b.rs:1:mention:// spin\n";
    assert_eq!(fs.text(&Request::Refs { symbol: "spin".into(), path: "/".into() }), expected);
}

#[test]
fn added_links_outlast_a_rewrite_and_go_with_their_file() {
    let fs = with(&[("/a", ""), ("/d/b", "")]);
    [link("/a", "/d/b"), link("/d/b", "/a"), link("/a", "/d"), link("/a", "/d")]
        .iter()
        .for_each(|request| _ = fs.text(request));
    fs.write("/a", "new").unwrap();
    assert_eq!(
        (links(&fs, "/a"), backlinks(&fs, "/d")),
        (vec!["/d".into(), "/d/b".into()], vec!["/a".into()])
    );
    fs.text(&Request::Link { from: "/a".into(), to: "/d".into(), remove: true });
    fs.text(&rm("/d"));
    assert!(links(&fs, "/a").is_empty() && backlinks(&fs, "/a").is_empty());
    fs.write("/d/b", "back").unwrap();
    assert_eq!((links(&fs, "/a"), links(&fs, "/d/b")), (vec!["/d/b".into()], vec![]));
}

#[test]
fn garbage_in_any_format_is_indexed_without_a_panic() {
    let mut rng = fastrand::Rng::with_seed(2);
    let parts = [
        "<a ",
        "href=",
        "\"",
        "'",
        ">",
        "<!--",
        "<script>",
        "</",
        "`",
        ":ref:",
        ".. _",
        ".. toctree::",
        "====",
        "\n",
        "\r\n",
        " ",
        "é",
        "内",
        "[",
        "](",
        ")",
        "%e",
        "../",
        "a.md",
        "#",
        "use ",
        "::",
        "{",
        "}",
        "super",
        "from ",
        "import ",
        ".",
        "#include ",
        "/*",
        "fn ",
    ];
    let fs = with(&[]);
    let name = |number: usize| format!("/g/{number}.{}", ["md", "rst", "html", "rs", "c", "py"][number % 6]);
    fs.import(
        (0..300)
            .map(|number| {
                (
                    name(number),
                    (0..60).map(|_| parts[rng.usize(..parts.len())]).collect::<String>().into_bytes(),
                )
            })
            .collect(),
    )
    .unwrap();
    fs.write("/g/a.md", "").unwrap();
    let linking: Vec<_> =
        (0..300).map(name).filter(|path| links(&fs, path).contains(&"/g/a.md".into())).collect();
    assert_eq!(linking.len(), backlinks(&fs, "/g/a.md").len());
}
