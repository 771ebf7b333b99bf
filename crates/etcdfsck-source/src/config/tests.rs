use std::fs;

use tempfile::TempDir;

use super::*;

/// Writes `files` into a fresh tree and loads the first.
fn load(files: &[(&str, &[u8])]) -> (TempDir, Result<Config, ConfigError>) {
    let tree = tempfile::tempdir().unwrap();
    fs::create_dir(tree.path().join("var")).unwrap();
    for (name, content) in files {
        let path = tree.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let config = Config::load(&tree.path().join(files[0].0), None);
    (tree, config)
}

fn load_text(text: &str) -> Result<Config, ConfigError> {
    load(&[("config", text.as_bytes())]).1
}

fn values(config: &Config) -> Vec<(&str, &str)> {
    config.settings.iter().map(|(flag, setting)| (flag.as_str(), setting.value.as_str())).collect()
}

const EXPECTED: [(&str, &str); 3] = [("client-cert-auth", "true"), ("data-dir", "/var/lib/etcd"), ("name", "a")];

#[test]
fn every_spelling_gives_the_same_settings() {
    let spellings = [
        "ETCD_NAME=a\nETCD_DATA_DIR=/var/lib/etcd\nETCD_CLIENT_CERT_AUTH=true\nETCD_WAL_DIR=\n",
        "#[Member]\nETCD_NAME=\"a\"\n; it's a note\nETCD_DATA_DIR='/var/lib/etcd'\n\nETCD_CLIENT_CERT_AUTH=true",
        "[member]\r\n  ETCD_NAME = a \r\nETCD_DATA_DIR =\"/var/lib/etcd\"\r\nETCD_CLIENT_CERT_AUTH=\ttrue\r\n",
        "BASE=/var/lib # note\nexport ETCD_NAME=a ETCD_DATA_DIR=${BASE}/etcd;\ndeclare -x ETCD_CLIENT_CERT_AUTH=\"${X:-true}\"\n",
        "ETCD_NAME=old\nETCD_NAME=a\nDAEMON_ARGS=--data-dir /var/lib/etcd --client-cert-auth\n",
        "\u{feff}name: a\r\nData-Dir: /var/lib/etcd\r\nclient-transport-security:\r\n  client-cert-auth: true\r\n",
        "\u{feff}[Service]\r\nExecStart=/usr/bin/etcd --name a \\\r\n --data-dir /var/lib/etcd --client-cert-auth\r\n",
        "--name a\n--data-dir=/var/lib/etcd\n--client-cert-auth\n",
        "etcd --name a --data-dir /var/lib/etcd -client-cert-auth",
        "#!/bin/sh\nETCD_NAME=a\nmkdir -p /var/lib/etcd\ncat <<EOF\nit's up\nEOF\nexec nice -n -5 /usr/bin/etcd \\\n \
         --name \"$ETCD_NAME\" \\\n --data-dir=/var/lib/etcd --client-cert-auth=true >/dev/null 2>&1 &\n",
        "---\nname: 'a' # this one\ndata-dir: /var/lib/etcd\nwal-dir:\nclient-transport-security:\n  client-cert-auth: yes\n",
        r#"{"name": "a", "data-dir": "/var/lib/etcd", "client-transport-security": {"client-cert-auth": true}}"#,
        "[Unit]\nDescription=it's etcd\n[Service]\nEnvironment=\"ETCD_NAME=a\" DIR=/var/lib/etcd\n\
         ExecStart=/usr/bin/etcd \\\n# --force-new-cluster \\\n  --data-dir ${DIR} \\\n  --client-cert-auth $MORE\n",
        "[Service]\nExecStart=/bin/bash -c \"GOMAXPROCS=$(nproc) /usr/bin/etcd --name=\\\"a\\\" \
         --data-dir=/var/lib/etcd --client-cert-auth\"\n",
        "kind: Pod\nspec:\n  containers:\n  - command: [etcd, --name, a, '--data-dir=$(BASE)/etcd']\n    \
         args: [--client-cert-auth]\n    env: [{name: BASE, value: /var/lib}]\n",
    ];
    for spelling in spellings {
        let config = load_text(spelling).unwrap_or_else(|error| panic!("{spelling}: {error}"));
        assert_eq!(values(&config), EXPECTED, "{spelling}");
        assert!(config.settings.values().all(Setting::is_known), "{spelling}");
        assert!(config.objections.is_empty(), "{spelling}: {:?}", config.objections);
    }
}

#[test]
fn a_file_that_is_not_text_is_called_so() {
    let utf16: Vec<u8> = "\u{feff}ETCD_NAME=a\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, line) in [(&utf16[..], 1), (&utf16[2..], 1), (b"ETCD_NAME=a\n# caf\xe9\n", 2), (b"\0\x01", 1)] {
        let error = load(&[("config", bytes)]).1.unwrap_err().to_string();
        assert!(error.contains(&format!("config:{line}: not a text file")), "{error}");
    }
}

