//! Two stages on a thread each, for work that cannot be split by rank.

use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};

use anyhow::{Result, anyhow};

/// Where the first stage hands over.
pub struct Outlet<T> {
    full: SyncSender<T>,
    used: Receiver<T>,
}

impl<T: Default> Outlet<T> {
    /// Hands `batch` on. What takes its place is one that the second stage has finished with, as it left
    /// it, since fresh memory costs more to touch than to fill.
    pub fn pass(&self, batch: &mut T) -> Result<()> {
        self.full.send(std::mem::take(batch)).map_err(|_| anyhow!("the next stage has stopped"))?;
        *batch = self.used.try_recv().unwrap_or_default();
        Ok(())
    }
}

/// Runs `first` on a new thread, and `second` on this one for each batch. An error in either ends both.
pub fn run<T: Default + Send, R: Send>(
    first: impl FnOnce(&Outlet<T>) -> Result<R> + Send,
    mut second: impl FnMut(&mut T) -> Result<()>,
) -> Result<R> {
    std::thread::scope(|scope| {
        let ((full, batches), (spares, used)) = (sync_channel(2), channel());
        let thread =
            std::thread::Builder::new().spawn_scoped(scope, move || first(&Outlet { full, used }))?;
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
            move |outlet: &Outlet<u32>| -> Result<()> {
                (0..most).try_for_each(|mut batch| outlet.pass(&mut batch))?;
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
