use super::*;

const READY: &str = r#"{"level":"info","msg":"ready to serve client requests"}"#;

fn read(lines: &[&str]) -> Vec<Match> {
    recognise(lines.join("\n").as_bytes()).unwrap()
}

fn codes(lines: &[&str]) -> Vec<&'static str> {
    read(lines).iter().map(|found| found.code.map_or("", |code| code.name)).collect()
}

#[test]
fn finds_the_cause_inside_its_wrapper_and_puts_the_newest_death_first() {
    let log = b"2019-01-01 W | etcdmain: found invalid file/dir member.bak under data dir /var/lib/etcd\n\
        {\"level\":\"warn\",\"msg\":\"alarm raised\",\"alarm\":\"NOSPACE\"}\n\
        {\"level\":\"fatal\",\"msg\":\"discovery failed\",\"error\":\"walpb: crc mismatch\"}\n\
        Jan 01 host etcd[7]: read wal error (walpb: crc mismatch) and cannot be repaired\xff\n\
        {\"MESSAGE\":\"panic: tocommit(52) is out of range [lastIndex(46)]\"}";
    let found = recognise(&log[..]).unwrap();
    let found: Vec<_> = found.iter().map(|m| (m.code.unwrap().name, m.line, m.times, m.harmful, m.fatal)).collect();
    assert_eq!(
        found,
        [
            ("wal-entries-lost", 5, 1, true, true),
            ("wal-checksum", 3, 2, true, true),
            ("alarm-active", 2, 1, true, false),
            ("stray-file", 1, 1, false, false),
        ]
    );
}

#[test]
fn an_unknown_fatal_line_is_shown_once_in_every_format() {
    let zap = r#"{"level":"panic","ts":"2024","msg":"new trouble","value":"secret","error":"why"}"#;
    let docker = serde_json::json!({"log": format!("{zap}\n"), "stream": "stderr"}).to_string();
    let logs: [(&[&str], &str); 12] = [
        (&[zap, "panic: new trouble", "\tpanic: runtime error: nil pointer"], "new trouble: why"),
        (&[&docker], "new trouble: why"),
        (&[&format!("2024-01-01T00:00:00Z stderr F {zap}\r")], "new trouble: why"),
        (&[&format!("Jan 01 host etcd[7]: {zap}"), "Jan 01 host etcd[7]: panic: new trouble"], "new trouble: why"),
        (
            &["2024\tfatal\tetcdmain/etcd.go:1\tnew trouble\t{\"value\": \"secret\", \"error\": \"why\"}"],
            "new trouble: why",
        ),
        (&["2019-01-01 00:00:00.0 C | mvcc: new trouble", "panic: new trouble"], "mvcc: new trouble"),
        (&[r#"{"PRIORITY":"2","MESSAGE":"new trouble"}"#], "new trouble"),
        (&[r#"{"level":"fatal","ts":"2024","msg":"new trou"#], "new trou"),
        (
            &["Jan 01 host etcd[7]: panic: runtime error: index out of range"],
            "panic: runtime error: index out of range",
        ),
        (&["fatal error: concurrent map writes"], "fatal error: concurrent map writes"),
        (&["Error: new trouble"], "Error: new trouble"),
        (&["panic: http://root:secret@host:1 is odd"], "panic: http://***@host:1 is odd"),
    ];
    for (log, text) in logs {
        let found = read(log);
        let [only] = &found[..] else { panic!("{log:?}: {found:?}") };
        assert_eq!((only.text.as_str(), only.times, only.fatal, only.known), (text, 1, true, false), "{log:?}");
    }
}

#[test]
fn the_lines_of_a_healthy_member_are_passed_over() {
    let log = [
        r#"{"level":"info","msg":"db file is flocked by another process, or taking too long"}"#,
        r#"{"level":"warn","msg":"found invalid file under data directory","filename":"lost+found"}"#,
        r#"{"level":"info","msg":"No snapshot found. Recovering WAL from scratch!"}"#,
        r#"{"level":"info","msg":"Detected member only in v3store but missing in v2store"}"#,
        r#"{"level":"warn","msg":"failed to publish local member to cluster through raft"}"#,
        READY,
        r#"{"level":"warn","msg":"failed to lock file","error":"fileutil: file already locked"}"#,
        r#"{"level":"warn","msg":"failed to update storage version","error":"missing term information"}"#,
        r#"{"level":"warn","msg":"request stats","request content":"key:\"/panic: NOSPACE\""}"#,
        r#"2019-01-01 W | etcdserver: read-only range request "key:\"/ C | NOSPACE\" " took too long"#,
    ];
    assert_eq!(codes(&log), [""; 0]);
    assert_eq!(read(&log[..5]).len(), 3, "until it is ready, the waits count");
}

#[test]
fn a_death_stays_after_a_later_start() {
    let found = read(&["panic: page 7 already freed", READY]);
    assert_eq!((found[0].fatal, found[0].ready_line), (true, Some(2)));
}

#[test]
fn an_index_far_outside_a_page_is_damage() {
    let lines = [
        "panic: runtime error: index out of range [2251799813701632] with length 281474976710655",
        "panic: runtime error: slice bounds out of range [::2147483813] with length 2147483647",
    ];
    assert_eq!(codes(&lines), ["db-page"]);
}

#[test]
fn two_releases_cry_checksum_over_sound_files() {
    let mismatch = "2020-05-20 C | etcdmain: walpb: crc mismatch";
    assert_eq!(codes(&["2020-05-20 I | etcdmain: etcd Version: 3.4.8", mismatch]), ["release-defect"]);
    assert_eq!(codes(&[r#"{"level":"info","msg":"starting","etcd-version":"3.4.9"}"#, mismatch]), ["wal-checksum"]);
    assert!(read(&[mismatch])[0].meaning.contains("3.4.8"));
}

#[test]
fn the_number_of_quoted_lines_is_bounded() {
    let log: String = (0..1000).map(|number| format!("panic: trouble {number}\n")).collect();
    let found = read(&[&log]);
    assert_eq!((found.len(), found[0].text.as_str()), (MOST_QUOTES, "panic: trouble 999"));
}

#[test]
fn a_file_that_is_not_text_does_not_pass_for_a_quiet_log() {
    let utf16: Vec<u8> = "panic: trouble\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(recognise(&utf16[..]).is_err());
    assert!(read(&[&format!("\0\0\0{READY}")]).is_empty());
}
