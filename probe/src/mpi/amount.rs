//! How many bytes a call moved. Asked only after it has succeeded, so that a bad argument is
//! reported against the application's call and never against one of ours.

use super::library::Library;
use super::shape::{Amount, Arguments};

/// `None` where the arguments do not say.
///
/// # Safety
/// MPI must have accepted these arguments. `communicator` is needed for amounts that depend on the
/// number of ranks, and must not be an intercommunicator.
#[inline(always)]
pub unsafe fn bytes(
    library: &Library,
    arguments: &Arguments,
    amount: Amount,
    communicator: u64,
) -> Option<u64> {
    // SAFETY: the caller's promise.
    unsafe {
        match amount {
            Amount::Count(count, at) => size(library, arguments.count(count), library.handle(arguments, at)),
            _ => any_bytes(library, arguments, amount, communicator),
        }
    }
}

/// With a count of zero, the datatype may be the null one.
#[inline(always)]
unsafe fn size(library: &Library, count: i64, datatype: u64) -> Option<u64> {
    match count {
        ..=0 => Some(0),
        _ => {
            // SAFETY: as for `bytes`.
            let each = unsafe { library.type_size.ask::<i64>(datatype) }?;
            u64::try_from(each).ok()?.checked_mul(count as u64)
        }
    }
}

unsafe fn any_bytes(
    library: &Library,
    arguments: &Arguments,
    amount: Amount,
    communicator: u64,
) -> Option<u64> {
    // SAFETY: the caller's promise covers the handles, and the arrays have an entry for each rank.
    unsafe {
        let size = |count, datatype| size(library, count, datatype);
        let datatype = |at| library.handle(arguments, at);
        let entry =
            |at, i| if arguments.large { arguments.read(at, i) } else { arguments.read::<i32>(at, i).into() };
        let ranks = || library.size.ask::<i32>(communicator).map(|size| size as usize);
        match amount {
            Amount::Unknown => None,
            Amount::Count(count, at) => size(arguments.count(count), datatype(at)),
            Amount::Single(at) => size(1, datatype(at)),
            Amount::CountEach(count, at) => size(arguments.count(count) * ranks()? as i64, datatype(at)),
            Amount::OwnEntry(counts, at) => {
                size(entry(counts, library.rank.ask::<i32>(communicator)? as usize), datatype(at))
            }
            Amount::Sum(counts, at) => size((0..ranks()?).map(|i| entry(counts, i)).sum(), datatype(at)),
            Amount::SumTyped(counts, at) => {
                (0..ranks()?).map(|i| size(entry(counts, i), library.read_handle(arguments, at, i))).sum()
            }
            Amount::InPlace(buffer, usual, in_place) => {
                let amount = if arguments.words[buffer] == library.in_place { in_place } else { usual };
                bytes(library, arguments, *amount, communicator)
            }
        }
    }
}
