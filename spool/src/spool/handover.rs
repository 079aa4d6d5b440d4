//! How a spool that is in no file system reaches the agent: through a socket in the spool directory.

use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};

use super::Spool;

pub(crate) const SOCKET: &str = "socket";

/// The process's maps show its name as if it were in a folder.
pub(crate) fn memory_file(name: &str) -> io::Result<File> {
    Ok(memfd_create(format!("rankscope/{name}"), MemfdFlags::CLOEXEC)?.into())
}

/// Does not wait for the agent. The socket keeps the memory for it, even if this process ends first.
pub(crate) fn send(file: &File, directory: &Path) -> io::Result<()> {
    // A copy of our own descriptor would share its lock, and so keep us alive in the agent's eyes.
    let file = File::options().read(true).write(true).open(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new(directory.join(SOCKET))?)?;
    let (mut space, files) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(&socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The agent's end.
pub struct Reception {
    path: PathBuf,
    listener: UnixListener,
    /// Those who have connected and sent nothing yet.
    callers: Vec<UnixStream>,
}

impl Reception {
    /// For the agent that has claimed `directory`.
    pub fn open(directory: &Path) -> io::Result<Reception> {
        let path = directory.join(SOCKET);
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        Ok(Reception { path, listener, callers: Vec::new() })
    }

    /// The spools that have come since the last call.
    pub fn arrivals(&mut self) -> Vec<Spool> {
        self.callers.extend(self.listener.incoming().map_while(Result::ok));
        let mut spools = Vec::new();
        self.callers.retain(|caller| match receive(caller) {
            Ok(file) => {
                spools.extend(file.and_then(|file| Spool::watch(file, None).ok()));
                false
            }
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        });
        spools
    }
}

impl Drop for Reception {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn receive(caller: &UnixStream) -> io::Result<Option<File>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    net::recvmsg(caller, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
    Ok(control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next().map(File::from),
        _ => None,
    }))
}
