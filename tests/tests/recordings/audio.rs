//! WAV files in and out.

use std::f32::consts::TAU;
use std::io::Write;
use std::process::Stdio;

use super::*;

/// A WAV file with this format tag, sample width and channels.
pub fn wav(tag: u16, bits: u16, channels: u16, rate_hz: u32, data: &[u8]) -> Vec<u8> {
    let (frame, len) = (channels * bits / 8, data.len() as u32);
    let pair = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;
    let format = [16, pair(tag, channels), rate_hz, rate_hz * u32::from(frame), pair(frame, bits)]
        .map(u32::to_le_bytes);
    [b"RIFF", &(36 + len).to_le_bytes()[..], b"WAVEfmt ", &format.concat(), b"data", &len.to_le_bytes(), data]
        .concat()
}

fn heard(sandbox: &Sandbox, bytes: &[u8], flags: &str) -> Vec<f32> {
    sandbox.write("x.wav", bytes);
    sandbox.run(&format!("run audio.bundle --input x.wav --output y.npz {flags}")).ok();
    sandbox.load("y.npz", "y").values()
}

fn pcm(bytes: &[u8]) -> Vec<f32> {
    bytes[44..].chunks(2).map(|pair| f32::from(i16::from_le_bytes([pair[0], pair[1]])) / 32768.0).collect()
}

