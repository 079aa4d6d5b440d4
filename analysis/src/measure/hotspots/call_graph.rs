//! Total times where there are no stacks. As in gprof, a function's time is shared among its callers by
//! how often each called, and functions that call each other in a circle are treated as one.

use std::collections::BTreeMap;

/// How often the first called the second.
pub type Arcs = BTreeMap<(usize, usize), u64>;

/// The time that each arc brings to its caller. Arcs within a circle bring none.
pub fn propagate(self_ns: &[i64], arcs: &Arcs) -> BTreeMap<(usize, usize), i64> {
    let (mut callees, mut callers) = (vec![Vec::new(); self_ns.len()], vec![Vec::new(); self_ns.len()]);
    for &(caller, callee) in arcs.keys() {
        callees[caller].push(callee);
        callers[callee].push(caller);
    }
    // Kosaraju's method. Its circles come callers first.
    let mut is_seen = vec![false; self_ns.len()];
    let order: Vec<usize> =
        (0..self_ns.len()).flat_map(|root| finish_order(root, &callees, &mut is_seen)).collect();
    is_seen.fill(false);
    let circles: Vec<Vec<usize>> =
        order.iter().rev().map(|&root| finish_order(root, &callers, &mut is_seen)).collect();

    let (mut total_ns, mut brought) = (self_ns.to_vec(), BTreeMap::new());
    for circle in circles.iter().rev() {
        let entries =
            circle.iter().flat_map(|&callee| callers[callee].iter().map(move |&caller| (caller, callee)));
        let entries: Vec<_> = entries.filter(|(caller, _)| !circle.contains(caller)).collect();
        let calls: f64 = entries.iter().map(|arc| arcs[arc] as f64).sum();
        let time_ns: i64 = circle.iter().map(|&member| total_ns[member]).sum();
        for arc in entries {
            let share_ns = (time_ns as f64 * arcs[&arc] as f64 / calls.max(1.0)).round() as i64;
            total_ns[arc.0] += share_ns;
            brought.insert(arc, share_ns);
        }
    }
    brought
}

/// What has not been seen and can be reached from `root`, each after all that it leads to.
fn finish_order(root: usize, next: &[Vec<usize>], is_seen: &mut [bool]) -> Vec<usize> {
    let (mut order, mut path) = (Vec::new(), Vec::new());
    path.extend((!std::mem::replace(&mut is_seen[root], true)).then(|| (root, next[root].iter())));
    while let Some((node, rest)) = path.last_mut() {
        match rest.find(|&&it| !is_seen[it]) {
            Some(&child) => {
                is_seen[child] = true;
                path.push((child, next[child].iter()));
            }
            None => {
                order.push(*node);
                path.pop();
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_goes_to_callers_by_their_calls_and_round_no_circle() {
        // 2 and 3 call each other, 3 calls 4, and 4 calls itself.
        let arcs =
            [((0, 1), 1), ((0, 2), 1), ((1, 2), 3), ((2, 3), 9), ((3, 2), 5), ((3, 4), 2), ((4, 4), 7)];
        let brought = propagate(&[0, 5, 10, 30, 40], &arcs.into());
        assert_eq!(brought, [((0, 1), 65), ((0, 2), 20), ((1, 2), 60), ((3, 4), 40)].into());
    }
}
