//! What to do next, as a command that is built for the target at hand.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

use etcdfsck_model::Version;
use etcdfsck_source::{Files, Kind};
use serde::{Serialize, Serializer};

use crate::catalogue::{Concern, Remedy, Tool};
use crate::words::shell_word;
use crate::{Finding, Severity};

/// A command line as a list of words. The first word is `etcdfsck`.
#[derive(Clone, Debug, PartialEq, Eq, schemars::JsonSchema)]
pub struct Command(#[schemars(with = "Vec<String>")] Vec<OsString>);

impl Command {
    /// `words` come after the program's name.
    pub fn new(words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self(words.into_iter().map(Into::into).collect())
    }

    /// Whether it prints a plan, as every command that is advised does but `check`.
    pub fn is_plan(&self) -> bool {
        self.0.first().is_some_and(|name| name != "check")
    }

    /// Adds an argument. It goes before any `--`, after which a flag would be taken for a path.
    pub fn with(mut self, word: impl AsRef<OsStr>) -> Self {
        let end = self.0.iter().position(|word| word == "--").unwrap_or(self.0.len());
        self.0.insert(end, word.as_ref().to_owned());
        self
    }

    fn with_switch(self, flag: &str, is_needed: bool) -> Self {
        if is_needed && !self.0.iter().any(|word| word == flag) { self.with(flag) } else { self }
    }

    /// Adds a flag with its path, if there is one.
    pub fn with_option(self, flag: &str, path: Option<&Path>) -> Self {
        match path {
            Some(path) => self.with(flag).with_path(path),
            None => self,
        }
    }

    /// As [`Self::with`], for a path, which must not pass for a flag.
    pub fn with_path(self, path: &Path) -> Self {
        let is_like_a_flag = path.as_os_str().as_encoded_bytes().starts_with(b"-") && path != Path::new("-");
        if is_like_a_flag { self.with(Path::new(".").join(path)) } else { self.with(path) }
    }
}

/// Ready to paste into a shell.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("etcdfsck")?;
        self.0.iter().try_for_each(|word| write!(f, " {}", shell_word(word.as_encoded_bytes())))
    }
}

/// Whoever reads this command from JSON wants JSON from it too.
impl Serialize for Command {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(words) = self.clone().with("--format").with("json");
        serializer.collect_seq(["etcdfsck".into()].into_iter().chain(words.iter().map(|word| word.to_string_lossy())))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Advice {
    /// A command that needs no decision.
    Run(Command),
    /// Something for a person to do or decide, and the command for it if there is one.
    Person { what: String, command: Option<Command> },
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(command) => write!(f, "To see the plan and any loss:  {command}"),
            Self::Person { what, command: Some(command) } => write!(f, "{what}  {command}"),
            Self::Person { what, command: None } => f.write_str(what),
        }
    }
}

impl Advice {
    /// For `next` in JSON.
    pub fn commands(&self) -> Vec<Command> {
        match self {
            Self::Run(command) => vec![command.clone()],
            Self::Person { .. } => Vec::new(),
        }
    }
}

/// A target as a command line names it.
#[derive(Clone, Debug)]
pub struct Subject {
    own: Named,
    is_writable: bool,
    /// A command can change it where it lies, once etcd is stopped.
    is_installed: bool,
    /// The release that was named.
    version: Option<Version>,
    /// `--from` for each source, and the flags that reach those which are running.
    sources: Vec<Named>,
    connection: Vec<OsString>,
    /// Of an etcd-manager volume.
    store: Option<PathBuf>,
}

/// An input, and what it takes to read it.
#[derive(Clone, Debug)]
struct Named {
    name: PathBuf,
    /// `[USER@]HOST[:PORT]`, and the path there.
    host: Option<(String, PathBuf)>,
    wal_dir: Option<PathBuf>,
    is_member: bool,
    is_endpoint: bool,
    needs_live: bool,
    needs_sudo: bool,
}

impl Named {
    fn of(files: &Files) -> Self {
        let host = files.host.as_ref();
        Self {
            name: files.name.clone(),
            host: host.map(|host| (host.login.clone(), host.path.clone())),
            wal_dir: host.map_or_else(|| files.separate_wal_dir().map(Path::to_owned), |host| host.wal_dir.clone()),
            is_member: files.kind == Kind::DataDir,
            is_endpoint: files.endpoint.is_some(),
            needs_live: files.is_running,
            needs_sudo: host.is_some_and(|host| host.uses_sudo),
        }
    }

