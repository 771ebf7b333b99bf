//! Sorting one directory's files into backups and the rest, and what the distributions expect to find together.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_source::store::manager::{Control, DATA_FILE, MARKER, META_FILE};
use etcdfsck_source::store::{Distribution, Item, Name, Role, Shape, Store, join_key, split_key};

use super::examine::Outcome;
use super::report::{Backup, BackupKind, Doubt, OtherFile};
use crate::catalogue::kubernetes::OBJECT_UNDECODABLE;
use crate::catalogue::store::*;
use crate::words::quote;
use crate::{Finding, Findings, Severity};

pub(super) struct Examined {
    pub item: Item,
    pub outcome: Outcome,
    pub cached: bool,
}

pub(super) struct Layout<'a> {
    store: &'a dyn Store,
    files: BTreeMap<&'a str, &'a Examined>,
    /// The names of the recognised backups, without their digits.
    patterns: BTreeSet<String>,
    pub backups: Vec<Backup>,
    pub others: Vec<OtherFile>,
    pub findings: Findings,
}

impl<'a> Layout<'a> {
    pub fn new(store: &'a dyn Store, files: &'a [Examined]) -> Self {
        let recognised = files.iter().filter(|file| matches!(file.outcome, Outcome::Checked(_)));
        let mut layout = Self {
            store,
            files: files.iter().map(|file| (file.item.key.as_str(), file)).collect(),
            patterns: recognised.map(|file| pattern(&file.item.key)).collect(),
            backups: Vec::new(),
            others: Vec::new(),
            findings: Findings::default(),
        };
        files.iter().for_each(|file| layout.add(file));
        layout.backups.sort_by(|a, b| {
            let order = |backup: &Backup| (backup.time, backup.summary.as_ref().map(|summary| summary.revision));
            order(a).cmp(&order(b)).then_with(|| a.key.cmp(&b.key))
        });
        layout
    }

    fn add(&mut self, file: &Examined) {
        let item = &file.item;
        match &item.name.role {
            Role::Backup | Role::Unknown => self.add_candidate(file),
            Role::PartOf(whole) => self.add_part(file, whole),
            Role::MetaOf(key) | Role::ResourcesOf(key) if !self.files.contains_key(key.as_str()) => {
                let message = format!("It is missing, although {} is there", split_key(&item.key).1);
                self.add_unusable(file, key, Finding::new(&MISSING, message));
            }
            Role::MetaOf(_) => self.add_other(item, "etcd-manager's description of a backup", true),
            Role::ResourcesOf(_) => self.add_other(item, "OpenShift's static pod resources", true),
            Role::Control(_) => self.add_other(item, "one of etcd-manager's control files", true),
            Role::Companion(what) => self.add_other(item, what, true),
        }
    }

    fn add_candidate(&mut self, file: &Examined) {
        let Examined { item, outcome, .. } = file;
        let is_expected = item.name.role == Role::Backup
            || item.shape == Shape::DataDir
            || Name::suggests_snapshot(&item.key)
            || self.patterns.contains(&pattern(&item.key));
        match outcome {
            Outcome::Checked(checked) => {
                let mut backup = Backup {
                    kind: checked.kind,
                    usable: !checked.findings.has_errors(),
                    containers: checked.containers.clone(),
                    summary: checked.summary.clone(),
                    findings: checked.findings.clone(),
                    doubt: checked.findings.has(&OBJECT_UNDECODABLE).then_some(Doubt::Undecodable),
                    traits: checked.traits.clone(),
                    ..self.backup(file, &item.key)
                };
                self.check_companions(&mut backup);
                self.backups.push(backup);
            }
            Outcome::Unrecognised(what) if is_expected => {
                self.add_unusable(file, &item.key, Finding::new(&UNRECOGNISABLE, format!("It is {what}")));
            }
            Outcome::Unreadable(reason) => {
                let finding = Finding::new(&UNREADABLE, format!("It could not be checked: {reason}"));
                if is_expected {
                    self.add_unusable(file, &item.key, finding);
                } else {
                    self.findings.push(finding.severity(Severity::Warning).in_file(&item.key));
                }
            }
            Outcome::Unrecognised(what) | Outcome::Foreign(what) => self.add_other(item, what, false),
            Outcome::Companion { .. } | Outcome::Gone => {}
        }
    }

