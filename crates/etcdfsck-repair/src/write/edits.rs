//! A plan's changes with their paths worked out: one edit for each path.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::error::{During, Result};
use crate::files::attributes::Attributes;
use crate::files::tree::{self, Entry};
use crate::files::{self, Mount};
use crate::layout::Layout;
use crate::plan::{Change, Producer};

pub(crate) struct Edit<'a> {
    pub target: PathBuf,
    pub content: Content<'a>,
}

/// What is at the target afterwards.
pub(crate) enum Content<'a> {
    Produced {
        size: u64,
        produce: Producer<'a>,
    },
    /// A file or tree in an undo record.
    Saved {
        path: PathBuf,
        entries: Vec<Entry>,
    },
    Nothing,
}

impl Edit<'_> {
    pub fn is_removal(&self) -> bool {
        matches!(self.content, Content::Nothing)
    }

    /// The saved file, if it can simply be renamed into place.
    pub fn renamable_source(&self) -> Result<Option<&Path>> {
        let Content::Saved { path, .. } = &self.content else { return Ok(None) };
        Ok((Mount::of(path)? == Mount::of(files::parent(&self.target))?).then_some(path))
    }
}

impl Content<'_> {
    pub fn size(&self) -> Result<u64> {
        match self {
            Self::Produced { size, .. } => Ok(size.saturating_add(tree::BLOCK)),
            Self::Saved { path, .. } => tree::copied_size(path),
            Self::Nothing => Ok(0),
        }
    }

    /// Writes the content to `path`, durably, with the owner and mode that suit `target`.
    pub fn write(self, path: &Path, target: &Path) -> Result<()> {
        match self {
            Self::Produced { produce, .. } => {
                let mut file = files::create(path)?;
                produce(&mut file).during("write", path)?;
                Attributes::for_new_contents(target)?.give_to(&file, path)?;
                files::sync_dir(files::parent(path))
            }
            Self::Saved { path: saved, entries } => {
                tree::copy(&saved, path)?;
                tree::restore_attributes(path, &entries)
            }
            Self::Nothing => Ok(()),
        }
    }
}

pub(crate) fn resolve<'a>(changes: Vec<Change<'a>>, layout: &Layout) -> Result<Vec<Edit<'a>>> {
    let (mut edits, mut targets): (Vec<Edit>, _) = (Vec::new(), HashSet::new());
    for change in changes {
        match change {
            Change::Put { place, size, produce } => {
                let target = layout.path_of(&place)?;
                if !targets.insert(target.clone()) {
                    edits.retain(|edit| edit.target != target);
                }
                edits.push(Edit { target, content: Content::Produced { size, produce } });
            }
            Change::Remove(place) => {
                let target = layout.path_of(&place)?;
                if files::exists(&target)? && targets.insert(target.clone()) {
                    edits.push(Edit { target, content: Content::Nothing });
                }
            }
            Change::PutBack { target, saved, entries } => {
                targets.insert(target.clone());
                edits.push(Edit { target, content: Content::Saved { path: saved, entries } });
            }
        }
    }
    Ok(edits)
}
