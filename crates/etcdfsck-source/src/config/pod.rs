//! A static pod manifest: the etcd container's command, environment, mounts and probes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::Spanned;

use super::environment::Environment;
use super::launch::{Launch, Start};
use super::paths::{Mount, PathMap, WorkingDir};
use super::shell::{self, Caller};
use super::value::{self, Word, is_name, is_name_char};
use super::{ConfigError, Origin, RemarkKind, program, yaml};

/// A probe whose failure makes the kubelet kill etcd.
#[derive(Debug)]
pub struct Probe {
    /// `liveness` or `startup`.
    pub kind: &'static str,
    pub origin: Origin,
    pub action: ProbeAction,
    /// Whether another container of the pod listens on the port that it dials.
    pub may_dial_sidecar: bool,
}

/// Without a host, the kubelet dials the pod's own address.
#[derive(Debug, PartialEq, Eq)]
pub enum ProbeAction {
    Http {
        tls: bool,
        host: Option<String>,
        port: u16,
        path: String,
    },
    Tcp {
        host: Option<String>,
        port: u16,
    },
    /// `etcdctl`, with its global flags from the command line and the environment.
    Etcdctl {
        flags: BTreeMap<String, String>,
    },
}

impl ProbeAction {
    pub fn port(&self) -> Option<u16> {
        match self {
            Self::Http { port, .. } | Self::Tcp { port, .. } => Some(*port),
            Self::Etcdctl { .. } => None,
        }
    }
}

