//! Opening and verifying what is restored from: one backup, or a Gardener full snapshot and its deltas.

use std::io;
use std::path::Path;

use etcdfsck_check::audit::read_delta;
use etcdfsck_check::catalogue::{Concern, Tool};
use etcdfsck_check::words::{count, span};
use etcdfsck_check::{Diagnosis, Finding, Seal};
use etcdfsck_source::container::Stream;
use etcdfsck_source::store::gardener::{Change, SnapshotName};
use etcdfsck_source::store::{self, Item, Role, Store};
use etcdfsck_source::{Files, Kind, SourceError};

use super::words::{refuse, stops_short};
use crate::error::{During, Error, Result};
use crate::refusal::Refusal;

pub(super) struct Source {
    pub files: Files,
    /// What Gardener's deltas add to it, in order.
    pub changes: Vec<Change>,
    pub is_chain: bool,
    pub steps: Vec<String>,
    /// What is wrong with a backend whose pages or rows are damaged, as sentences.
    pub damage: Option<String>,
}

impl Source {
    pub fn open(
        open: fn(&Path) -> Result<Files, SourceError>,
        path: &Path,
        revision: Option<i64>,
        skip_hash_check: bool,
    ) -> Result<Self> {
        let name = path.file_name().and_then(|name| SnapshotName::parse(name.to_str()?));
        if let Some(delta) = name.filter(|name| name.is_delta) {
            let directory = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
            let chain = Chain::find(directory)?.filter(|chain| chain.links.iter().any(|(name, _)| *name == delta));
            let chain = chain.ok_or_else(|| SourceError::io(path, io::ErrorKind::NotFound.into()))?;
            if revision.is_some_and(|revision| revision > delta.last) {
                return Err(refuse(format!(
                    "This delta ends at revision {}. Name its directory to go further.",
                    delta.last
                )));
            }
            return chain.open(revision.or(Some(delta.last)), skip_hash_check);
        }
        match open(path) {
            Ok(files) => {
                let diagnosis = Diagnosis::of(&files);
                let damage = damage_in_lone_backend(&diagnosis);
                let steps = if damage.is_some() { Vec::new() } else { vec![verify(&diagnosis, skip_hash_check)?] };
                drop(diagnosis);
                Ok(Self { files, changes: Vec::new(), is_chain: false, steps, damage })
            }
            Err(error @ SourceError::NotEtcd(_)) => match Chain::find(path) {
                Ok(Some(chain)) if name.is_none() => chain.open(revision, skip_hash_check),
                Err(several @ Error::Unusable { .. }) => Err(several),
                _ if path.is_dir() => {
                    Err(Error::unusable(path, "not a backup; `etcdfsck audit` names the best in a store"))
                }
                _ => Err(error.into()),
            },
            Err(error) => Err(error.into()),
        }
    }
}

/// A data directory has a log, and is for `repair`.
fn damage_in_lone_backend(diagnosis: &Diagnosis<'_>) -> Option<String> {
    let findings = diagnosis.as_backup();
    let is_in_backend =
        |finding: &&Finding| finding.is_damage() && matches!(finding.concern(), Concern::Pages | Concern::Rows);
    let finding = findings.iter().filter(|finding| finding.is_error()).find(is_in_backend)?;
    matches!(diagnosis.member.files.kind, Kind::Backup | Kind::Db).then(|| describe(diagnosis, finding))
}

fn describe(diagnosis: &Diagnosis<'_>, damage: &Finding) -> String {
    format!("{} is damaged. {} ({}).", diagnosis.report.path.display(), damage.message, damage.code.name)
}

/// Refuses what is damaged. Gives a step that says what the check showed.
pub(crate) fn verify(diagnosis: &Diagnosis<'_>, skip_hash_check: bool) -> Result<String> {
    let (kind, path) = (diagnosis.member.files.kind, &diagnosis.report.path);
    if !matches!(kind, Kind::Backup | Kind::Db | Kind::DataDir) {
        return Err(Error::unusable(path, "not a backup, a backend or a data directory"));
    }
    // Pages that a cut has taken are a finding of their own.
    let is_waived = |finding: &Finding| skip_hash_check && finding.concern() == Concern::Seal;
    let findings = diagnosis.as_backup();
    if let Some(error) = findings.iter().find(|finding| finding.is_error() && !is_waived(finding)) {
        let refusal = Refusal::unrepairable(describe(diagnosis, error));
        let subject = &diagnosis.report.subject;
        return Err(Error::Refused(match kind {
            Kind::DataDir if subject.is_writable() && error.is_damage() => {
                refusal.offering("Repair it first; with --out that leaves it as it is:", subject.command(Tool::Repair))
            }
            Kind::DataDir if error.is_damage() => refusal.instead("Unpack it, and run `etcdfsck repair` on it first."),
            _ if error.concern() == Concern::Seal || !error.is_damage() => refusal.instead(&error.next_step),
            _ => refusal.instead("Use another backup. `etcdfsck audit` names the best one in a store."),
        }));
    }
    let what = match diagnosis.seal {
        _ if kind == Kind::DataDir => "its log, snapshots and backend",
        Seal::Absent if !skip_hash_check => {
            let reason =
                format!("{} is a plain copy of a backend, without a SHA-256 that vouches for it.", path.display());
            let advice = "Its pages and records are sound: add --skip-hash-check to restore it all the same.";
            return Err(Error::Refused(Refusal::unrepairable(reason).instead(advice)));
        }
        Seal::Absent | Seal::Blank => "every page and record; it has no SHA-256",
        Seal::Cut | Seal::Wrong | Seal::Misplaced => {
            "every page and record. It FAILS ITS SHA-256, so values may be wrong"
        }
        Seal::Valid => "its SHA-256 and every page and record",
    };
    Ok(format!("Checked {}: {what}.", path.display()))
}

