//! The caller has taken every thread of the pool, as a program does that checks its backups with `par_iter`.

use std::time::Duration;

use etcdfsck_testkit::fixtures::testdata;
use etcdfsck_testkit::{Result, files, scratch};

#[test]
fn a_checksum_is_computed_while_every_pool_thread_waits_for_it() -> Result<()> {
    let root = scratch()?;
    let backup = root.path().join("backup.db");
    std::fs::write(&backup, [std::fs::read(files::db(&testdata("damaged")))?, vec![0; 32]].concat())?;
    let (done, found) = std::sync::mpsc::channel();
    rayon::spawn_broadcast(move |_| {
        let report = etcdfsck::check(&backup).unwrap();
        done.send(report.error_codes().any(|code| code == "backup-checksum")).unwrap();
    });
    for _ in 0..rayon::current_num_threads() {
        assert!(found.recv_timeout(Duration::from_secs(120))?);
    }
    Ok(())
}
