//! The MPI library in this process: its binary interface, and the local queries that we make.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

use rankscope_spool::mpi::{ANY, NOBODY};

use super::shape::Arguments;
use crate::loader;

/// `MPI_UNDEFINED`, the same in every interface.
pub const UNDEFINED: i32 = -32766;

#[derive(Clone, Copy, PartialEq)]
enum Abi {
    OpenMpi,
    /// Shared by Intel MPI, Cray MPICH and MVAPICH.
    Mpich,
    /// MPI 5.
    Standard,
}

/// Room for a status of any interface.
pub type Status = [u64; 4];

/// A function that takes up to five integers or pointers and answers through the last of them.
#[derive(Clone, Copy)]
pub struct Query(unsafe extern "C" fn(usize, usize, usize, usize, usize) -> i32);

impl Query {
    pub fn find(name: &CStr) -> Option<Query> {
        // SAFETY: see `Target::call`; only functions of that sort are asked for.
        loader::next(name)
            .map(|address| unsafe { std::mem::transmute::<*mut c_void, Query>(address.as_ptr()) })
    }

    /// # Safety
    /// The arguments must be valid for the function.
    #[inline]
    pub unsafe fn call<const N: usize>(self, arguments: [usize; N]) -> Option<()> {
        let word = |i: usize| arguments.get(i).copied().unwrap_or(0);
        // SAFETY: the caller's promise.
        (unsafe { self.0(word(0), word(1), word(2), word(3), word(4)) } == 0).then_some(())
    }

    /// Calls a function of the form `f(handle, &answer)`.
    ///
    /// # Safety
    /// The handle must be valid, and the answer no larger than `T`.
    #[inline]
    pub unsafe fn ask<T: Default>(self, handle: u64) -> Option<T> {
        let mut answer = T::default();
        // SAFETY: the caller's promise.
        unsafe { self.call([handle as usize, &raw mut answer as usize]) }.map(|()| answer)
    }
}

/// The library's constants and queries.
pub struct Library {
    abi: Abi,
    pub version: String,
    pub world: u64,
    pub own: u64,
    pub no_communicator: u64,
    pub no_request: u64,
    pub in_place: usize,
    pub status_ignore: usize,
    pub status_bytes: usize,
    /// `MPI_ROOT`.
    pub root: i32,
    any_source: i32,
    pub type_size: Query,
    pub rank: Query,
    pub size: Query,
    pub remote_size: Query,
    pub test_inter: Query,
    get_elements: Query,
    test_cancelled: Query,
}

static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();

/// The library, or why we cannot record it. It need not be initialised yet.
#[inline]
pub fn library() -> Result<&'static Library, &'static String> {
    LIBRARY.get_or_init(Library::detect).as_ref()
}

impl Library {
    fn detect() -> Result<Library, String> {
        let version = version().unwrap_or_else(|| "no version given".into());
        Library::describe(&version).ok_or(format!(
            "its MPI library ({version}) has a binary interface other than Open MPI's, MPICH's and the standard one"
        ))
    }

    fn describe(version: &str) -> Option<Library> {
        let address = |name| loader::variable(name).map(|address| address.addr().get() as u64);
        let (mut major, mut minor) = (0i32, 0i32);
        if let Some(query) = Query::find(c"PMPI_Abi_get_version") {
            // SAFETY: it fills two integers.
            unsafe { query.call([&raw mut major as usize, &raw mut minor as usize]) };
        }
        let (abi, [world, own, no_communicator, no_request]) = if major > 0 {
            (Abi::Standard, [0x101, 0x102, 0x100, 0x180])
        } else if let Some(world) = address(c"ompi_mpi_comm_world") {
            let [own, none, no_request] =
                [c"ompi_mpi_comm_self", c"ompi_mpi_comm_null", c"ompi_request_null"].map(address);
            (Abi::OpenMpi, [world, own?, none?, no_request?])
        } else {
            // MPICH's mpi.h expands MPI_DUP_FN to this, so every compatible library has it.
            address(c"MPIR_Dup_fn")?;
            (Abi::Mpich, [0x4400_0000, 0x4400_0001, 0x0400_0000, 0x2c00_0000])
        };
        let (in_place, status_ignore, status_bytes, root, any_source) = match abi {
            Abi::OpenMpi => (1, 0, 24, -4, -1),
            Abi::Mpich => (usize::MAX, 1, 20, -3, -2),
            Abi::Standard => (1, 0, 32, -4, -1),
        };
        Some(Library {
            abi,
            version: version.into(),
            world,
            own,
            no_communicator,
            no_request,
            in_place,
            status_ignore,
            status_bytes,
            root,
            any_source,
            type_size: Query::find(c"PMPI_Type_size_c").or_else(|| Query::find(c"PMPI_Type_size_x"))?,
            rank: Query::find(c"PMPI_Comm_rank")?,
            size: Query::find(c"PMPI_Comm_size")?,
            remote_size: Query::find(c"PMPI_Comm_remote_size")?,
            test_inter: Query::find(c"PMPI_Comm_test_inter")?,
            get_elements: Query::find(c"PMPI_Get_elements_c")
                .or_else(|| Query::find(c"PMPI_Get_elements_x"))?,
            test_cancelled: Query::find(c"PMPI_Test_cancelled")?,
        })
    }

