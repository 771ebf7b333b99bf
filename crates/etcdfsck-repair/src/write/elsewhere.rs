//! Writes the result as a new data directory. Its `member` appears last and whole.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::edits::{Content, Edit};
use super::in_place::create_inheriting;
use super::room::{BOOKKEEPING, Needs};
use super::{Applied, Directory, Verify, require_uninterrupted};
use crate::error::{Error, Result};
use crate::files::attributes::Attributes;
use crate::files::{self, Mount, tree};
use crate::layout::Layout;
use crate::locks;

/// Inside the new directory, since that may be a mount point.
const PARTIAL: &str = "etcdfsck.partial";

pub(super) struct Job<'a> {
    out: PathBuf,
    /// The old directory; for one made from nothing, the new.
    source: Layout,
    has_source: bool,
    /// What is copied unchanged.
    kept: Vec<PathBuf>,
    edits: Vec<Edit<'a>>,
    losses: Option<Vec<u8>>,
}

impl<'a> Job<'a> {
    pub fn new(source: Option<&Layout>, edits: Vec<Edit<'a>>, losses: Option<Vec<u8>>, out: &Path) -> Result<Self> {
        let out = files::resolve(out)?;
        require_vacant(&out)?;
        let mut kept = Vec::new();
        if let Some(layout) = source {
            if layout.counterpart(&out, layout).is_some() {
                return Err(Error::unusable(&out, "is inside the original directory, which must not be changed"));
            }
            kept = unchanged(layout, &edits)?;
        }
        let layout = source.cloned().unwrap_or_else(|| Layout::under(&out));
        Ok(Self { out, source: layout, has_source: source.is_some(), kept, edits, losses })
    }

    pub fn needs(&self) -> Result<Needs> {
        let mut needs = Needs::default();
        needs.add(&self.out, BOOKKEEPING)?;
        for path in &self.kept {
            needs.add(&self.out, tree::copied_size(&self.origin(path)?)?)?;
        }
        for edit in &self.edits {
            needs.add(&self.out, edit.content.size()?)?;
        }
        Ok(needs)
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.source.wal().starts_with(self.source.member()) {
            notes.push("The new directory holds its own WAL: start etcd on it without --wal-dir.".to_owned());
        }
        for edit in self.edits.iter().filter(|edit| self.source.counterpart(&edit.target, &self.source).is_none()) {
            let target = edit.target.display();
            notes.push(if edit.is_removal() {
                format!("{target} is outside the data directory, and is not removed.")
            } else {
                format!(
                    "{target} is not changed; its new content is written to {}.",
                    self.beside(&edit.target).display()
                )
            });
        }
        notes
    }

    pub fn run(mut self, source: Option<&Directory>, verify: Verify) -> Result<Applied> {
        etcdfsck_source::interrupt::defer();
        let new_dirs = files::missing_dirs(&self.out)?;
        let (mut made, mut lock) = (Vec::new(), None);
        let result = self.take_over().and_then(|held| {
            lock = Some(held);
            self.build(source, &mut made, verify)
        });
        // What another run is building is not ours to remove.
        if result.is_err() && !matches!(result, Err(Error::Busy(_))) {
            // The first error is the one to report, and a second run starts afresh in any case.
            let _ = made.iter().rev().try_for_each(|path| tree::remove(path));
            let _ = new_dirs.iter().rev().try_for_each(|dir| files::remove_dir_if_empty(dir));
        }
        result.map_err(Error::full_disk_as_refusal)
    }

    /// Makes the new directory and locks it: a second run would take our staged files for a killed run's.
    fn take_over(&self) -> Result<File> {
        files::create_private_dirs(&self.out)?;
        let lock = locks::exclude_other_runs(&self.out)?;
        require_vacant(&self.out)?;
        Ok(lock)
    }

