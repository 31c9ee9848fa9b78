//! Building and updating an image at rest.

use std::fs::File;

use crate::{PARTS, partition, sandbox, with_image, with_version_1, write_stranger};

#[test]
fn the_same_parts_give_the_same_image_with_the_app_in_slot_a() {
    let sandbox = with_image();
    sandbox.run("image sign demo.bundle -o demo.update").ok();
    sandbox.run(&format!("image build demo.update {PARTS} -o again.img")).ok();
    for flag in ["--rate 5", "--on-mismatch refuse", "--input absent.csv"] {
        sandbox
            .run(&format!("image build demo.update {flag} {PARTS} -o again.img"))
            .refused(&["signed already"]);
    }
    let image = sandbox.read("disk.img");
    assert!(image == sandbox.read("again.img"));
    assert!(image[partition(&image, 3)..].starts_with(&sandbox.read("demo.update")));
    let shown = sandbox.run("image show disk.img --json").ok().json();
    assert_eq!((&shown["active"], &shown["phase"]), (&"A".into(), &"settled".into()));
    assert_eq!(
        (&shown["slots"][0]["app"], &shown["slots"][1]["unusable"]),
        (&"head".into(), &"it is empty".into())
    );
    assert!(shown["state"]["tick"].is_null());
}

#[test]
fn what_cannot_make_an_image_is_refused_by_name() {
    let sandbox = sandbox();
    let build =
        |flags: &str, words: &[&str]| sandbox.run(&format!("image build demo.bundle {flags}")).refused(words);
    sandbox.write("notes.img", "precious");
    sandbox.write("typo.toml", sandbox.run("image boards qemu-x86_64").ok().stdout + "consol = 1");
    sandbox.write("mute.toml", sandbox.run("image boards uefi-x86_64").ok().stdout + "baud = 0");
    build("--board mute.toml -o a.img", &["`baud`"]);
    build("--board pi -o a.img", &["no such board", "raspberry-pi-4"]);
    build("--board typo.toml -o a.img", &["consol"]);
    build(&format!("{PARTS} -o notes.img"), &["not a tickwell image"]);
    build(&format!("{PARTS} -o a.img --slot-size 1KiB"), &["--slot-size is too small"]);
    build(&format!("{PARTS} -o a.img --state-size 100GiB"), &["up to 3 GiB"]);
    build(&format!("{PARTS} -o a.img --key notes.img"), &["not a secret key"]);
    build(&format!("{} -o a.img", PARTS.replace("x86_64", "aarch64")), &["not a Linux kernel for aarch64"]);
    build(
        &format!("{} -o a.img", PARTS.replace("--kernel kernel", "--kernel notes.img")),
        &["not a Debian package"],
    );
    build(
        &format!("{} -o a.img", PARTS.replace("--firmware firmware", "--firmware notes.img")),
        &["not a program"],
    );
    write_stranger(&sandbox);
    let unsafe_app = "[model.a]\nfile = 'sum.onnx'\n[sensor.a]\nkind = 'pipe'\npath = 'a'\n[actuator.b]\nkind = 'pipe'\npath = 'b'";
    sandbox.write("app.toml", unsafe_app);
    sandbox.run(&format!("image build app.toml {PARTS} -o a.img")).refused(&["`safe`"]);
    sandbox.run("image keygen notes.img").refused(&["not replaced"]);
    sandbox.run("image show notes.img").refused(&["not a tickwell image"]);
    sandbox.run("image boot notes.img").refused(&["not a tickwell image"]);
    assert_eq!(sandbox.read("notes.img"), b"precious");
    assert!(!sandbox.path("a.img").exists());
    assert_eq!(sandbox.run("image boards").ok().stdout.lines().count(), 8);
}

#[test]
fn only_a_sound_update_from_the_trusted_key_reaches_the_idle_slot() {
    let sandbox = with_image();
    let before = sandbox.read("disk.img");
    sandbox.run("image sign demo.bundle --trial 1s -o good.update").ok();
    sandbox.run("image keygen other.key").ok();
    sandbox.run("image sign demo.bundle --key other.key -o other.update").ok();
    let mut update = sandbox.read("good.update");
    sandbox.write("short.update", &update[..update.len() - 1]);
    update[5000] ^= 1;
    sandbox.write("flipped.update", update);
    let cases = [
        ("demo.bundle", "unsigned"),
        ("other.update", "trusts only"),
        ("short.update", "damaged"),
        ("flipped.update", "damaged"),
    ];
    for (file, word) in cases {
        sandbox.run(&format!("image update disk.img {file}")).refused(&[word]);
    }
    let held = File::open(sandbox.path("disk.img")).unwrap();
    held.lock().unwrap();
    sandbox.run("image update disk.img good.update").refused(&["in use"]);
    held.unlock().unwrap();
    assert!(before == sandbox.read("disk.img"));

    sandbox.run("image update disk.img good.update").ok();
    let after = sandbox.read("disk.img");
    let (a, b) = (partition(&after, 3), partition(&after, 4));
    assert!(after[a..b] == before[a..b] && after[b..].starts_with(&sandbox.read("good.update")));
    assert!(sandbox.run("image show disk.img").ok().stdout.contains("slot B    staged"));
    sandbox.write("cut.img", &after[..b]);
    sandbox.run("image show cut.img").refused(&["cut short"]);
}