    /// A handle that is passed by value.
    #[inline]
    pub fn handle(&self, arguments: &Arguments, at: usize) -> u64 {
        if self.abi == Abi::Mpich { arguments.words[at] as u32 as u64 } else { arguments.words[at] as u64 }
    }

    /// A handle that an argument points to.
    ///
    /// # Safety
    /// The argument must point to more than `index` handles.
    #[inline]
    pub unsafe fn read_handle(&self, arguments: &Arguments, at: usize, index: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            if self.abi == Abi::Mpich {
                arguments.read::<u32>(at, index).into()
            } else {
                arguments.read(at, index)
            }
        }
    }

    /// A rank, with the library's special values replaced by ours.
    #[inline]
    pub fn peer(&self, rank: i32) -> i32 {
        match rank {
            0.. => rank,
            _ if rank == self.any_source => ANY,
            _ => NOBODY,
        }
    }

    /// Source, tag and bytes of a status. The source of a cancelled request is [`NOBODY`].
    ///
    /// # Safety
    /// `status` must point to a status.
    #[inline]
    pub unsafe fn read_status(&self, status: usize) -> (i32, i32, u64) {
        // SAFETY: the offsets below lie within a status of their interface.
        let int = |index: usize| unsafe { (status as *const u32).add(index).read_unaligned() };
        let (source, tag, bytes, cancelled) = match self.abi {
            Abi::OpenMpi => {
                // SAFETY: as above.
                (int(0), int(1), unsafe { ((status + 16) as *const u64).read_unaligned() }, int(3))
            }
            Abi::Mpich => (int(2), int(3), u64::from(int(1) >> 1) << 32 | u64::from(int(0)), int(1) & 1),
            // SAFETY: the rest of a standard status is private, so the library is asked.
            Abi::Standard => unsafe {
                const BYTE: usize = 0x247;
                let mut bytes = 0u64;
                self.get_elements.call([status, BYTE, &raw mut bytes as usize]);
                (int(0), int(1), bytes, self.test_cancelled.ask(status as u64).unwrap_or(0))
            },
        };
        (if cancelled != 0 { NOBODY } else { self.peer(source as i32) }, (tag as i32).max(ANY), bytes)
    }

    /// Whether a communicator joins two groups.
    ///
    /// # Safety
    /// The communicator must be valid.
    pub unsafe fn is_inter(&self, communicator: u64) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.test_inter.ask::<i32>(communicator) != Some(0) }
    }

    /// What `MPI_Topo_test` answers for a Cartesian topology and for a graph.
    pub fn topology_codes(&self) -> (i32, i32) {
        match self.abi {
            Abi::OpenMpi => (1, 2),
            Abi::Mpich => (2, 1),
            Abi::Standard => (211, 212),
        }
    }
}

fn version() -> Option<String> {
    // The largest MPI_MAX_LIBRARY_VERSION_STRING is 8,192.
    let (mut text, mut length) = (vec![0u8; 16384], 0i32);
    // SAFETY: it fills a string and its length, and may be called before MPI_Init.
    unsafe {
        Query::find(c"PMPI_Get_library_version")?.call([text.as_mut_ptr() as usize, &raw mut length as usize])
    }?;
    let text = CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy();
    Some(text.split(['\n', ',']).next()?.split_whitespace().collect::<Vec<_>>().join(" "))
}