/// The name that etcd gets; `None` if that is unknown.
fn name_in(config: &Config) -> Option<&str> {
    config.get("name").map_or(Some(""), |name| name.is_known().then_some(&name.value))
}

fn remarks(config: &Config) -> Vec<(usize, &RemarkKind)> {
    config.remarks.iter().map(|remark| (remark.origin.line, &remark.kind)).collect()
}

/// The values are those that systemd 252 makes.
#[test]
fn an_environment_file_is_read_as_systemd_does() {
    let cases = [
        ("ETCD_NAME=a # note", "a # note"),
        ("ETCD_NAME=\"a\" # note", "a# note"),
        ("B=b\nETCD_NAME=${B}$B", "${B}$B"),
        ("ETCD_NAME=\"$(hostname)\"", "$(hostname)"),
        ("ETCD_NAME=a B=b;", "a B=b;"),
        ("ETCD_NAME=a\"b\"", "a\"b\""),
        ("ETCD_NAME='a' \"b\"c", "abc"),
        ("ETCD_NAME=a\\\n b\\ ", "a b "),
        ("ETCD_NAME=\"a\\n\\$\\\"\"", "a\\n$\""),
        (" ETCD_NAME = a \r\n", "a"),
        ("export ETCD_NAME=a", ""),
        ("\u{feff}ETCD_NAME=a", ""),
        ("if false; then\nETCD_NAME=a\nfi", "a"),
    ];
    for (text, name) in cases {
        let unit = b"[Service]\nEnvironmentFile=/etc/etcd/*.conf\nExecStart=/usr/bin/etcd --data-dir /var/etcd\n";
        let (_tree, config) =
            load(&[("etc/etcd.service", unit), ("etc/etcd/a.conf", b"X=1"), ("etc/etcd/b.conf", text.as_bytes())]);
        let config = config.unwrap();
        assert_eq!(name_in(&config), Some(name), "{text}");
        assert_eq!(config.remarks.len(), usize::from(name.is_empty()), "{text}");
    }
}

/// The values are those that systemd 252 makes.
#[test]
fn a_command_line_is_read_as_systemd_does() {
    let cases = [
        ("--name ${A}", Some("a b")),
        ("--name=$A", Some("$A")),
        ("--name=$${A}", Some("${A}")),
        ("--name=${A:-x}", Some("${A:-x}")),
        ("--name=x${UNSET}", Some("x")),
        ("$UNSET $FLAGS", Some("c d")),
        ("--name=\"a\\sb\"'#'%%", Some("a b#%")),
        ("--name=%N", Some("config")),
        ("--name=%H", None),
        ("--name=${USER}", None),
    ];
    for (arguments, name) in cases {
        let unit =
            format!("[Service]\nEnvironment=\"A=a b\" FLAGS=\"--name 'c d'\"\nExecStart=/usr/bin/etcd {arguments}\n");
        let config = load_text(&unit).unwrap();
        assert_eq!(name_in(&config), name, "{arguments}");
        assert_eq!(config.objections, [], "{arguments}");
    }
    for stray in ["# note", "> /var/log/etcd.log", "&"] {
        let config = load_text(&format!("[Service]\nExecStart=/usr/bin/etcd --name=a {stray}\n")).unwrap();
        assert!(matches!(config.objections[0], Objection::StrayArgument { .. }), "{stray}");
    }
}

