//! `explain`, and the findings page that it writes.

use std::fs;

use etcdfsck_testkit::fixtures::{Fixture, testdata};
use etcdfsck_testkit::{Boot, Damage, Member, Result, Series};

use crate::{etcdfsck, etcdfsck_json};

#[test]
fn the_findings_page_is_the_catalogue() -> Result<()> {
    let page = fs::read_to_string(testdata("../docs/findings.md"))?;
    assert!(
        etcdfsck!("explain", "--markdown").exits(0).stdout == page,
        "run `etcdfsck explain --markdown > docs/findings.md`"
    );
    etcdfsck!("explain", "wal-checksum").exits(0).says("CRC-32C");
    etcdfsck!("explain", "no-such-code").exits(2);
    Ok(())
}

#[test]
fn the_last_words_of_real_servers_lead_to_the_right_finding() -> Result<()> {
    for series in [Series::V3_3, Series::V3_7].into_iter().filter(|series| series.available()) {
        for (damage, code) in [(Damage::WalFlipEntry, "wal-checksum"), (Damage::DbMissing, "db-behind-snapshot")] {
            let fixture = Fixture::whole_log(series)?;
            damage.apply(&fixture.data_dir, 1)?;
            let Boot::Refuses(refusal) = Member::new(series, &fixture.data_dir)?.boot()? else {
                panic!("{series} starts")
            };
            let log = fixture.beside("etcd.log");
            fs::write(&log, &refusal.log)?;
            let found = etcdfsck_json!("explain", "--log", log).exits(1).json();
            let first = found["matches"].as_array().unwrap().iter().find(|found| found["harmful"] == true).unwrap();
            assert_eq!(first["code"], code, "{series}: {}", refusal.log);
        }
    }
    Ok(())
}
