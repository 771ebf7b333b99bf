use etcdfsck_testkit::damage::Victim;
use etcdfsck_testkit::{Damage, Result, Series, files, for_each_case, scratch};

use super::{Written, comes_back, dirs, running, some_series, write};
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn a_rewound_voter_rejoins_its_old_leader() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_4, Series::V3_6]), |&series| {
        let (root, mut written) = (scratch()?, Written::new());
        let mut cluster = running(series, root.path(), 3)?;
        let (leader, follower) = cluster.leader().map(|leader| (leader, (leader + 1) % 3))?;
        write(cluster.client(leader), "all", 40, &mut written)?;
        cluster.settle()?;
        cluster.stop(follower)?;
        let dir = cluster.members[follower].data_dir.clone();
        Damage::WalLostTail.apply(&dir, 1)?;
        assert_eq!(
            etcdfsck_json!("repair", dir, "--apply", "--accept-loss").exits(1).json()["refusal"],
            "unsafe-for-cluster"
        );
        write(cluster.client(leader), "fresh", 1, &mut written)?;
        etcdfsck!("repair", dir, "--rewind-voter", "--apply").exits(0).says("Raise this member's term");
        comes_back(&mut cluster, &[0, 1, 2], &written)
    })
}

#[test]
fn a_lost_log_or_backend_comes_back_from_the_peers() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_3, Series::V3_5]), |&series| {
        let (root, mut written) = (scratch()?, Written::new());
        let mut cluster = running(series, root.path(), 3)?;
        write(cluster.client(0), "all", 40, &mut written)?;
        cluster.settle()?;
        cluster.stop_all()?;
        let [own, second, third] = dirs(&cluster);
        let standing = || etcdfsck_json!("compare", own, third).exits(0).target();
        let (before, original) = (standing(), root.path().join("original"));
        files::sparse_copy(&own, &original)?;
        for damage in
            [&[Damage::DbMissing, Damage::WalTruncated][..], &[Damage::WalTruncated], &[Damage::WalDirMissing]]
        {
            std::fs::remove_dir_all(&own)?;
            files::sparse_copy(&original, &own)?;
            let mut victim = Victim::survey(&own, 3)?;
            damage.iter().try_for_each(|kind| victim.suffer(*kind).map(drop))?;
            etcdfsck!("repair", own, "--from", second, "--apply", "--accept-loss").exits(1);
            etcdfsck!("repair", own, "--from", second, "--from", third, "--apply").exits(0);
            let mended = standing();
            assert_eq!(mended["member_id"], before["member_id"]);
            assert!(mended["last_index"].as_u64() >= before["last_index"].as_u64(), "{mended}");
            assert!(mended["term"].as_u64() > before["term"].as_u64(), "{mended}");
        }
        comes_back(&mut cluster, &[0, 1, 2], &written)
    })
}

#[test]
fn a_damaged_last_survivor_goes_solo_with_its_loss_named() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_5]), |&series| {
        let (root, mut written) = (scratch()?, Written::new());
        let mut cluster = running(series, root.path(), 3)?;
        write(cluster.client(0), "all", 40, &mut written)?;
        cluster.stop_all()?;
        let [dir] = dirs(&cluster);
        Damage::WalTruncated.apply(&dir, 1)?;
        let untouched = files::fingerprint(&dir)?;
        etcdfsck!("member", "remove", dir, "member-1", "member-2", "--apply").exits(1).says("is damaged");
        assert_eq!(etcdfsck_json!("member", "solo", dir, "--apply").exits(1).json()["refusal"], "needs-accept-loss");
        assert_eq!(files::fingerprint(&dir)?, untouched);
        etcdfsck!("member", "solo", dir, "--apply", "--accept-loss").exits(0);
        comes_back(&mut cluster, &[0], &written)
    })
}
