//! Identity, directories, the quota, and the addresses that etcd listens on.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::process::Command;
use std::time::Duration;

use etcdfsck_model::Version;
use etcdfsck_source::config::{FlagKind, all_flags};
use etcdfsck_testkit::{Alarm, Boot, Cluster, Port, Result, Series, scratch, wait_until};

use super::{Host, finds, refuses, series, wait_for_log};
use crate::etcdfsck_json;

/// The first member of a stopped cluster of two.
fn one_of_two(series: Series) -> Result<(Host, Cluster)> {
    let tree = scratch()?;
    let mut cluster = Cluster::new(series, tree.path(), 2, &["--heartbeat-interval=20", "--election-timeout=300"])?;
    cluster.start_all()?;
    cluster.client(0).put("/kept", "value")?;
    cluster.settle()?;
    cluster.kill_all();
    Ok((Host::around(tree, cluster.members[0].clone())?, cluster))
}

#[test]
fn settings_that_etcd_rejects() -> Result<()> {
    for series in series() {
        let mut host = Host::new(series)?;
        finds(host.check()?, &[]);
        let (sound, port) = (host.settings.clone(), host.client_port.number());
        let mistakes = [
            ("LISTEN_CLIENT_URLS", format!("http://etcd.invalid:{port}"), "expected IP in URL for binding"),
            ("LISTEN_CLIENT_URLS", format!("http://127.0.0.1:{port}/"), "must not contain a path"),
            ("LISTEN_CLIENT_URLS", format!("https://127.0.0.1:{port}"), "must be provided for client url"),
            ("LISTEN_CLIENT_URLS", format!("http://:{port}"), "expected IP in URL for binding"),
            ("LISTEN_CLIENT_URLS", format!("http://127.0.0.1:{port},"), "URL scheme must be"),
            ("INITIAL_CLUSTER_STATE", "old".to_owned(), "ETCD_INITIAL_CLUSTER_STATE"),
            ("SNAPSHOT_COUNT", "-1".to_owned(), "ETCD_SNAPSHOT_COUNT"),
            ("GRPC_KEEPALIVE_TIMEOUT", "20".to_owned(), "ETCD_GRPC_KEEPALIVE_TIMEOUT"),
            ("AUTO_COMPACTION_RETENTION", "1d".to_owned(), "error parsing CompactionRetention"),
            ("ADVERTISE_CLIENT_URLS", String::new(), "--advertise-client-urls is required"),
            ("QUOTA_BACKEND_BYTES", "8G".to_owned(), "ETCD_QUOTA_BACKEND_BYTES"),
            ("FORCE_NEW_CLUSTER", "no".to_owned(), "ETCD_FORCE_NEW_CLUSTER"),
            ("HEARTBEAT_INTERVAL", "21".to_owned(), "at least as 5 times"),
            ("ELECTION_TIMEOUT", "5s".to_owned(), "ETCD_ELECTION_TIMEOUT"),
            ("ELECTION_TIMEOUT", "50001".to_owned(), "is too long"),
        ];
        // 3.2 passes over a variable that it cannot parse, and would listen on its default address.
        for (name, value, says) in mistakes.into_iter().filter(|_| series > Series::V3_2) {
            refuses(host.set(name, value).check()?, "config-invalid");
            host.exits_with(&[], says)?;
            host.settings = sound.clone();
        }

        let exports: String = sound.iter().map(|(name, value)| format!("export ETCD_{name}={value}\n")).collect();
        let script = |arguments: &str| host.check_file(&format!("{exports}etcd {arguments}"));
        refuses(script("--auto-tls true")?, "config-invalid");
        host.exits_with(&["--auto-tls", "true"], "is not a valid flag")?;
        refuses(script("--auto-tls \\ \n  --snapshot-count=5")?, "config-invalid");
        host.exits_with(&["--auto-tls", " "], "is not a valid flag")?;
        refuses(script("'--snapshot-count 5'")?, "config-invalid");
        host.exits_with(&["--snapshot-count 5"], "flag provided but not defined")?;
        for (arguments, says) in [
            ("--snapshot-cuont=5", "not defined"),
            ("--wal-dir", "needs an argument"),
            ("--max-wals=", "invalid value"),
        ] {
            refuses(script(arguments)?, "config-invalid");
            host.exits_with(&[arguments], says)?;
        }
        if series >= Series::V3_4 {
            refuses(script("--name member-0")?, "config-invalid");
            host.exits_with(&["--name", "member-0"], "conflicting environment variable")?;
        }
    }
    Ok(())
}

