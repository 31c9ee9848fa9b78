//! Stages that run only on some ticks.

use super::*;

/// The inputs are `x` and then `go`, each one number.
fn app(stages: &str, output: &str) -> Result<Bundle, Error> {
    let inputs = "input.x.shape = [1]\ninput.go.shape = [1]";
    compile(&format!("{inputs}\n[stage]\n{stages}\n[output.y]\n{output}"), &Options::default())
}

fn given(stages: &str, output: &str) -> Vec<f64> {
    let rows = [[1., 0.], [2., 1.], [3., 0.], [4., -2.], [5., 0.]].map(Vec::from).into();
    step(&app(stages, output).unwrap(), &rows).concat()
}

#[test]
fn a_result_is_held_and_state_stands_still_between_runs() {
    let stage = |keys: &str| given(&format!("y = {{ from = 'x', when = 'go', {keys} }}"), "");
    assert_eq!(stage("kind = 'scale', add = 10"), [0., 12., 12., 14., 14.]);
    assert_eq!(stage("kind = 'window', size = 2"), [0., 0., 0., 2., 0., 2., 2., 4., 2., 4.]);
    assert_eq!(stage("kind = 'previous'"), [0., 0., 2., 2., 4.]);
    assert_eq!(stage("kind = 'previous', shape = [1]"), [0., 0., 2., 2., 4.]);
}

#[test]
fn only_what_is_read_on_other_ticks_is_held() {
    let chain = |when: &str| {
        format!(
            "a = {{ kind = 'scale', from = 'x', add = 10, when = 'go' }}\ny = {{ kind = 'scale', from = 'a', add = 1{when} }}"
        )
    };
    let state =
        |when| Vec::from_iter(app(&chain(when), "").unwrap().app().state.iter().map(|s| s.port.name.clone()));
    assert_eq!((state(""), state(", when = 'go'")), (vec!["a.held".into()], vec!["y.held".into()]));
    assert_eq!(given(&chain(""), ""), [1., 13., 13., 15., 15.]);
    assert_eq!(given(&chain(", when = 'go'"), ""), [0., 13., 13., 15., 15.]);
}

#[test]
fn an_output_is_at_its_safe_value_until_the_first_run() {
    let first = "a = { kind = 'scale', from = 'x', add = 10, when = 'go' }";
    let scaled = format!("{first}\ny = {{ kind = 'scale', from = 'a', multiply = 2 }}");
    assert_eq!(given(&scaled, "safe = 7"), [7., 24., 24., 28., 28.]);
    let chosen = format!("{first}\ny = 'where(x > 4, 0, 2 * a) + 1'");
    assert_eq!(given(&chosen, "safe = 7"), [7., 25., 25., 29., 1.]);
    let delayed = format!("{first}\ny = {{ kind = 'previous', from = 'a' }}");
    let refusal = app(&delayed, "safe = 7").err().unwrap().to_string();
    assert!(refusal.contains("until it first runs") && refusal.contains("a.held"), "{refusal}");
    app(&delayed, "safe = 7\n[state.'a.held']\ninitial = 7").unwrap();
}

#[test]
fn a_condition_is_one_number_that_does_not_wait_for_its_own_stage() {
    let refusal = |stages| app(stages, "").err().unwrap().to_string();
    let both = "both = { kind = 'join', from = ['x', 'go'] }\ny = { kind = 'scale', from = 'x', add = 1, when = 'both' }";
    assert!(refusal(both).contains("`when` needs one number"));
    assert!(refusal("y = { kind = 'join', from = ['x', 'go'], when = 'y' }").contains("cycle"));
}