    /// Its separate WAL directory, as the `--from` that follows its own.
    fn log(&self) -> Option<PathBuf> {
        let wal_dir = self.wal_dir.as_ref().filter(|_| self.is_member)?;
        let login = self.name.to_str().and_then(|name| name.strip_prefix("ssh://")?.split('/').next());
        Some(login.map_or_else(|| wal_dir.clone(), |login| format!("ssh://{login}{}", wal_dir.display()).into()))
    }

    /// As a command on the host `login` has to name it.
    fn seen_from(&self, login: &str) -> Self {
        let is_local = !self.is_endpoint && !self.name.to_string_lossy().contains("://");
        match &self.host {
            Some((own, path)) if own == login => Self { name: path.clone(), needs_sudo: false, ..self.clone() },
            None if is_local => {
                let wal_dir = self.wal_dir.as_ref().map(|dir| dir.canonicalize().unwrap_or_else(|_| dir.clone()));
                Self { name: etcdfsck_source::url_from_other_hosts(&self.name), wal_dir, ..self.clone() }
            }
            _ => self.clone(),
        }
    }
}

impl Subject {
    pub fn new(files: &Files, version: Option<Version>) -> Self {
        Self {
            own: Named::of(files),
            is_writable: files.is_writable(),
            is_installed: files.is_installed(),
            version,
            sources: Vec::new(),
            connection: Vec::new(),
            store: None,
        }
    }

    pub fn add_source(&mut self, source: &Files) {
        self.sources.push(Named::of(source));
        if let Some(endpoint) = &source.endpoint {
            self.connection.clone_from(&endpoint.flags);
        }
    }

    pub fn add_store(&mut self, store: &Path) {
        self.store = Some(store.to_owned());
    }

    /// Whether a command can change it.
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// `[USER@]HOST[:PORT]`, if it lies on another host.
    pub fn host(&self) -> Option<&str> {
        self.own.host.as_ref().map(|(login, _)| login.as_str())
    }

    pub fn names_version(&self) -> bool {
        self.version.is_some()
    }

    pub fn check(&self) -> Command {
        self.with_version(self.with_sources(self.start(&["check"])), "--etcd-version")
    }

    /// For after a write that has moved the copies which were named.
    pub fn check_without_copies(&self) -> Command {
        self.start(&["check"]).with_option("--from", self.store.as_deref())
    }

    /// To be run on the target's own host, once etcd is stopped there.
    pub fn command(&self, tool: Tool) -> Command {
        let mut there = self.clone();
        if let Some(login) = self.host() {
            there.own = self.own.seen_from(login);
            there.sources = self.sources.iter().map(|source| source.seen_from(login)).collect();
        }
        there.own.needs_live = false;
        there.command_here(tool)
    }

    fn command_here(&self, tool: Tool) -> Command {
        match tool {
            Tool::Repair => self.with_version(self.with_sources(self.start(&["repair"])), "--etcd-version"),
            Tool::Upgrade if self.version.is_some() => self.with_version(self.start(&["repair"]), "--upgrade-to"),
            Tool::Upgrade => self.start(&["repair"]),
            Tool::Reconcile => self.start(&["member", "reconcile"]),
            Tool::Solo => self.with_sources(self.start(&["member", "solo"])),
            Tool::Prune => self.start(&["prune"]),
            Tool::Shrink => self.start(&["shrink"]),
        }
    }

    /// The advice for the finding that has to be dealt with first. Notes need none.
    pub fn advise(&self, findings: &[Finding]) -> Option<Advice> {
        Some(self.advice_for(most_urgent(findings)?))
    }

    pub fn advice_for(&self, finding: &Finding) -> Advice {
        match finding.remedy() {
            Remedy::Run(tool) if self.is_writable => Advice::Run(self.command(tool)),
            Remedy::Run(tool) => self.offer("To see the plan and any loss:", tool).unwrap_or_else(|| by_hand(finding)),
            Remedy::Offer(tool) => self.offer(&finding.next_step, tool).unwrap_or_else(|| by_hand(finding)),
            _ => by_hand(finding),
        }
    }

