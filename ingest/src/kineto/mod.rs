//! The JSON that the PyTorch profiler writes through Kineto, from 2021 on, for NVIDIA and AMD.

mod collective;
mod convert;
mod entry;
mod gloo;
mod grids;
mod header;
mod host;
mod json;
mod layouts;
mod missing;
mod stream;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use self::convert::Converter;
use self::entry::Field;
use self::header::Header;
use self::stream::{Cut, Stream};
use crate::import::recording::Recording;
use crate::import::trace::{Foreign, Process, Reader, Trace, World};

const UNORDERED: &str = "PyTorch does not write GPU work in order of time, so a trace that is cut off may lack \
                         some from any moment, and its GPU seem more idle than it was";

struct Kineto {
    path: PathBuf,
    header: Header,
}

/// Reads up to the events if the rank is named before them, and otherwise through the whole file.
pub fn survey(path: &Path) -> Result<Trace> {
    let (mut stream, mut header, mut process) = (Stream::open(path)?, Header::default(), Process::default());
    let mut has_events = false;
    let mut skim = || {
        has_events = stream.members(|key, value| header.learn(key, value))?;
        if has_events && header.rank.is_none() {
            stream.events(|entry| {
                if let Some((class, (start, end))) = entry.class().zip(entry.times()) {
                    process.pid = process.pid.or(entry.identifier(Field::Pid).filter(|_| !class.is_on_gpu()));
                    process.cover(start, end);
                }
                Ok(())
            })?;
            stream.members(|key, value| header.learn(key, value))?;
        }
        anyhow::Ok(())
    };
    let skimmed = skim();
    match skimmed {
        Ok(()) if !has_events => bail!(Foreign("JSON with no `traceEvents`".into())),
        Err(error) if has_events && !error.is::<Cut>() => return Err(error),
        _ if header.is_kineto || process.span.is_some() => {}
        Err(error) => bail!(Foreign(format!("some other JSON, and {error}"))),
        Ok(()) => {
            bail!(Foreign("a Chrome trace or an array with none of the PyTorch profiler's events".into()))
        }
    }
    (process.rank, process.ranks, process.host) =
        (header.rank, header.ranks, header.host.clone().or_else(|| host::in_name(path)));
    Ok(Trace::new(path, "PyTorch profiler trace", vec![process], Kineto { path: path.into(), header }))
}

impl Reader for Kineto {
    fn read(&self, _: &Process, world: &World, out: &mut Recording) -> Result<()> {
        let (mut header, mut converter) =
            (self.header.clone(), Converter::new(&self.path, &self.header, world.size, out));
        let mut stream = Stream::open(&self.path)?;
        let read = (|| {
            if stream.members(|_, _| ())? {
                stream.events(|entry| converter.add(entry))?;
                stream.members(|key, value| header.learn(key, value))?;
            }
            stream.check_end()
        })();
        let cut = read.err().map(|error| error.downcast::<Cut>()).transpose()?;
        converter.add_held_calls(&header)?;
        let lacks_events = cut.is_some() && !stream.has_read_events;
        let lacks_base = cut.is_some() && header.base_ns.is_none() && converter.is_relative();
        let missing_from =
            if lacks_events && world.size > 1 { missing::first_collective(&self.path)? } else { None };
        converter.finish(if lacks_base { world.epoch_ns() } else { header.base_ns }, missing_from);
        header.gpus.into_iter().for_each(|gpu| out.describe(gpu));
        out.window.malformed = stream.malformed;
        if lacks_events && out.window.has_gpu_work {
            out.warn(UNORDERED);
        }
        match cut {
            Some(Cut(how)) if lacks_events || stream.is_damaged() => out.window.cut = Some(how),
            Some(Cut(how)) => {
                out.warn(&format!("{} {how}, but all its events come before that", out.window.name()))
            }
            None => {}
        }
        Ok(())
    }

    fn epoch_ns(&self) -> Option<i64> {
        self.header.base_ns.or_else(|| {
            let (mut stream, mut header) = (Stream::open(&self.path).ok()?, Header::default());
            stream.members(|_, _| ()).ok()?;
            stream.events(|_| Ok(())).ok()?;
            // The base may lie before a cut.
            let _ = stream.members(|key, value| header.learn(key, value));
            header.base_ns
        })
    }
}