#[derive(Deserialize)]
struct Manifest {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    containers: Vec<Spanned<Container>>,
    volumes: Option<Vec<Volume>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    name: Option<String>,
    image: Option<String>,
    command: Option<Vec<Spanned<String>>>,
    args: Option<Vec<Spanned<String>>>,
    env: Option<Vec<Variable>>,
    env_from: Option<Vec<Spanned<IgnoredAny>>>,
    working_dir: Option<String>,
    ports: Option<Vec<Port>>,
    volume_mounts: Option<Vec<VolumeMount>>,
    liveness_probe: Option<Spanned<ProbeSpec>>,
    startup_probe: Option<Spanned<ProbeSpec>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Variable {
    name: Spanned<String>,
    value: Option<String>,
    value_from: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    name: Option<String>,
    container_port: u16,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeMount {
    name: String,
    mount_path: PathBuf,
    sub_path: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    host_path: Option<HostPath>,
}

#[derive(Deserialize)]
struct HostPath {
    path: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProbeSpec {
    http_get: Option<Dial>,
    tcp_socket: Option<Dial>,
    exec: Option<Exec>,
}

#[derive(Deserialize)]
struct Dial {
    host: Option<String>,
    port: Value,
    path: Option<String>,
    scheme: Option<String>,
}

#[derive(Deserialize)]
struct Exec {
    command: Vec<String>,
}

pub(super) fn is_manifest(file: &Path, text: &str) -> Result<bool, ConfigError> {
    let top: BTreeMap<String, Value> = yaml::parse(file, text)?;
    match top.get("kind") {
        Some(kind) if kind != "Pod" => {
            Err(ConfigError::NotEtcd { path: file.to_owned(), problem: "a Kubernetes object, but not a Pod" })
        }
        kind => Ok(kind.is_some()),
    }
}

pub(super) fn read(file: &Path, text: &str, launch: &mut Launch) -> Result<(), ConfigError> {
    let Manifest { spec } = yaml::parse(file, text)?;
    let volumes = spec.volumes.unwrap_or_default();
    let root = launch.paths.root().to_owned();
    // Sidecars run the same binary as a proxy, so the name decides first.
    let (named, others): (Vec<_>, Vec<_>) =
        spec.containers.iter().partition(|container| container.value.name.as_deref() == Some("etcd"));
    for container in named.into_iter().chain(others) {
        *launch = Launch::new(PathMap::new(&root, file));
        container.value.start(file, text, &volumes, launch)?;
        if !launch.starts.is_empty() {
            let sidecars = spec.containers.iter().filter(|other| !std::ptr::eq(*other, container));
            let sidecar_ports: Vec<u16> = sidecars.flat_map(|sidecar| sidecar.value.ports()).collect();
            for probe in &mut launch.probes {
                probe.may_dial_sidecar = probe.action.port().is_some_and(|port| sidecar_ports.contains(&port));
            }
            return Ok(());
        }
    }
    Err(ConfigError::NotEtcd { path: file.to_owned(), problem: "no container of this pod runs etcd" })
}

impl Container {
    /// Those that it declares, and those in flags such as `--listen-port=9980`, since none need be declared.
    fn ports(&self) -> Vec<u16> {
        let mut ports: Vec<u16> = self.ports.iter().flatten().map(|port| port.container_port).collect();
        for argument in self.command.iter().chain(&self.args).flatten() {
            for flag in argument.value.split_whitespace().filter(|word| word.starts_with("--listen")) {
                ports.extend(flag.rsplit(['=', ':']).next().and_then(|port| port.parse::<u16>().ok()));
            }
        }
        ports
    }

    fn start(&self, file: &Path, text: &str, volumes: &[Volume], launch: &mut Launch) -> Result<(), ConfigError> {
        launch.paths.working_dir = WorkingDir::At(self.working_dir.as_deref().unwrap_or("/").into());
        launch.paths.mounts = Some(self.volume_mounts.iter().flatten().map(|mount| mount.resolve(volumes)).collect());
        let image = self.image.as_deref().unwrap_or_default();
        let image = image.split('@').next().and_then(|image| image.rsplit('/').next()).unwrap_or_default();
        launch.image_tag = image.strip_prefix("etcd:").map(str::to_owned);

        let mut environment = Environment::default();
        if let Some(source) = self.env_from.iter().flatten().next() {
            launch.remark(&yaml::origin(file, source), RemarkKind::Unread);
        }
        for variable in self.env.iter().flatten() {
            let (name, origin) = (&variable.name.value, yaml::origin(file, &variable.name));
            let word = match &variable.value_from {
                Some(_) => Word { value: value::Value::unknown(&format!("$({name})")), origin },
                None => expand(variable.value.as_deref().unwrap_or_default(), origin, &environment, launch)?,
            };
            environment.set_exported(name, word);
        }

        let lines: Vec<_> = text.lines().collect();
        let mut words = Vec::new();
        for argument in self.command.iter().chain(&self.args).flatten() {
            let origin = yaml::origin(file, argument);
            // A block scalar's text starts on the line after its `|`.
            let header = origin.line.checked_sub(1).and_then(|line| lines.get(line));
            let is_block =
                header.is_some_and(|header| header.trim_end().trim_end_matches(['-', '+']).ends_with(['|', '>']));
            let line = origin.line + usize::from(is_block);
            words.push(expand(&argument.value, Origin::new(file, line), &environment, launch)?);
        }
        if self.command.is_none()
            && image.starts_with("etcd")
            && words.first().is_none_or(|word| word.text().starts_with('-'))
        {
            launch.starts.push(Start { arguments: words, environment: environment.clone() });
        } else {
            program::run(&words, environment.clone(), Caller::MANAGER, launch)?;
        }

        for (kind, probe) in [("liveness", &self.liveness_probe), ("startup", &self.startup_probe)] {
            let Some(probe) = probe else { continue };
            let origin = yaml::origin(file, probe);
            if let Some(action) = self.action(&probe.value, &environment, &origin)? {
                launch.probes.push(Probe { kind, origin, action, may_dial_sidecar: false });
            }
        }
        Ok(())
    }

    fn action(
        &self,
        probe: &ProbeSpec,
        environment: &Environment,
        origin: &Origin,
    ) -> Result<Option<ProbeAction>, ConfigError> {
        if let Some(exec) = &probe.exec {
            return etcdctl(&exec.command, environment, origin);
        }
        let Some(dial) = probe.http_get.as_ref().or(probe.tcp_socket.as_ref()) else { return Ok(None) };
        let written = yaml::scalar(&dial.port);
        let named = self.ports.iter().flatten().find(|port| port.name.as_ref() == Some(&written));
        let port = named.map(|port| port.container_port).or_else(|| written.parse().ok());
        let port = port.ok_or_else(|| origin.error(format!("the container has no port named {written}")))?;
        let host = dial.host.clone();
        Ok(Some(if probe.http_get.is_some() {
            let tls = dial.scheme.as_ref().is_some_and(|scheme| scheme.eq_ignore_ascii_case("https"));
            ProbeAction::Http { tls, host, port, path: dial.path.clone().unwrap_or_default() }
        } else {
            ProbeAction::Tcp { host, port }
        }))
    }
}

impl VolumeMount {
    fn resolve(&self, volumes: &[Volume]) -> Mount {
        let host = volumes.iter().find(|volume| volume.name == self.name).and_then(|volume| volume.host_path.as_ref());
        let host = host.map(|host| host.path.join(self.sub_path.as_deref().unwrap_or(Path::new(""))));
        Mount { at: self.mount_path.clone(), host }
    }
}

/// Fills in Kubernetes' `$(NAME)`, and no other kind of variable. `$$` stands for `$`.
fn expand(text: &str, origin: Origin, environment: &Environment, launch: &mut Launch) -> Result<Word, ConfigError> {
    let mut expanded = value::Value::default();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.append(&value::Value::known(before));
        let name = after.strip_prefix('(').and_then(|inside| inside.split(|c| !is_name_char(c)).next());
        let reference = name.and_then(|name| Some((name, after.get(1 + name.len()..)?.strip_prefix(')')?)));
        let (value, beyond) = match reference.filter(|(name, _)| is_name(name)) {
            // The kubelet has variables of its own, and to a shell this is a command.
            Some((name, beyond)) => match environment.get(name) {
                Some(variable) => (variable.value.clone(), beyond),
                None => (value::Value::unknown(&format!("$({name})")), beyond),
            },
            None => (value::Value::known("$"), after.strip_prefix('$').unwrap_or(after)),
        };
        launch.spend(value.len(), &origin)?;
        expanded.append(&value);
        rest = beyond;
    }
    expanded.append(&value::Value::known(rest));
    launch.spend(text.len(), &origin)?;
    Ok(Word { value: expanded, origin })
}

/// Reads an exec probe if it is one call of etcdctl, bare or through `sh -c`.
fn etcdctl(command: &[String], environment: &Environment, origin: &Origin) -> Result<Option<ProbeAction>, ConfigError> {
    let is_etcdctl = |word: &Word| word.base_name() == "etcdctl";
    let mut words: Vec<_> =
        command.iter().map(|text| Word { value: value::Value::known(text), origin: origin.clone() }).collect();
    if let [first, arguments @ ..] = words.as_slice()
        && program::is_shell(first)
        && let Some([script, ..]) = program::after_dash_c(arguments)
    {
        words = shell::first_command(&script.text(), origin, environment.clone())?;
    }
    let Some((prefix, arguments)) = words.iter().position(is_etcdctl).and_then(|at| words.split_at_checked(at)) else {
        return Ok(None);
    };
    let mut flags = BTreeMap::new();
    let inherited = environment.iter().map(|(name, word, _)| (name.to_owned(), word.value.clone()));
    for (name, value) in inherited.chain(prefix.iter().filter_map(|word| word.value.as_assignment())) {
        if let Some(flag) = name.strip_prefix("ETCDCTL_") {
            flags.insert(flag.to_lowercase().replace('_', "-"), value.to_string());
        }
    }
    // To etcdctl an empty variable is not set.
    flags.retain(|_, value| !value.is_empty());
    let following = arguments.iter().skip(1).map(Word::text).chain([String::new()]);
    for (word, next) in arguments.iter().map(Word::text).zip(following) {
        if let Some(flag) = word.strip_prefix("--") {
            let (flag, value) = flag.split_once('=').unwrap_or((flag, &next));
            flags.insert(flag.to_owned(), value.to_owned());
        }
    }
    Ok(Some(ProbeAction::Etcdctl { flags }))
}
