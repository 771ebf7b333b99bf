//! `shrink`: compact, defragment and clear NOSPACE, as far as one member may on its own.

use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;

use etcdfsck_check::Diagnosis;
use etcdfsck_check::catalogue::Concern;
use etcdfsck_check::words::{count, size};
use etcdfsck_format::schema::Alarm;
use schemars::JsonSchema;
use serde::Serialize;

use crate::build::{Contents, Rebase, mark_break};
use crate::layout::Place;
use crate::plan::{Plan, Voters};
use crate::refusal::Refusal;

/// The result of shrinking a member. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[schemars(rename = "common.shrink")]
pub struct Figures {
    /// The size of the db's pages, which is what counts against the quota.
    pub size_before: u64,
    /// The size of the db's pages afterwards.
    pub size_after: u64,
    /// The disk space that is freed, including the old WAL, once no undo record holds the old files.
    pub freed: u64,
    /// The new compaction point, if there is one.
    pub compact_revision: Option<i64>,
    /// How many old versions and tombstones are dropped.
    pub dropped_rows: usize,
    /// Whether a NOSPACE alarm is cleared.
    pub clears_nospace: bool,
}

pub struct Shrink<'a> {
    diagnosis: &'a Diagnosis<'a>,
    contents: Contents<'a>,
    /// Whether the member is the whole cluster. A learner, too, has to refuse and accept the same writes.
    is_alone: bool,
    wants_compaction: bool,
    has_nospace: bool,
    revision: i64,
    pub figures: Figures,
}

impl<'a> Shrink<'a> {
    /// Compacts at `revision`, by default the current one. Fails with the current revision if it lies beyond that.
    pub fn new(diagnosis: &'a Diagnosis<'a>, revision: Option<i64>) -> Result<Self, i64> {
        let member = &diagnosis.member;
        let mut state = member.served();
        let current = state.keys.revision();
        let target = revision.unwrap_or(current);
        if target > current {
            return Err(current);
        }
        let is_alone = member.is_alone();
        let has_nospace = state.alarms.iter().any(|alarm| alarm.kind == Alarm::NOSPACE);
        let (old_point, old_rows) = (state.keys.compacted(), state.keys.rows().count());
        state.keys.compact(target);
        state.alarms.retain(|alarm| alarm.kind != Alarm::NOSPACE);
        let droppable = old_rows - state.keys.rows().count();
        let compacts = is_alone && target > old_point && (droppable > 0 || revision.is_some());

        let mut contents = Contents::of(&member.backend);
        let clears_nospace = is_alone && has_nospace;
        if compacts || clears_nospace {
            // Whether a logged request applies depends on the alarm and on the compaction point, so the log's tail is
            // applied as things stood, and not left to etcd.
            contents.advance_to(state, member);
        }
        let size_after = written_size(&contents);
        let old_files = member.backend_file.into_iter();
        let old_log = member.files.segments.iter().map(|segment| &segment.blob).filter(|_| compacts || clears_nospace);
        // etcd reserves a whole segment again when it starts.
        let old_log = old_log.rev().skip(1);
        let on_disk: u64 = old_files.chain(old_log).map(|blob| blob.metadata().blocks() * 512).sum();
        let figures = Figures {
            size_before: member.backend.size(),
            size_after,
            freed: on_disk.saturating_sub(size_after),
            compact_revision: (compacts || (clears_nospace && target > old_point)).then_some(target),
            dropped_rows: if compacts { droppable } else { 0 },
            clears_nospace,
        };
        Ok(Self {
            diagnosis,
            contents,
            is_alone,
            wants_compaction: revision.is_some(),
            has_nospace,
            revision: target,
            figures,
        })
    }

