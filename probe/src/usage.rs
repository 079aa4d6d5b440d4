//! Tells the agent which of the process's reads and writes are not the program's use of files, and counts
//! those and its memory at the moments that no agent could be sure to see.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rankscope_spool::usage::{self, Transfers};
use rankscope_spool::{Definition, Spool, clock};

use crate::errno;
use crate::linking::Next;
use crate::recorder::{self, Recorder};

/// What the launcher and the loader had transferred in this process before the program began.
static BEFORE_LOAD: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

pub fn note_load() {
    set_before_load(Transfers::of("self").unwrap_or_default());
}

/// The kernel's count begins again in a forked child.
pub fn forget() {
    set_before_load(Transfers::default());
}

fn set_before_load(transfers: Transfers) {
    BEFORE_LOAD.iter().zip(transfers.0).for_each(|(kept, count)| kept.store(count, Relaxed));
}

/// Gives a new spool the tally so far.
pub fn carry_over(earlier: Option<&Spool>, spool: &Spool) {
    let before_load = || Transfers(BEFORE_LOAD.each_ref().map(|count| count.load(Relaxed)));
    spool.set_aside(earlier.map_or_else(before_load, Spool::transfers_set_aside));
}

/// A stretch in which nothing that the process or the thread transfers is the program's.
pub struct Aside {
    spool: &'static Spool,
    count: fn(&Spool) -> Option<Transfers>,
    before: Transfers,
}

impl Aside {
    pub fn for_process() -> Option<Aside> {
        Aside::begin(recorder::current()?.spool, of_files)
    }

    pub fn for_thread(spool: &'static Spool) -> Option<Aside> {
        Aside::begin(spool, |_| Transfers::of("thread-self"))
    }

    fn begin(spool: &'static Spool, count: fn(&Spool) -> Option<Transfers>) -> Option<Aside> {
        Some(Aside { spool, count, before: count(spool)? })
    }

    pub fn end(self) {
        (self.count)(self.spool).inspect(|&after| self.spool.set_aside(after - self.before));
    }
}

fn of_files(spool: &Spool) -> Option<Transfers> {
    Some(Transfers::of("self")? - spool.transfers_set_aside())
}

pub fn define(recorder: &Recorder) {
    let files = of_files(recorder.spool);
    let aside = Aside::for_thread(recorder.spool);
    let own_peak = usage::status("self").and_then(|status| usage::number(&status, "VmHWM"));
    aside.into_iter().for_each(Aside::end);
    // SAFETY: it is plain numbers, which the call fills in.
    let children = unsafe {
        let mut children: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut children);
        children
    };
    let peak_memory_bytes = own_peak.map(|bytes| bytes.max(children.ru_maxrss as u64 * 1024));
    recorder.define(&Definition::Usage { time_ns: clock::now_ns(), peak_memory_bytes, files });
}

/// Of all calls that move messages, the kernel counts only these two as it does files'. Open MPI uses them over TCP.
macro_rules! export {
    ($($name:ident $symbol:literal counts $transfers:expr;)*) => {$(
        /// A thread may be cancelled in it, which unwinds through here.
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(descriptor: c_int, parts: *const c_void, count: c_int) -> isize {
            static NEXT: Next = Next::new($symbol);
            type Own = unsafe extern "C-unwind" fn(c_int, *const c_void, c_int) -> isize;
            // SAFETY: the next function of this name, with the application's own arguments.
            let moved = unsafe { std::mem::transmute::<usize, Own>(NEXT.address())(descriptor, parts, count) };
            if let Some(recorder) = recorder::current().filter(|_| is_socket(descriptor)) {
                recorder.spool.set_aside(Transfers($transfers(moved.max(0) as u64)));
            }
            moved
        }
    )*};
}

export! {
    readv c"readv" counts |bytes| [bytes, 0, 1, 0];
    writev c"writev" counts |bytes| [0, bytes, 0, 1];
}

/// `fstat` could wait for a file server.
fn is_socket(descriptor: c_int) -> bool {
    let (mut kind, mut length): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the two are valid places to write.
    errno::kept(|| unsafe {
        libc::getsockopt(descriptor, libc::SOL_SOCKET, libc::SO_TYPE, (&raw mut kind).cast(), &mut length)
            == 0
    })
}
