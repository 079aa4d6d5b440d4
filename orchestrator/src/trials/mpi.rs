//! The few MPI calls that a trial makes, on Open MPI or MPICH.

use std::ffi::CStr;

use anyhow::{Result, ensure};

use super::{call, load, symbol};
use crate::shell;

const NAMES: [&str; 4] = ["libmpi.so.40", "libmpi.so.12", "libmpich.so.12", "libmpi.so"];
const MPICH_WORLD: usize = 0x4400_0000;

/// Loads the library that goes with the `mpirun` on the path, or else any, and returns its name.
pub fn find() -> Option<String> {
    let program = ["mpirun", "mpicc"].into_iter().find_map(shell::find);
    let prefix = program.and_then(|it| Some(it.parent()?.parent()?.to_owned()));
    let folders = prefix.iter().flat_map(|prefix| ["lib", "lib64"].map(|lib| prefix.join(lib)));
    let beside = folders.flat_map(|folder| NAMES.map(|name| folder.join(name))).filter(|path| path.exists());
    beside
        .map(|path| path.to_string_lossy().into_owned())
        .chain(NAMES.map(String::from))
        .find(|name| load(name))
}

/// `MPI_COMM_WORLD`, between `MPI_Init` and `MPI_Finalize`.
pub struct World(usize);

impl World {
    pub fn start(library: &str) -> Result<World> {
        ensure!(load(library), "{library} does not load");
        // SAFETY: it takes two pointers that may be null.
        unsafe { checked(c"MPI_Init", [0, 0]) }?;
        Ok(World(symbol(c"ompi_mpi_comm_world").map_or(MPICH_WORLD, |it| it.expose_provenance().get())))
    }

    /// This process's rank, and how many there are.
    pub fn place(&self) -> Result<(u32, u32)> {
        let ask = |function| {
            let mut answer = 0u32;
            // SAFETY: both take a communicator and the place for an `int`.
            unsafe { checked(function, [self.0, (&raw mut answer).expose_provenance()]) }.map(|()| answer)
        };
        Ok((ask(c"MPI_Comm_rank")?, ask(c"MPI_Comm_size")?))
    }

    pub fn barrier(&self) -> Result<()> {
        // SAFETY: it takes a communicator.
        unsafe { checked(c"MPI_Barrier", [self.0, 0]) }
    }

    pub fn finish(self) -> Result<()> {
        // SAFETY: it takes nothing.
        unsafe { checked(c"MPI_Finalize", [0, 0]) }
    }
}

/// # Safety
/// As for [`call`].
unsafe fn checked(name: &CStr, arguments: [usize; 2]) -> Result<()> {
    // SAFETY: by the caller's promise.
    let status = unsafe { call(name, arguments) }?;
    ensure!(status == 0, "{} failed with error {status}", name.to_string_lossy());
    Ok(())
}
