//! What tells one communicator from all others, and is the same on all its ranks without their talking.
//!
//! NCCL gives the plugin a hash. The interposer works out the same one, as releases from 2.26 on do, so
//! that ranks agree whichever of the two sees their calls. With another NCCL the two may differ, but all
//! the ranks that are seen in one way still agree.

use std::collections::BTreeMap;

use rankscope_spool::nccl::Membership;

#[derive(Clone)]
pub struct Identity {
    hash: u64,
    /// Whether NCCL has that hash too.
    is_nccls: bool,
    /// Tells apart those that NCCL gives one hash. Children inherit it.
    qualifier: String,
}

/// How often each hash has been joined, by rank and size. `NCCL_COMM_ID` makes all ids the same, and
/// NCCL gives one hash to all that are shrunk from one parent.
pub struct Repeats(BTreeMap<[u64; 3], u32>);

impl Repeats {
    pub const fn new() -> Repeats {
        Repeats(BTreeMap::new())
    }

    pub fn next(&mut self, hash: u64, rank: u32, size: u32) -> Identity {
        let count = self.0.entry([hash, rank.into(), size.into()]).or_default();
        *count += 1;
        let qualifier = if *count > 1 { format!(" #{count}") } else { String::new() };
        Identity { hash, is_nccls: true, qualifier }
    }
}

impl Identity {
    /// From text that no other communicator has.
    pub fn made_up(text: &str) -> Identity {
        Identity { hash: hash(&[text.as_bytes()]), is_nccls: false, qualifier: String::new() }
    }

    /// A parent's splits are numbered from 1.
    pub fn split(&self, number: i32, colour: i32) -> Identity {
        let hash = hash(&[&self.hash.to_ne_bytes(), &number.to_ne_bytes(), &colour.to_ne_bytes()]);
        Identity { hash, ..self.clone() }
    }

    /// `earlier` counts the shrinks that left out the same ranks.
    pub fn shrunk(&self, excluded: &[i32], earlier: u32) -> Identity {
        let mut child = self.split(0, 0);
        child.qualifier += &format!(" shrunk {:x}", hash(&[format!("{excluded:?} {earlier}").as_bytes()]));
        child
    }

    pub fn membership(&self, rank: u32, size: u32) -> Membership {
        let label = format!("nccl {:016x} of {size}{}", self.hash, self.qualifier);
        Membership { label, rank, size, device: None, launch_order: self.is_nccls.then_some(self.hash) }
    }
}

/// `None` unless the rank is one of that many.
pub fn rank_and_size(rank: i32, size: i32) -> Option<(u32, u32)> {
    (0..size).contains(&rank).then_some((rank as u32, size as u32))
}

pub fn hash_of_id(unique_id: &[u8]) -> u64 {
    hash(&[unique_id])
}

/// The hash that NCCL prints as a communicator's `commId`, over some fields in turn.
fn hash(fields: &[&[u8]]) -> u64 {
    let stir = |value: u64, shift: u32, factor: u64| (value ^ value >> shift).wrapping_mul(factor);
    let [mut first, mut second] = [1u64; 2];
    for field in fields {
        first ^= field.len() as u64;
        for bytes in field.chunks(8) {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            let sum = first.wrapping_add(second);
            first = stir(sum, 31, 0x9de6_2bbc_8cef_3ce3).wrapping_add(u64::from_ne_bytes(word));
            second = stir(second ^ sum, 32, 0x485c_d631_1b59_9e79);
        }
    }
    stir(stir(first, 31, 0xbac3_bd56_2846_de6b).wrapping_add(second), 32, 0x995a_187a_14e7_b445)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of `getHash`, `eatHash` and `digestHash` in NCCL 2.28.9.
    #[test]
    fn hashes_are_those_that_nccl_gives_the_plugin() {
        let id: Vec<u8> = (0..128).collect();
        let world = Repeats::new().next(hash_of_id(&id), 0, 4);
        assert_eq!([world.hash, world.split(2, 7).hash], [0x6afe_1cc1_7717_e1f4, 0x1cca_1774_4cde_b630]);
    }

    #[test]
    fn communicators_that_share_a_hash_have_different_labels_and_their_ranks_the_same() {
        let mut repeats = Repeats::new();
        let joins = [(0, 2), (1, 2), (0, 2), (1, 2), (0, 3)];
        let labels =
            joins.map(|(rank, size)| repeats.next(9, rank, size).split(1, 0).membership(rank, size).label);
        assert!(labels[0] == labels[1] && labels[2] == labels[3], "{labels:?}");
        assert!(labels[0] != labels[2] && labels[0] != labels[4], "{labels:?}");
    }
}