/// Gardener's snapshots of one cluster, in its order.
struct Chain {
    store: Box<dyn Store>,
    links: Vec<(SnapshotName, Item)>,
}

impl Chain {
    fn find(location: &Path) -> Result<Option<Self>> {
        let store = store::open(location).during("open", location)?;
        let items = store::inventory(store.list().during("list", location)?.objects);
        let snapshots = items.into_iter().filter(|item| item.name.role == Role::Backup);
        let mut links: Vec<_> = snapshots.filter_map(|item| Some((item.name.gardener?, item))).collect();
        links.sort_by_key(|(name, _)| name.order());
        // A store that has moved from Gardener's first layout to its second has both.
        let cluster = |item: &Item| item.name.set.trim_end_matches("v1").trim_end_matches("v2").to_owned();
        if links.windows(2).any(|pair| cluster(&pair[0].1) != cluster(&pair[1].1)) {
            return Err(Error::unusable(location, "holds the snapshots of several clusters; name one's directory"));
        }
        Ok((!links.is_empty()).then_some(Self { store, links }))
    }

    /// The newest sound full snapshot that is not past `revision`, and the deltas from there to it or to the end.
    fn open(self, revision: Option<i64>, skip_hash_check: bool) -> Result<Source> {
        let goal = revision.or(self.links.last().map(|(name, _)| name.last)).unwrap_or(0);
        let (earlier, later): (Vec<_>, Vec<_>) =
            self.links.iter().filter(|(name, _)| !name.is_delta).partition(|(name, _)| name.last <= goal);
        let mut steps = Vec::new();
        for (_, item) in earlier.into_iter().rev().chain(later.into_iter().take(1)) {
            let location = self.store.locate(&item.key);
            let opened = Files::open(Path::new(&location), None).map_err(Error::from);
            match opened.and_then(|files| Ok((verify(&Diagnosis::of(&files), skip_hash_check)?, files))) {
                Ok((step, files)) => {
                    steps.push(step);
                    let changes =
                        self.changes(etcdfsck_model::Member::read(&files).backend.revision(), goal, &mut steps)?;
                    return Ok(Source { files, changes, is_chain: true, steps, damage: None });
                }
                Err(error @ (Error::Refused(_) | Error::Source(SourceError::NotEtcd(_)))) => {
                    steps.push(format!("Passed over a full snapshot: {error}"));
                }
                Err(error) => return Err(error),
            }
        }
        steps.push("No sound full snapshot is there for the deltas to build on.".into());
        Err(refuse(steps.join(" ")))
    }

    fn changes(&self, base: i64, goal: i64, steps: &mut Vec<String>) -> Result<Vec<Change>> {
        let (mut changes, mut reached, mut used, mut obstacle) = (Vec::new(), base, 0, None);
        for (name, item) in self.links.iter().filter(|(name, _)| name.is_delta) {
            let is_next = reached < goal && name.last > reached && name.first - 1 <= reached;
            let Some(object) = item.objects.first().filter(|_| is_next) else { continue };
            let location = self.store.locate(&item.key);
            let stream = Stream::new(self.store.read(object).during("read", Path::new(&location))?);
            let delta = stream.and_then(|stream| read_delta(stream, Some(name)));
            match delta.map_err(io::Error::other).during("read", Path::new(&location))? {
                Ok(delta) if delta.first().is_some_and(|first| first.mod_revision - 1 <= reached) => {
                    let wanted = reached + 1..=goal;
                    changes.extend(delta.into_iter().filter(|change| wanted.contains(&change.mod_revision)));
                    (reached, used, obstacle) = (name.last.min(goal), used + 1, None);
                }
                Ok(_) => {}
                Err(finding) => obstacle = Some(format!("{location} is damaged. {}.", finding.message)),
            }
        }
        if reached < goal {
            let cause = obstacle.unwrap_or_else(|| format!("No delta holds revision {}.", reached + 1));
            let reason = format!("The chain of deltas ends at revision {reached}, short of {goal}. {cause}");
            return Err(stops_short(reason, reached));
        }
        if used > 0 {
            let revisions = span("revision", "revisions", base + 1, reached);
            steps.push(format!("Verified and replayed {}: {revisions}.", count(used, "delta")));
        }
        Ok(changes)
    }
}
