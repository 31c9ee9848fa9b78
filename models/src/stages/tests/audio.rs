//! The spectral stages, against sums in double precision.

use std::f64::consts::{PI, TAU};

use tickwell_bundle::Precision;

use super::*;

fn taper(name: &str, at: usize, period: usize) -> f64 {
    let sine = (PI * at as f64 / period as f64).sin().abs();
    match name {
        "rectangular" => 1.0,
        "sqrt_hann" => sine,
        "hann" => sine * sine,
        "povey" => sine.powf(1.7),
        _ => 0.08 + 0.92 * sine * sine,
    }
}

/// Real and imaginary parts in turn.
fn spectrum(frame: &[f64], window: &str, symmetric: bool, fft_size: usize) -> Vec<f64> {
    let tapered = |(at, x): (usize, &f64)| x * taper(window, at, frame.len() - usize::from(symmetric));
    let frame: Vec<f64> = frame.iter().enumerate().map(tapered).collect();
    let bin = |k: usize| {
        let angle = |at: usize| -TAU * (k * at) as f64 / fft_size as f64;
        [f64::cos, f64::sin].map(|part| frame.iter().enumerate().map(|(at, x)| x * part(angle(at))).sum())
    };
    (0..=fft_size / 2).flat_map(bin).collect()
}

/// Hop, size, transform size, window and whether it is symmetric.
const FRAMINGS: [(usize, usize, usize, &str, bool); 7] = [
    (256, 512, 512, "sqrt_hann", false),
    (128, 512, 512, "rectangular", false),
    (160, 400, 512, "hann", false),
    (100, 400, 400, "povey", true),
    (20, 37, 37, "hamming", true),
    (15, 45, 45, "hann", true),
    (2, 2, 2, "rectangular", false),
];

#[test]
fn stft_is_the_transform_of_the_latest_frame() {
    for (hop, size, fft_size, window, symmetric) in FRAMINGS {
        let keys =
            format!("size = {size}, fft_size = {fft_size}, window = '{window}', symmetric = {symmetric}");
        let x = noise(5, hop);
        let wanted =
            frames(&x, size).iter().map(|frame| spectrum(frame, window, symmetric, fft_size)).collect();
        assert_close(
            &run(&[hop], &format!("y = {{ kind = 'stft', from = 'x', {keys} }}"), &x),
            &wanted,
            1e-5,
            &keys,
        );
    }
}

#[test]
fn istft_gives_back_the_input_after_the_stated_delay_at_any_precision() {
    for (hop, size, fft_size, window, symmetric) in FRAMINGS {
        let keys =
            format!("size = {size}, fft_size = {fft_size}, window = '{window}', symmetric = {symmetric}");
        let text = format!(
            "input.x = {{ shape = [{hop}], quantity = 'audio', sample_rate_hz = 8000 }}\n\
             stage.s = {{ kind = 'stft', from = 'x', {keys} }}\n\
             stage.y = {{ kind = 'istft', from = 's', hop = {hop}, {keys} }}\n\
             output.y = {{ quantity = 'audio' }}"
        );
        let bundle =
            compile(&text, &Options { precision: Some(Precision::Int8), ..Options::default() }).unwrap();
        let (app, x) = (bundle.app(), noise(8, hop));
        let meaning = &app.outputs[0].meaning;
        assert_eq!((meaning.delay as usize, meaning.sample_rate_hz), (size - hop, Some(8000)));
        assert_eq!(app.tick.period_ns, Some(hop as u64 * 125_000));
        let late = frames(&x, size).iter().map(|frame| frame[..hop].to_vec()).collect();
        assert_close(&step(&bundle, &x), &late, 1e-5, &keys);
    }
}

#[test]
fn audio_that_would_drift_is_refused() {
    let text = "input.x = { shape = [8], quantity = 'audio', sample_rate_hz = 8000 }\n\
                stage.y = { kind = 'overlap_add', from = 'x', hop = 4 }\n\
                output.y = { quantity = 'audio' }";
    let message = compile(text, &Options::default()).unwrap_err().to_string();
    assert!(message.contains("app.toml:3:") && message.contains("`y` has 4 samples at 8000 Hz"), "{message}");
    let slower = compile(&text.replace("'audio' }", "'audio', sample_rate_hz = 4000 }"), &Options::default());
    assert_eq!(slower.unwrap().app().tick.period_ns, Some(1_000_000));
}

#[test]
fn ifft_inverts_a_spectrum() {
    for (size, key) in [(64, ""), (45, ", size = 45")] {
        let frames = noise(2, size);
        let spectra = frames.iter().map(|frame| spectrum(frame, "rectangular", false, size)).collect();
        let y = run(&[1, size / 2 + 1, 1, 2], &format!("y = {{ kind = 'ifft', from = 'x'{key} }}"), &spectra);
        assert_close(&y, &frames, 1e-5, key);
    }
}

#[test]
fn overlap_add_sums_shifted_frames() {
    for (size, hop) in [(512, 128), (10, 7), (10, 3), (4, 4)] {
        let (x, mut sum) = (noise(7, size), vec![0.0; 7 * hop + size]);
        for (tick, frame) in x.iter().enumerate() {
            sum[tick * hop..].iter_mut().zip(frame).for_each(|(sum, x)| *sum += x);
        }
        let y = run(&[1, size], &format!("y = {{ kind = 'overlap_add', from = 'x', hop = {hop} }}"), &x);
        assert_close(&y, &sum.chunks(hop).take(7).map(Vec::from).collect(), 1e-6, "overlap_add");
    }
}

