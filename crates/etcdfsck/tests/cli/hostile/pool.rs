//! The caller has taken every thread of the pool, as a program does that checks its backups with `par_iter`.

use std::time::Duration;

use etcdfsck_check::passes::backup::Aside;
use etcdfsck_source::Files;
use etcdfsck_testkit::fixtures::testdata;
use etcdfsck_testkit::{Result, files, scratch};

#[test]
fn a_checksum_is_computed_while_every_pool_thread_waits_for_it() -> Result<()> {
    let root = scratch()?;
    let backup = root.path().join("backup.db");
    std::fs::write(&backup, [std::fs::read(files::db(&testdata("damaged")))?, vec![0; 32]].concat())?;
    let (done, codes) = std::sync::mpsc::channel();
    rayon::spawn_broadcast(move |_| {
        let files = Files::open(&backup, None).unwrap();
        let finding = std::thread::scope(|scope| Aside::start(scope, &files)?.finish());
        done.send(finding.map(|finding| finding.code.name)).unwrap();
    });
    for _ in 0..rayon::current_num_threads() {
        assert_eq!(codes.recv_timeout(Duration::from_secs(120))?, Some("backup-checksum"));
    }
    Ok(())
}
