use std::fmt::Debug;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};

/// The size of a sweep: the number in the environment variable `name`, or `quick` without it.
pub fn sweep_size(name: &str, quick: u64) -> u64 {
    std::env::var(name).map_or(quick, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Runs `test` on each case, several at a time, since most of a boot is waiting. Fails with every failure.
pub fn for_each_case<T: Debug + Sync>(cases: &[T], test: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    const WORKERS: usize = 4;
    let next = AtomicUsize::new(0);
    let work = || -> Vec<String> {
        let own = std::iter::from_fn(|| cases.get(next.fetch_add(1, Ordering::Relaxed)));
        own.filter_map(|case| test(case).err().map(|error| format!("{case:?}: {error:#}"))).collect()
    };
    let failures: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..WORKERS).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    });
    ensure!(failures.is_empty(), "{} of {} cases fail\n\n{}", failures.len(), cases.len(), failures.join("\n\n"));
    Ok(())
}