#[test]
fn in_yaml_each_value_must_have_its_own_type() -> Result<()> {
    for series in series() {
        let mut host = Host::new(series)?;
        let line = |(name, value): (&str, String)| format!("{}: {value}\n", name.to_lowercase().replace('_', "-"));
        let sound: String = std::mem::take(&mut host.settings).into_iter().map(line).collect();
        let file = host.path("etcd.conf");
        let arguments = ["--config-file", file.to_str().unwrap()];
        for quoted in [
            "election-timeout: '100'",
            "heartbeat-interval: '10'",
            "max-request-bytes: '4000000'",
            "max-snapshots: '5'",
            "max-wals: '5'",
            "quota-backend-bytes: \"8589934592\"",
            "snapshot-count: '5'",
            "enable-pprof: 'false'",
            "force-new-cluster: 'false'",
            "strict-reconfig-check: 'true'",
            "client-transport-security: {client-cert-auth: 'false'}",
            "peer-transport-security:\n  auto-tls: 'false'",
        ] {
            refuses(host.check_file(&format!("{sound}{quoted}\n"))?.says("in quotes"), "config-invalid");
            host.exits_with(&arguments, "cannot unmarshal string")?;
        }
        let list = format!("listen-client-urls:\n  - {}", host.client_port.url());
        for mistyped in [
            &list,
            "cipher-suites: TLS_RSA_WITH_AES_128_GCM_SHA256",
            "auto-compaction-retention: 1",
            "initial-cluster-token: yes",
            "grpc-keepalive-timeout: 20s",
            "strict-reconfig-check: 1",
            "max-wals: true",
            "metrics: {level: basic}",
        ]
        .into_iter()
        .filter(|_| series > Series::V3_2)
        {
            refuses(host.check_file(&format!("{sound}{mistyped}\n"))?, "config-invalid");
            host.exits_with(&arguments, "cannot unmarshal")?;
        }
        refuses(host.check_file(&format!("{sound}quota-backend-bytes: 4096000.5\n"))?, "config-invalid");
        host.exits_with(&arguments, "cannot unmarshal number")?;
        finds(host.check_file(&format!("{sound}quota-backend-bytes: 8.589934592e+09\nmax-wals: 5.0\nmax-snapshots: 010\nsnapshot-count: 10_000\nwal-dir:\ncipher-suites: []\n"))?, &[]);
        wait_for_log(&host.spawn(&arguments)?, &["ready to serve client requests"])?;
    }
    Ok(())
}

