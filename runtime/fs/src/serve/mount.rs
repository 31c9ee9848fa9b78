//! A session as a read-only FUSE mount. An open file or folder stays as it was when it was opened.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    BackgroundSession, Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation,
    INodeNo, LockOwner, MountOption, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry,
    ReplyOpen, Request,
};

use super::client::Client;
use crate::error::{Error, Kind, Result, refuse};
use crate::path;
use crate::request::{Depth, Entry};
use crate::threads::lock;

/// How long the kernel may trust a name or a size.
const TRUST: Duration = Duration::from_millis(100);

/// A mounted session. Dropping it unmounts it.
pub struct Mount {
    _session: BackgroundSession,
    /// The session drops its end once it is unmounted.
    state: Weak<Mutex<State>>,
}

impl Mount {
    /// Mounts on an empty folder.
    pub fn new(mut client: Client, folder: &Path) -> Result<Self> {
        if folder.read_dir().map_err(|error| Error::host(folder, &error))?.next().is_some() {
            refuse!("{}: a mount would hide what is in this folder; use an empty one", folder.display());
        }
        client.address().check_exists()?;
        let root = client.entries("/", Depth::Itself)?.pop().unwrap_or_default();
        if root.size.is_some() {
            refuse!("{}: only a folder can be mounted", root.path);
        }
        let mut state =
            State { client, paths: Vec::new(), inodes: HashMap::new(), open: HashMap::new(), handles: 0 };
        state.inode(&root.path);
        let mut config = Config::default();
        config.mount_options = vec![MountOption::RO, MountOption::FSName("tickwell".into())];
        let served = Served(Arc::new(Mutex::new(state)));
        let state = Arc::downgrade(&served.0);
        fuser::spawn_mount(served, folder, &config).map(|_session| Self { _session, state }).map_err(
            |error| {
                let remedy = "this needs /dev/fuse, and either root or fusermount3 (Debian's fuse3)";
                Error::host(folder, &format_args!("cannot mount: {error}; {remedy}"))
            },
        )
    }

    /// Whether someone has unmounted it.
    pub fn has_ended(&self) -> bool {
        self.state.strong_count() == 0
    }
}

enum Opened {
    File(Vec<u8>),
    Folder(Vec<(INodeNo, FileType, String)>),
}

struct State {
    client: Client,
    /// By inode, which starts at 1 with the root.
    paths: Vec<String>,
    inodes: HashMap<String, u64>,
    open: HashMap<u64, Opened>,
    handles: u64,
}

fn errno(error: &Error) -> Errno {
    if error.kind == Kind::Missing { Errno::ENOENT } else { Errno::EIO }
}

fn file_type(entry: &Entry) -> FileType {
    if entry.size.is_some() { FileType::RegularFile } else { FileType::Directory }
}

impl State {
    fn inode(&mut self, path: &str) -> INodeNo {
        INodeNo(*self.inodes.entry(path.into()).or_insert_with(|| {
            self.paths.push(path.into());
            self.paths.len() as u64
        }))
    }

    fn path(&self, inode: INodeNo) -> Result<String> {
        self.paths.get((inode.0 as usize).wrapping_sub(1)).cloned().ok_or_else(|| Error::missing("an inode"))
    }

    fn attributes(&mut self, path: &str) -> Result<FileAttr> {
        let entry = self.client.entries(path, Depth::Itself)?.pop().ok_or_else(|| Error::missing(path))?;
        let (size, time) =
            (entry.size.unwrap_or(0) as u64, UNIX_EPOCH + Duration::from_secs(entry.written_at.min(1 << 40)));
        Ok(FileAttr {
            ino: self.inode(path),
            size,
            blocks: size.div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: file_type(&entry),
            perm: if entry.size.is_some() { 0o444 } else { 0o555 },
            // For a folder, this tells `find` not to count on the number.
            nlink: 1,
            uid: rustix::process::getuid().as_raw(),
            gid: rustix::process::getgid().as_raw(),
            rdev: 0,
            flags: 0,
            blksize: 128 << 10,
        })
    }

    fn list(&mut self, inode: INodeNo) -> Result<Opened> {
        let mut listed =
            vec![(inode, FileType::Directory, ".".into()), (inode, FileType::Directory, "..".into())];
        for entry in self.client.entries(&self.path(inode)?, Depth::Children)?.iter().skip(1) {
            listed.push((self.inode(&entry.path), file_type(entry), path::name(&entry.path).into()));
        }
        Ok(Opened::Folder(listed))
    }

    fn hand_out(&mut self, opened: Result<Opened>, flags: FopenFlags, reply: ReplyOpen) {
        match opened {
            Ok(opened) => {
                self.handles += 1;
                self.open.insert(self.handles, opened);
                reply.opened(FileHandle(self.handles), flags);
            }
            Err(error) => reply.error(errno(&error)),
        }
    }
}

struct Served(Arc<Mutex<State>>);

impl Filesystem for Served {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let state = &mut *lock(&self.0);
        let Some(name) = name.to_str().filter(|name| name.len() <= path::NAME_BYTES) else {
            return reply.error(Errno::ENOENT);
        };
        match state.path(parent).and_then(|folder| state.attributes(&(path::prefix(&folder) + name))) {
            Ok(attributes) => reply.entry(&TRUST, &attributes, Generation(0)),
            Err(error) => reply.error(errno(&error)),
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let state = &mut *lock(&self.0);
        match state.path(inode).and_then(|path| state.attributes(&path)) {
            Ok(attributes) => reply.attr(&TRUST, &attributes),
            Err(error) => reply.error(errno(&error)),
        }
    }

    fn open(&self, _: &Request, inode: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let state = &mut *lock(&self.0);
        let content = state.path(inode).and_then(|path| state.client.content(&path));
        // The page cache would hold a second copy, and cut a file that has grown at its old size.
        state.hand_out(content.map(Opened::File), FopenFlags::FOPEN_DIRECT_IO, reply);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let state = lock(&self.0);
        let Some(Opened::File(bytes)) = state.open.get(&handle.0) else { return reply.error(Errno::EBADF) };
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        reply.data(&rest[..rest.len().min(size as usize)]);
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        lock(&self.0).open.remove(&handle.0);
        reply.ok();
    }

    fn opendir(&self, _: &Request, inode: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let state = &mut *lock(&self.0);
        let listed = state.list(inode);
        state.hand_out(listed, FopenFlags::empty(), reply);
    }

    fn readdir(&self, _: &Request, _: INodeNo, handle: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        let state = lock(&self.0);
        let Some(Opened::Folder(listed)) = state.open.get(&handle.0) else {
            return reply.error(Errno::EBADF);
        };
        let mut rest = listed.iter().zip(1..).skip(offset as usize);
        rest.any(|((inode, kind, name), next)| reply.add(*inode, next, *kind, name));
        reply.ok();
    }

    fn releasedir(&self, _: &Request, _: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        lock(&self.0).open.remove(&handle.0);
        reply.ok();
    }
}