    fn build(&mut self, source: Option<&Directory>, made: &mut Vec<PathBuf>, verify: Verify) -> Result<Applied> {
        let partial = &self.out.join(PARTIAL);
        made.push(partial.clone());
        tree::remove(partial)?;
        files::create_private_dirs(partial)?;
        let staged = Layout::under(partial);
        self.give_attributes(self.source.data(), &self.out)?;
        self.give_attributes(self.source.data(), partial)?;
        for (old, new) in [Layout::member, Layout::snap, Layout::wal].map(|dir| (dir(&self.source), dir(&staged))) {
            create_inheriting(&[new])?;
            self.give_attributes(old, new)?;
        }
        for (path, copy) in self.kept.iter().filter_map(|path| Some((path, self.source.counterpart(path, &staged)?))) {
            require_uninterrupted()?;
            let entries = tree::copy(&self.origin(path)?, &copy)?;
            tree::restore_attributes(&copy, &entries)?;
        }
        let changes_member = self.edits.iter().any(|edit| self.source.is_read_by_etcd(&edit.target));
        let is_undo = self.edits.iter().any(|edit| matches!(edit.content, Content::Saved { .. }));
        for edit in std::mem::take(&mut self.edits) {
            let path = match self.source.counterpart(&edit.target, &staged) {
                Some(path) => path,
                None if edit.is_removal() => continue,
                None => claim(self.beside(&edit.target), made)?,
            };
            require_uninterrupted()?;
            tree::remove(&path)?;
            create_inheriting(&files::missing_dirs(files::parent(&path))?)?;
            edit.content.write(&path, &edit.target)?;
        }
        if changes_member && !is_undo {
            super::require_sound(&staged, verify)?;
        }
        source.map_or(Ok(()), Directory::require_unchanged)?;
        require_uninterrupted()?;
        let mut losses_file = None;
        if let Some(losses) = &self.losses {
            let path = claim(self.beside(Path::new("losses.json")), made)?;
            files::create_with(&path, losses)?;
            losses_file = Some(path);
        }
        let mut built = files::children(partial)?;
        built.sort_by_key(|path| path == staged.member());
        for path in built {
            files::rename(&path, &claim(self.out.join(files::name(&path)), made)?)?;
        }
        tree::remove(partial)?;
        Ok(Applied { undo_record: None, losses_file })
    }

    /// The copy must stand alone, so it gets the files that the member only links to.
    fn origin(&self, path: &Path) -> Result<PathBuf> {
        if self.source.is_read_by_etcd(path) { files::resolve(path) } else { Ok(path.to_owned()) }
    }

    fn beside(&self, outsider: &Path) -> PathBuf {
        files::with_suffix(&self.out, &format!(".{}", files::name(outsider).display()))
    }

    fn give_attributes(&self, old: &Path, new: &Path) -> Result<()> {
        if self.has_source && files::exists(old)? {
            Attributes::of(old)?.give_to(&files::open(new)?, new)?;
        }
        Ok(())
    }
}

fn require_vacant(out: &Path) -> Result<()> {
    let is_occupied = files::status(out)?.is_some_and(|status| !status.is_dir())
        || files::children(out)?.iter().any(|path| !path.ends_with(PARTIAL) && !path.ends_with("lost+found"));
    if is_occupied {
        return Err(Error::unusable(out, "already exists; name a new or an empty directory"));
    }
    Ok(())
}

/// Notes a path to clean up after a failure, provided that nothing of the operator's is there.
fn claim(path: PathBuf, made: &mut Vec<PathBuf>) -> Result<PathBuf> {
    if files::exists(&path)? {
        return Err(Error::unusable(&path, "already exists"));
    }
    made.push(path.clone());
    Ok(path)
}

/// The entries of the old directory that the new one has too.
fn unchanged(layout: &Layout, edits: &[Edit]) -> Result<Vec<PathBuf>> {
    let dirs = [layout.data(), layout.member(), layout.snap(), layout.wal()];
    let own = [super::journal::work_dir(layout), super::journal::fence(layout)];
    let (mut kept, mut seen) = (Vec::new(), HashSet::new());
    seen.extend(edits.iter().map(|edit| edit.target.clone()));
    for dir in dirs {
        for path in files::children(dir)? {
            let is_skipped = dirs.contains(&files::resolve(&path)?.as_path())
                || [layout.member().join("wal"), layout.member().join("snap")].contains(&path)
                || own.contains(&path)
                || path.ends_with("lost+found")
                || !seen.insert(path.clone())
                || (!layout.is_read_by_etcd(&path) && Mount::of(&path)? != Mount::of(dir)?);
            if !is_skipped {
                kept.push(path);
            }
        }
    }
    Ok(kept)
}
