//! The real file: both backends, their fallbacks, the lock, and io_uring's short and failed completions.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{MemfdFlags, SealFlags};

use super::{App, refusal};
use crate::store::disk::{BLOCK, Blocks, Disk, Extent, write_all};
use crate::store::file::{Access, FileDisk, Tuning};
use crate::store::mount::OnMismatch;

const PLAIN: Tuning = Tuning { uring: true, direct: true, stall: Duration::ZERO };

fn open(path: &Path, tuning: Tuning) -> FileDisk {
    let mut disk = FileDisk::open(path, Access::Create, tuning).unwrap();
    disk.attach(&[]);
    disk
}

/// `None` where the kernel or a sandbox refuses io_uring.
fn on_ring(file: File) -> Option<FileDisk> {
    let mut disk = FileDisk::new(file, false, Tuning { direct: false, ..PLAIN });
    disk.attach(&[]);
    disk.backend()
        .fallback
        .inspect(|reason| println!("not tested: io_uring is refused ({reason})"))
        .is_none()
        .then_some(disk)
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

#[test]
fn every_backend_reads_what_every_other_wrote() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    // More changed runs than the ring is deep.
    let (app, changed): (_, Vec<u32>) = (App::new(3000, 300), (0..300).step_by(2).collect());
    let mut pages = app.pages(0);
    for (tick, (uring, direct)) in
        (0..).zip([(true, true), (false, true), (true, false), (false, false), (true, true)])
    {
        let mut disk = open(&path, Tuning { uring, direct, ..PLAIN });
        assert!((uring || disk.backend().name == "pwrite") && (direct || !disk.backend().direct));
        let mut found = app.mount(&mut disk, OnMismatch::Refuse).unwrap();
        assert!(found.image.tick == tick && app.holds(&found.image) && *found.pages == *pages);
        changed.iter().for_each(|&page| pages[page as usize * BLOCK] = tick as u8 + page as u8 / 2 + 1);
        found.volume.commit(&mut disk, &app.image(tick + 1), &pages, &changed).unwrap();
    }
}

#[test]
fn short_and_failed_completions_are_each_reported() {
    const END: usize = 4 << 20;
    let Some(mut disk) = on_ring(sealed_file(END)) else { return };
    let mut bytes = Blocks::zeroed(END);
    bytes.fill(7);
    let extent = |offset: usize, len: usize| Extent { offset: offset as u64, bytes: &bytes[..len] };
    let results = disk.write(&[extent(END, BLOCK), extent(END / 2, END), extent(0, BLOCK)]);
    let results: Vec<_> = results.into_iter().map(|result| result.map_err(|error| error.kind())).collect();
    // The kernel itself may try the rest of a short write, and then reports the part that landed.
    assert_eq!(results, [Err(ErrorKind::PermissionDenied), Ok(END / 2), Ok(BLOCK)]);
    assert!(write_all(&mut disk, &[extent(END / 2, END)]).is_err(), "half a write is no write");
    write_all(&mut disk, &[extent(0, END)]).unwrap();
    assert_eq!(disk.backend().name, "io_uring");
}

#[test]
fn a_failed_flush_completion_is_reported() {
    let (_reader, writer) = std::io::pipe().unwrap();
    let Some(mut disk) = on_ring(std::os::fd::OwnedFd::from(writer).into()) else { return };
    assert_eq!(disk.flush().unwrap_err().raw_os_error(), Some(libc::EINVAL));
}

#[test]
fn a_refused_ring_falls_back_to_pwrite() {
    use libc::{ENOMEM, ENOSYS, EPERM, SYS_io_uring_enter as ENTER, SYS_io_uring_setup as SETUP};
    for (call, errno, from_the_start) in [
        (SETUP, EPERM, true),
        (SETUP, ENOSYS, true),
        (SETUP, ENOMEM, true),
        (ENTER, EPERM, true),
        (ENTER, EPERM, false),
    ] {
        let case = move || {
            let folder = tempfile::tempdir().unwrap();
            let app = App::new(5, 2);
            if from_the_start {
                deny(call, errno);
            }
            let mut disk = open(&folder.path().join("store"), PLAIN);
            let mut volume = app.run(&mut disk, 1).volume;
            deny(call, errno);
            volume.commit(&mut disk, &app.image(2), &app.pages(2), &[0]).unwrap();
            assert!(disk.backend().name == "pwrite" && disk.backend().fallback.is_some());
            assert!(*app.mount(&mut disk, OnMismatch::Refuse).unwrap().pages == *app.pages(2));
        };
        std::thread::spawn(case).join().unwrap();
    }
}

#[test]
fn direct_io_that_is_refused_falls_back_to_the_page_cache() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let mut disk = open(&path, PLAIN);
    // No filesystem does direct I/O at this offset and length; some then refuse, and some buffer it.
    assert_eq!(disk.write(&[Extent { offset: 1, bytes: b"abc" }]).remove(0).unwrap(), 3);
    assert_eq!(fs::read(&path).unwrap(), b"\0abc");

    let refuse_the_flag = move || {
        deny(libc::SYS_fcntl, libc::EINVAL);
        let mut disk = open(&folder.path().join("other"), PLAIN);
        App::new(5, 0).run(&mut disk, 2);
        assert!(!disk.backend().direct);
        folder
    };
    std::thread::spawn(refuse_the_flag).join().unwrap();
}

#[test]
fn a_lock_is_waited_for_and_a_live_writer_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let first = open(&path, PLAIN);
    assert!(refusal(FileDisk::open(&path, Access::Write, PLAIN)).contains("in use"));
    FileDisk::open(&path, Access::Read, PLAIN).unwrap();
    let dying = std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(50));
        drop(first);
    });
    FileDisk::open(&path, Access::Write, PLAIN).unwrap();
    dying.join().unwrap();
}

#[test]
fn nothing_is_durable_in_a_deleted_file() {
    let folder = tempfile::tempdir().unwrap();
    let (path, app) = (folder.path().join("store"), App::new(5, 0));
    let mut disk = open(&path, PLAIN);
    let mut volume = app.run(&mut disk, 1).volume;
    fs::remove_file(&path).unwrap();
    assert!(volume.commit(&mut disk, &app.image(2), &[], &[]).unwrap_err().to_string().contains("deleted"));
}

#[test]
fn paths_that_cannot_be_stores_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();
    for path in [folder.path(), &fifo] {
        assert!(refusal(FileDisk::open(path, Access::Create, PLAIN)).contains("regular file or a partition"));
    }
    assert!(
        refusal(FileDisk::open(&folder.path().join("no/store"), Access::Create, PLAIN))
            .contains("cannot open")
    );

    let notes = folder.path().join("notes");
    for len in [1, BLOCK - 1, BLOCK + 1, 3 * BLOCK + 7] {
        fs::write(&notes, vec![b'x'; len]).unwrap();
        let message = refusal(App::new(5, 0).mount(&mut open(&notes, PLAIN), OnMismatch::Reset));
        assert!(
            message.contains("not a tickwell store") && fs::read(&notes).unwrap() == vec![b'x'; len],
            "{message}"
        );
    }
}
