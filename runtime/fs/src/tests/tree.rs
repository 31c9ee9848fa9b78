//! Listing, writing, sessions and the RAM budget.

use tickwell_disk::sim::SimDisk;

use super::{cat, grep_for, link, open, rm, with};
use crate::request::{Request, Session};

fn find(path: &str, name: Option<&str>, folders: Option<bool>) -> Request {
    Request::Find { path: path.into(), name: name.map(Into::into), ignore_case: false, folders }
}

#[test]
fn folders_are_implied_and_listed_once() {
    let fs = with(&[("/d/a.txt", ""), ("/d/a/x", "1"), ("/d/a/y/z", "22"), ("/d/a0", ""), ("/d-", "")]);
    assert_eq!(fs.text(&Request::Ls { path: "/d".into(), long: false }), "a\na.txt\na0\n");
    assert_eq!(fs.text(&Request::Ls { path: "d/a".into(), long: true }), "        1 x\n        - y/\n");
    assert_eq!(fs.text(&find("/", None, Some(true))), "/\n/d\n/d/a\n/d/a/y\n/live\n/memory\n");
    assert_eq!(fs.text(&find("/d", Some("a?*"), None)), "/d/a.txt\n/d/a0\n");
    fs.call(&rm("/d/a"), &[]).unwrap();
    assert_eq!(fs.text(&find("/", None, Some(false))), "/d-\n/d/a.txt\n/d/a0\n");
}

#[test]
fn a_change_that_makes_no_sense_is_refused_by_name() {
    let fs = with(&[("/d/a", "a")]);
    let long = format!("/{}", "n".repeat(256));
    let cases = [
        ("/d", "Is a directory"),
        ("/", "Is a directory"),
        ("/new/", "Is a directory"),
        ("/d/a/b", "/d/a is a file"),
        ("/live/x", "read-only"),
        ("/memory", "read-only"),
        ("/../x", "leads out"),
        (&long, "255"),
    ];
    for (path, words) in cases {
        assert!(fs.write(path, "x").unwrap_err().to_string().contains(words), "{path}");
    }
    assert!(fs.refusal(&Request::Rm { path: "/d".into(), recursive: false }).contains("-r"));
    assert!(fs.refusal(&rm("/")).contains("cannot be removed"));
    assert!(fs.refusal(&link("/d/a", "/nowhere")).contains("No such file"));
    assert_eq!(fs.everything().unwrap().len(), 1);
}

#[test]
fn a_session_sees_nothing_outside_its_root_by_any_route() {
    let fs = with(&[
        ("/open/a.md", "token [out](../secret/s.md) `secret_symbol` filler filler filler filler filler"),
        ("/open/b.rs", "fn open_symbol() {} // filler filler filler filler filler filler filler filler"),
        ("/secret/s.md", "token [in](../open/a.md) open_symbol"),
        ("/secret/s.rs", "fn secret_symbol() {}"),
        ("/opener", "token"),
    ]);
    fs.call(&link("/open/a.md", "/secret/s.md"), &[]).unwrap();
    fs.call(&link("/secret/s.rs", "/open/a.md"), &[]).unwrap();
    let session = Session { root: "/open".into(), ..Session::default() };
    let ask = |request: &Request| {
        fs.answer(&session, request, &[], false).map(|reply| String::from_utf8(reply.output).unwrap())
    };
    let leads = |path: &str| {
        [
            Request::Links { path: path.into(), long: false },
            Request::Backlinks { path: path.into(), long: false },
        ]
    };
    for request in leads("a.md").iter().chain(&leads("b.rs")) {
        assert_eq!(ask(request).unwrap(), "");
    }
    let context = Request::Context { target: "token".into(), under: None, budget: 190 };
    let refs = Request::Refs { symbol: "secret_symbol".into(), path: "/".into() };
    for request in [Request::Grep(grep_for("token")), find("/", Some("*.md"), None), context, refs] {
        let text = ask(&request).unwrap();
        assert!(
            text.contains("/open/a.md") && text.matches("/open").count() == 1 && !text.contains("s.rs"),
            "{text}"
        );
    }
    for request in [cat("/secret/s.md"), cat("../opener"), cat("/opener"), cat("/live/state")] {
        assert!(ask(&request).unwrap_err().to_string().contains("outside this session"));
    }
    assert!(ask(&rm("a.md")).unwrap_err().to_string().contains("read-only"));
}

#[test]
fn results_stop_at_the_limit_and_say_so() {
    let fs = with(&[("/a", &"a line\n".repeat(100)), ("/b", "a line\n")]);
    let session = Session { limit: 30, ..Session::default() };
    let lines = Request::Cat { path: "/a".into(), from_line: Some(3), lines: None };
    for request in [lines.clone(), cat("/a"), Request::Grep(grep_for("line"))] {
        let reply = fs.answer(&session, &request, &[], false).unwrap();
        assert!(
            reply.is_cut && (20..=30).contains(&reply.output.len()) && reply.output.ends_with(b"line\n"),
            "{reply:?}"
        );
    }
    assert_eq!(fs.answer(&session, &lines, &[], false).unwrap().notes[0], "the file goes on from line 7");
}

#[test]
fn files_stay_within_the_budget_and_links_are_loaded_ahead() {
    let disk = SimDisk::file(Vec::new());
    let page = |number: usize| {
        (
            format!("/p{number}.md"),
            format!("[next](p{}.md) {}", number + 1, "text ".repeat(2000)).into_bytes(),
        )
    };
    open(&disk, 0).unwrap().import((0..40).map(page).collect()).unwrap();
    let budget = open(&disk, 0).unwrap().tree.read().unwrap().footprint() + 55_000;
    let (fs, loads) = (open(&disk, budget).unwrap(), |fs: &crate::fs::Fs| fs.cache.usage().2);
    assert_eq!(loads(&fs), 0);
    for number in 0..40 {
        assert_eq!(fs.text(&cat(&page(number).0)).as_bytes(), page(number).1);
        assert!(fs.cache.usage().0 <= 55_000);
    }
    fs.text(&cat("/p3.md"));
    fs.prefetch("/p3.md");
    assert_eq!(fs.text(&Request::Grep(grep_for("next"))).lines().count(), 40);
    let before = loads(&fs);
    ["/p3.md", "/p4.md"].iter().for_each(|path| _ = fs.text(&cat(path)));
    assert_eq!(loads(&fs), before, "the file and its link outlast a scan");
}
