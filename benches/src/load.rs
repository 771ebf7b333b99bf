//! Keeps running members busy as an API server would, and notes how long each write takes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use etcd_client::Client;
use etcdfsck_testkit::Server;
use tokio::task::JoinSet;

use crate::clients;
use crate::kubernetes::{Kind, Object, Writer};

/// Together 400 writes a second, which is what 3,000 nodes make.
const WRITERS: u64 = 20;
const INTERVAL: Duration = Duration::from_millis(50);
const OBJECTS_EACH: u64 = 25;
/// How long the writes are timed with nothing else running.
const QUIET: Duration = Duration::from_secs(10);

pub struct Load {
    servers: Vec<Server>,
    is_over: Arc<AtomicBool>,
    writers: JoinHandle<Result<Vec<Range<Instant>>>>,
}

impl Load {
    /// The first of `servers` gets the writes. It has the objects of [`crate::inputs::Inputs::old`].
    pub fn start(servers: Vec<Server>) -> Self {
        let (url, is_over) = (servers[0].client().url().to_owned(), Arc::new(AtomicBool::new(false)));
        let flag = Arc::clone(&is_over);
        let writers = std::thread::spawn(move || {
            clients::runtime()?.block_on(async {
                let client = Client::connect([url], None).await?;
                let tasks = JoinSet::from_iter((0..WRITERS).map(|number| write(client.clone(), number, flag.clone())));
                Ok(tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat())
            })
        });
        // A member that has just started is still busy with itself.
        sleep(2 * QUIET);
        Self { servers, is_over, writers }
    }

    /// Prints the latency of the writes during `runs`, and of those in a quiet time afterwards.
    pub fn finish(self, runs: &[Range<Instant>]) -> Result<()> {
        let start = Instant::now();
        sleep(QUIET);
        let quiet = start..Instant::now();
        self.is_over.store(true, Ordering::Relaxed);
        let writes = self.writers.join().map_err(|_| anyhow!("a writer panicked"))??;
        for (label, times) in [("alone", std::slice::from_ref(&quiet)), ("during the check", runs)] {
            let within = writes.iter().filter(|write| times.iter().any(|time| time.contains(&write.start)));
            let mut latencies = Vec::from_iter(within.map(|write| write.end - write.start));
            latencies.sort();
            let at = |percent: usize| latencies.get(latencies.len().saturating_sub(1) * percent / 100).copied();
            let [median, high, worst] = [50, 99, 100].map(|percent| at(percent).unwrap_or_default());
            println!("  {} writes {label}: median {median:.1?}, 99% {high:.1?}, worst {worst:.1?}", latencies.len());
        }
        self.servers.into_iter().try_for_each(Server::stop)
    }
}

async fn write(client: Client, number: u64, is_over: Arc<AtomicBool>) -> Result<Vec<Range<Instant>>> {
    let mut writer = Writer::new(client, number);
    for own in number * OBJECTS_EACH..(number + 1) * OBJECTS_EACH {
        let lease = writer.find(Object::numbered(Kind::Lease, own)).await?;
        let pod = writer.find(Object::numbered(Kind::Pod, own)).await?;
        writer.leases.push(lease);
        writer.pods.push(pod);
    }
    let first = tokio::time::Instant::now() + INTERVAL * number as u32 / WRITERS as u32;
    let (mut ticks, mut writes) = (tokio::time::interval_at(first, INTERVAL), Vec::new());
    while !is_over.load(Ordering::Relaxed) {
        ticks.tick().await;
        let start = Instant::now();
        writer.step().await?;
        writes.push(start..Instant::now());
    }
    Ok(writes)
}
