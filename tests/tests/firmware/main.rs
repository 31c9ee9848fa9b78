//! Images, updates and the supervisor, on plain files. `tests/board/run` boots the real thing.

mod flash;
mod forgetting;
mod images;
mod knowledge;
mod power;
mod service;

use tickwell_tests::Sandbox;

/// What stands in for the packages and the firmware, none of which these tests run.
const PARTS: &str = "--board qemu-x86_64 --kernel kernel --loader loader --firmware firmware";

/// A sandbox with [`PARTS`], and the demo as `demo.bundle`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let padded = |at: usize, bytes: &[u8]| [&vec![0; at], bytes, &[0; 64]].concat();
    sandbox.write("kernel/boot/vmlinuz-1", padded(0x202, b"HdrS"));
    sandbox.write("kernel/modules.builtin", "virtio_pci.ko\nvirtio_console.ko\ni6300esb.ko\n");
    sandbox.write("kernel/virtio_blk.ko", "\0depends=\0");
    sandbox.write("loader/systemd-bootx64.efi", "loader");
    sandbox.write("firmware", [&b"\x7fELF\x02\x01"[..], &padded(12, &[62])].concat());
    sandbox.run("compile demo --rate 200 -o demo.bundle").ok();
    sandbox
}

/// A sandbox that also has the demo in `disk.img`.
fn with_image() -> Sandbox {
    let sandbox = sandbox();
    sandbox.run(&format!("image build demo.bundle {PARTS} -o disk.img")).exits(0, &["made the key"]);
    sandbox
}

/// A sandbox that also has `v1.img`, whose state is at tick 3, and `v1.update`, both of format version 1.
fn with_version_1() -> Sandbox {
    let (sandbox, fixture) = (sandbox(), std::io::Cursor::new(include_bytes!("../../fixtures/v1-board.zip")));
    zip::ZipArchive::new(fixture).unwrap().extract(sandbox.path(".")).unwrap();
    sandbox
}

/// Where the partition with this number starts, by the image's own table.
fn partition(image: &[u8], number: usize) -> usize {
    512 * u64::from_le_bytes(image[1024 + 128 * (number - 1) + 32..][..8].try_into().unwrap()) as usize
}

/// Another model with the demo's inputs, outputs and state, and with `from` in its manifest replaced by `to`.
fn write_variant(sandbox: &Sandbox, from: &str, to: &str) {
    let manifest = include_str!("../../../models/apps/demo/app.toml");
    assert!(manifest.contains(from));
    sandbox.write("variant/app.toml", manifest.replace(from, to));
    sandbox.write("variant/head.onnx", include_bytes!("../../../models/apps/demo/head.onnx"));
}

/// A model that shares nothing with the demo, as `sum.onnx`.
fn write_stranger(sandbox: &Sandbox) {
    sandbox.write("sum.onnx", tickwell_tests::onnx::accumulator(1).bytes());
}
