//! The stages for boxes, points, scores and decisions.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

use super::{Rows, assert_close, compile, manifest, noise, run, step};
use crate::Options;

/// A picture of 2 by 2 pixels takes one word, and comes after `x`. This is its view of 16 by 8 pixels.
const VIEW: &str =
    "view = { kind = 'picture', from = 'frame', size = [16, 8], channels = 'grey', range = [0, 1], ";

/// One tick of stages that also have `view`, which shows what `shows` says.
fn with_view(shape: &[usize], shows: &str, stages: &str, x: &[f64]) -> Rows {
    let frame = "input.frame.picture = { width = 2, height = 2, format = 'grey' }\n";
    let manifest = frame.to_owned() + &manifest(shape, &format!("{VIEW}{shows} }}\n{stages}"));
    step(&compile(&manifest, &Options::default()).unwrap(), &vec![[x, &[0.0; 4]].concat()])
}

#[test]
fn each_encoding_gives_a_box_and_its_points() {
    let (raw, e) = ([0.5, 0.25, 1.0, 2.0, -1.0, 1.0], std::f64::consts::E);
    let (wide, tall) = (10.0 * 0.2_f64.exp(), 20.0 * 0.4_f64.exp());
    // The last of two anchors, in the cell whose corner is at (8, 0).
    for (keys, wanted) in [
        ("'grid'", [12.0 - 4.0 * e, 2.0 - 4.0 * e * e, 8.0 * e, 8.0 * e * e, 0.0, 8.0]),
        ("'offsets'", [12.0, 3.25, 1.0, 2.0, 11.0, 5.0]),
        ("'distances', offset = 0", [4.0, -2.0, 12.0, 18.0, 0.0, 8.0]),
        ("'ssd', sizes = [[[10, 20]]]", [12.5 - wide / 2.0, 4.5 - tall / 2.0, wide, tall, 11.0, 6.0]),
    ] {
        let stage = format!(
            "y = {{ kind = 'boxes', from = 'x', picture = 'view', strides = [8], encoding = {keys} }}"
        );
        let got = with_view(&[2, 6], "fit = 'stretch'", &stage, &[raw, raw].concat());
        assert_close(&vec![got[0][6..].to_vec()], &vec![wanted.to_vec()], 1e-6, keys);
    }
    for (encoding, wanted) in [("corners", [0.5, 0.25, 0.5, 1.75]), ("centre", [0.0, -0.75, 1.0, 2.0])] {
        let stage = format!("y = {{ kind = 'boxes', from = 'x', encoding = '{encoding}' }}");
        assert_eq!(run(&[1, 4], &stage, &vec![raw[..4].to_vec()]), [wanted]);
    }
}

fn iou(a: &[f64], b: &[f64]) -> f64 {
    let side =
        |axis: usize| ((a[axis] + a[axis + 2]).min(b[axis] + b[axis + 2]) - a[axis].max(b[axis])).max(0.0);
    side(0) * side(1) / (a[2] * a[3] + b[2] * b[3] - side(0) * side(1))
}

#[test]
fn suppression_is_as_after_a_sort() {
    // Each row has a box, a point and the scores of three classes. The first tick has no candidate.
    let mut ticks: Rows =
        noise(6, 60 * 9).iter().map(|tick| tick.iter().map(|x| x.abs()).collect()).collect();
    ticks[0].iter_mut().for_each(|x| *x /= 2.0);
    for (per_class, max) in [(false, 40), (true, 40), (false, 3)] {
        let stages = format!(
            "rows = {{ kind = 'select', from = 'x', slice = [0, 6] }}
             scores = {{ kind = 'select', from = 'x', slice = [6, 9] }}
             n = {{ kind = 'nms', from = 'rows', scores = 'scores', threshold = 0.7, iou = 0.2, max = {max}, per_class = {per_class} }}
             y = {{ kind = 'join', from = ['n', 'n.points', 'n.classes', 'n.indices'] }}"
        );
        let plain = |tick: &Vec<f64>| {
            let row = |at: usize| &tick[9 * at..][..9];
            let class =
                |at: usize| (0..3).max_by(|&a, &b| row(at)[6 + a].total_cmp(&row(at)[6 + b])).unwrap();
            let score = |at: usize| row(at)[6 + class(at)];
            let (mut order, mut kept): (Vec<usize>, Vec<usize>) =
                ((0..60).filter(|&at| score(at) > 0.7).collect(), vec![]);
            order.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
            for at in order {
                let spares = |&other: &usize| {
                    per_class && class(at) != class(other) || iou(row(at), row(other)) <= 0.2
                };
                kept.extend(kept.iter().all(spares).then_some(at));
            }
            let list = |unused: &[f64], part: &dyn Fn(usize) -> Vec<f64>| -> Vec<f64> {
                (0..max).flat_map(|place| kept.get(place).map_or(unused.to_vec(), |&at| part(at))).collect()
            };
            let boxes = list(&[0.0; 5], &|at| [&row(at)[..4], &[score(at)]].concat());
            let points = list(&[0.0; 2], &|at| row(at)[4..6].to_vec());
            [boxes, points, list(&[-1.0], &|at| vec![class(at) as f64]), list(&[-1.0], &|at| vec![at as f64])]
                .concat()
        };
        assert_eq!(run(&[60, 9], &stages, &ticks), ticks.iter().map(plain).collect::<Rows>());
    }
}

