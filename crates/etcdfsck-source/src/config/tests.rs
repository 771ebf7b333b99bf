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
        "#[Member]\nETCD_NAME=\"a\" # it's this one\n; note\nETCD_DATA_DIR='/var/lib/etcd'\n\nETCD_CLIENT_CERT_AUTH=true",
        "[member]\n  ETCD_NAME = a \nETCD_DATA_DIR =\"/var/lib/etcd\"\nETCD_CLIENT_CERT_AUTH=\ttrue\n",
        "BASE=/var/lib\nexport ETCD_NAME=a ETCD_DATA_DIR=${BASE}/etcd;\ndeclare -x ETCD_CLIENT_CERT_AUTH=\"${X:-true}\"\n",
        "ETCD_NAME=old\nETCD_NAME=a\nDAEMON_ARGS=--data-dir /var/lib/etcd --client-cert-auth\n",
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
        let crlf = spelling.replace('\n', "\r\n");
        let utf16: Vec<u8> = format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [spelling.as_bytes(), format!("\u{feff}{crlf}").as_bytes(), &utf16] {
            let config = load(&[("config", saved)]).1.unwrap_or_else(|error| panic!("{spelling}: {error}"));
            assert_eq!(values(&config), EXPECTED, "{spelling}");
            assert!(config.objections.is_empty(), "{spelling}: {:?}", config.objections);
        }
    }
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
    for text in ["", "# nothing\n", "PATH=/bin\n", "colour: red\n", "kind: Service\n", "\0\x01"] {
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
    let script = "cat <<E\né\nE\netcd --name=`x` $(é) \"${B:-é}\"\n";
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
