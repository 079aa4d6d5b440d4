//! Sums by key, in bounded memory.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Ranges that carry a counter in their name and kernels with ever new shapes have no end of keys.
const MAX_KEYS: usize = 4096;

#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "K: Deserialize<'de> + Eq + Hash, V: Deserialize<'de>"))]
pub struct Tally<K, V>(FxHashMap<K, V>);

impl<K, V> Default for Tally<K, V> {
    fn default() -> Self {
        Tally(FxHashMap::default())
    }
}

impl<K: Copy + Eq + Hash, V: Default> Tally<K, V> {
    /// The sum for `key`, or for the coarser `overflow` once there is no room for new keys.
    #[inline]
    pub fn entry(&mut self, key: K, overflow: K) -> &mut V {
        let fits = self.0.len() < MAX_KEYS || self.0.contains_key(&key);
        self.0.entry(if fits { key } else { overflow }).or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.0.iter().map(|(&key, value)| (key, value))
    }
}

/// The key with the largest sum of times. A tie goes to the least key.
pub fn largest<K: Copy + Ord + Hash>(times: impl IntoIterator<Item = (K, i64)>) -> Option<K> {
    let mut sums: FxHashMap<K, i64> = FxHashMap::default();
    for (key, ns) in times {
        *sums.entry(key).or_default() += ns;
    }
    sums.into_iter().max_by_key(|&(key, ns)| (ns, std::cmp::Reverse(key))).map(|(key, _)| key)
}