#[test]
fn boxes_and_points_go_back_to_the_source_and_unused_rows_stay_zero() {
    let back = "y = { kind = 'to_source', from = 'x', picture = 'view' }";
    // The letterbox shows the picture four times as large, from x = 4.
    let got = with_view(&[2, 5], "fit = 'letterbox'", back, &[6., 4., 2., 4., 0.9, 0., 0., 0., 0., 0.]);
    assert_close(&got, &vec![vec![0.5, 1., 0.5, 1., 0.9, 0., 0., 0., 0., 0.]], 1e-6, "boxes");
    let crop =
        format!("{back}\ncrop = {{ kind = 'constant', shape = [5], value = [10, 20, 32, 16, {FRAC_PI_2}] }}");
    let got = with_view(&[2, 3], "rotated_box = 'crop'", &crop, &[8., 4., 1., 16., 0., -3.]);
    assert_close(&got, &vec![vec![26., 28., 2., 34., 44., -6.]], 1e-6, "points");
}

#[test]
fn a_region_is_turned_shifted_squared_and_scaled() {
    let region = |shape: &[usize], keys: &str, x: &[f64], wanted: &[f64]| {
        let got = run(shape, &format!("y = {{ kind = 'region', from = 'x', {keys} }}"), &vec![x.to_vec()]);
        assert_close(&got, &vec![wanted.to_vec()], 1e-5, keys);
    };
    region(
        &[4],
        "context = 0.5, scale = 2",
        &[0., 0., 3., 7.],
        &[1.5 - 96_f64.sqrt(), 3.5 - 96_f64.sqrt(), 384_f64.sqrt(), 384_f64.sqrt()],
    );
    region(&[1, 5], "shift = [0, -0.5], square = true", &[0., 0., 2., 4., 0.9], &[-1., -2., 4., 4.]);
    // A hand that points to the right, down, and nowhere.
    region(
        &[3, 2],
        "upright = [0, 1], shift = [0, -0.5]",
        &[0., 0., 8., 0., 4., 2.],
        &[7., -3., 2., 8., FRAC_PI_2],
    );
    region(&[3, 2], "upright = [0, 1]", &[0., 0., 0., 8., 2., 4.], &[0., 0., 2., 8., PI]);
    region(&[2, 2], "upright = [0, 1]", &[3.; 4], &[3., 3., 0., 0., 0.]);
}

#[test]
fn scores_and_decisions() {
    let ticks = [vec![1., 4., 4.], vec![0., 0., 0.], vec![1., 4., 4.], vec![9., 0., 1.]];
    let check = |stages: &str, wanted: &[&[f64]]| {
        let wanted: Rows = wanted.iter().map(|row| row.to_vec()).collect();
        assert_close(&run(&[3], stages, &ticks[..wanted.len()].to_vec()), &wanted, 1e-6, stages);
    };
    check("y = { kind = 'changed', from = 'x' }", &[&[1.], &[0.], &[0.], &[1.]]);
    check(
        "k = { kind = 'top_k', from = 'x', k = 3, threshold = 1 }\ny = { kind = 'join', from = ['k', 'k.indices'] }",
        &[&[4., 4., 0., 1., 2., -1.], &[0., 0., 0., -1., -1., -1.]],
    );
}

