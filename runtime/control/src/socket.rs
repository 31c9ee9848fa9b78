//! The control socket's file: where it is, who may open it, and what to do with one left behind.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;

use crate::protocol::Error;

/// The longest path that a socket address holds.
const ADDRESS_BYTES: usize = 107;
const BACKLOG: i32 = 16;
/// As many symbolic links as Linux follows.
const LINK_HOPS: u32 = 40;

/// The control socket of this user's run with `store`, which need not exist yet.
///
/// It is not beside the store, which may be in `/dev` or on a filesystem without sockets. Nor does it
/// depend on the environment, which differs between a service and a shell.
pub fn socket_for(store: &Path) -> Result<PathBuf, Error> {
    let folder = PathBuf::from(format!("/tmp/tickwell-{}", geteuid().as_raw()));
    private_folder(&folder)
        .map_err(|error| Error::at(&folder, format!("{error}; name a socket with --control")))?;
    let store = path::absolute(store).map_err(|error| Error::at(store, error))?;
    // FNV-1a, since the name must be the same in every release.
    let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash =
        resolved(&store, &mut { LINK_HOPS }).as_os_str().as_bytes().iter().fold(0xcbf2_9ce4_8422_2325, mix);
    Ok(folder.join(format!("{hash:016x}.sock")))
}

/// An absolute path with its links followed, even to what does not exist yet. At most `hops` of them may dangle.
fn resolved(path: &Path, hops: &mut u32) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return path.to_owned() };
        let parent = resolved(parent, hops);
        match fs::read_link(parent.join(name)) {
            Ok(target) if *hops > 0 => {
                *hops -= 1;
                resolved(&parent.join(target), hops)
            }
            _ => parent.join(name),
        }
    })
}

fn private_folder(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let found = fs::symlink_metadata(path)?;
    let private = found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0;
    if private { Ok(()) } else { Err(io::Error::other("not a folder that only this user can enter")) }
}

/// Calls `work` with a name for `path` that fits a socket address, however deep its folder is.
fn with_short_name<T>(path: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let Some((folder, name)) = path.parent().zip(path.file_name()) else { return work(path) };
    if path.as_os_str().len() <= ADDRESS_BYTES || folder.as_os_str().is_empty() {
        return work(path);
    }
    let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    work(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}

/// Connects to the socket at `path`, however long that is.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    with_short_name(path, |path| UnixStream::connect(path))
}

/// A listening socket that only its owner can open. Dropping it removes the file.
#[derive(Debug)]
pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl Listener {
    /// Replaces a dead socket at `path`. A live one is `ResourceBusy`.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let path = path::absolute(path)?;
        clear_stale(&path)?;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket: OwnedFd = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        // Linux gives the file the socket's mode, so there is no moment at which others could open it.
        rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        with_short_name(&path, |name| Ok(rustix::net::bind(&socket, &SocketAddrUnix::new(name)?)?))?;
        rustix::net::listen(&socket, BACKLOG)?;
        Ok(Self { socket: socket.into(), inode: fs::symlink_metadata(&path)?.ino(), path })
    }

    /// The next connection, if one comes within `patience`.
    pub fn accept(&self, patience: Duration) -> Option<UnixStream> {
        let timeout = Timespec::try_from(patience).ok();
        if poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], timeout.as_ref()) != Ok(1) {
            return None;
        }
        // Out of descriptors, the connection stays pending, and polling again at once would spin.
        self.socket.accept().inspect_err(|_| std::thread::sleep(patience)).ok().map(|(stream, _)| stream)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Removes the socket of a run that was killed. Anything else at `path` is left, and is an error.
fn clear_stale(path: &Path) -> io::Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    if !found.file_type().is_socket() {
        return Err(io::Error::other("a file that is not a socket is in the way"));
    }
    match connect(path) {
        Ok(_) => Err(io::Error::new(io::ErrorKind::ResourceBusy, "another program is listening on it")),
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_is_private_from_the_start_and_removed_at_the_end_however_deep() {
        let root = tempfile::tempdir().unwrap();
        for folder in [root.path().to_owned(), root.path().join("deep".repeat(50))] {
            fs::create_dir_all(&folder).unwrap();
            let path = folder.join("control");
            let listener = Listener::bind(&path).unwrap();
            assert_eq!(fs::metadata(&path).unwrap().mode() & 0o177, 0);
            let _client = connect(&path).unwrap();
            assert!(listener.accept(Duration::from_secs(5)).is_some());
            drop(listener);
            assert!(!path.exists());
        }
    }

    #[test]
    fn only_a_dead_socket_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (socket, file) = (folder.path().join("socket"), folder.path().join("file"));
        drop(UnixListener::bind(&socket).unwrap());
        let _live = Listener::bind(&socket).unwrap();
        assert!(Listener::bind(&socket).unwrap_err().to_string().contains("listening"));
        fs::write(&file, "precious").unwrap();
        assert!(Listener::bind(&file).is_err());
        assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
    }

    #[test]
    fn every_name_of_a_store_gives_one_socket_before_and_after_it_exists() {
        let folder = tempfile::tempdir().unwrap();
        let (store, link) = (folder.path().join("new/store"), folder.path().join("link"));
        let before = socket_for(&store).unwrap();
        std::os::unix::fs::symlink("new/store", &link).unwrap();
        assert_eq!(socket_for(&link).unwrap(), before);
        fs::create_dir(folder.path().join("new")).unwrap();
        fs::write(&store, "").unwrap();
        assert_eq!(socket_for(&link).unwrap(), before);
        assert_ne!(socket_for(&folder.path().join("other")).unwrap(), before);
        std::os::unix::fs::symlink("loop", folder.path().join("loop")).unwrap();
        assert_ne!(socket_for(&folder.path().join("loop")).unwrap(), before);
    }
}