#[test]
fn the_kubelet_fills_in_only_its_own_kind_of_variable() {
    for (argument, name) in [("$(A)", Some("a")), ("${A}", Some("${A}")), ("$$(A)", Some("$(A)")), ("$(B)", None)] {
        let pod = format!(
            "kind: Pod\nspec: {{containers: [{{command: [etcd, '--name={argument}'], env: [{{name: A, value: a}}]}}]}}"
        );
        assert_eq!(name_in(&load_text(&pod).unwrap()), name, "{argument}");
    }
}

/// Each script is also run by bash, with `$C` true and false, and with a function in the place of etcd. A name must be
/// known exactly if bash passes the same one on every path.
#[test]
fn a_script_is_read_as_bash_runs_it() {
    let scripts = [
        "if $C; then N=a; else N=b; fi; etcd --name $N",
        "N=a\nif $C\nthen\n  N=b\nfi\netcd --name $N",
        "if $C; then N=a; elif false; then N=a; else N=a; fi; etcd --name $N",
        "if $C; then etcd --name a; else etcd --name b; fi",
        "if $C; then etcd --name a --debug; else etcd --name a; fi",
        "N=a; if $C; then N=b; exit; fi; etcd --name $N",
        "N=a; $C && N=b; etcd --name $N",
        "N=a; $C || { N=b; }; etcd --name $N",
        "N=a; $C && N=b && etcd --name $N",
        "case $C in true|yes) N=a;; (*) N=b;; esac; etcd --name $N",
        "N=a; case $C in\n true)\n N=b\n ;;\nesac; etcd --name $N",
        "N=a; for x in $($C && echo 1); do N=b; done; etcd --name $N",
        "N=a; while $C; do N=b; break; done; etcd --name $N",
        "N=a; unused() { N=b; }; etcd --name $N",
        "N=a; function f { N=$1; }; f b; etcd --name $N",
        "N=a; f() { local N=b; }; f; etcd --name $N",
        "N=a; f() { $C || return; N=b; }; f; etcd --name $N",
        "N=a; f() { N=b; }; $($C && echo f); etcd --name $N",
        "if $C; then f() { N=a; }; else f() { N=b; }; fi; f; etcd --name $N",
        "main() { etcd --name $N \"$@\"; }; N=a; main --debug",
        "N=a; (N=b); N=c | true; N=d & N=e true; etcd --name $N",
        "ETCD_NAME=a; etcd --debug",
        "ETCD_NAME=a; $C && export ETCD_NAME; etcd --debug",
        "$C && set -a; ETCD_NAME=a; etcd --debug",
        "set -o allexport; ETCD_NAME=a; set +a; etcd --debug",
        "export ETCD_NAME=a; if $C; then unset ETCD_NAME; fi; etcd --debug",
        "A='--name a'; if $C; then A=\"$A --debug\"; fi; etcd $A",
        "A=--debug; if $C; then A=\"$A --name a\"; fi; etcd $A",
        "A=(--name a\n # note\n); $C && A+=(--debug); etcd \"${A[@]}\"",
        "set -- --name a; etcd \"$@\" 2>&1 | cat",
        "A=\"--logger=$(echo \"a\") --name='a'\"; etcd $A",
        "A=\"--name='a'\"; eval \"etcd $A\"",
        "B=b; N=; : ${N:=${B}c}; etcd --name \"$N\"'$B'\\$#x # note",
        "N=a; read N <<END\n$C\nEND\netcd --name=$N",
        "N=a; [[ $C =~ (t|[[:digit:]]) && 1 ]] && (( 1 < 2 )); etcd --name $N",
        "N=a\r\netcd --name $N",
        ">/dev/null || exit; { N=a; } 2>&1; 3</dev/null etcd 3<&- --name $N",
        "etcd --version; etcd --name a",
    ];
    let etcd = r#"etcd() {
        [ "$1" = --version ] && return
        local name=$(printenv ETCD_NAME) previous= word
        for word; do
            case $previous$word in --name=*) name=${word#*=};; --name?*) name=$word;; esac
            previous=; [ "$word" = --name ] && previous=$word
        done
        echo "$name"
    }"#;
    for script in scripts {
        let mut names = Vec::new();
        for condition in ["true", "false"] {
            let mut bash = std::process::Command::new("bash");
            let output = bash.env("C", condition).arg("-c").arg(format!("{etcd}\n{script}")).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{script}");
            names.extend(String::from_utf8(output.stdout).unwrap().split_terminator('\n').map(str::to_owned));
        }
        names.dedup();
        let expected = (names.len() == 1).then(|| names[0].as_str());
        let config = load_text(&format!("#!/bin/bash\n{script}")).unwrap_or_else(|error| panic!("{script}: {error}"));
        assert_eq!(name_in(&config), expected, "{script}");
        assert_eq!(config.objections, [], "{script}");
    }
}

