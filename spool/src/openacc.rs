//! Records of what an OpenACC runtime did.
//!
//! The header's detail is the [`Action`]. After start and end come the call site, `place:flags` with
//! the place in the low half, the bytes, and the queue.

use serde::{Deserialize, Serialize};

use crate::record::{Header, Kind};

const IMPLICIT: u64 = 1 << 32;
const HAS_BYTES: u64 = 2 << 32;
const HAS_QUEUE: u64 = 4 << 32;

/// What a [`Record`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Setting up a device.
    Init,
    /// A `parallel`, `kernels` or `serial` construct, which GCC does not tell apart.
    Compute,
    /// The start of a `data` or `host_data` construct.
    Data,
    /// Its end.
    EndData,
    /// `enter data`, or the data clauses at the start of a compute construct.
    EnterData,
    /// `exit data`, or those at the end.
    ExitData,
    /// `update`.
    Update,
    /// Waiting for a queue.
    Wait,
    /// Queueing a kernel.
    Launch,
    /// Queueing a copy to the device.
    Upload,
    /// Queueing a copy from it.
    Download,
}

impl Action {
    const ALL: [Action; 11] = {
        use Action::*;
        [Init, Compute, Data, EndData, EnterData, ExitData, Update, Wait, Launch, Upload, Download]
    };
}

/// What the runtime says about where something happened and what it was done to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// Its number within the process, from one.
    pub id: u32,
    /// The directive's file.
    pub file: Option<String>,
    /// Its line.
    pub line: Option<u32>,
    /// Its function.
    pub function: Option<String>,
    /// The kernel that is launched, or the variable that is copied.
    pub subject: Option<String>,
}

/// Something that the runtime did on the recording thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// What.
    pub action: Action,
    /// When it began, on the raw clock.
    pub start_ns: u64,
    /// When it ended.
    pub end_ns: u64,
    /// The address that the runtime returns to, or zero.
    pub site: u64,
    /// The number of a [`Place`], or zero.
    pub place: u32,
    /// Whether no directive asked for it outright.
    pub is_implicit: bool,
    /// What a copy moves.
    pub bytes: Option<u64>,
    /// The value of its `async` clause, with −1 for a clause that has none.
    pub queue: Option<i64>,
}

impl Record {
    /// As it lies in a ring.
    pub fn to_words(&self) -> [u64; 7] {
        let flags = [
            (self.is_implicit, IMPLICIT),
            (self.bytes.is_some(), HAS_BYTES),
            (self.queue.is_some(), HAS_QUEUE),
        ];
        let place =
            flags.into_iter().filter(|flag| flag.0).fold(self.place.into(), |word: u64, flag| word | flag.1);
        let (bytes, queue) = (self.bytes.unwrap_or(0), self.queue.unwrap_or(0) as u64);
        let header = Header::new(Kind::Openacc, self.action as u16, 7).0;
        [header, self.start_ns, self.end_ns, self.site, place, bytes, queue]
    }

    /// `None` if the words are damaged.
    pub fn read(words: &[u64]) -> Option<Record> {
        let &[header, start_ns, end_ns, site, place, bytes, queue] = words else { return None };
        Some(Record {
            action: *Action::ALL.get(usize::from(Header(header).detail()))?,
            start_ns,
            end_ns,
            site,
            place: place as u32,
            is_implicit: place & IMPLICIT != 0,
            bytes: (place & HAS_BYTES != 0).then_some(bytes),
            queue: (place & HAS_QUEUE != 0).then_some(queue as i64),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_as_they_went_in_and_cut_ones_do_not() {
        for (index, action) in Action::ALL.into_iter().enumerate() {
            let (is_implicit, bytes, queue) =
                (index & 1 > 0, (index & 2 > 0).then_some(0), (index & 4 > 0).then_some(-1));
            let record = Record {
                action,
                start_ns: 1,
                end_ns: 2,
                site: 3,
                place: u32::MAX,
                is_implicit,
                bytes,
                queue,
            };
            assert_eq!(Record::read(&record.to_words()), Some(record));
            assert_eq!(Record::read(&record.to_words()[..6]), None);
        }
    }
}
