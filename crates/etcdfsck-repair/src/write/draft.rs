//! An undo record in the making.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Request;
use super::edits::Edit;
use super::journal::Journal;
use crate::error::{Error, Result};
use crate::files::sealed::Sealed;
use crate::files::stored::StoredPath;
use crate::files::{self, Mount, contents, tree};
use crate::layout::Layout;
use crate::plan::Voters;
use crate::record::{After, INDEX, LOSSES, Record, Saved, compact_time, list};

pub(super) struct Draft {
    partial: PathBuf,
    complete: PathBuf,
    record: Record,
    items: Vec<Item>,
    /// The copy of each item that is moved, by its original.
    moved: HashMap<PathBuf, PathBuf>,
    losses: Option<Vec<u8>>,
}

struct Item {
    original: PathBuf,
    copy: PathBuf,
    /// Renamed into the record during the swap, which takes neither time nor room.
    is_moved: bool,
}

impl Draft {
    pub fn new(
        undo_dir: &Path,
        layout: &Layout,
        request: &Request,
        voters: Voters,
        edits: &[Edit],
        new_dirs: &[PathBuf],
        losses: Option<Vec<u8>>,
    ) -> Result<Self> {
        if layout.counterpart(undo_dir, layout).is_some() || edits.iter().any(|edit| undo_dir.starts_with(&edit.target))
        {
            return Err(Error::unusable(
                undo_dir,
                "the undo directory must be outside the directories that are being changed",
            ));
        }
        // Once etcd has run, only a whole member can be put back: an old log does not fit a backend that has moved on.
        let whole_member = edits.iter().any(|edit| layout.is_read_by_etcd(&edit.target));
        let mut items = Vec::new();
        if whole_member {
            let copies = Layout::under(Path::new("old"));
            for original in layout.member_files()? {
                items.extend(layout.counterpart(&original, &copies).map(|copy| Item {
                    original,
                    copy,
                    is_moved: false,
                }));
            }
        }
        let (mut saved, mut moved) =
            (HashSet::<_>::from_iter(items.iter().map(|it| it.original.clone())), HashMap::new());
        for edit @ Edit { target, .. } in edits {
            if files::exists(target)? && saved.insert(target.clone()) {
                let copy = Path::new("other").join(items.len().to_string()).join(files::name(target));
                let is_moved = edit.is_removal() && Mount::of(target)? == Mount::of(undo_dir)?;
                moved.extend(is_moved.then(|| (target.clone(), copy.clone())));
                items.push(Item { original: target.clone(), copy, is_moved });
            }
        }
        let now = Timestamp::now();
        let number = list(undo_dir)?.last().map_or(1, |(last, _)| last.saturating_add(1));
        let complete =
            undo_dir.join(format!("{number:04}-{}-{}", request.command.replace(' ', "-"), compact_time(now)));
        let record = Record {
            command: request.command.clone(),
            time: now.as_second(),
            layout: layout.clone(),
            voters,
            whole_member,
            saved: Vec::new(),
            after: Vec::new(),
            new_dirs: new_dirs.iter().cloned().map(StoredPath).collect(),
        };
        // Several members may share one undo directory.
        let partial = files::with_suffix(&complete, &format!(".{}.partial", std::process::id()));
        Ok(Self { partial, complete, record, items, moved, losses })
    }

    pub fn partial(&self) -> &Path {
        &self.partial
    }

    pub fn complete(&self) -> &Path {
        &self.complete
    }

    pub fn losses_file(&self) -> Option<PathBuf> {
        self.losses.as_ref().map(|_| self.complete.join(LOSSES))
    }

    pub fn moved_to(&self, original: &Path) -> Option<PathBuf> {
        Some(self.partial.join(self.moved.get(original)?))
    }

    pub fn size(&self) -> Result<u64> {
        let fixed = 8 * tree::BLOCK + self.losses.as_ref().map_or(0, |losses| losses.len() as u64);
        self.items.iter().try_fold(fixed, |total, item| {
            Ok(total.saturating_add(if item.is_moved { tree::BLOCK } else { tree::copied_size(&item.original)? }))
        })
    }

    /// Fills the partial record, once the new files are staged.
    pub fn save(&self, journal: &Journal) -> Result<()> {
        let mut record = self.record.clone();
        files::create_private_dirs(&self.partial)?;
        for Item { original, copy, is_moved } in &self.items {
            let path = self.partial.join(copy);
            files::create_private_dirs(files::parent(&path))?;
            let entries = if *is_moved { tree::describe(original)? } else { tree::copy(original, &path)? };
            if !is_moved {
                // A courtesy to whoever copies these back by hand. The index has them too, and this disk may not
                // support them.
                let _ = tree::restore_attributes(&path, &entries);
            }
            record.saved.push(Saved { original: original.as_path().into(), copy: copy.as_path().into(), entries });
        }
        let changed: HashSet<&Path> = journal.actions.iter().map(|action| action.target()).collect();
        let saved: HashMap<&Path, &Saved> = record.saved.iter().map(|saved| (&*saved.original, saved)).collect();
        for (path, source) in journal.outcome()? {
            let is_changed = changed.contains(path.as_path());
            if is_changed || (record.whole_member && record.layout.is_read_by_etcd(&path)) {
                let file = match source {
                    Some(source) if is_changed => Some(contents::digest(&source)?),
                    Some(_) => saved.get(path.as_path()).and_then(|saved| saved.digest()),
                    None => None,
                };
                record.after.push(After { path: StoredPath(path), file });
            }
        }
        if let Some(losses) = &self.losses {
            files::create_with(&self.partial.join(LOSSES), losses)?;
        }
        record.write(&self.partial.join(INDEX))
    }
}