/// Each flag is given a value that its kind does not take.
#[test]
fn the_table_of_flags_is_that_of_the_real_programs() -> Result<()> {
    for series in Series::all_available() {
        let (etcd, release) = (series.program("etcd")?, series.release()?.parse::<Version>()?);
        let said = |flag: &str| -> Result<String> {
            // The second flag stops it in any case.
            let said = Command::new(&etcd).args([flag, "--no-such-flag"]).output()?.stderr;
            Ok(String::from_utf8_lossy(&said).lines().next().unwrap_or_default().to_owned())
        };
        for (flag, kind) in all_flags() {
            let has_it = !release.predates_flag(flag) && release.dropped_flags().all(|dropped| dropped != flag);
            let (value, answer) = match kind {
                _ if !has_it => ("1", format!("not defined: -{flag}")),
                FlagKind::Switch => ("2", "invalid boolean value".to_owned()),
                FlagKind::Unsigned => ("-1", "invalid value".to_owned()),
                FlagKind::Signed => ("1s", "invalid value".to_owned()),
                FlagKind::Duration => ("1", "invalid value".to_owned()),
                _ => {
                    assert!(
                        !said(&format!("--{flag}=1"))?.ends_with(&format!("defined: -{flag}")),
                        "{flag} on {series}"
                    );
                    continue;
                }
            };
            let said = said(&format!("--{flag}={value}"))?;
            assert!(said.contains(&answer), "{flag} on {series}: {said}");
        }

        let help = Command::new(&etcd).arg("--help").output()?;
        let help = String::from_utf8([help.stdout, help.stderr].concat())?;
        let listed =
            help.lines().filter_map(|line| line.trim_start().strip_prefix("--")?.split([' ', '=', '\t']).next());
        for flag in listed.filter(|flag| FlagKind::of(flag).is_none()) {
            assert!(
                said(&format!("--{flag}=1"))?.ends_with(&format!("defined: -{flag}")),
                "{flag} of {series} is not listed"
            );
        }
    }
    Ok(())
}

#[test]
fn a_dropped_setting_is_fatal_only_as_a_flag() -> Result<()> {
    if !Series::V3_7.available() {
        return Ok(());
    }
    let mut host = Host::new(Series::V3_7)?;
    host.set("EXPERIMENTAL_INITIAL_CORRUPT_CHECK", "true");
    refuses(host.check_pod("")?, "config-invalid");
    host.exits_with(&["--experimental-initial-corrupt-check=true"], "flag provided but not defined")?;
    finds(host.check()?, &[]).says("ignores it");
    host.start()?.1.probe_write()
}

#[test]
fn allow_empty_excuses_only_a_first_start() -> Result<()> {
    for series in series() {
        let mut host = Host::new(series)?;
        let (file, log, data) = (host.path("etcd.conf"), host.path("data/member/wal"), host.path("data"));
        let gate = || etcdfsck_json!("check", "--config", file, "--allow-empty", "--fail-on", "restart");
        host.set("DATA_DIR", "/on-no-volume").check_pod("")?;
        gate().exits(1).says("not on a volume");
        host.set("DATA_DIR", &data).set("WAL_DIR", "/on-no-volume").check_pod("")?;
        gate().exits(1).says("new WAL at each start");
        host.set("DATA_DIR", data.join("unmounted")).set("WAL_DIR", log).check()?;
        gate().exits(1).says("does not exist");
    }
    Ok(())
}

#[test]
fn a_wrong_data_directory_serves_nothing() -> Result<()> {
    for series in series() {
        let mut host = Host::new(series)?;
        let inside = host.path("data/member");
        finds(host.set("DATA_DIR", inside).check()?, &["error config-data-dir"]).says("There is a member in");
        let file = host.path("etcd.conf");
        etcdfsck_json!("check", "--config", file, "--allow-empty").exits(0);
        let (_etcd, client) = host.start()?;
        assert_eq!(client.get("/kept")?, None);
    }
    Ok(())
}

#[test]
fn a_wrong_wal_directory_starts_a_new_log() -> Result<()> {
    for series in series() {
        let mut host = Host::new(series)?;
        let wal = host.path("elsewhere");
        let run = host.set("WAL_DIR", &wal).check()?.exits(1).says("There is a WAL in");
        assert!(
            run.codes("error").contains(&"config-wal-dir".to_owned()) && run.target()["restart"] != "starts",
            "{run}"
        );
        let _etcd = host.spawn(&[])?;
        wait_until("etcd begins a second log", || Ok(wal.join("0000000000000000-0000000000000000.wal").exists()))?;
    }
    Ok(())
}