#[test]
fn a_file_that_is_sourced_if_it_exists_counts_as_sourced() {
    for line in ["[ -r /etc/more ] && . /etc/more", "if [[ -f /etc/more ]]; then\n source /etc/more\nfi"] {
        let script = format!("N=a\n{line}\netcd --data-dir /var/etcd --name $N");
        let (_tree, config) = load(&[("etc/start", script.as_bytes()), ("etc/more", b"N=b")]);
        assert_eq!(name_in(&config.unwrap()), Some("b"), "{line}");
    }
}

#[test]
fn what_cannot_be_read_leaves_the_settings_open() {
    for script in [
        "N=a; . \"$DIR/more\"; etcd --name $N",
        "N=a; eval \"$(more)\"; etcd --name $N",
        "N=a; export $(more); etcd --name $N",
    ] {
        let config = load_text(script).unwrap();
        assert_eq!((name_in(&config), config.lacks("data-dir")), (None, false), "{script}");
    }
    let config = load_text("etcd --name a $MORE").unwrap();
    assert_eq!((name_in(&config), config.lacks("data-dir")), (Some("a"), false));
    assert_eq!(load_text("cd $DIR; etcd --data-dir data").unwrap().locate("data"), Located::Unknown);
    assert_eq!(load_text("cd /srv; etcd --data-dir data").unwrap().locate("data"), Located::Host("/srv/data".into()));
}

#[test]
fn a_unit_is_followed_into_its_script() {
    let (_tree, config) = load(&[
        ("etc/etcd.service", b"[Service]\nEnvironment=A=a\nExecStart=/opt/start b\n"),
        ("opt/start", b"#!/bin/sh\nexec etcd --name $A$1${B:-c} --data-dir /var/etcd\n"),
    ]);
    let config = config.unwrap();
    assert_eq!((name_in(&config), config.get("name").unwrap().doubt), (Some("abc"), None));
}

#[test]
fn what_an_editor_adds_can_break_a_script() {
    let broken = |by| RemarkKind::BrokenScript { by };
    let cases = [
        ("#!/bin/sh\r\netcd --name a\n", 1, broken("carriage return")),
        ("\u{feff}#!/bin/sh\netcd --name a\n", 1, broken("byte-order mark")),
        ("#!/bin/sh\nif true; then\r\n etcd --name a\r\nfi\r\n", 2, broken("carriage return")),
        ("#!/bin/sh\nset -e\n\r\netcd --name a\n", 3, broken("carriage return")),
        ("ETCD_WAL_DIR=/w\nETCD_NAME=a\r\n", 2, RemarkKind::ReadersDiffer { flag: "name".into() }),
    ];
    for (text, line, kind) in cases {
        assert_eq!(remarks(&load_text(text).unwrap()), [(line, &kind)], "{text:?}");
    }
    assert_eq!(remarks(&load_text("#!/bin/sh\n# note\r\necho hello\r\netcd --name a\n").unwrap()), []);
}