#[test]
fn an_update_that_cannot_use_the_state_is_refused_unless_it_says_what_to_do() {
    let sandbox = with_image();
    sandbox.run("run demo.bundle --pace max --ticks 30 --store demo.store").ok();
    let (mut image, state) = (sandbox.read("disk.img"), sandbox.read("demo.store"));
    let at = partition(&image, 5);
    image[at..][..state.len()].copy_from_slice(&state);
    sandbox.write("disk.img", image);
    write_stranger(&sandbox);
    sandbox.run("image sign sum.onnx -o sum.update").exits(0, &["names no sensor"]);
    sandbox.run("image update disk.img sum.update").refused(&["belongs to another model", "--on-mismatch"]);
    sandbox.run("image sign sum.onnx --on-mismatch reset -o sum.update").ok();
    sandbox.run("image update disk.img sum.update").ok();
    sandbox.run("image show disk.img --save-state saved.store").ok();
    assert_eq!(sandbox.run("state show saved.store --json").ok().json()["tick"], 30);

    // Building over the image does not lose its state either.
    let said = sandbox.run(&format!("image build demo.bundle {PARTS} -o disk.img")).ok().stderr;
    let rescued = said.split_once("--restore-state ").unwrap().1.lines().next().unwrap();
    assert_eq!(sandbox.run(&format!("state show {rescued} --json")).ok().json()["tick"], 30);
}

#[test]
fn an_image_carries_a_preloaded_tree() {
    let sandbox = sandbox();
    let build = |flags: &str| sandbox.run(&format!("image build demo.bundle {PARTS} -o disk.img {flags}"));
    build("--fs s").refused(&["no filesystem"]);
    sandbox.run("fs --store s write /manual.md preloaded").ok();
    build("--fs s --fs-size 1KiB").refused(&["--fs-size is too small"]);
    build("--fs s --fs-size 2MiB").ok();
    sandbox.run("image show disk.img").ok();
    let image = sandbox.read("disk.img");
    sandbox.write("partition", &image[partition(&image, 7)..][..2 << 20]);
    sandbox.run("fs --fs partition write /note added").ok();
    assert_eq!(sandbox.run("fs --fs partition cat /manual.md /note").ok().stdout, "preloadedadded");

    let mut volume = sandbox.read("s.fs");
    volume[4 << 12] ^= 1;
    sandbox.write("s.fs", volume);
    build("--fs s.fs").refused(&["damaged"]);
}

#[test]
fn a_raspberry_pi_has_its_header_on_and_takes_overlays_and_lines_for_config_txt() {
    let sandbox = sandbox();
    sandbox.write("pi/vmlinuz-1", [&[0; 0x38][..], b"ARM\x64"].concat());
    ["start4.elf", "fixup4.dat", "bcm2711-rpi-4-b.dtb"]
        .iter()
        .for_each(|name| sandbox.write(&format!("pi/{name}"), name));
    sandbox.write("arm", [&b"\x7fELF\x02\x01"[..], &[0; 12], &[183], &[0; 64]].concat());
    sandbox.write("hat.dtbo", b"\xd0\x0d\xfe\xedthe hat");
    sandbox.write("boards/imu.dtbo", b"\xd0\x0d\xfe\xedthe imu");
    let profile = sandbox.run("image boards raspberry-pi-4").ok().stdout;
    sandbox.write(
        "boards/mine.toml",
        profile
            .replace("\"spi\", \"pwm\"]", "\"imu.dtbo\"]")
            .replace("config = []", "config = ['gpio=4=op,dl']"),
    );
    let build = |flags: &str| {
        sandbox
            .run(&format!("image build demo.bundle --kernel pi --loader pi --firmware arm -o pi.img {flags}"))
    };
    let holds = |parts: &[&str]| {
        let image = sandbox.read("pi.img");
        let boot = String::from_utf8_lossy(&image[partition(&image, 1)..][..4 << 20]);
        parts.iter().for_each(|part| assert!(boot.contains(part), "{part}"));
    };

    build("--board raspberry-pi-4").ok();
    holds(&[
        "core_freq=500\ncore_freq_min=500\n",
        "dtoverlay=header-i2c\ndtoverlay=header-spi\ndtoverlay=header-pwm\n",
        "pwm0_0_gpio18",
    ]);
    build("--board boards/mine.toml --overlay hat.dtbo --config dtoverlay=hat,speed=9").ok();
    holds(&[
        "initrd\ndtoverlay=header-i2c\ndtoverlay=imu\ngpio=4=op,dl\ndtoverlay=hat,speed=9\n",
        "the hat",
        "the imu",
    ]);
    build("--board raspberry-pi-4 --config dtoverlay=hat").refused(&["no overlay `hat`"]);
    build("--board raspberry-pi-4 --overlay demo.bundle").refused(&["not a compiled overlay"]);
    build(&format!("--board raspberry-pi-4 --config {}", "x".repeat(99))).refused(&["at most 98 bytes"]);
    build("--board uefi-aarch64 --overlay hat.dtbo").refused(&["only for a Raspberry Pi"]);
}

#[test]
fn an_image_of_version_1_is_shown_updated_and_flashed_over_with_its_state() {
    let sandbox = with_version_1();
    let show = || sandbox.run("image show v1.img --json").ok().json();
    assert_eq!((&show()["slots"][0]["app"], &show()["state"]["tick"]), (&"fixture".into(), &3.into()));
    sandbox.run("image update v1.img v1.update").ok();
    assert_eq!((&show()["slots"][1]["app"], &show()["phase"]), (&"fixture".into(), &"staged".into()));
    sandbox.run(&format!("image build v1.update {PARTS} --slot-size 1MiB --state-size 1MiB -o new.img")).ok();
    sandbox.run("flash new.img v1.img --yes --keep-state").ok();
    assert_eq!((&show()["phase"], &show()["state"]["tick"]), (&"settled".into(), &3.into()));
}
