//! The JSON that the PyTorch profiler writes through Kineto, from 2021 on, for NVIDIA and AMD.

mod collective;
mod convert;
mod entry;
mod header;
mod json;
mod stream;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use self::convert::Converter;
use self::entry::identifier;
use self::header::Header;
use self::stream::{Cut, Stream};
use super::assign::World;
use super::recording::Recording;
use super::sniff::Foreign;
use super::trace::{Process, Reader, Trace};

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
                if let Some((class, (start, end))) =
                    entry.class().zip(entry.times()).filter(|it| it.1 != (0, 0))
                {
                    process.pid = process.pid.or(identifier(entry.pid).filter(|_| !class.is_on_gpu()));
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
        Ok(()) => bail!(Foreign("a Chrome trace with none of the PyTorch profiler's events".into())),
    }
    (process.rank, process.ranks, process.host) = (header.rank, header.ranks, header.host.clone());
    Ok(Trace::new(path, "PyTorch profiler trace", vec![process], Kineto { path: path.into(), header }))
}

impl Reader for Kineto {
    fn read(&self, _: &Process, world: &World, out: &mut Recording) -> Result<()> {
        let (mut header, mut converter) =
            (self.header.clone(), Converter::new(&self.header, world.size, out));
        let mut stream = Stream::open(&self.path)?;
        let read = (|| {
            if stream.members(|_, _| ())? {
                stream.events(|entry| converter.add(entry))?;
                stream.members(|key, value| header.learn(key, value))?;
            }
            stream.check_end()
        })();
        converter.finish(header.base_ns);
        header.gpus.into_iter().for_each(|gpu| out.describe(gpu));
        if let Err(error) = read {
            out.window.cut = Some(error.downcast::<Cut>()?.0);
        }
        Ok(())
    }
}
