//! The host of a trace that does not state it.

use std::path::Path;

use anyhow::bail;

use super::entry::Field;
use super::stream::Stream;

/// `tensorboard_trace_handler` calls a file `HOST_PID.TIME.pt.trace.json`, unless it is given a name. That the
/// pid is the trace's own tells the two apart.
pub fn in_name(path: &Path) -> Option<String> {
    let (stem, _) = path.file_name()?.to_str()?.split_once(".pt.trace.json")?;
    let (host, pid) = stem.rsplit_once('.')?.0.rsplit_once('_')?;
    (pid.parse::<u32>().ok()? == first_pid(path)?).then(|| host.into())
}

fn first_pid(path: &Path) -> Option<u32> {
    let (mut stream, mut pid) = (Stream::open(path).ok()?, None);
    stream.members(|_, _| ()).ok()?;
    // An error is the only way to stop.
    let _ = stream.events(|entry| {
        if entry.class().is_some_and(|class| !class.is_on_gpu()) {
            pid = entry.identifier(Field::Pid);
            bail!("found");
        }
        Ok(())
    });
    pid
}