    /// `None` if no command can change the target.
    pub fn offer(&self, what: &str, tool: Tool) -> Option<Advice> {
        let first = match (self.host(), self.own.needs_live) {
            (None, false) => String::new(),
            (None, true) => "Stop this member first. ".to_owned(),
            (Some(host), false) => format!("Go to {host}. "),
            (Some(host), true) => format!("Go to {host}, and stop etcd there. "),
        };
        self.is_installed.then(|| Advice::Person { what: first + what, command: Some(self.command(tool)) })
    }

    fn start(&self, name: &[&str]) -> Command {
        let own = &self.own;
        let command = Command::new(name).with_path(&own.name).with_option("--wal-dir", own.wal_dir.as_deref());
        command.with_switch("--live", own.needs_live).with_switch("--sudo", own.needs_sudo)
    }

    fn with_sources(&self, mut command: Command) -> Command {
        let sources = self.sources.iter().flat_map(|source| [source.name.clone()].into_iter().chain(source.log()));
        for source in sources.chain(self.store.clone()) {
            command = command.with("--from").with_path(&source);
        }
        for source in &self.sources {
            command = command.with_switch("--live", source.needs_live).with_switch("--sudo", source.needs_sudo);
        }
        self.connection.iter().fold(command, Command::with)
    }

    fn with_version(&self, command: Command, flag: &str) -> Command {
        match self.version {
            Some(version) => command.with(flag).with(version.to_string()),
            None => command,
        }
    }
}

fn by_hand(finding: &Finding) -> Advice {
    Advice::Person { what: finding.next_step.clone(), command: None }
}

/// Among the worst findings: `repair` refuses what is no member, and every other command refuses what is damaged.
pub(crate) fn most_urgent(findings: &[Finding]) -> Option<&Finding> {
    let worst = findings.first().map(|finding| finding.severity).filter(|worst| *worst > Severity::Note)?;
    let rank = |finding: &&Finding| match (finding.concern(), finding.remedy()) {
        (_, Remedy::Nothing) => 4,
        (Concern::Identity | Concern::Cluster, _) => 0,
        (Concern::Files | Concern::Seal, _) => 1,
        (concern, _) if concern.is_damage() => 2,
        _ => 3,
    };
    findings.iter().filter(|finding| finding.severity == worst).min_by_key(rank)
}

/// Rewords advice to repair where the target is nothing that `repair` takes.
pub(crate) fn fit_to_target(finding: Finding, files: &Files) -> Finding {
    if !matches!(finding.remedy(), Remedy::Run(Tool::Repair) | Remedy::Offer(Tool::Repair)) || files.is_installed() {
        return finding;
    }
    let is_restorable = finding.concern() == Concern::Fit;
    finding.next_step(match files.kind {
        _ if files.endpoint.is_some() => {
            "Stop this member, and run `etcdfsck repair` on its data directory, with --from for each other member."
        }
        Kind::Backup | Kind::Db if is_restorable => {
            "Restore it with `etcdfsck restore`. The restored member does not have this problem."
        }
        Kind::Backup => "Use another backup.",
        _ if files.volume.is_some() => "Unpack the archive, and run `etcdfsck repair` on the volume.",
        Kind::DataDir => "Unpack the archive, and run `etcdfsck repair` on the data directory.",
        _ => "Run `etcdfsck check` on the whole data directory.",
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Findings;
    use crate::catalogue::find;

    #[test]
    fn the_advice_is_for_what_stands_in_the_way_of_the_rest() {
        let files = Files { kind: Kind::DataDir, ..Files::absent(Path::new("-d")) };
        let subject = Subject::new(&files, Some(Version::newest_of(3, 6)));
        for (codes, runs) in [
            (&["dir-mode"][..], None),
            (&["wal-torn-tail", "stray-file"], Some("etcdfsck prune ./-d")),
            (&["stray-file", "v2-content"], Some("etcdfsck repair ./-d --upgrade-to")),
            (&["v2-content", "db-page"], Some("etcdfsck repair ./-d --etcd-version")),
            (&["db-page", "member-unknown"], None),
            (&["db-page", "unreadable"], None),
        ] {
            let findings: Findings = codes.iter().map(|code| Finding::new(find(code).unwrap(), "")).collect();
            let next = subject.advise(&findings).map(|advice| advice.commands()).unwrap_or_default();
            let printed = next.first().map(|command| command.to_string());
            assert_eq!(printed.as_deref().map(|line| line.split(" 3.6").next().unwrap()), runs, "{codes:?}");
        }
    }
}