#[test]
fn magnitudes_and_masks_are_complex_arithmetic() {
    let x = vec![vec![3., 4., 0., 0., -1., 0.]];
    for (stages, wanted) in [
        ("y = { kind = 'magnitude', from = 'x' }", vec![5., 0., 1.]),
        ("y = { kind = 'magnitude', from = 'x', power = 2 }", vec![25., 0., 1.]),
        ("y = { kind = 'magnitude', from = 'x', power = 0.3 }", vec![5_f64.powf(0.3), 0., 1.]),
        (
            "m = { kind = 'magnitude', from = 'x' }\ny = { kind = 'mask', from = 'x', by = 'm' }",
            vec![15., 20., 0., 0., -1., 0.],
        ),
        (
            "m = { kind = 'scale', from = 'x', add = [2, 3] }\ny = { kind = 'mask', from = 'x', by = 'm' }",
            vec![-13., 41., 0., 0., -1., -3.],
        ),
    ] {
        assert_close(&run(&[3, 2], stages, &x), &vec![wanted], 1e-6, stages);
    }
}

/// 23 bands from 60 to 7,000 Hz, of a frame at 16 kHz with a transform of 512.
fn mel_energies(frame: &[f64], convention: &str) -> Vec<f64> {
    let (kaldi, librosa, growth) = (convention == "kaldi", convention == "librosa", 6.4_f64.ln() / 27.0);
    let mel = |hz: f64| match librosa {
        true if hz < 1000.0 => 0.015 * hz,
        true => 15.0 + (hz / 1000.0).ln() / growth,
        false => 2595.0 * (1.0 + hz / 700.0).log10(),
    };
    let hz = |mel: f64| match librosa {
        true if mel < 15.0 => mel / 0.015,
        true => 1000.0 * (growth * (mel - 15.0)).exp(),
        false => 700.0 * (10_f64.powf(mel / 2595.0) - 1.0),
    };
    let mean = frame.iter().sum::<f64>() / 400.0;
    let emphasised: Vec<f64> =
        (0..400).map(|at| frame[at] - mean - 0.97 * (frame[at.max(1) - 1] - mean)).collect();
    let bins =
        if kaldi { spectrum(&emphasised, "povey", true, 512) } else { spectrum(frame, "hann", false, 512) };
    let band = |band: usize| {
        let corners = [0, 1, 2].map(|k| mel(60.0) + (mel(7000.0) - mel(60.0)) * (band + k) as f64 / 24.0);
        let [low, peak, high] = if kaldi { corners } else { corners.map(hz) };
        let weighted = bins.chunks(2).enumerate().map(|(bin, parts)| {
            let x = if kaldi { mel(bin as f64 * 31.25) } else { bin as f64 * 31.25 };
            let height = if x < peak { (x - low) / (peak - low) } else { (high - x) / (high - peak) };
            height.max(0.0) * (parts[0] * parts[0] + parts[1] * parts[1])
        });
        weighted.sum::<f64>() * if librosa { 2.0 / (high - low) } else { 1.0 }
    };
    (0..23).map(band).collect()
}

#[test]
fn log_mel_follows_each_convention() {
    let x = [vec![vec![0.0; 160]], noise(4, 160)].concat();
    type Case = (&'static str, &'static str, fn(f64) -> f64);
    let cases: [Case; 5] = [
        ("kaldi", "", |energy| energy.max(f32::EPSILON.into()).ln()),
        ("librosa", ", log = 'db'", |energy| 10.0 * energy.max(1e-10).log10()),
        ("librosa", ", log = 'log10', floor = 0.5", |energy| energy.max(0.5).log10()),
        ("torchaudio", ", offset = 1e-6", |energy| (energy + 1e-6).ln()),
        ("torchaudio", ", log = 'none'", |energy| energy),
    ];
    for (convention, keys, finish) in cases {
        let stage = format!(
            "y = {{ kind = 'log_mel', from = 'x', convention = '{convention}', size = 400, fft_size = 512, \
             bands = 23, sample_rate_hz = 16000, low_hz = 60, high_hz = 7000{keys} }}"
        );
        let row = |frame: &Vec<f64>| mel_energies(frame, convention).into_iter().map(finish).collect();
        assert_close(&run(&[160], &stage, &x), &frames(&x, 400).iter().map(row).collect(), 1e-4, &stage);
    }
}

#[test]
fn log_mel_gives_what_the_libraries_give() {
    let samples: Vec<f64> = (0..480).map(|n| f64::from((7 * n * n + 3 * n) % 1009) / 1009.0 - 0.5).collect();
    let x: Rows = samples.chunks(160).map(Vec::from).collect();
    // Of the last 400 samples: kaldi-native-fbank 1.23, librosa 0.11, and librosa with htk=True and norm=None.
    for (convention, wanted) in [
        ("kaldi", [0.94155, 3.10308, 4.29312, 5.67842, 7.1611, 7.74501]),
        ("librosa", [-1.64187, -1.22549, -1.66362, -1.39117, -1.04233, -1.33107]),
        ("torchaudio", [4.20457, 4.97274, 5.08201, 5.57559, 6.34408, 6.34238]),
    ] {
        let stage = format!(
            "y = {{ kind = 'log_mel', from = 'x', convention = '{convention}', size = 400, bands = 6, \
             sample_rate_hz = 16000 }}"
        );
        assert_close(&run(&[160], &stage, &x).split_off(2), &vec![wanted.to_vec()], 1e-5, convention);
    }
}
