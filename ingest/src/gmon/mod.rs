//! `gmon.out`, in which a program built with `-pg` leaves a histogram of addresses and counts of calls,
//! but no times.

mod file;
mod fit;
mod program;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use rankscope_trace::NodeTime;

pub use self::file::{Gmon, SIGNATURE};
pub use self::program::Program;
use crate::import::recording::Recording;
use crate::import::source::Source;
use crate::import::trace::{Process, Reader, Trace, World};

pub const FORMAT: &str = "gmon.out";

struct Profile {
    path: PathBuf,
    program: Arc<Program>,
}

pub fn survey(path: &Path, program: Option<&Arc<Program>>) -> Result<Trace> {
    let Some(program) = program else {
        let gmon = read(path)?;
        bail!(
            "it is a gmon.out with {} samples, and {} calls along {} arcs, but it has only addresses. Name the \
             executable that wrote it with --exe",
            gmon.samples(),
            gmon.calls(),
            gmon.arcs()
        );
    };
    // Under GMON_OUT_PREFIX the name ends in the pid.
    let pid = path.extension().and_then(|it| it.to_str()?.parse().ok());
    let process = Process { pid, has_no_clock: true, ..Process::default() };
    Ok(Trace::new(path, FORMAT, vec![process], Profile { path: path.into(), program: program.clone() }))
}

fn read(path: &Path) -> Result<Gmon> {
    let (mut source, mut bytes) = (Source::open(path)?, Vec::new());
    source.by_ref().take(Gmon::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let mut gmon = Gmon::parse(&bytes)?;
    gmon.is_cut |= source.failure.is_some();
    Ok(gmon)
}

impl Reader for Profile {
    fn read(&self, process: &Process, _: &World, out: &mut Recording) -> Result<()> {
        let (gmon, start) = (read(&self.path)?, NodeTime(1));
        self.program.write_calls(&gmon, out.writer())?;
        let total_ns = self.program.write_samples(&gmon, out.writer(), process.pid.unwrap_or(0), start)?;
        out.count(gmon.samples() + gmon.arcs() as u64, start, NodeTime(start.0 + total_ns.max(1)));
        (out.window.pid, out.window.command) = (process.pid, Some(self.program.name().into()));
        out.window.cut = gmon.is_cut.then(|| "is cut off or damaged".into());
        Ok(())
    }
}