#[test]
fn a_constant_is_set_by_its_flag_and_is_no_part_of_the_identity() {
    let stages =
        "c = { kind = 'constant', shape = [2], range = [1, 9] }\nboth = { kind = 'join', from = ['x', 'c'] }
                  y = { kind = 'rate_limit', from = 'both', per_tick = 99 }";
    let with = |value: Option<&str>| {
        let mut options = Options::default();
        options.constants.extend(value.map(|value| ("c".into(), value.parse().unwrap())));
        compile(&manifest(&[1], stages), &options)
    };
    let (unset, set) = (with(None).unwrap(), with(Some("[2, 3]")).unwrap());
    assert_eq!([&unset, &set].map(|bundle| step(bundle, &vec![vec![1.]])), [[[1., 0., 0.]], [[1., 2., 3.]]]);
    assert_eq!(unset.app().model_id, set.app().model_id);
    for (value, cause) in [("[2, 0]", "must be from 1 to 9"), ("[1, 2, 3]", "do not fit")] {
        assert!(with(Some(value)).unwrap_err().to_string().contains(cause), "{value}");
    }
}

#[test]
fn the_one_euro_filter_is_the_papers() {
    let stages = "v = { kind = 'select', from = 'x', indices = [0] }\ndt = { kind = 'select', from = 'x', indices = [1] }
                  ok = { kind = 'select', from = 'x', indices = [2] }
                  y = { kind = 'one_euro', from = 'v', dt = 'dt', valid = 'ok', min_cutoff = 0.5, beta = 0.2, derivative_cutoff = 2 }";
    let tick = |(at, row): (usize, &Vec<f64>)| vec![row[0], 0.02 + 0.01 * row[1], f64::from(at != 20)];
    let ticks: Rows = noise(40, 2).iter().enumerate().map(tick).collect();
    let mut kept: Option<(f64, f64)> = None;
    let filter = |tick: &Vec<f64>| {
        let (x, dt) = (tick[0], tick[1]);
        let alpha = |cutoff: f64| 1.0 / (1.0 + 1.0 / (TAU * cutoff * dt));
        let (value, speed) = kept.filter(|_| tick[2] != 0.0).map_or((x, 0.0), |(last, speed)| {
            let speed = speed + alpha(2.0) * ((x - last) / dt - speed);
            (last + alpha(0.5 + 0.2 * speed.abs()) * (x - last), speed)
        });
        kept = (tick[2] != 0.0).then_some((value, speed));
        vec![value]
    };
    assert_close(&run(&[3], stages, &ticks), &ticks.iter().map(filter).collect(), 1e-5, "one_euro");
}

#[test]
fn mistakes_name_their_cause() {
    for (shows, stage, cause) in [
        ("pad = 0", "kind = 'to_source', picture = 'view'", "exactly one of `fit`"),
        ("fit = 'stretch', multiple = 4", "kind = 'to_source', picture = 'view'", "needs fit ="),
        ("fit = 'pad', multiple = 5", "kind = 'to_source', picture = 'view'", "multiples of 5"),
        ("fit = 'pad', pad = 300", "kind = 'to_source', picture = 'view'", "from 0 to 255"),
        ("fit = 'pad', std = 0", "kind = 'to_source', picture = 'view'", "`std` not 0"),
        ("box = 'x'", "kind = 'to_source', picture = 'view'", "one box"),
        (
            "fit = 'pad'",
            "kind = 'boxes', picture = 'view', encoding = 'grid', strides = [4]",
            "each of 8 anchors",
        ),
        ("fit = 'pad'", "kind = 'boxes', picture = 'view', encoding = 'ssd', strides = [8]", "takes `sizes`"),
        (
            "fit = 'pad'",
            "kind = 'nms', scores = 'view', threshold = 0, iou = 0.5, max = 1",
            "each of 2 boxes",
        ),
        ("fit = 'pad'", "kind = 'region', points = 'view', upright = [0, 1]", "rows of 2 or 3"),
        (
            "fit = 'pad'",
            "kind = 'picture', box = 'view', size = [1, 1], channels = 'rgb', range = [0, 1]",
            "not a picture input",
        ),
    ] {
        let stages = format!("{VIEW}{shows} }}\ny = {{ from = 'x', {stage} }}");
        let manifest = "input.frame.picture = {}\n".to_owned() + &manifest(&[2, 4], &stages);
        let message = compile(&manifest, &Options::default()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
