//! Serves a `_c` function by its plain form, on a library that is older than MPI 4.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::library::{Library, Query};
use super::shape::{Arguments, Collective, Function, Length, Mode, Shape, Wide};
use super::target::Target;
use crate::lock;

/// `MPI_ERR_COUNT`, the same in every interface.
const COUNT_TOO_LARGE: i32 = 2;

/// A collective that does not block may read its arrays as long as its request lasts. They are kept until its
/// request's handle is used again, which cannot be sooner.
static IN_USE: Mutex<BTreeMap<u64, Vec<Vec<i32>>>> = Mutex::new(BTreeMap::new());

/// # Safety
/// The arguments must be valid for the function's `_c` form, and `target` be its plain form.
#[cold]
pub unsafe fn call(library: &Library, function: &Function, target: Target, wide: &Arguments) -> i32 {
    let mut plain = Arguments { words: wide.words, large: false };
    let mut arrays = Vec::new();
    for &argument in function.wide {
        match (argument, function.shape) {
            (Wide::Count(at), _) if i32::try_from(wide.count(at)).is_err() => return COUNT_TOO_LARGE,
            (Wide::Array(at, length), Shape::Collective(collective, _)) if wide.words[at] != 0 => {
                // SAFETY: the caller's promise; the standard gives the array this length.
                let narrowed: Result<Vec<i32>, _> = unsafe {
                    let length = entries(library, wide, collective, length).unwrap_or(0);
                    (0..length as usize).map(|i| i32::try_from(wide.read::<i64>(at, i))).collect()
                };
                let Ok(narrowed) = narrowed else { return COUNT_TOO_LARGE };
                plain.words[at] = narrowed.as_ptr() as usize;
                arrays.push(narrowed);
            }
            _ => {}
        }
    }
    // SAFETY: the same arguments, in the plain form.
    let code = unsafe { target.call(&plain) };
    if let (0, false, Shape::Collective(collective, mode @ (Mode::Immediate | Mode::Persistent))) =
        (code, arrays.is_empty(), function.shape)
    {
        // SAFETY: the call has just stored a request there.
        lock(&IN_USE).insert(unsafe { library.read_handle(wide, collective.request(mode), 0) }, arrays);
    }
    code
}

unsafe fn entries(
    library: &Library,
    arguments: &Arguments,
    collective: Collective,
    length: Length,
) -> Option<i32> {
    let communicator = library.handle(arguments, collective.communicator);
    // SAFETY: the communicator is the one that the application passed.
    unsafe {
        let inter = library.is_inter(communicator);
        let peers = || if inter { library.remote_size } else { library.size }.ask::<i32>(communicator);
        match length {
            Length::PeersUnlessInPlace if arguments.words[0] == library.in_place => None,
            Length::Peers | Length::PeersUnlessInPlace => peers(),
            Length::PeersAtRoot => {
                let own = if inter { library.root } else { library.rank.ask(communicator)? };
                (arguments.int(collective.root?) == own).then(peers)?
            }
            Length::OwnGroup => library.size.ask(communicator),
            Length::Sources => Some(neighbours(library, communicator)?.0),
            Length::Destinations => Some(neighbours(library, communicator)?.1),
        }
    }
}

/// How many ranks this one receives from and sends to in a communicator's topology.
unsafe fn neighbours(library: &Library, communicator: u64) -> Option<(i32, i32)> {
    let (cartesian, graph) = library.topology_codes();
    let (mut sources, mut destinations, mut weighted) = (0i32, 0i32, 0i32);
    // SAFETY: each query gets the communicator and as many integers as it fills.
    unsafe {
        let topology: i32 = Query::find(c"PMPI_Topo_test")?.ask(communicator)?;
        if topology == cartesian {
            let faces = 2 * Query::find(c"PMPI_Cartdim_get")?.ask::<i32>(communicator)?;
            Some((faces, faces))
        } else if topology == graph {
            let rank = library.rank.ask::<u32>(communicator)? as usize;
            Query::find(c"PMPI_Graph_neighbors_count")?.call([
                communicator as usize,
                rank,
                &raw mut sources as usize,
            ])?;
            Some((sources, sources))
        } else {
            let [a, b, c] =
                [&raw mut sources, &raw mut destinations, &raw mut weighted].map(|answer| answer as usize);
            Query::find(c"PMPI_Dist_graph_neighbors_count")?.call([communicator as usize, a, b, c])?;
            Some((sources, destinations))
        }
    }
}
