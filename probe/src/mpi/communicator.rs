//! Records who is in each communicator, by local queries alone: an unprofiled rank would never
//! answer a message of ours.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use rankscope_spool::{Communicator, Definition, RankRuns};

use super::library::{Library, Query};
use super::shape::{Arguments, Makers};
use crate::recorder::Recorder;

/// Records this rank's identity and the predefined communicators.
///
/// # Safety
/// MPI must be initialised.
pub unsafe fn define_world(recorder: &Recorder, library: &Library) -> Option<()> {
    // SAFETY: the world communicator is valid from now on.
    let (rank, size) =
        unsafe { (library.rank.ask::<u32>(library.world)?, library.size.ask::<u32>(library.world)?) };
    recorder.define(&Definition::MpiWorld { rank, size, library: library.version.clone() });
    for (handle, label, run) in
        [(library.world, "world", (0, 1, size)), (library.own, "self", (rank as i32, 1, 1))]
    {
        let groups = Some((RankRuns(vec![run]), RankRuns::default()));
        let communicator = Communicator { time_ns: 0, handle, parent: None, label: label.into(), groups };
        recorder.define(&Definition::Communicator(communicator));
    }
    Some(())
}

/// Records the communicator that a call has just made, if this rank is in it.
///
/// # Safety
/// The call must have succeeded, and `handle` be what it returned.
pub unsafe fn define(
    recorder: &Recorder,
    library: &Library,
    arguments: &Arguments,
    makers: Makers,
    handle: u64,
    time_ns: u64,
) {
    if handle == library.no_communicator {
        return;
    }
    let parent = Some(library.handle(arguments, 0));
    let (parent, label) = match makers {
        Makers::Parent | Makers::ParentLater => (parent, String::new()),
        Makers::Group(tag) => (parent, format!("group {}", arguments.int(tag))),
        Makers::TwoGroups(tag) => (None, format!("inter {}", arguments.int(tag))),
        Makers::Named(tag) => {
            let text = arguments.words[tag] as *const c_char;
            // SAFETY: MPI has accepted it as a string.
            let tag = if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } };
            (None, format!("named {}", tag.to_string_lossy()))
        }
        Makers::Strangers => (None, "another launch".into()),
    };
    let groups = match makers {
        // It may not be used, even for a query, until its request completes.
        Makers::ParentLater => None,
        // SAFETY: the caller's promise.
        _ => Some(unsafe { groups(library, handle) }.unwrap_or_default()),
    };
    recorder.define(&Definition::Communicator(Communicator { time_ns, handle, parent, label, groups }));
}

/// The world ranks of a communicator's own and remote group. A process of another launch has a
/// negative one.
unsafe fn groups(library: &Library, communicator: u64) -> Option<(RankRuns, RankRuns)> {
    static QUERIES: OnceLock<[Option<Query>; 4]> = OnceLock::new();
    let names =
        [c"PMPI_Comm_group", c"PMPI_Comm_remote_group", c"PMPI_Group_translate_ranks", c"PMPI_Group_free"];
    let &[Some(own_group), Some(remote_group), Some(translate), Some(free)] =
        QUERIES.get_or_init(|| names.map(Query::find))
    else {
        return None;
    };
    // SAFETY: the communicator is valid, the arrays are as long as its group, and a group's handle
    // fits in a word and is handed back as it came.
    unsafe {
        let members = |group_of: Query, size_of: Query| {
            let (mut group, mut world) =
                (group_of.ask::<u64>(communicator)?, own_group.ask::<u64>(library.world)?);
            let ranks: Vec<i32> = (0..size_of.ask::<i32>(communicator)?).collect();
            let mut in_world = vec![-1; ranks.len()];
            let (from, to) = (ranks.as_ptr() as usize, in_world.as_mut_ptr() as usize);
            translate.call([group as usize, ranks.len(), from, world as usize, to]);
            free.call([&raw mut group as usize]);
            free.call([&raw mut world as usize]);
            Some(in_world.into_iter().map(|rank: i32| rank.max(-1)).collect::<RankRuns>())
        };
        let remote = library.is_inter(communicator).then(|| members(remote_group, library.remote_size));
        Some((members(own_group, library.size)?, remote.unwrap_or(Some(RankRuns::default()))?))
    }
}
