//! Spells each of a file's names once.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::recording::Recording;

/// What follows from a name, by whatever the file knows the name by.
#[derive(Default)]
pub struct NameCache<Key, Value>(FxHashMap<Key, Value>);

impl<Key: Hash + Eq, Value: Copy> NameCache<Key, Value> {
    #[inline]
    pub fn get(
        &mut self,
        key: Key,
        out: &mut Recording,
        spell: impl FnOnce(&mut Recording) -> Value,
    ) -> Value {
        self.0.get(&key).copied().unwrap_or_else(|| {
            let value = spell(out);
            if out.may_keep(2 * size_of::<(Key, Value)>()) {
                self.0.insert(key, value);
            }
            value
        })
    }
}