#[test]
fn name_and_initial_cluster_do_not_change_who_the_member_is() -> Result<()> {
    for series in series() {
        let mut host = Host::new(series)?;
        let elsewhere = Port::reserve()?;
        let initial = format!("renamed={},second={}", host.member.peer_url, elsewhere.url());
        host.set("NAME", "renamed").set("INITIAL_CLUSTER", initial);
        finds(host.check()?, &["warning config-name", "warning config-initial-cluster"]);
        let (_etcd, client) = host.start()?;
        let names: Vec<_> = client.members()?.into_iter().map(|member| member.name).collect();
        assert_eq!(names, ["renamed"]);
        assert!(client.get("/kept")?.is_some());
    }
    Ok(())
}

#[test]
fn members_that_have_all_moved_find_no_leader() -> Result<()> {
    for series in series() {
        let (mut host, cluster) = one_of_two(series)?;
        finds(host.check()?, &[]);
        finds(host.set("NAME", "member-1").check()?, &["error config-name"]);
        let moved = [Port::reserve()?, Port::reserve()?];
        host.set("NAME", "member-0").set("INITIAL_CLUSTER", "");
        host.set("LISTEN_PEER_URLS", moved[0].url()).set("INITIAL_ADVERTISE_PEER_URLS", moved[0].url());
        finds(host.check()?, &["error config-peer-url"]);

        let first = host.spawn(&[])?;
        let mut second = cluster.members[1].clone();
        second.peer_url = moved[1].url();
        assert!(
            matches!(second.boot_within(Duration::from_secs(2))?, Boot::Refuses(refusal) if refusal.line == "hangs")
        );
        let old_address = cluster.members[1].peer_url.trim_start_matches("http://");
        super::wait_for_log(&first, &[&format!("dial tcp {old_address}")])?;
        assert!(!first.log().contains("ready to serve client requests"));
    }
    Ok(())
}

#[test]
fn force_new_cluster_evicts_the_others() -> Result<()> {
    for series in series() {
        let (mut host, _cluster) = one_of_two(series)?;
        finds(host.set("FORCE_NEW_CLUSTER", "true").check()?, &["error config-force-new-cluster"]);
        let (mut etcd, client) = host.start()?;
        assert_eq!(client.members()?.len(), 1);
        etcd.terminate()?;
        assert!(host.check()?.codes("warning").contains(&"config-force-new-cluster".to_owned()));
    }
    Ok(())
}

#[test]
fn a_backend_over_its_quota_raises_nospace() -> Result<()> {
    for series in series() {
        let mut host = Host::new(series)?;
        finds(host.set("QUOTA_BACKEND_BYTES", "1048576").check()?, &[]);
        finds(host.set("QUOTA_BACKEND_BYTES", "8192").check()?, &["error config-quota"]);
        let (_etcd, client) = host.start()?;
        assert!(format!("{:#}", client.put("/more", "value").unwrap_err()).contains("database space exceeded"));
        assert!(client.alarms()?.iter().any(|&(_, alarm)| alarm == Alarm::NoSpace));
    }
    Ok(())
}

#[test]
fn a_client_name_that_leads_to_the_other_loopback() -> Result<()> {
    for series in series() {
        let host = Host::new(series)?;
        let port = host.client_port.number();
        fs::create_dir(host.path("etc"))?;
        fs::write(host.path("etc/hosts"), "::1 master-1 both # installer\n127.0.0.1 right both\n")?;
        let config = format!("ETCD_DATA_DIR=/data\nETCD_LISTEN_PEER_URLS={}\n", host.member.peer_url)
            + &format!("ETCD_LISTEN_CLIENT_URLS={0}\nETCD_ADVERTISE_CLIENT_URLS={0}\n", host.client_port.url());
        fs::write(host.path("etc/etcd.conf"), config)?;
        let check = |url: String| etcdfsck_json!("check", "--config", host.path("etc/etcd.conf"), "--client-url", url);
        finds(check(format!("http://right:{port}")), &[]);
        finds(check(format!("http://both:{port}")), &["warning client-url"]);
        finds(check(format!("https://right:{port}")), &["error client-url"]);
        finds(check(format!("http://master-1:{port}")), &["error client-url"]).says("which is ::1");

        // An address that can still be bound is one that etcd does not listen on.
        let (_etcd, client) = host.start()?;
        client.revision()?;
        assert!(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_err());
        if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
            TcpListener::bind((Ipv6Addr::LOCALHOST, port))?;
        }
    }
    Ok(())
}

