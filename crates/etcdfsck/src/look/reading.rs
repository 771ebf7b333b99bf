//! The keys at the moment that was asked for: from the backend, from the log behind its compaction, or from a backup
//! that is rolled forward.

use std::io;
use std::path::PathBuf;

use etcdfsck_check::Diagnosis;
use etcdfsck_check::moment::Resolved;
use etcdfsck_check::names::{Names, Selection};
use etcdfsck_check::rewind::Rewound;
use etcdfsck_check::view::{View, hidden_rows, join};
use etcdfsck_format::mvcc::Row;
use etcdfsck_kube::{Keyring, Prefixes};
use etcdfsck_model::past::{Journal, Timeline};
use etcdfsck_model::salvage::Salvaged;
use etcdfsck_repair::restore::roll_for_reading;
use etcdfsck_source::Files;

use super::Subject;
use super::listing::remark;
use super::times::{Asked, At};
use crate::failure::Failure;
use crate::input::Input;
use crate::output::{Output, with_progress};

#[derive(clap::Args)]
pub struct Moment {
    #[command(flatten)]
    at: At,

    /// Replay the WAL in this data directory or WAL directory on top of PATH, which must be a backup
    #[arg(long, value_name = "OLD_DIR")]
    replay: Option<PathBuf>,
}

impl Moment {
    /// v2 keys have no past, and no backup holds them.
    pub fn is_now(&self) -> bool {
        !self.at.is_given() && self.replay.is_none()
    }

    /// What `--replay` names, to go on from `backup`.
    pub fn open_log(&self, backup: &Files, subject: &Subject) -> anyhow::Result<Option<Files>> {
        let Some(path) = &self.replay else { return Ok(None) };
        let not_a_chain = "--replay cannot be used with delta snapshots; give a full snapshot instead";
        anyhow::ensure!(backup.deltas.is_none(), Failure::unsuitable(&backup.name, not_a_chain));
        let files = with_progress(|| Input::new(path, None).open_files(subject.live.files))?;
        let no_log = "contains no WAL; if etcd ran with --wal-dir, give that directory";
        anyhow::ensure!(!files.segments.is_empty(), Failure::unsuitable(path, no_log));
        Ok(Some(files))
    }
}

/// What is read.
pub struct Store<'a> {
    pub diagnosis: &'a Diagnosis<'a>,
    pub salvaged: Option<&'a Salvaged<'a>>,
    /// From `--replay`.
    pub old: Option<&'a Diagnosis<'a>>,
}

pub struct Reading<'a> {
    pub view: View<'a>,
    pub revision: i64,
    pub at: Option<Resolved>,
    /// Set if the revision is compacted.
    rewound: Option<Rewound<'a>>,
    /// Set with `--replay`: what is wrong with the backup, or in doubt about the replay.
    doubts: Option<Vec<String>>,
}

impl<'a> Store<'a> {
    pub fn names(&self) -> Names<'a> {
        let members = || [self.diagnosis].into_iter().chain(self.old).map(|diagnosis| &diagnosis.member);
        let mut prefixes = Prefixes::default();
        members().for_each(|member| prefixes.add(member.served().keys.kubernetes_prefixes()));
        if let Some(salvaged) = self.salvaged {
            prefixes.add(salvaged.state(self.diagnosis.member.version).keys.kubernetes_prefixes());
        }
        Names::of(members(), prefixes)
    }

    /// The inner error says why that moment is out of reach.
    pub fn read(
        &self,
        out: &mut Output,
        moment: &Moment,
        selection: &Selection,
        keyring: &Keyring,
    ) -> io::Result<Result<Reading<'a>, String>> {
        let (member, old) = (&self.diagnosis.member, self.old.map(|old| &old.member));
        let asked = moment.at.resolve(out, || with_progress(|| Timeline::of(&Journal::of(member), old, keyring)))?;
        let reading = asked.and_then(|asked| with_progress(|| self.read_at(asked, selection)));
        if let Ok(Reading { rewound: Some(Rewound { is_inferred: true, .. }), revision, .. }) = &reading {
            remark(out, &format!("revision {revision} is compacted, so its keys are inferred from the WAL"))?;
        }
        Ok(reading)
    }

    fn read_at(&self, Asked { revision, at }: Asked, selection: &Selection) -> Result<Reading<'a>, String> {
        let member = &self.diagnosis.member;
        let mut view = View::of(self.diagnosis, self.salvaged, selection.range());
        let mut doubts = None;
        if let Some(old) = self.old {
            let of_backup = view.missing(0..=i64::MAX);
            let of_replay = roll_for_reading(&mut view.state, member, old, (revision > 0).then_some(revision))?;
            let of_container = old.member.files.container_damage().map(ToString::to_string);
            doubts = Some(join([of_backup, of_replay, Vec::from_iter(of_container)]));
        }
        if !(1..view.state.keys.compacted()).contains(&revision) {
            return Ok(Reading { revision: view.revision(revision)?, view, at, rewound: None, doubts });
        }
        let rewound = match self.old {
            Some(old) => Rewound::to(&old.member, &old.member.served().keys, revision, selection)?,
            None => Rewound::to(member, &view.state.keys, revision, selection)?,
        };
        if let (Some(old), Some(doubts)) = (self.old, &mut doubts) {
            doubts.extend(hidden_rows(old));
        }
        Ok(Reading { view, revision, at, rewound: Some(rewound), doubts })
    }
}

impl<'a> Reading<'a> {
    /// In order. `selection` is the one that it was read for.
    pub fn rows<'s>(&'s self, selection: &'s Selection) -> impl Iterator<Item = Row<'a>> + 's {
        let stored = self.rewound.is_none().then(|| self.view.state.keys.range_at(selection.range(), self.revision));
        let rewound = self.rewound.iter().flat_map(|rewound| rewound.rows.iter().copied());
        stored.into_iter().flatten().filter(|row| selection.contains(row.key)).chain(rewound)
    }

    /// Why the writes from revision `first` on may not all be shown. Events that have expired are told apart.
    pub fn missing(&self, first: i64) -> Vec<String> {
        let damage = self.doubts.clone().unwrap_or_else(|| self.view.missing(first..=self.last_needed()));
        join([damage, self.rewound.as_ref().map(|rewound| rewound.missing.clone()).unwrap_or_default()])
    }

    pub fn missing_events(&self) -> Option<String> {
        self.rewound.as_ref()?.missing_events.clone()
    }

    /// Behind the compaction, the rows that it has left show which keys there were.
    fn last_needed(&self) -> i64 {
        self.revision.max(self.view.state.keys.compacted())
    }
}