#[test]
fn mistakes_name_their_line() {
    let mistakes = [
        ("ETCD_NAME=a\nETCD_DATA_DIR=\"/x\nETCD_WAL_DIR=\"/y\"\n", 2, "quote is not closed"),
        ("ETCD_NAME=a\n\nETCD_DATA_DIR /x\n", 3, "expected NAME=value"),
        ("name: a\ndata-dir: /x\n  wal-dir: /y\n", 3, ""),
        ("[Service]\nExecStart=/usr/bin/etcd --name a\n  --data-dir=/x\n", 3, "backslash"),
        ("[Service]\nEnvironmentFile=/no/such/etcd.conf\n", 2, "does not exist"),
        ("[Service]\n\nExecStart=/usr/bin/docker start x\n", 3, "does not run etcd"),
        ("[Service]\nExecStart=\"/usr/bin/etcd --data-dir /var/lib/etcd\"\n", 2, "does not run etcd"),
        ("[Service]\nExecStart=/usr/bin/etcd \\ \n  --data-dir=/x\n", 3, "no space after it"),
        ("[Service]\nExecStart=/usr/bin/etcd\nExecStart=/usr/bin/etcd\n", 3, "two ExecStart="),
        ("[Service]\nEnvironmentFile=-/etc/default/etcd # note\n", 2, "systemd skips this file"),
        ("#!/bin/sh\nif true; then\n etcd", 3, "expects `fi`"),
        ("[ -e /a ] && export ETCD_CONFIG_FILE=/a\netcd", 1, "known only when etcd starts"),
        (&format!("A={}; {}", "x".repeat(400_000), ". $B; ".repeat(90_000)), 1, "more text than etcdfsck can handle"),
        (&"f() { :; }; ".repeat(80_000), 1, "more text than etcdfsck can handle"),
        ("f() { f; }\nf", 1, "too deeply"),
        (&"( ".repeat(10_000), 1, "too deeply"),
        (&format!("etcd {}{}", "${A:-".repeat(1000), "}".repeat(1000)), 1, "too deeply"),
        ("ETCD_NAME=a\n. ./config\n", 2, "too many included"),
        (&format!("A=x\n{}", "A=$A$A; ".repeat(64)), 2, "expand"),
    ];
    for (text, line, says) in mistakes {
        match load_text(text) {
            Err(ConfigError::Syntax { origin, problem }) => {
                assert_eq!(origin.line, line, "{text}: {problem}");
                assert!(problem.contains(says), "{text}: {problem}");
            }
            other => panic!("{text}: {other:?}"),
        }
    }
}

#[test]
fn other_files_are_not_taken_for_a_default_configuration() {
    for text in ["", "# nothing\n", "PATH=/bin\n", "colour: red\n", "kind: Service\n"] {
        assert!(matches!(load_text(text), Err(ConfigError::NotEtcd { .. })), "{text:?}");
    }
}

#[test]
fn a_unit_brings_its_drop_ins_and_environment_files() {
    let (tree, config) = load(&[
        (
            "lib/systemd/system/etcd.service",
            b"[Service]\nEnvironmentFile=-/etc/default/%p\nEnvironment=ETCD_NAME=%H ETCD_DATA_DIR=/var/lib/etcd/default\n\
              ExecStart=/usr/bin/etcd --force-new-cluster\n",
        ),
        ("etc/systemd/system/etcd.service.d/10-start.conf", b"[Service]\nExecStart=\nExecStart=/usr/bin/etcd $DAEMON_ARGS\n"),
        ("etc/default/etcd", b"\nETCD_DATA_DIR=/var/etcd\nDAEMON_ARGS=\"--wal-dir wal\"\n"),
    ]);
    let config = config.unwrap();
    assert_eq!(values(&config), [("data-dir", "/var/etcd"), ("name", "%H"), ("wal-dir", "wal")]);
    assert!(config.known("name").is_none());
    assert_eq!(config.get("data-dir").unwrap().origin, Origin::new(&tree.path().join("etc/default/etcd"), 2));
    assert_eq!(config.locate("/var/etcd"), Located::Host(tree.path().join("var/etcd")));
}

const POD: &str = "\
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: metrics
    command: [etcd, grpc-proxy, start]
  - name: etcd
    image: example.test:5000/etcd:3.5.16-0
    command: [/bin/sh, -c]
    args:
    - |
      set -o allexport
      source /etc/etcd/etcd.conf
      exec etcd --data-dir=/data/etcd \\
        --name=${HOSTNAME}
    ports: [{name: probe-port, containerPort: 2381}]
    livenessProbe:
      httpGet: {host: 127.0.0.1, path: /livez, port: probe-port}
    startupProbe:
      exec: {command: [sh, -ec, 'ETCDCTL_CERT=/c etcdctl --endpoints https://[::1]:2379 get foo']}
    volumeMounts:
    - {name: data, mountPath: /data, subPath: main}
    - {name: conf, mountPath: /etc/etcd/}
    - {name: secret, mountPath: /data/pki}
  volumes:
  - {name: data, hostPath: {path: /var/volume}}
  - {name: conf, hostPath: {path: /etc/origin}}
  - {name: secret, secret: {secretName: pki}}