fn distance(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

#[test]
fn every_encoding_gives_the_same_samples() {
    let (sandbox, clean) = (apps(), file("voice-clean.wav"));
    let mut wanted = pcm(&clean);
    wanted.resize(4096, 0.0);
    for name in ["clean", "24bit", "float", "stereo", "odd-chunk", "piped"] {
        assert_eq!(heard(&sandbox, &file(&format!("voice-{name}.wav")), ""), wanted, "{name}");
    }
    let doubles: Vec<u8> = pcm(&clean).iter().flat_map(|value| f64::from(*value).to_le_bytes()).collect();
    assert_eq!(heard(&sandbox, &wav(3, 64, 1, 16000, &doubles), ""), wanted);
    let right: Vec<u8> =
        clean[44..].chunks(2).flat_map(|pair| [9, 9, 9, 9, 0, 0, pair[0], pair[1]]).collect();
    assert_eq!(heard(&sandbox, &wav(1, 32, 2, 16000, &right), "--channel 2"), wanted);
    let unfinished = [&wav(1, 16, 1, 16000, &[])[..], &clean[44..]].concat();
    assert_eq!(heard(&sandbox, &unfinished, ""), wanted);
    assert_eq!(heard(&sandbox, &[&clean[..], b"LIST\x04\0\0\0INFO"].concat(), ""), wanted);
    // The ends and the middle of each eight-bit code, with their 16-bit values from G.711.
    for (tag, codes, values) in [
        (1, [0, 128, 255], [-32768., 0., 32512.]),
        (6, [0x2a, 0xd5, 0xaa], [-32256., 8., 32256.]),
        (7, [0x00, 0xff, 0x80], [-32124., 0., 32124.]),
    ] {
        assert_eq!(
            heard(&sandbox, &wav(tag, 8, 1, 16000, &codes), "")[..3],
            values.map(|value: f32| value / 32768.0)
        );
    }
}

#[test]
fn other_rates_are_resampled_with_no_shift() {
    let sandbox = apps();
    let tone = |hz: f32, rate_hz: u32| {
        (0..rate_hz / 4).map(move |at| 0.4 * (TAU * (hz * at as f32 / rate_hz as f32).fract()).sin())
    };
    for rate_hz in [8_000, 22_050, 44_100, 48_000] {
        // What lies above half the new rate must go, and not fold down.
        let high = tone(10_000.0, rate_hz).map(|value| if rate_hz > 20_000 { value } else { 0.0 });
        let data: Vec<u8> =
            tone(1_000.0, rate_hz).zip(high).flat_map(|(low, high)| (low + high).to_le_bytes()).collect();
        let (found, wanted) =
            (heard(&sandbox, &wav(3, 32, 1, rate_hz, &data), ""), tone(1_000.0, 16_000).collect::<Vec<_>>());
        let distance = distance(&found[300..3700], &wanted[300..]);
        assert!(distance < 1e-3, "{rate_hz} Hz: {distance}");
    }
    assert!(
        distance(&heard(&sandbox, &file("voice-48k.wav"), "")[..3900], &pcm(&file("voice-clean.wav"))) < 0.01
    );
}

#[test]
fn output_lines_up_with_the_input() {
    let (sandbox, clean) = (apps(), file("voice-clean.wav"));
    sandbox.write("x.wav", &clean);
    for target in ["audio.bundle", "block.onnx"] {
        sandbox.run(&format!("run {target} --input x.wav --output y.wav")).ok();
        assert_eq!(sandbox.read("y.wav"), clean);
    }
    let late = "[input.audio]\nshape = [256]\nquantity = 'audio'\nsample_rate_hz = 16000\n\
        [stage.window]\nkind = 'window'\nfrom = 'audio'\nsize = 556\n\
        [stage.oldest]\nkind = 'select'\nfrom = 'window'\nslice = [0, 256]\n\
        [model.echo]\nfile = 'block.onnx'\nfeed = { x = 'oldest' }\n[output.y]\nquantity = 'audio'\ndelay = 300\n";
    sandbox.write("late.toml", late);
    sandbox.run("run late.toml --input x.wav --output y.wav").ok();
    assert_eq!(sandbox.read("y.wav"), clean);
    // A stored run is not fed silence, so the next file goes on where this one ended.
    let (first, second) = clean[44..].split_at(2 * 2048);
    for (part, name) in [(first, "a"), (second, "b")] {
        sandbox.write("x.wav", wav(1, 16, 1, 16000, part));
        sandbox.run(&format!("run late.toml --input x.wav --output {name}.npz --store arrays.store")).ok();
        sandbox
            .run("run late.toml --input x.wav --output y.wav --store wav.store")
            .exits(0, &["ends in silence"]);
        assert_eq!(sandbox.read("y.wav").len(), 44 + part.len());
        assert_eq!(sandbox.read("y.wav")[44..][..3000], part[..3000]);
    }
    assert_eq!(sandbox.load("b.npz", "y").values()[..300], pcm(&clean)[2048 - 300..2048]);
    for name in ["voice-24bit.wav", "voice-float.wav"] {
        sandbox.write("x.wav", file(name));
        sandbox.run("run audio.bundle --input x.wav --output y.wav").ok();
        assert!(sandbox.read("y.wav").ends_with(&file(name)[100..]), "{name}");
        assert_eq!(heard(&sandbox, &sandbox.read("y.wav"), "")[..4000], pcm(&clean));
    }
}

#[test]
fn what_cannot_be_heard_is_refused() {
    let (sandbox, clean) = (apps(), file("voice-clean.wav"));
    let run = |bytes: &[u8], arguments: &str| {
        sandbox.write("x.wav", bytes);
        sandbox.run(&format!("run {arguments} --input x.wav"))
    };
    run(&clean[..30], "audio.bundle").refused(&["cut short"]);
    run(&clean[..44], "audio.bundle").refused(&["no samples"]);
    run(&clean[..2044], "audio.bundle").exits(0, &["cut off after 1000 of its 4000"]);
    run(&wav(2, 4, 2, 16000, &[0; 64]), "audio.bundle").refused(&["format 2", "convert"]);
    run(&clean, "audio.bundle --channel 2").refused(&["no channel 2"]);
    run(&clean, "imu.bundle").refused(&["one input of audio", "`accel`"]);
    run(&clean[..244], "block.onnx").refused(&["100 samples", "256"]);
    run(&clean, "audio.bundle --output x.wav").refused(&["also uses"]);
    sandbox.write("x.csv", super::clean());
    sandbox.run("run imu.bundle --input x.csv --output y.wav").refused(&["one output of audio", ".csv"]);
}

#[test]
fn unscaled_floats_and_channels_that_cancel_are_refused() {
    let sandbox = apps();
    for (frame, flag) in [([16384.0_f32, 16384.0], "--full-scale 32768"), ([0.5, -0.5], "--channel 1")] {
        let bytes = wav(3, 32, 2, 16000, &frame.map(f32::to_le_bytes).concat().repeat(256));
        sandbox.write("x.wav", &bytes);
        sandbox.run("run audio.bundle --input x.wav").refused(&[flag]);
        assert_eq!(heard(&sandbox, &bytes, flag), [0.5; 256]);
    }
}

#[test]
fn every_container_gives_the_same_from_a_file_and_from_a_pipe() {
    let (sandbox, clean) = (apps(), file("voice-clean.wav"));
    let swapped: Vec<u8> = clean[44..].chunks(2).flat_map(|pair| [pair[1], pair[0]]).collect();
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<u8>>();
    let au = [b".snd", &words(&[24, u32::MAX, 3, 16000, 1])[..], &swapped].concat();
    let common = b"AIFFCOMM\0\0\0\x12\0\x01\0\0\x0f\xa0\0\x10\x40\x0c\xfa\0\0\0\0\0\0\0SSND";
    let aiff = [b"FORM", &words(&[8046])[..], common, &words(&[8008, 0, 0]), &swapped].concat();
    let files = [
        ("loggers/voice.flac", 0.0),
        ("loggers/voice-alsa-s24le.wav", 0.0),
        ("loggers/voice.mp3", 0.02),
        ("voice-48k.wav", 0.01),
    ];
    for (bytes, most) in
        files.map(|(name, most)| (file(name), most)).into_iter().chain([(au, 0.0), (aiff, 0.0)])
    {
        let found = heard(&sandbox, &bytes, "");
        assert!(found.len() == 4096 && distance(&found[..3900], &pcm(&clean)) <= most, "{:?}", &bytes[..4]);
        let mut command = sandbox.command("run audio.bundle --input - --output piped.npz");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&bytes).unwrap();
        Outcome::from(child.wait_with_output().unwrap()).ok();
        assert_eq!(sandbox.load("piped.npz", "y").values(), found);
    }
}
