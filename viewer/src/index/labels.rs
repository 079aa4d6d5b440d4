//! Numbers for the texts that the page shows and the timeline has no string for, such as `[asleep]` or `relax.f90:12`.

use std::sync::{Mutex, MutexGuard, PoisonError};

use indexmap::IndexSet;
use rankscope_trace::{StringId, Timeline};
use serde::{Deserialize, Serialize};

/// Beyond any of a timeline's.
const FIRST: u32 = 1 << 30;

/// It grows as ranks are read, and a number never changes.
#[derive(Default, Serialize, Deserialize)]
pub struct Labels(Mutex<IndexSet<String>>);

impl Labels {
    /// The timeline's own number, if it has the text.
    pub fn number(&self, timeline: &Timeline, text: &str) -> StringId {
        timeline
            .find_string(text)
            .unwrap_or_else(|| StringId(FIRST + self.texts().insert_full(text.into()).0 as u32))
    }

    /// The text of either kind of number.
    pub fn text(&self, timeline: &Timeline, id: StringId) -> String {
        match id.0.checked_sub(FIRST) {
            Some(own) => self.texts().get_index(own as usize).cloned().unwrap_or_default(),
            None => timeline.string(id).into(),
        }
    }

    fn texts(&self) -> MutexGuard<'_, IndexSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
