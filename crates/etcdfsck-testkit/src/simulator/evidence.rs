//! What the files of a case still show, worked out without the tool under test.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::ops::{Range, RangeInclusive};
use std::path::Path;

use anyhow::Result;

use super::case::{Case, Scene, Source};
use super::faults::only_segment;
use super::history::Step;
use super::life::Kinship;
use super::reading::key_text;
use super::remains::Remains;
use super::unharmed::UnharmedLog;
use super::value::Value;
use crate::damage::{BackendSurvey, survey_pages};
use crate::files;

/// More than the largest page. A file's last page or record may end in zeros, which reading leaves out.
const SLACK: u64 = 64 << 10;

#[derive(Debug)]
pub struct Evidence {
    /// The states that a result may be held against: from the newest that is sure to the last acknowledged.
    pub states: RangeInclusive<usize>,
    /// A state before this one needs consent, since the log shows that later writes were acknowledged.
    pub oldest_lossless_state: usize,
    /// The steps whose entries are in the unharmed part of the log.
    pub logged: Range<usize>,
    /// The member's backend file, whatever points at its pages.
    pub backend: Remains,
    /// The member's log, and the sources that are right.
    pub copies: Remains,
    /// `None` unless the backend's current tree can be walked and has its rows in order.
    pub tree: Option<Tree>,
    /// The values of a source that the member's own data shows to be another history.
    pub forbidden: HashSet<Value>,
    pub has_peers: bool,
}

/// What a backend that looks sound says.
#[derive(Debug, Default)]
pub struct Tree {
    /// The revision of each live key.
    pub live: HashMap<String, i64>,
    pub newest: i64,
    /// Up to this revision a missing row leaves no gap.
    pub compacted: i64,
}

impl Tree {
    fn of(survey: &BackendSurvey) -> Self {
        let mut tree = Self { compacted: survey.compacted, ..Self::default() };
        for row in &survey.rows {
            tree.newest = row.revision;
            if row.value_bytes.is_empty() {
                tree.live.remove(&key_text(&row.key));
            } else {
                tree.live.insert(key_text(&row.key), row.revision);
            }
        }
        tree
    }

    /// The state after the step that wrote its newest row.
    fn state_among(&self, steps: &[Step]) -> usize {
        steps.iter().position(|step| step.revision == self.newest).map_or(0, |step| step + 1)
    }
}

impl Evidence {
    pub fn gather(case: &Case<'_>, scene: &Scene) -> Result<Self> {
        let backend = read(&files::db(&scene.data_dir))?;
        let log = read(&only_segment(&scene.data_dir)?)?;
        let survey = survey_pages(&backend).ok().filter(|survey| survey.rows.is_sorted_by_key(|row| row.revision));
        let tree = survey.as_ref().map(Tree::of);
        let applied = match survey {
            Some(survey) if !case.has_harmed_backend() => survey.consistent_index,
            _ => 0,
        };
        let sound_log = read(&only_segment(&case.frozen())?)?;
        let unharmed = UnharmedLog::of(&sound_log, &log, applied);

        // A sole voter commits its whole log at start. One of three serves what it knows to be committed.
        let has_peers = case.life.members() > 1;
        let served = if has_peers { unharmed.last.min(unharmed.commit) } else { unharmed.last };
        let steps = &case.life.history.steps[..case.life.notes.moments[case.moment]];
        let after_log = steps.partition_point(|step| step.index <= served);
        // A step's entry comes after the index of the step before, and only that shows it to be in the log.
        let first_logged = steps.partition_point(|step| step.index + 1 < unharmed.first || step.index == 0) + 1;
        let (mut oldest_state, mut oldest_lossless_state) = (after_log, after_log);
        // One of three may lag behind its backend and its sources, since it catches up.
        if !has_peers {
            if let Some(tree) = &tree {
                oldest_state = oldest_state.max(tree.state_among(steps));
            }
            if let Source::Copy(backup) = case.source
                && case.source.is_right()
            {
                oldest_state = oldest_state.max(backup.steps);
            }
            oldest_lossless_state = oldest_state.max(steps.partition_point(|step| step.index <= unharmed.acknowledged));
        }

        let mut evidence = Self {
            states: oldest_state..=steps.len(),
            oldest_lossless_state,
            logged: first_logged..after_log,
            backend: Remains::default(),
            copies: Remains::default(),
            tree,
            forbidden: HashSet::new(),
            has_peers,
        };
        evidence.backend.add(backend);
        evidence.copies.add(unharmed.whole_records);
        // A source from before a break is neither: a tool may use it, or leave it out for want of proof.
        if case.source.is_right() {
            for source in &scene.sources {
                add_source(&mut evidence.copies, source)?;
            }
        } else if !case.source.is_of_this_history() {
            evidence.forbidden = forbidden_values(case, scene, &evidence.backend)?;
        }
        Ok(evidence)
    }
}

/// A source is shown to be another history by other IDs, or by another value than the backend's at one revision.
fn forbidden_values(case: &Case<'_>, scene: &Scene, backend: &Remains) -> Result<HashSet<Value>> {
    let history = &case.life.history;
    let own_revisions: HashSet<_> = backend.values().filter_map(|value| history.revision_of(value)).collect();
    let mut source = Remains::default();
    add_source(&mut source, &scene.sources[0])?;

    let mut is_shown = matches!(case.source, Source::Copy(copy) if copy.kinship == Kinship::Stranger);
    let mut values = HashSet::new();
    for value in source.values().filter(|&value| !history.has_written(value)) {
        if let Some(revision) = case.life.notes.alien_values.get(&value) {
            is_shown |= own_revisions.contains(revision);
            values.insert(value);
        }
    }
    Ok(if is_shown { values } else { HashSet::new() })
}

fn add_source(remains: &mut Remains, source: &Path) -> Result<()> {
    if source.is_dir() {
        remains.add(read(&files::db(source))?);
        remains.add(read(&only_segment(source)?)?);
    } else {
        remains.add(read(source)?);
    }
    Ok(())
}

/// A file without the megabytes of zeros at its end; nothing if it is missing.
fn read(file: &Path) -> Result<Vec<u8>> {
    let Ok(metadata) = fs::metadata(file) else { return Ok(Vec::new()) };
    let mut bytes = files::read_written(file)?;
    bytes.resize(metadata.len().min(bytes.len() as u64 + SLACK).try_into()?, 0);
    Ok(bytes)
}
