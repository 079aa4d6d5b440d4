//! Does the ranks' work side by side. A job whose cores are all taken at once loses only what one of them does.

use std::time::Duration;

use anyhow::Result;
use rankscope_spool::clock::thread_cpu_ns;
use rayon::prelude::*;

/// Returns the results in order, and adds the CPU time that went on beside that of the busiest core to `spared`.
pub fn spread<T: Send, R: Send>(
    items: Vec<T>,
    spared: &mut Duration,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let timed = |item| {
        let began_ns = thread_cpu_ns();
        (work(item), rayon::current_thread_index(), thread_cpu_ns() - began_ns)
    };
    let done: Vec<_> = items.into_par_iter().map(timed).collect();
    let mut by_thread = vec![0; rayon::current_num_threads()];
    done.iter().for_each(|(_, thread, ns)| by_thread[thread.unwrap_or(0)] += ns);
    *spared += Duration::from_nanos(by_thread.iter().sum::<u64>() - by_thread.iter().max().unwrap_or(&0));
    done.into_iter().map(|(result, ..)| result).collect()
}
