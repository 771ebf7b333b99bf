//! Many gRPC clients at once. The test harness's JSON gateway would take several times as long.

use anyhow::Result;
use etcd_client::Client;
use etcdfsck_testkit::Server;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

/// Runs `count` tasks to their end, each with its number and a client.
pub fn run<T, F>(server: &Server, count: u64, mut task: impl FnMut(u64, Client) -> F) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    runtime()?.block_on(async {
        let client = connect(server).await?;
        let tasks = JoinSet::from_iter((0..count).map(|number| task(number, client.clone())));
        tasks.join_all().await.into_iter().collect()
    })
}

pub fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

pub async fn connect(server: &Server) -> Result<Client> {
    Ok(Client::connect([server.client().url()], None).await?)
}