    fn add_part(&mut self, file: &Examined, whole: &str) {
        let is_chunk = file.item.name.distribution == Some(Distribution::Gardener);
        let key = if is_chunk { whole } else { &file.item.key };
        let is_of_backup = is_chunk
            || file.item.key.ends_with(".part")
            || Name::of(whole).role == Role::Backup
            || Name::suggests_snapshot(whole)
            || self.patterns.contains(&pattern(whole));
        if is_chunk && self.files.contains_key(whole) {
            self.add_other(&file.item, "a chunk of a Gardener snapshot", true);
        } else if !is_of_backup {
            self.add_other(&file.item, "a temporary file", false);
        } else if self.backups.last().is_none_or(|last| last.key != key) {
            let message = if is_chunk { "Only chunks of it were uploaded" } else { "It is an unfinished transfer" };
            self.add_unusable(file, key, Finding::new(&UNFINISHED, message));
        }
    }

    fn check_companions(&self, backup: &mut Backup) {
        if backup.name.possibly_dirty {
            backup.findings.push(Finding::new(&POSSIBLY_DIRTY, "It was taken while the control plane was changing"));
        }
        let (key, code_if_missing) = match (backup.name.distribution, Name::resources_of(&backup.key)) {
            (Some(Distribution::EtcdManager), _) => (join_key(split_key(&backup.key).0, META_FILE), &UNFINISHED),
            (Some(Distribution::Openshift4), Some(key)) => (key, &COMPANION),
            _ => return,
        };
        let name = split_key(&key).1;
        let finding = match self.files.get(key.as_str()).map(|file| &file.outcome) {
            Some(Outcome::Unrecognised(what)) => Finding::new(&COMPANION, format!("Its {name} is {what}")),
            Some(Outcome::Unreadable(why)) => Finding::new(&COMPANION, format!("Its {name} cannot be read: {why}")),
            Some(_) => return,
            None => Finding::new(code_if_missing, format!("Its {name} is missing")),
        };
        backup.suspect(Doubt::Incomplete, finding);
    }

    /// Judges etcd-manager's control files, once it is known which of `backups` are usable.
    pub fn check_control(&mut self, set: &str, backups: &[Backup]) {
        let has = |control| self.files.values().any(|file| file.item.name.role == Role::Control(control));
        if has(Control::Spec) && !has(Control::Created) {
            let finding = Finding::new(&CONTROL_FILE, "The file that marks the cluster as created is missing");
            self.findings.push(finding.in_file(join_key(set, MARKER)));
        }
        for file in self.files.values().filter(|file| matches!(file.item.name.role, Role::Control(_))) {
            let finding = match &file.outcome {
                Outcome::Unrecognised(what) => Finding::new(&CONTROL_FILE, format!("It is {what}")),
                Outcome::Unreadable(why) => Finding::new(&CONTROL_FILE, format!("It cannot be read: {why}")),
                Outcome::Companion { restores: Some(name) } => {
                    let key = join_key(&join_key(set, name), DATA_FILE);
                    let (code, state) = match backups.iter().find(|backup| backup.key == key) {
                        Some(backup) if backup.findings.has(&UNFINISHED) || backup.findings.has(&COMPANION) => {
                            (&RESTORE_DANGLING, "missing the meta file that the manager needs")
                        }
                        Some(backup) if backup.usable => (&RESTORE_PENDING, "usable"),
                        Some(_) => (&RESTORE_DANGLING, "not usable"),
                        None => (&RESTORE_DANGLING, "not in the store"),
                    };
                    Finding::new(code, format!("It asks for a restore of {}, which is {state}", quote(name.as_bytes())))
                }
                _ => continue,
            };
            self.findings.push(finding.in_file(&file.item.key));
        }
    }

    fn add_unusable(&mut self, file: &Examined, key: &str, finding: Finding) {
        let mut backup = self.backup(file, key);
        backup.reject(finding);
        self.backups.push(backup);
    }

    fn add_other(&mut self, item: &Item, description: &str, expected: bool) {
        self.others.push(OtherFile { path: self.store.locate(&item.key), description: description.into(), expected });
    }

    fn backup(&self, Examined { item, cached, .. }: &Examined, key: &str) -> Backup {
        Backup {
            path: self.store.locate(key),
            key: key.to_owned(),
            set: String::new(),
            kind: BackupKind::Unknown,
            usable: false,
            time: item.taken(),
            size: if key == item.key { item.size() } else { 0 },
            distribution: item.name.distribution,
            containers: Vec::new(),
            summary: None,
            cached: *cached,
            findings: Findings::default(),
            name: item.name.clone(),
            modified: item.modified(),
            doubt: None,
            traits: None,
            is_compacted_by_gardener: false,
            has_new_members: false,
            follows_restore: false,
        }
    }
}

fn pattern(key: &str) -> String {
    key.chars().filter(|character| !character.is_ascii_digit()).collect()
}