";

#[test]
fn a_pod_is_followed_through_its_script_and_host_paths() {
    let (tree, config) = load(&[
        ("etc/kubernetes/manifests/etcd.yaml", POD.as_bytes()),
        ("etc/origin/etcd.conf", b"ETCD_WAL_DIR=/wal\n"),
    ]);
    let config = config.unwrap();
    assert_eq!(values(&config), [("data-dir", "/data/etcd"), ("name", "${HOSTNAME}"), ("wal-dir", "/wal")]);
    assert_eq!(config.get("name").unwrap().origin.line, 15);
    assert_eq!(config.image_tag.as_deref(), Some("3.5.16-0"));
    assert_eq!(config.locate("/data/etcd"), Located::Host(tree.path().join("var/volume/main/etcd")));
    assert_eq!(config.locate("/data/pki/ca.crt"), Located::Volume);
    assert_eq!(config.locate("/database"), Located::Container);

    let host = Some("127.0.0.1".to_owned());
    assert_eq!(config.probes[0].action, ProbeAction::Http { tls: false, host, port: 2381, path: "/livez".into() });
    let flags = [("cert", "/c"), ("endpoints", "https://[::1]:2379")].map(|(flag, value)| (flag.into(), value.into()));
    assert_eq!(config.probes[1].action, ProbeAction::Etcdctl { flags: flags.into() });
}

#[test]
fn a_configuration_file_replaces_flags_and_environment() {
    let (_tree, config) = load(&[
        ("etc/start", b"ETCD_WAL_DIR=/w etcd --force-new-cluster --config-file /etc/etcd.yaml"),
        ("etc/etcd.yaml", b"data-dir: /var/etcd\ncert-file: /ignored\npeer-transport-security:\n  cert-file: /p\n"),
    ]);
    assert_eq!(values(&config.unwrap()), [("data-dir", "/var/etcd"), ("peer-cert-file", "/p")]);
}

#[test]
fn arguments_that_etcd_rejects_are_kept_as_objections() {
    let config =
        load_text("export ETCD_NAME=a\netcd --name b \\\n --client-cert-auth true \\\n '--data-dir /x'").unwrap();
    assert!(matches!(
        config.objections.as_slice(),
        [
            Objection::StrayArgument { origin: Origin { line: 3, .. }, after: Some(_) },
            Objection::JoinedArgument { origin: Origin { line: 4, .. }, .. },
            Objection::Shadowed { origin: Origin { line: 2, .. }, variable: Origin { line: 1, .. }, .. },
        ]
    ));
}

#[test]
fn no_cut_of_a_file_panics() {
    let unit = "[Service]\nEnvironment=\"A=é\" \\\n B=${A}\nExecStart=/bin/sh -c 'etcd --name=$B'\n";
    let script = "cat <<E\né\nE\netcd --name=`x` $(é) \"${B:-é}\"\nf() { case é in é) A=(é);; esac; }; if f é; then [[ é ]]; fi\n";
    for text in [POD, unit, script] {
        let cuts = text.char_indices().map(|(at, _)| &text[..at]);
        let accepted = cuts.filter(|cut| Config::parse(Path::new("config"), cut, Path::new("/no/such/root")).is_ok());
        assert!(accepted.count() > 0);
    }
}

#[test]
fn urls_are_read_as_strictly_as_etcd_does() {
    assert_eq!("https://[::1]:2379".parse(), Ok(Url { tls: true, host: "::1".into(), port: 2379 }));
    for refused in ["10.0.0.1:2379", "http://a", "http://a:2379/", "http://::1:2379", "http://a:port"] {
        assert!(refused.parse::<Url>().is_err(), "{refused}");
    }
}
