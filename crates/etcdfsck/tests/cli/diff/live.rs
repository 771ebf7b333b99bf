//! Running clusters as sides, and as inputs of the other commands.

use std::process::Command;

use etcdfsck_testkit::pki::{Authority, Profile};
use etcdfsck_testkit::{
    Alarm, Cluster, Member, Port, ROOT_PASSWORD, Result, Series, Served, Workload, scratch, wait_until,
};

use super::{judges, listed};
use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn over_mutual_tls_and_with_auth() -> Result<()> {
    for series in Series::all_available().filter(|&series| series >= Series::V3_4) {
        let scratch = scratch()?;
        let ca = Authority::new(scratch.path(), "ca")?;
        let [server, nobody, root] =
            ["server", "nobody", "root"].map(|name| ca.issue(name, Profile::default()).unwrap());
        let member = Member::new(series, scratch.path().join("data"))?;
        let backup = scratch.path().join("before.db");
        let plain = member.start()?;
        // Several pages, and a page that is larger than gRPC's usual limit.
        for batch in 0..3 {
            plain.client().put_all((0..100).map(|number| (format!("/many/{batch}-{number}"), "value")))?;
        }
        (0..5).try_for_each(|number| plain.client().put(format!("/large/{number}"), vec![b'x'; 1 << 20]).map(drop))?;
        plain.client().put_leased("/leased", "value", plain.client().grant(3600)?)?;
        plain.client().add_user("reader", "made-up", "/many/", "/many0")?;
        plain.client().enable_auth()?.save_backup(&backup)?;
        plain.stop()?;

        let url = member.client_url().replace("http", "https");
        let mut secured = member.clone().flag("--client-cert-auth");
        secured.flags.extend(["listen", "advertise"].map(|flag| format!("--{flag}-client-urls={url}")));
        let files = [("cert", &server.cert), ("key", &server.key), ("trusted-ca", &ca.cert)];
        secured.flags.extend(files.map(|(flag, path)| format!("--{flag}-file={}", path.display())));
        let running = secured.spawn()?;
        wait_until("etcd serves", || Ok(running.log().contains("serving client")))?;

        let diff = |more: &dyn Fn(&mut Command) -> &mut Command| {
            Run::of(more(
                command()
                    .args(["diff", "-w", "json", "--dial-timeout=2m", "--command-timeout=2m"])
                    .arg(&backup)
                    .arg(&url),
            ))
        };
        let identify = |command: &mut Command| {
            command.env("ETCDCTL_CACERT", &ca.cert).env("ETCDCTL_CERT", &nobody.cert).env("ETCDCTL_KEY", &nobody.key);
        };
        let login = |user: &str, password: &str| {
            diff(&|command| {
                identify(command);
                command.args(["--user", user]).env("ETCDCTL_PASSWORD", password)
            })
        };
        let run = judges(login("root", ROOT_PASSWORD), "same-history", &[]);
        assert_eq!(run.json()["totals"], serde_json::json!({"kept": 306}), "{run}");
        assert!(run.findings().is_empty() && !run.stdout.contains(ROOT_PASSWORD), "{run}");
        login("root", "another").exits(2).says("wrong user name or password");
        login("reader", "made-up").exits(2).says("needs the root role");

        // With no password, the certificate's common name is the user.
        let as_root = |command: &mut Command| _ = command.arg("--cert").arg(&root.cert).arg("--key").arg(&root.key);
        let run = diff(&|command| {
            as_root(command);
            command.arg("--insecure-skip-tls-verify")
        });
        let run = judges(run, "same-history", &[]);
        assert_eq!(run.codes("warning").is_empty(), series >= Series::V3_5, "{run}");
        diff(&|command| command.arg("--cacert").arg(&ca.cert)).exits(2).says("cannot connect");
        let stranger = Authority::new(scratch.path(), "stranger")?;
        let distrusting = diff(&|command| {
            as_root(command);
            command.arg("--cacert").arg(&stranger.cert)
        });
        distrusting.exits(2).says("--cacert");
    }
    Ok(())
}

#[test]
fn two_live_clusters_are_read_and_left_as_they_were() -> Result<()> {
    let (old_series, new_series) = (Series::V3_2, Series::V3_7);
    if !(old_series.available() && new_series.available()) {
        return Ok(());
    }
    let scratch = scratch()?;
    let old = Member::new(old_series, scratch.path().join("old"))?.start()?;
    let new = Member::new(new_series, scratch.path().join("new"))?.start()?;
    for server in [&old, &new] {
        server.client().put("/plain", "value")?;
    }
    old.client().put_leased(b"/leased\xff", "value", old.client().grant(3600)?)?;
    new.client().put(b"/leased\xff", "value")?;
    new.client().enable_auth()?;
    let before = Served::read(new.client())?;

    let (old_url, new_url) = (old.client().url(), new.client().url());
    etcdfsck!("diff", old_url, new_url).exits(2).says("--user");
    let run = etcdfsck_json!("diff", old_url, new_url, "--dest-user", format!("root:{ROOT_PASSWORD}"));
    let run = judges(run, "key-copy", &["diff-lease-lost"]);
    assert_eq!(run.json()["keys"][0]["key_base64"], "L2xlYXNlZP8=");
    assert_eq!(Served::read(new.client())?.differences(&before), [""; 0]);

    let closed = Port::reserve()?;
    etcdfsck!("diff", old_url, closed.url()).exits(2).says("cannot connect");
    assert!(listed(&etcdfsck_json!("diff", old_url, format!("{},{old_url}", closed.url())).exits(0)).is_empty());
    let run = etcdfsck!("diff", old_url, old_url.replace("//", "//root:hunter2@")).exits(2);
    assert!(!run.stderr.contains("hunter2"));
    Ok(())
}

#[test]
fn check_inspect_and_compare_take_endpoints() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let mut cluster = Cluster::new(Series::V3_5, scratch.path(), 2, &[])?;
    cluster.start_all()?;
    let client = &cluster.client(0).clone();
    let url = client.url();
    Workload::new(1).run(client, 40)?;
    cluster.settle()?;
    let target = etcdfsck_json!("check", url).exits(0).target();
    assert!(target["path"] == url && target["kind"] == "endpoint", "{target}");

    let (status, hash) = (client.status()?, client.hash_kv(0)?.hash);
    etcdfsck_json!("inspect", url).exits(0).says(&format!("{:x}", status.cluster_id)).says(&hash.to_string());

    let run = etcdfsck_json!("compare", url, cluster.client(1).url()).exits(0);
    assert_eq!(run.json()["targets"][1]["name"], "member-1");
    let stranger = Member::new(Series::V3_5, scratch.path().join("stranger"))?.start()?;
    etcdfsck!("compare", url, stranger.client().url()).exits(1).says("DIFFERENT CLUSTERS");

    client.set_alarm(Alarm::NoSpace, true)?;
    etcdfsck!("check", url).says("NOSPACE");
    cluster.kill(1);
    wait_until("the leader is lost", || Ok(client.status()?.leader == 0))?;
    etcdfsck!("check", url).exits(1).says("endpoint-no-leader");
    Ok(())
}
