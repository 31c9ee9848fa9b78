//! The real file: both backends, their fallbacks, the lock, and io_uring's short and failed completions.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{MemfdFlags, SealFlags};

use super::file::Tuning;
use crate::{Access, BLOCK, Blocks, Disk, Extent, FileDisk, ram};

const PLAIN: Tuning = Tuning { uring: true, direct: true, stall: Duration::ZERO };

fn open(path: &Path, tuning: Tuning) -> FileDisk {
    let mut disk = FileDisk::open_tuned(path, Access::Create, tuning).unwrap();
    disk.attach(&[]);
    disk
}

fn on_ring(file: File) -> FileDisk {
    let mut disk = FileDisk::new(file, None, Tuning { direct: false, ..PLAIN });
    disk.attach(&[]);
    assert_eq!(disk.backend().fallback, None, "io_uring is refused");
    disk
}

/// A file in memory that cannot grow, so that the kernel cuts a write short at its end.
fn sealed_file(len: usize) -> File {
    let file = File::from(rustix::fs::memfd_create("store", MemfdFlags::ALLOW_SEALING).unwrap());
    file.set_len(len as u64).unwrap();
    rustix::fs::fcntl_add_seals(&file, SealFlags::GROW).unwrap();
    file
}

/// Makes the kernel refuse system call `number` to this thread, as a container's profile does.
fn deny(number: libc::c_long, errno: i32) {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let rules = [(number, Vec::new())].into();
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), arch).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

/// Durably fills every other block with `byte`, in more extents than the ring is deep.
fn stripe(disk: &mut FileDisk, byte: u8) {
    let block = Blocks::padded(&[byte; BLOCK]);
    let extents: Vec<_> =
        (0..150).map(|n| Extent { offset: (2 * n * BLOCK) as u64, bytes: &block }).collect();
    disk.write_many(&extents).and_then(|()| disk.flush()).unwrap();
}

fn is_striped(disk: &mut FileDisk, byte: u8) -> bool {
    let mut bytes = Blocks::zeroed(300 * BLOCK);
    let offsets = (0..).step_by(BLOCK);
    disk.read_many(&mut offsets.zip(bytes.chunks_mut(BLOCK)).collect::<Vec<_>>()).unwrap();
    bytes.chunks(2 * BLOCK).all(|pair| pair[..BLOCK] == [byte; BLOCK] && pair[BLOCK..] == [0; BLOCK])
}

fn each_reads_what_the_last_wrote(uring: bool) {
    let folder = tempfile::tempdir().unwrap();
    for (round, (uring, direct)) in (0..).zip([(uring, true), (false, true), (uring, false), (uring, true)]) {
        let mut disk = open(&folder.path().join("store"), Tuning { uring, direct, ..PLAIN });
        assert_eq!(disk.backend().name, if uring { "io_uring" } else { "pwrite" });
        assert!((direct || !disk.backend().direct) && is_striped(&mut disk, round));
        stripe(&mut disk, round + 1);
    }
}

#[test]
fn direct_and_buffered_io_agree() {
    each_reads_what_the_last_wrote(false);
}

#[test]
#[ignore = "needs io_uring"]
fn io_uring_and_pwrite_agree() {
    each_reads_what_the_last_wrote(true);
}

#[test]
#[ignore = "needs io_uring"]
fn short_and_failed_completions_are_each_reported() {
    const END: usize = 4 << 20;
    let (mut disk, bytes) = (on_ring(sealed_file(END)), Blocks::padded(&vec![7; END]));
    let extent = |offset: usize, len: usize| Extent { offset: offset as u64, bytes: &bytes[..len] };
    let results = disk.attempt(&[extent(END, BLOCK), extent(END / 2, END), extent(0, BLOCK)]);
    let results: Vec<_> = results.into_iter().map(|result| result.map_err(|error| error.kind())).collect();
    // The kernel itself may try the rest of a short write, and then reports the part that landed.
    assert_eq!(results, [Err(ErrorKind::PermissionDenied), Ok(END / 2), Ok(BLOCK)]);
    assert!(disk.write_many(&[extent(END / 2, END)]).is_err(), "half a write is no write");
    disk.write(0, &bytes).unwrap();
    assert_eq!(disk.backend().name, "io_uring");
}

