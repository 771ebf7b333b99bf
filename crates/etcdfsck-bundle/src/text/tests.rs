use super::*;
use crate::replace::SeenNames;
use crate::survey::Role;

fn filtered(line: &str, are_hidden: bool) -> String {
    let mut seen = SeenNames::default();
    seen.add(b"/registry/pods/shop/web", Role::Key);
    seen.add(b"node-7.corp.example", Role::Host);
    let replacer = Replacer { names: Names::new(seen, are_hidden), values: Values::new(Default::default()).unwrap() };
    Filter::new(&replacer, HashSet::from_iter([0x8e9e_05c5_2164_694d])).line(line, 0)
}

#[test]
fn what_etcd_says_itself_stays() {
    for line in [
        "2019-03-01 10:20:30.123456 C | etcdserver: read wal error (walpb: crc mismatch) and cannot be repaired",
        "Mar 01 10:20:30 some-host etcd[812]: 8e9e05c52164694d became leader at term 12",
        "panic: freepages: failed to get all reachable pages (page 17: multiple references (stack: [4 17]))",
        "panic: tocommit(4021) is out of range [lastIndex(17)]. Was the raft log corrupted, truncated, or lost?",
        "go.etcd.io/bbolt.(*DB).freepages.func2()",
        r#"W | etcdserver: read-only range request "key:\"/registry/pods/shop/web\" " took too long (1.2s) to execute"#,
        "dial tcp 10.1.2.3:2380: connect: connection refused",
        "open /var/lib/etcd/member/wal/0000000000000001-000000000000002a.wal: permission denied",
        r#"{"caller":"etcdmain/etcd.go:204","error":"wal: file not found","level":"fatal","msg":"discovery failed"}"#,
        r#"{"local-member-id":"8e9e05c52164694d","msg":"published local member","size":"25 kB","took":"1.5ms"}"#,
    ] {
        assert_eq!(filtered(line, false), line);
    }
}

#[test]
fn a_secret_goes_even_if_it_is_a_number_or_a_common_word() {
    for secret in ["Zq81xW", "424242", "leader", "p@ss!w0rd,Zq81xW", "0badc0de0badc0de"] {
        for line in [
            "flags: recognized and used environment variable ETCD_INITIAL_CLUSTER_TOKEN=SECRET",
            "unrecognized environment variable ETCD_ROOT_PW=SECRET",
            "auth: invalid auth token: SECRET",
            r#"request "header:<ID:1 > put:<key:\"/a\" value:\"SECRET\" >" with result "" took too long"#,
            r#"request "ID:1 Method:\"PUT\" Path:\"/1/a\" Val:\"SECRET\"" failed"#,
            r#"a line that is cut "SECRET"#,
            "failed to reach https://root:SECRET@node-7.corp.example:2380/version",
            r#"{"msg":"deleted a simple token","token":"SECRET"}"#,
            r#"{"msg":"recognized","variable-name":"ETCD_DISCOVERY","variable-value":"SECRET"}"#,
            r#"{"msg":"Running: ","args":["etcd","--discovery-password=SECRET","SECRET"]}"#,
            r#"{"msg":"a later release","never-heard-of":"SECRET"}"#,
            r#"{"MESSAGE":"invalid password: SECRET","_CMDLINE":"etcd SECRET"}"#,
            r#"{"data":"SECRET"}"#,
            r#"{"level":"warn","msg":"cut short","token":"SECRET"#,
        ] {
            let copy = filtered(&line.replace("SECRET", secret), false);
            assert!(!secret.split(',').any(|part| copy.contains(part)), "{copy}");
        }
    }
    assert!(!filtered("entry {Term:1 Data:[90 113 56 49]}", false).contains("113 56"));
}

#[test]
fn hidden_names_are_those_of_the_files() {
    let line =
        "Mar 01 10:20:30 master etcd[8]: /registry/pods/shop/web at https://node-7.corp.example:2380 from 10.1.2.3:99";
    let copy = filtered(line, true);
    assert!(copy.contains("/registry/pods/xxxx/xxx at https://xxxxxx.xxxx.xxxxxxx:2380 from hidden-"), "{copy}");
    assert!(!copy.contains("master") && !copy.contains("10.1"), "{copy}");
}
