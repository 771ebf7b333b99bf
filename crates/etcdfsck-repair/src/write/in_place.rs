//! Stages a write beside the live files, saves the old ones, and hands over to the journal for the swap.

use std::io::Write;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::edits::{Content, Edit};
use super::journal::{self, Action, Journal};
use super::room::{BOOKKEEPING, Needs};
use super::{Applied, Directory, Request, Verify, require_uninterrupted};
use crate::error::{During, Error, Result};
use crate::files::attributes::Attributes;
use crate::files::stored::StoredPath;
use crate::files::{self, Mount, tree};
use crate::layout::Layout;
use crate::plan::{Undoing, Voters};

pub(super) struct Order {
    pub request: Request,
    pub voters: Voters,
    pub losses: Option<Vec<u8>>,
    pub undo_dir: Option<PathBuf>,
    pub undoing: Option<Undoing>,
}

pub(super) struct Job<'a> {
    edits: Vec<Edit<'a>>,
    /// Has one action for each edit, in the same order.
    journal: Journal,
    record: Option<Draft>,
    new_dirs: Vec<PathBuf>,
    losses_file: Option<PathBuf>,
    changes_member: bool,
    /// Deleting leftovers for good needs no journal, and so works on a disk without a free block.
    only_deletes_leftovers: bool,
}

impl<'a> Job<'a> {
    pub fn new(layout: &Layout, mut edits: Vec<Edit<'a>>, order: Order) -> Result<Self> {
        let Order { request, voters, losses, undo_dir, undoing } = order;
        let changes_member = edits.iter().any(|edit| layout.is_read_by_etcd(&edit.target));
        if changes_member {
            require_plain_files(layout, &edits)?;
        }
        let mut new_dirs = files::missing_dirs(layout.wal())?;
        for edit in edits.iter().filter(|edit| !edit.is_removal()) {
            new_dirs.extend(files::missing_dirs(files::parent(&edit.target))?);
        }
        new_dirs.sort();
        new_dirs.dedup();

        // An undo that discards nothing has nothing to keep.
        let undo_dir = undo_dir.filter(|_| undoing.is_none() || losses.is_some());
        let only_deletes_leftovers =
            !changes_member && undo_dir.is_none() && undoing.is_none() && edits.iter().all(Edit::is_removal);
        let (record, losses_file) = match (undo_dir, losses) {
            (Some(dir), losses) => {
                let draft = Draft::new(&dir, layout, &request, voters, &edits, &new_dirs, losses)?;
                let losses_file = draft.losses_file();
                (Some(draft), losses_file)
            }
            (None, Some(losses)) => (None, Some(add_losses_file(layout, &mut edits, losses)?)),
            (None, None) => (None, None),
        };

        let mut journal = Journal {
            request,
            layout: layout.clone(),
            actions: Vec::new(),
            publish: None,
            retire: None,
            scratch: vec![StoredPath(view_dir(layout))],
            spare_dirs: new_dirs.iter().cloned().map(StoredPath).collect(),
        };
        for edit in &edits {
            add_action(&mut journal, edit, record.as_ref())?;
        }
        if let Some(draft) = &record {
            journal.publish = Some((draft.partial().into(), draft.complete().into()));
            journal.scratch.push(draft.partial().into());
            journal.spare_dirs.extend(files::missing_dirs(files::parent(draft.partial()))?.into_iter().map(StoredPath));
        }
        if let Some(Undoing { record, spare_dirs }) = undoing {
            let retired = StoredPath(files::with_suffix(&record, ".partial"));
            journal.scratch.push(retired.clone());
            journal.retire = Some((StoredPath(record), retired));
            journal.spare_dirs.extend(spare_dirs.into_iter().map(StoredPath));
        }
        Ok(Self { edits, journal, record, new_dirs, losses_file, changes_member, only_deletes_leftovers })
    }

    pub fn needs(&self) -> Result<Needs> {
        let mut needs = Needs::default();
        if self.only_deletes_leftovers {
            return Ok(needs);
        }
        needs.add(self.journal.layout.data(), BOOKKEEPING)?;
        for edit in &self.edits {
            if !edit.is_removal() && edit.renamable_source()?.is_none() {
                needs.add(files::parent(&edit.target), edit.content.size()?)?;
            }
        }
        if let Some(draft) = &self.record {
            needs.add_for_undo(draft.partial(), draft.size()?)?;
        }
        Ok(needs)
    }

    pub fn run(mut self, directory: &mut Directory, verify: Verify) -> Result<Applied> {
        etcdfsck_source::interrupt::defer();
        if self.only_deletes_leftovers {
            // The list of losses, if there is one, comes last and has room by then.
            for Edit { target, content } in self.edits {
                tree::remove(&target)?;
                content.write(&target, &target)?;
            }
            return Ok(Applied { undo_record: None, losses_file: self.losses_file });
        }
        if let Err(error) = self.reach_commit(directory, verify) {
            // What cannot be swept now is swept by the next run, and matters only if it keeps etcd from starting.
            let blocks_etcd = self.journal.sweep().is_err() && self.journal.is_fenced().unwrap_or(true);
            return Err(if blocks_etcd { Error::Unfinished(error.into()) } else { error.full_disk_as_refusal() });
        }
        let finished = self.journal.roll_forward(&mut directory.locks).and_then(|()| self.journal.lower_fence());
        finished.map_err(|error| Error::Unfinished(error.into()))?;
        let _ = self.journal.sweep();
        Ok(Applied { undo_record: self.journal.publish.map(|(_, record)| record.0), losses_file: self.losses_file })
    }