#[test]
#[ignore = "needs io_uring"]
fn a_failed_flush_completion_is_reported() {
    let (_reader, writer) = std::io::pipe().unwrap();
    let mut disk = on_ring(std::os::fd::OwnedFd::from(writer).into());
    assert_eq!(disk.flush().unwrap_err().raw_os_error(), Some(libc::EINVAL));
}

fn falls_back(call: libc::c_long, errno: i32, from_the_start: bool) {
    let case = move || {
        let folder = tempfile::tempdir().unwrap();
        if from_the_start {
            deny(call, errno);
        }
        let mut disk = open(&folder.path().join("store"), PLAIN);
        stripe(&mut disk, 1);
        assert_eq!(disk.backend().name == "pwrite", from_the_start);
        deny(call, errno);
        stripe(&mut disk, 2);
        assert!(disk.backend().name == "pwrite" && disk.backend().fallback.is_some());
        assert!(is_striped(&mut disk, 2));
    };
    std::thread::spawn(case).join().unwrap();
}

#[test]
fn a_refused_ring_falls_back_to_pwrite() {
    for errno in [libc::EPERM, libc::ENOSYS, libc::ENOMEM] {
        falls_back(libc::SYS_io_uring_setup, errno, true);
    }
    falls_back(libc::SYS_io_uring_enter, libc::EPERM, true);
}

#[test]
#[ignore = "needs io_uring"]
fn a_ring_that_breaks_falls_back_to_pwrite() {
    falls_back(libc::SYS_io_uring_enter, libc::EPERM, false);
}

#[test]
fn direct_io_that_is_refused_falls_back_to_the_page_cache() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    // No filesystem does direct I/O at this offset and length; some then refuse, and some buffer it.
    open(&path, PLAIN).write(1, b"abc").unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"\0abc");

    let refuse_the_flag = move || {
        deny(libc::SYS_fcntl, libc::EINVAL);
        let mut disk = open(&folder.path().join("other"), PLAIN);
        stripe(&mut disk, 1);
        assert!(!disk.backend().direct && is_striped(&mut disk, 1));
        folder
    };
    std::thread::spawn(refuse_the_flag).join().unwrap();
}

#[test]
fn a_lock_is_waited_for_and_a_live_writer_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let first = open(&path, PLAIN);
    assert_eq!(FileDisk::open(&path, Access::Write).err().unwrap().kind(), ErrorKind::ResourceBusy);
    FileDisk::open(&path, Access::Read).unwrap();
    let dying = std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(50));
        drop(first);
    });
    FileDisk::open(&path, Access::Write).unwrap();
    dying.join().unwrap();
}

#[test]
fn nothing_is_durable_in_a_deleted_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let mut disk = open(&path, PLAIN);
    stripe(&mut disk, 1);
    fs::remove_file(&path).unwrap();
    assert!(disk.flush().unwrap_err().to_string().contains("deleted"));
}

#[test]
fn a_window_keeps_to_its_own_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("image");
    fs::write(&path, [9; 3 * BLOCK]).unwrap();
    let file = File::options().read(true).write(true).open(&path).unwrap();
    let mut disk = FileDisk::unlocked(file, Some(BLOCK as u64..2 * BLOCK as u64)).unwrap();
    assert!(disk.write(0, &[1; 2 * BLOCK]).is_err() && disk.write(0, &[2; BLOCK]).is_ok());
    let mut bytes = [7; 2 * BLOCK];
    disk.read(0, &mut bytes).unwrap();
    assert!(bytes[..] == [[2; BLOCK], [0; BLOCK]].concat());
    assert!(fs::read(&path).unwrap() == [[9; BLOCK], [2; BLOCK], [9; BLOCK]].concat());
}

#[test]
fn a_new_file_is_private_and_an_old_one_is_made_so() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let mut disk = open(&path, PLAIN);
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o664)).unwrap();
    disk.make_private();
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn more_memory_than_there_is_is_refused_with_the_amount() {
    assert!(ram::check(1 << 50).unwrap_err().to_string().contains("needs 1073741824 MiB"));
    ram::check(16 << 20).unwrap();
}
