//! What `space` says about the quota.

use etcdfsck_testkit::{Alarm, Member, Result, Series, scratch};

use crate::etcdfsck;

#[test]
fn a_raised_alarm_comes_first_and_the_quota_is_called_assumed() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = Member::new(Series::V3_5, root.path().join("data"))?;
    member.start()?.stop()?;
    let run = etcdfsck!("space", member.data_dir).exits(0).says("0% of an assumed quota of 2.0 GiB");
    assert!(!run.stdout.contains("NOSPACE"), "{run}");

    let server = member.start()?;
    server.client().set_alarm(Alarm::NoSpace, true)?;
    server.stop()?;
    for format in ["text", "html"] {
        let run = etcdfsck!("space", member.data_dir, "--format", format).exits(0);
        let (alarm, quota) = (run.stdout.find("NOSPACE alarm is raised"), run.stdout.find("an assumed quota"));
        assert!(alarm.is_some() && alarm < quota, "{run}");
    }
    let run = etcdfsck!("space", member.data_dir, "--quota-backend-bytes=1000").says("NOSPACE").says("OVER a quota");
    assert!(!run.stdout.contains("assumed"), "{run}");
    Ok(())
}
