//! Elements that are matched by name.

use super::expr::refusal;
use super::*;

/// The input `x` has the motors' order.
fn text(stages: &str, output: &str) -> String {
    let names = "[names]\nmotors = ['hip', 'knee', 'ankle']\ntrained = ['knee', 'ankle', 'hip']";
    format!("{names}\n[input.x]\ncolumns = 'motors'\n[stage]\n{stages}\n[output.y]\n{output}")
}

#[test]
fn joints_are_picked_and_matched_by_name() {
    for (stages, wanted, columns) in [
        ("y = 'x[trained]'", &[2., 3., 1.][..], "knee ankle hip"),
        ("y = \"x[['ankle', 'hip']] * x['knee']\"", &[6., 2.], "ankle hip"),
        ("y = 'x + named([20, 30, 10], trained)'", &[11., 22., 33.], "hip knee ankle"),
        ("y = 'where(x > 1, named([20, 30, 10], trained), 0)'", &[0., 20., 30.], "hip knee ankle"),
        ("y = 'x + unnamed(x[trained])'", &[3., 5., 4.], "hip knee ankle"),
        ("y = '[x[2:], x[:1]]'", &[3., 1.], "ankle hip"),
        ("y = 'x[[1, 0, 2]]'", &[2., 1., 3.], ""),
        ("y = '[x, x[:1]]'", &[1., 2., 3., 1.], ""),
        ("a = { kind = 'scale', from = 'x', add = 1 }\ny = 'a[trained]'", &[3., 4., 2.], "knee ankle hip"),
        (
            "a = 'x[trained]'\ny = { kind = 'clamp', from = 'a', range = [0, 2] }",
            &[2., 2., 1.],
            "knee ankle hip",
        ),
    ] {
        let bundle = compile(&text(stages, ""), &Options::default()).unwrap();
        assert_eq!(step(&bundle, &vec![vec![1., 2., 3.]]), [wanted], "{stages}");
        assert_eq!(bundle.app().outputs[0].meaning.columns.join(" "), columns, "{stages}");
    }
}

#[test]
fn a_missing_or_misplaced_joint_is_refused() {
    for (stages, output, place, words) in [
        ("y = \"x['kne']\"", "", "x", "did you mean `knee`?"),
        ("y = 'x + x[1:]'", "", "x[1:]", "no element `hip`, which the other operand has"),
        ("y = 'x[1:] + x'", "", "x[1:]", "no element `hip`, which the other operand has"),
        ("y = 'named(x, trained)'", "", "x", "other names already"),
        ("y = 'x + named([1, 2], trained)'", "", "[1, 2]", "the list has 3 names"),
        ("y = \"x[['hip', 'hip']]\"", "", "['hip', 'hip']", "listed twice"),
        ("y = 'x'", "columns = 'trained'", "y", "`knee` as element 0, where its signal has `hip`"),
        ("y = { kind = 'scale', from = 'x', add = 1 }", "columns = 'trained'", "y", "as element 0"),
        ("y = 'x'", "columns = ['hip', 'knee', 'toe']", "y", "column `toe`"),
        ("y = 'x'", "columns = 'motor'", "'motor'", "did you mean `motors`?"),
        ("y = 'xyzw([x, 1])'", "quantity = 'orientation'", "y", "w comes first"),
        ("y = 'x'\nmotors = 'x'", "", "motors", "both a list and a signal"),
    ] {
        let (message, marked) = refusal(&text(stages, output));
        assert!(message.contains(words) && marked == place, "{stages}: `{marked}`\n{message}");
    }
    let contradiction = "input.q = { quantity = 'orientation', columns = ['x', 'y', 'z', 'w'] }";
    assert!(refusal(&format!("{contradiction}\nstage.y = 'gravity(q)'\n[output.y]")).0.contains("not known"));
}

#[test]
fn columns_that_no_expression_reads_are_only_labels() {
    let app = |output: &str| {
        let stage = "stage.y = { kind = 'scale', from = 'x', add = 1 }";
        let text = format!("input.x.columns = ['a', 'b']\n{stage}\n[output.y]\n{output}");
        compile(&text, &Options::default()).unwrap().app().outputs[0].meaning.columns.clone()
    };
    assert_eq!((app("").len(), app("columns = ['b', 'c']")), (0, vec!["b".into(), "c".into()]));
}

#[test]
fn a_slower_task_has_the_main_ones_constants_and_names() {
    let tasks = "[tick]\nrate_hz = 100\n[task.slow]\nrate_hz = 10\nruns = ['y']";
    let text = text("pose = 'named([1, 2, 3], trained)'\ny = 'x - pose'", tasks);
    let bundle = compile(&text, &Options::default()).unwrap();
    let handed = bundle.app().handovers.iter().flat_map(|handover| &handover.signals);
    assert_eq!(Vec::from_iter(handed.map(|signal| signal.output.port.name.as_str())), ["main/x", "slow/y"]);
    assert_eq!(bundle.app().outputs[0].meaning.columns, ["hip", "knee", "ankle"]);
}

#[test]
fn a_ramp_starts_from_the_joints_of_the_same_names() {
    let stages = |names| {
        format!("a = \"named([7, 8, 9], {names})\"\ny = {{ kind = 'ramp_in', from = 'a', start = 'x' }}")
    };
    let tables = "safe = 0\n[tick]\nrate_hz = 10\n[mode]";
    let bundle = compile(&text(&stages("trained"), tables), &Options::default()).unwrap();
    assert_eq!(bundle.app().outputs[0].meaning.columns, ["knee", "ankle", "hip"]);
    let (message, marked) = refusal(&text(&stages("['hip', 'knee', 'toe']"), tables));
    assert!(message.contains("no element `toe`") && marked == "'x'", "{message}");
}

#[test]
fn two_policies_can_take_turns_under_a_pd_controller() {
    let stages = "stand = { expr = 'x + 1', when = 'mode.ramping_in' }\nwalk = { expr = 'x + 2', when = 'mode.running' }
        wanted = 'where(mode.running, walk, stand)'\ntarget = { kind = 'ramp_in', from = 'wanted', start = 'x' }
        y = '40 * (target - x)'";
    compile(&text(stages, "safe = 0\n[tick]\nrate_hz = 10\n[mode]"), &Options::default()).unwrap();
}
