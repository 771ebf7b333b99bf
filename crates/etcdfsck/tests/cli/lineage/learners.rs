//! A repair that loses data leaves no learner behind on the data from before.

use etcdfsck_testkit::{Cluster, Result, Series, Served, for_each_case, scratch};

use super::{destroy_an_old_leaf, make_old, put_many};
use crate::etcdfsck;

#[test]
fn a_learner_is_named_and_takes_the_repaired_backend() -> Result<()> {
    let with_learners = Series::all_available().filter(|series| *series >= Series::V3_4);
    for_each_case(&Vec::from_iter(with_learners), |&series| {
        let root = scratch()?;
        let mut cluster = Cluster::new(series, root.path(), 1, &[])?;
        let voter = cluster.members[0].clone();
        make_old(&voter, &root.path().join("start.db"))?;
        cluster.start_all()?;
        let learner = cluster.add(true)?;
        put_many(cluster.client(0), "new", 5, "v")?;
        cluster.settle()?;
        cluster.stop_all()?;

        destroy_an_old_leaf(&voter)?;
        etcdfsck!("repair", voter.data_dir, "--bump-revision=1000", "--apply", "--accept-loss")
            .exits(0)
            .says("The learner member-1");

        cluster.start_all()?;
        put_many(cluster.client(0), "after", 5, "v")?;
        cluster.client(0).promote_member(cluster.client(learner).status()?.member_id)?;
        cluster.settle()?;
        let served = Served::read(cluster.client(0))?;
        assert!(served.key("/old/50").is_none());
        assert_eq!(Served::read(cluster.client(learner))?.differences(&served), [""; 0]);
        Ok(())
    })
}
