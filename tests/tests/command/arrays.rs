//! Input files as people save them, and output files as NumPy expects them.

use tickwell_tests::Sandbox;
use tickwell_tests::npz::{self, Array};
use tickwell_tests::onnx::{DataType, Graph, accumulator};

use crate::{SUMS, X, summing, y_of};

#[test]
fn every_saving_of_the_same_numbers_gives_the_same_result() {
    let sandbox = summing();
    let typed =
        |descr, bytes: &dyn Fn(f32) -> Vec<u8>| Array::raw(descr, &[3, 1, 2], X.into_iter().flat_map(bytes));
    let halves = [0x3c00u16, 0x4900, 0x4000, 0x4d00, 0x4200, 0x4f80];
    let arrays = [
        Array::f32(&[3, 2], &X),
        Array::f32(&[3, 1, 1, 2, 1], &X),
        Array { fortran_order: true, ..Array::f32(&[3, 1, 2], &[1., 2., 3., 10., 20., 30.]) },
        Array::raw("<f2", &[3, 1, 2], halves.into_iter().flat_map(u16::to_le_bytes)),
        typed(">f4", &|x| x.to_be_bytes().into()),
        typed("<f8", &|x| f64::from(x).to_le_bytes().into()),
        typed(">i2", &|x| (x as i16).to_be_bytes().into()),
        typed("<i8", &|x| (x as i64).to_le_bytes().into()),
        typed("|u1", &|x| vec![x as u8]),
    ];
    for array in arrays {
        let files = [
            array.to_npy(),
            npz::encode(&[("x", array.clone())], false),
            npz::encode(&[("arr_0", array.clone())], true),
            npz::encode(&[("y", Array::f32(&[3], &[0.; 3])), ("x", array.clone())], true),
        ];
        for file in files {
            sandbox.write("in", file);
            assert_eq!(y_of(&sandbox, "sum.onnx --input in"), SUMS, "{array:?}");
        }
    }
    sandbox.run("run sum.onnx --input x.npz --output y.npy").ok();
    assert_eq!(Array::from_npy(&sandbox.read("y.npy")), Array::f32(&[3, 1, 2], &SUMS));
}

#[test]
fn odd_names_and_a_scalar_for_each_tick() {
    let sandbox = Sandbox::new();
    let graph = Graph::default().input("/net/in:0", &[]).node("Neg", &["/net/in:0"], &["../é out:0"]);
    sandbox.write("m.onnx", graph.output("../é out:0", &[]).bytes());
    sandbox.save("x.npz", &[("/net/in:0", Array::f32(&[2], &[1., 2.]))]);
    sandbox.run("run m.onnx --input x.npz --output y.npz").ok();
    assert_eq!(sandbox.load("y.npz", "../é out:0"), Array::f32(&[2], &[-1., -2.]));
}

#[test]
fn integer_and_boolean_ports_keep_their_type_and_their_values() {
    let sandbox = Sandbox::new();
    let graph =
        (Graph::default().typed_input("n", DataType::Int64, &[1]).typed_input("b", DataType::Bool, &[1]))
            .node("Neg", &["n"], &["minus"])
            .node("Not", &["b"], &["not"])
            .node("Cast", &["b"], &["bit"])
            .with("to", DataType::Int32 as i64)
            .typed_output("minus", DataType::Int64, &[1])
            .typed_output("not", DataType::Bool, &[1])
            .typed_output("bit", DataType::Int32, &[1]);
    sandbox.write("m.onnx", graph.bytes());
    let run = |n: Array| {
        sandbox.save("x.npz", &[("n", n), ("b", Array::raw("|b1", &[2], [1, 0]))]);
        sandbox.run("run m.onnx --input x.npz --output y.npz")
    };
    run(Array::i64(&[2], &[(1 << 24) - 1, -7])).ok();
    assert_eq!(sandbox.load("y.npz", "minus"), Array::i64(&[2, 1], &[1 - (1 << 24), 7]));
    assert_eq!(sandbox.load("y.npz", "not"), Array::raw("|b1", &[2, 1], [0, 1]));
    assert_eq!(sandbox.load("y.npz", "bit"), Array::raw("<i4", &[2, 1], [1, 0, 0, 0, 0, 0, 0, 0]));
    run(Array::i64(&[2], &[0, (1 << 60) + 1])).ok();
    assert_eq!(sandbox.load("y.npz", "minus"), Array::i64(&[2, 1], &[0, -(1 << 60) - 1]));
    run(Array::f32(&[2], &[0.5, 1.])).refused(&["`n`", "row 0", "not a whole number"]);
}