#[test]
fn probes_of_a_port_or_path_that_is_not_served() -> Result<()> {
    for series in [Series::V3_4, Series::V3_5].into_iter().filter(|series| series.available()) {
        let host = Host::new(series)?;
        let (port, unused) = (host.client_port.number(), Port::reserve()?);
        let probe = |target: String| host.check_pod(&format!("livenessProbe: {{httpGet: {{{target}}}}}"));
        finds(probe(format!("host: 127.0.0.1, port: {port}, path: /health"))?, &[]);
        finds(probe(format!("host: 127.0.0.1, port: {}, path: /health", unused.number()))?, &["error config-probe"]);
        finds(probe(format!("port: {port}, path: /health"))?, &["error config-probe"]);
        let livez = probe(format!("host: 127.0.0.1, port: {port}, path: /livez"))?;

        let (_etcd, client) = host.start()?;
        client.http_get("/health")?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, unused.number()))?;
        let is_absent = client.http_get("/livez").is_err_and(|error| error.to_string().contains("404"));
        assert_eq!(is_absent, series == Series::V3_4);
        finds(livez, if is_absent { &["error config-probe"] } else { &[] });
    }
    Ok(())
}

#[test]
fn no_message_shows_the_password_of_a_url() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let mut host = Host::new(Series::V3_5)?;
    let sound = host.settings.clone();
    let malformed = [
        "root:hunter2@127.0.0.1:2379",
        "http//root:hunter2@127.0.0.1:2379",
        "http:/root:hunter2@127.0.0.1:2379",
        "http://root:hunter2@127.0.0.1",
        "http://root:hunter2,hunter2@127.0.0.1:2379",
        "http://root:hunter2/hunter2@127.0.0.1:2379",
        "http://root:hunter2 hunter2@hunter2@127.0.0.1:2379",
        "http://127.0.0.1:1,root:hunter2@127.0.0.1:2,ftp://root:hunter2@127.0.0.1:3",
    ];
    for url in malformed {
        for name in ["LISTEN_CLIENT_URLS", "ADVERTISE_CLIENT_URLS", "INITIAL_ADVERTISE_PEER_URLS"] {
            host.settings.clone_from(&sound);
            let run = host.set(name, url).set("INITIAL_CLUSTER", format!("member-0={url}")).check()?.exits(1);
            assert!(run.target()["restart"] == "refuses" && !run.to_string().contains("hunter2"), "{url}\n{run}");
        }
    }
    let misplaced = [
        "etcd --listen-peer-urlshttp//root:hunter2@a:1",
        "ETCD_SNAPSHOT_COUNT=root:hunter2@a:1",
        "name: a\nlisten-peer-urls: [root:hunter2@a:1\n",
    ];
    for text in misplaced {
        let run = host.check_file(text)?;
        assert!(run.code != 0 && !run.to_string().contains("hunter2"), "{run}");
    }
    // etcd takes a URL with a login.
    host.settings.clone_from(&sound);
    let with_login = host.client_port.url().replace("//", "//root:hunter2@");
    finds(host.set("ADVERTISE_CLIENT_URLS", &with_login).set("LISTEN_CLIENT_URLS", &with_login).check()?, &[]);
    let dialled = host.client_port.url();
    finds(crate::etcdfsck_json!("check", "--config", host.path("etcd.conf"), "--client-url", dialled), &[]);
    host.start().map(drop)
}