    fn reach_commit(&mut self, directory: &mut Directory, verify: Verify) -> Result<()> {
        let layout = &self.journal.layout;
        create_inheriting(&files::missing_dirs(layout.member())?)?;
        self.journal.begin()?;
        create_inheriting(&self.new_dirs)?;
        for (edit, action) in std::mem::take(&mut self.edits).into_iter().zip(&self.journal.actions) {
            require_uninterrupted()?;
            match (action, edit.content) {
                (Action::Replace { with, .. }, Content::Saved { path, entries }) if **with == *path => {
                    tree::restore_attributes(&path, &entries)?;
                }
                (Action::Replace { with, .. }, content) => content.write(with, &edit.target)?,
                _ => {}
            }
        }
        // `undo` puts damage back on purpose.
        if self.changes_member && self.journal.retire.is_none() {
            super::require_sound(&self.link_view()?, verify)?;
        }
        if let Some(draft) = &self.record {
            require_uninterrupted()?;
            draft.save(&self.journal)?;
        }
        require_uninterrupted()?;
        self.journal.lock_incoming(&mut directory.locks)?;
        self.journal.raise_fence()?;
        directory.require_unchanged()?;
        self.journal.commit()
    }

    /// The data directory as it will be, made of links to the staged and the unchanged files.
    fn link_view(&self) -> Result<Layout> {
        let layout = &self.journal.layout;
        let view = Layout::under(&view_dir(layout));
        files::create_private_dirs(view.snap())?;
        files::create_private_dirs(view.wal())?;
        for (target, source) in self.journal.outcome()? {
            if let Some(source) = source
                && layout.is_read_by_etcd(&target)
                && let Some(link) = layout.counterpart(&target, &view)
            {
                symlink(source, &link).during("create", &link)?;
            }
        }
        Ok(view)
    }
}

fn view_dir(layout: &Layout) -> PathBuf {
    journal::work_dir(layout).join("staged")
}

fn add_action(journal: &mut Journal, edit: &Edit, record: Option<&Draft>) -> Result<()> {
    let target = StoredPath(edit.target.clone());
    let action = if edit.is_removal() {
        match record.and_then(|draft| draft.moved_to(&target)) {
            Some(to) => Action::MoveAway { target, to: StoredPath(to) },
            None => Action::Delete { target },
        }
    } else {
        let with = match edit.renamable_source()? {
            Some(saved) => saved.into(),
            None => {
                // Beside its target, so that a rename can finish the job, and under a name that etcd leaves alone.
                // Data directories can share a parent, so the number stands for the whole path of the target.
                let number = crc32fast::hash(target.as_os_str().as_encoded_bytes());
                let staged =
                    StoredPath(target.with_file_name(format!("etcdfsck-staged.{number}{}.tmp", journal.actions.len())));
                journal.scratch.push(staged.clone());
                staged
            }
        };
        Action::Replace { old_inode: files::status(&target)?.map(|status| status.ino()), target, with }
    };
    journal.actions.push(action);
    Ok(())
}

/// Where a finished write has put its list of losses, if it had any.
pub(super) fn saved_losses(journal: &Journal) -> Option<PathBuf> {
    if let Some((_, record)) = &journal.publish {
        return Some(record.join(crate::record::LOSSES)).filter(|path| path.exists());
    }
    for action in &journal.actions {
        if let Action::Replace { target, .. } = action {
            let name = target.file_name()?.to_string_lossy();
            if name.contains("losses-") && name.ends_with(".json") {
                return Some(target.to_path_buf());
            }
        }
    }
    None
}

/// Without an undo record to hold it, the list of losses is one more file of the write.
fn add_losses_file(layout: &Layout, edits: &mut Vec<Edit>, losses: Vec<u8>) -> Result<PathBuf> {
    let name = format!("losses-{}.json", crate::record::compact_time(jiff::Timestamp::now()));
    let beside = files::with_suffix(layout.data(), &format!(".{name}"));
    let may_write = rustix::fs::access(files::parent(&beside), rustix::fs::Access::WRITE_OK).is_ok();
    let lasts = Mount::of(&beside)? == Mount::of(layout.data())?;
    let target = if may_write && lasts { beside } else { layout.member().join(format!("etcdfsck-{name}")) };
    let content =
        Content::Produced { size: losses.len() as u64, produce: Box::new(move |file| file.write_all(&losses)) };
    edits.push(Edit { target: target.clone(), content });
    Ok(target)
}

fn require_plain_files(layout: &Layout, edits: &[Edit]) -> Result<()> {
    let db = layout.db();
    for path in edits.iter().map(|edit| &edit.target).chain(&layout.member_files()?) {
        let Some(status) = files::status(path)?.filter(|_| layout.is_read_by_etcd(path)) else { continue };
        if status.is_symlink() {
            return Err(Error::unusable(path, "is a symbolic link; put the file itself here, or use --out"));
        }
        if *path == db && status.nlink() > 1 && edits.iter().any(|edit| edit.target == db) {
            let problem = "has another hard link, which would be destroyed with the old db. Replace that link with a \
                           real copy, or use --out";
            return Err(Error::unusable(path, problem));
        }
    }
    Ok(())
}

/// Makes directories, outermost first, that belong to the owner of their parent.
pub(super) fn create_inheriting(dirs: &[impl AsRef<Path>]) -> Result<()> {
    dirs.iter().map(AsRef::as_ref).try_for_each(|dir| {
        files::create_private_dirs(dir)?;
        Attributes::inherited_from(files::parent(dir), 0o700)?.give_to(&files::open(dir)?, dir)
    })
}