    pub fn plan(mut self, quota: u64) -> Plan<'a> {
        if let Some(refusal) = self.refusal() {
            return Plan::refused(refusal);
        }
        let Figures { size_before, size_after, compact_revision, dropped_rows, clears_nospace, .. } = self.figures;
        let mut plan = Plan { voters: if self.is_alone { Voters::Sole } else { Voters::Several }, ..Plan::default() };
        let changes_content = compact_revision.is_some() || clears_nospace;
        if let Some(revision) = compact_revision {
            plan.step(format!(
                "Compact at revision {revision}, which drops {} of keys. Earlier revisions can no longer be read or \
                 watched; every current key and lease stays.",
                count(dropped_rows, "old version")
            ));
        }
        if changes_content || size_after < size_before {
            plan.step(format!("Defragment the db: {} becomes {}.", size(size_before), size(size_after)));
        }
        if clears_nospace {
            plan.step("Clear the NOSPACE alarm.");
        }
        plan.notes = self.notes(quota);
        if changes_content {
            let index = self.contents.records.consistent_index;
            let Some(mut rebase) = Rebase::at(&self.diagnosis.member, index) else {
                let reason = format!("This member's files do not show the membership at entry {index}.");
                return Plan::refused(Refusal::unrepairable(reason).instead("Compact and defragment it with etcdctl."));
            };
            plan.step(format!("Begin a new WAL at entry {index}, keeping the member's IDs, term and vote."));
            plan.steps.extend(mark_break(&mut rebase, &mut self.contents.records));
            rebase.put_into(&mut plan, Some(self.diagnosis.member.files));
        }
        if !plan.steps.is_empty() {
            plan.put(Place::db(), size_after, move |file| self.contents.write(file));
        }
        plan
    }

    fn refusal(&self) -> Option<Refusal> {
        if let Some(finding) = self.diagnosis.error_in(Concern::Identity).or(self.diagnosis.damage()) {
            let context = "The member is damaged, and shrinking would drop the copies of data that a repair can use.";
            return Some(Refusal::because_of(context, finding, self.diagnosis));
        }
        if self.diagnosis.member.backend.meta.is_none() {
            return Some(
                Refusal::unrepairable("This member has no v3 db to shrink.")
                    .instead("`etcdfsck space` shows what uses the space."),
            );
        }
        (self.wants_compaction && !self.is_alone).then(|| {
            let reason = "This member is not the only one in its cluster. If only this member were compacted, it would \
                          refuse transactions that the others apply.";
            self.online_steps().into_iter().fold(Refusal::unsafe_for_cluster(reason), Refusal::instead)
        })
    }

    fn notes(&self, quota: u64) -> Vec<String> {
        let Figures { size_before, size_after, clears_nospace, .. } = self.figures;
        let mut notes = Vec::new();
        if !self.is_alone {
            notes.push(
                "This member is not the only one in its cluster, so it is only defragmented. Compacting or clearing an \
                 alarm on only this member would make the members diverge. To do the remaining steps:"
                    .to_owned(),
            );
            notes.extend(self.online_steps().iter().map(|step| format!("  {step}")));
        }
        let remedy = "Delete keys (`etcdfsck space` shows the largest), or raise --quota-backend-bytes.";
        if clears_nospace && size_after >= quota {
            notes.push(format!("The db is still over a quota of {}, so NOSPACE will return. {remedy}", size(quota)));
        } else if clears_nospace && size_after >= size_before / 10 * 9 {
            notes.push(format!("Nearly all of the db is live data, so NOSPACE may soon return. {remedy}"));
        }
        if self.contents.records.alarms.iter().any(|alarm| alarm.kind == Alarm::CORRUPT) {
            notes.push("The CORRUPT alarm stays, and etcd still refuses writes: `etcdfsck compare` shows which member differs.".to_owned());
        }
        notes
    }

    fn online_steps(&self) -> Vec<String> {
        let mut steps = vec![
            format!("With the members running, once:  etcdctl compact {} --physical", self.revision),
            "Then on each member in turn, run `etcdctl defrag`, or stop it and run `etcdfsck shrink`.".to_owned(),
        ];
        steps.extend(self.has_nospace.then(|| "Then once:  etcdctl alarm disarm".to_owned()));
        steps
    }
}

/// Exact, since an estimate with a margin would refuse the very disks that need shrinking.
pub(crate) fn written_size(contents: &Contents<'_>) -> u64 {
    let mut ruler = Ruler::default();
    contents.encode(&mut ruler).map_or_else(|_| contents.size(), |()| ruler.length)
}

/// A file that keeps only its length.
#[derive(Default)]
struct Ruler {
    position: u64,
    length: u64,
}

impl Write for Ruler {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.position += bytes.len() as u64;
        self.length = self.length.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Ruler {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(offset) => self.length.saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}
