//! `tickwell flash`, with files for disks.

use std::io::Write;
use std::process::Stdio;

use tickwell_tests::{Outcome, Sandbox};

use crate::{PARTS, partition, with_image, write_stranger};

const CARD_BYTES: usize = 60 << 20;

fn answering(sandbox: &Sandbox, line: &str, answer: &str) -> Outcome {
    let mut child = sandbox.command(line).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(answer.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn it_shows_what_it_will_erase_and_writes_only_after_a_yes() {
    let sandbox = with_image();
    let mut card = vec![0xee; CARD_BYTES];
    card[446..462].copy_from_slice(&[0, 0, 0, 0, 0x0c, 0, 0, 0, 0, 8, 0, 0, 0, 0, 1, 0]);
    card[510..512].copy_from_slice(&[0x55, 0xaa]);
    sandbox.write("card", &card);
    sandbox.write("small", [1; 4096]);
    sandbox.run("flash disk.img card").refused(&["MBR partition 1", "will be erased", "nothing was written"]);
    answering(&sandbox, "flash disk.img card", "no\n").refused(&["nothing was written"]);
    sandbox.run("flash disk.img card --yes --keep-state").refused(&["no state to keep"]);
    sandbox.run("flash card disk.img --yes").refused(&["not a tickwell image"]);
    sandbox.run("flash disk.img disk.img --yes").refused(&["also uses"]);
    sandbox.run("flash disk.img small --yes").refused(&["the image needs"]);
    // Less than a sector is not nothing.
    sandbox.run("flash disk.img .config/tickwell/update.key --yes").refused(&["the image needs"]);
    let mut torn = sandbox.read("disk.img");
    torn[512 + 72] ^= 1;
    sandbox.write("torn.img", torn);
    sandbox.run("flash torn.img card --yes").refused(&["partition table is damaged"]);
    sandbox.run("flash disk.img absent --yes").refused(&["must exist"]);
    assert!(sandbox.read("card") == card && !sandbox.path("absent").exists());

    answering(&sandbox, "flash disk.img card", "yes\r\n").exits(0, &["writing", "verifying"]);
    let (image, card) = (sandbox.read("disk.img"), sandbox.read("card"));
    let body = 1024..image.len() - (1 << 20);
    assert!(card.len() == CARD_BYTES && card[body.clone()] == image[body]);
    // The table's second copy has moved to the end of the card, and the first knows it.
    assert!(card[CARD_BYTES - 512..].starts_with(b"EFI PART"));
    assert_eq!(card[512 + 32..][..8], (CARD_BYTES as u64 / 512 - 1).to_le_bytes());
    sandbox.run("image show card").ok();
}

#[test]
fn the_state_is_kept_only_if_asked_and_only_for_an_app_that_can_use_it() {
    let sandbox = with_image();
    sandbox.run("run demo.bundle --pace max --ticks 30 --store demo.store").ok();
    let (mut card, state) = (sandbox.read("disk.img"), sandbox.read("demo.store"));
    let at = partition(&card, 5);
    card[at..][..state.len()].copy_from_slice(&state);
    card.resize(CARD_BYTES, 0);
    sandbox.write("card", card);
    let tick = || sandbox.run("image show card --json").ok().json()["state"]["tick"].as_u64();

    write_stranger(&sandbox);
    for on_mismatch in ["refuse", "reset"] {
        sandbox.run(&format!("image build sum.onnx --on-mismatch {on_mismatch} {PARTS} -o sum.img")).ok();
        sandbox.run("flash sum.img card --yes --keep-state").refused(&["another model"]);
    }
    // Its state partition lies elsewhere.
    sandbox
        .run(&format!("image build demo.bundle {PARTS} --slot-size 1MiB --state-size 2MiB -o moved.img"))
        .ok();
    sandbox
        .run("flash moved.img card --yes --keep-state")
        .exits(0, &["state at tick 30", "but for its state"]);
    assert_eq!(tick(), Some(30));
    sandbox.run("image show card --save-state saved.store").ok();
    sandbox.run("flash disk.img card --yes").ok();
    assert_eq!(tick(), None);
    sandbox.run("flash disk.img card --yes --restore-state demo.bundle").refused(&["--restore-state"]);
    sandbox.run("flash sum.img card --yes --restore-state saved.store").refused(&["another model"]);
    sandbox.run("flash disk.img card --yes --restore-state saved.store").ok();
    assert_eq!(tick(), Some(30));
}
