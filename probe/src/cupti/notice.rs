//! Warnings about GPU work that wait until the process uses a GPU.
//!
//! Many CPU jobs start CUDA only to ask whether there is one, as a CUDA-aware MPI does. The driver calls
//! us even where there is none, and they have no GPU work to miss.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::driver::Driver;
use crate::{contained, lock, recorder, threads};

const SHORTEST_REST: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_secs(5);

struct Waiting {
    /// A forked child has the list too.
    pid: u32,
    driver: Driver,
    texts: Vec<String>,
}

static WAITING: Mutex<Option<Waiting>> = Mutex::new(None);

/// The driver is not asked here, since it may be calling us.
pub fn give(text: String) {
    let Some(driver) = Driver::find() else { return warn([text]) };
    let mut waiting = lock(&WAITING);
    let is_first = waiting.is_none();
    waiting.get_or_insert(Waiting { pid: std::process::id(), driver, texts: Vec::new() }).texts.push(text);
    if is_first {
        threads::spawn("rankscope-gpu", || _ = contained(watch));
    }
}

/// Gives those that are due. Returns whether any still wait.
pub fn review() -> bool {
    // In a forked child the lock may be held for ever.
    let Ok(mut waiting) = WAITING.try_lock() else { return true };
    if let Some(due) = waiting.take_if(|it| it.pid == std::process::id() && it.driver.has_context()) {
        warn(due.texts);
    }
    waiting.is_some()
}

/// A program may give its context up long before it exits.
fn watch() {
    let began = Instant::now();
    loop {
        std::thread::sleep((began.elapsed() / 20).clamp(SHORTEST_REST, LONGEST_REST));
        if !review() {
            return;
        }
    }
}

fn warn(texts: impl IntoIterator<Item = String>) {
    if let Some(recorder) = recorder::wake("gpu") {
        texts.into_iter().for_each(|text| recorder.warn(text));
    }
}
