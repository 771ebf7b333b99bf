//! A follower that is killed after it has applied entries, and before it has logged them.

use std::fs;
use std::process::Command;

use etcdfsck_testkit::{Cluster, Result, Series, files, for_each_case, output, scratch, wait_until};

use super::{Written, comes_back, some_series, write};
use crate::safety::tool_works;
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn a_backend_that_has_outrun_its_log_is_no_error() -> Result<()> {
    if !tool_works(Command::new("strace").args(["-o", "/dev/null", "true"])) {
        return Ok(());
    }
    // Before 3.5 a member that starts calls an election at once, and so writes to its log first.
    let all = some_series(&[Series::V3_6]).into_iter().filter(|series| *series >= Series::V3_6);
    for_each_case(&Vec::from_iter(all), |&series| {
        let (root, mut written) = (scratch()?, Written::new());
        let mut cluster = Cluster::new(series, root.path(), 3, &["--election-timeout=4000"])?;
        cluster.start_all()?;
        write(cluster.client(0), "all", 5, &mut written)?;
        cluster.settle()?;
        let leader = cluster.leader()?;
        let follower = (leader + 1) % 3;
        cluster.stop(follower)?;
        write(cluster.client(leader), "missed", 5, &mut written)?;

        // A disk that stalls on the log, and only there.
        let (dir, copy) = (cluster.members[follower].data_dir.clone(), root.path().join("db"));
        let mut stalling = Command::new("strace");
        stalling.args(["-D", "-f", "-q", "-o", "/dev/null", "--trace=write", "--inject=write:delay_enter=300s", "-P"]);
        stalling.arg(&files::segments(&dir)?[0]).arg(series.program("etcd")?);
        let mut server = cluster.members[follower].spawn_by(stalling)?;
        wait_until("the backend has the missed writes", || {
            fs::copy(files::db(&dir), &copy)?;
            Ok(etcdfsck!("get", copy, "/missed/004").code == 0)
        })?;
        // strace would sit out the delay before it lets go of a killed process.
        let id = server.process().id().to_string();
        let status = fs::read_to_string(format!("/proc/{id}/status"))?;
        let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:")).map(str::trim);
        let tracer = tracer.filter(|tracer| *tracer != "0").expect("a tracer");
        output(Command::new("/bin/sh").args(["-c", r#"kill -KILL "$0" "$1""#, &id, tracer]))?;
        server.kill();

        let run = etcdfsck_json!("check", dir).exits(0);
        let target = run.target();
        assert!(target["backend"]["consistent_index"].as_u64() > target["log"]["last_index"].as_u64(), "{run}");
        assert!(run.codes("warning") == ["wal-entries-lost"] && target["restart"] == "unknown", "{run}");
        etcdfsck!("check", dir).says("tocommit");
        etcdfsck!("member", "readdress", dir, "--map=127.0.0.1=127.0.0.2").exits(1).says("is damaged");
        etcdfsck!("member", "solo", dir, "--out", root.path().join("solo"), "--accept-loss").exits(0);
        etcdfsck!("get", root.path().join("solo"), "/missed/004").exits(0);

        // No crash leaves this after a clean stop, which removes the spare segment.
        let stopped = root.path().join("stopped");
        files::sparse_copy(&dir, &stopped)?;
        fs::remove_file(stopped.join("member/wal/0.tmp"))?;
        assert_eq!(etcdfsck_json!("check", stopped).exits(1).codes("error"), ["wal-entries-lost"]);

        comes_back(&mut cluster, &[0, 1, 2], &written)
    })
}
