//! Two stages on a thread each, for work that cannot be split by rank.

use std::cell::Cell;
use std::sync::mpsc::{channel, sync_channel};

use anyhow::{Result, anyhow};

thread_local!(static IS_CROWDED: Cell<bool> = const { Cell::new(false) });

/// Where the first stage hands a batch on. What takes its place is one that the second stage has finished with, as it
/// left it, since fresh memory costs more to touch than to fill.
pub type Outlet<'a, T> = &'a mut dyn FnMut(&mut T) -> Result<()>;

/// Does some work beside others. If they leave no thread to spare, its stages take turns on this one.
pub(crate) fn among<R>(others: usize, work: impl FnOnce() -> R) -> R {
    let before = IS_CROWDED.replace(others > 0 && 2 * (others + 1) > rayon::current_num_threads());
    let result = work();
    IS_CROWDED.set(before);
    result
}

/// Runs `first` on a new thread, and `second` on this one for each batch. An error in either ends both.
pub fn run<T: Default + Send, R: Send>(
    first: impl FnOnce(Outlet<T>) -> Result<R> + Send,
    mut second: impl FnMut(&mut T) -> Result<()>,
) -> Result<R> {
    if IS_CROWDED.get() {
        return first(&mut second);
    }
    std::thread::scope(|scope| {
        let ((full, batches), (spares, used)) = (sync_channel(1), channel());
        let mut pass = move |batch: &mut T| {
            full.send(std::mem::take(batch)).map_err(|_| anyhow!("the next stage has stopped"))?;
            *batch = used.try_recv().unwrap_or_default();
            Ok(())
        };
        let thread = std::thread::Builder::new().spawn_scoped(scope, move || first(&mut pass))?;
        let outcome = batches
            .into_iter()
            .try_for_each(|mut batch| second(&mut batch).inspect(|()| drop(spares.send(batch))));
        let result = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        outcome.and(result)
    })
}

#[cfg(test)]
mod tests {
    use anyhow::{bail, ensure};

    use super::*;

    #[test]
    fn batches_arrive_in_order_until_either_stage_fails_and_its_error_is_the_one_given() {
        let count = |most: u32| {
            move |outlet: Outlet<u32>| -> Result<()> {
                (0..most).try_for_each(|mut batch| outlet(&mut batch))?;
                bail!("first")
            }
        };
        for (most, expected) in [(5, ("first", 5)), (u32::MAX, ("second", 9))] {
            let mut next = 0;
            let outcome = run(count(most), |batch| {
                ensure!(*batch == next && next < 9, "second");
                next += 1;
                Ok(())
            });
            assert_eq!((outcome.unwrap_err().to_string().as_str(), next), expected);
        }
    }
}