#[test]
fn bad_files_are_refused_before_the_store_is_touched() {
    let sandbox = summing();
    let x = || ("x", Array::f32(&[3, 1, 2], &X));
    let whole = sandbox.read("x.npz");
    let mut flipped = whole.clone();
    flipped[whole.windows(4).position(|bytes| bytes == 30f32.to_le_bytes()).unwrap()] ^= 1;
    let of = |arrays: &[(&str, Array)]| npz::encode(arrays, false);
    let cases: [(Vec<u8>, &[&str]); 13] = [
        (of(&[x(), ("h_in", Array::f32(&[2, 2], &[0.; 4]))]), &["`x` has 3 ticks", "`h_in` has 2"]),
        (of(&[("x", Array::raw("|O", &[3], [0; 9]))]), &["`x`", "pickled"]),
        (of(&[("x", Array::raw("<U3", &[3], [0; 36]))]), &["`x`", "<U3"]),
        (of(&[x(), ("label", Array::f32(&[3], &[0.; 3]))]), &["`label` is no input", "`x`"]),
        (of(&[("X", x().1)]), &["nothing feeds", "`x`", "`X`"]),
        (of(&[("x", Array::f32(&[0, 1, 2], &[]))]), &["no ticks"]),
        (of(&[x(), ("sr", Array::i64(&[], &[16000]))]), &["`sr`", "--const"]),
        (of(&[("x", Array::raw("<f4", &[1, 1 << 24, 2], [0; 8]))]), &["cut short"]),
        (of(&[]), &["no arrays"]),
        (whole[..whole.len() - 30].into(), &["cut short"]),
        (flipped, &["`x`", "damaged"]),
        (b"t,x\n0,1\n".into(), &["np.savez"]),
        (Vec::new(), &["empty"]),
    ];
    for (file, words) in cases {
        sandbox.write("bad.npz", file);
        sandbox
            .run("run sum.onnx --input bad.npz --store s --output y.npz")
            .refused(words)
            .refused(&["bad.npz"]);
    }
    sandbox.run("run sum.onnx --input absent.npz").refused(&["absent.npz"]);
    sandbox.write("x.npy", x().1.to_npy());
    sandbox.run("run demo --input x.npy").refused(&["unnamed", "`accel`"]);
    assert!(!sandbox.path("s").exists() && !sandbox.path("y.npz").exists());
}

#[test]
fn files_longer_than_every_buffer_keep_their_order() {
    const TICKS: usize = 3000;
    const WIDTH: usize = 70;
    let sandbox = Sandbox::new();
    let graph = accumulator(WIDTH as i64).input("u", &[1, WIDTH as i64]).node("Neg", &["u"], &["z"]);
    sandbox.write("m.onnx", graph.output("z", &[1, WIDTH as i64]).bytes());
    let ramp = |step: f32| {
        Array::f32(&[TICKS, 1, WIDTH], &(1..=TICKS * WIDTH).map(|i| i as f32 * step).collect::<Vec<_>>())
    };
    let ones = Array::f32(&[TICKS, WIDTH], &vec![1.; TICKS * WIDTH]);
    sandbox.write("x.npz", npz::encode(&[("u", ramp(1.)), ("x", ones)], true));
    let sums = y_of(&sandbox, "m.onnx --input x.npz");
    assert!(sums.into_iter().eq((0..TICKS * WIDTH).map(|i| (i / WIDTH + 1) as f32)));
    assert!(sandbox.load("y.npz", "z") == ramp(-1.));
}
