//! A real member's files in memory, and the edits that an input asks for.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::{Input, backend, log, snapshot};

const MOST_EDITS: usize = 12;
const SECTOR: usize = 512;

/// Each file's path under `member`, and its bytes without most of the preallocated zeros.
#[derive(Clone)]
pub struct Image(pub Vec<(PathBuf, Vec<u8>)>);

/// The members that `fuzz/seed` has unpacked.
pub fn templates() -> &'static [Image] {
    static ALL: LazyLock<Vec<Image>> = LazyLock::new(|| {
        children(&Path::new(env!("CARGO_MANIFEST_DIR")).join("members")).iter().map(|dir| Image::read(dir)).collect()
    });
    &ALL
}

impl Image {
    /// The first byte chooses the member, and the rest are edits.
    pub fn chosen_by(input: &mut Input) -> Self {
        crate::use_one_thread();
        templates()[input.below(templates().len())].edited(input)
    }

    /// A copy with the edits that the input asks for.
    pub fn edited(&self, input: &mut Input) -> Self {
        let mut image = self.clone();
        for _ in 0..MOST_EDITS {
            if !input.0.is_empty() {
                image.edit(input);
            }
        }
        image
    }

    /// Writes it as a data directory in [`crate::fresh_dir`].
    pub fn write(&self) -> PathBuf {
        self.write_at(crate::fresh_dir().join("data"))
    }

    pub fn write_at(&self, data: PathBuf) -> PathBuf {
        for dir in ["member/snap", "member/wal"] {
            DirBuilder::new().recursive(true).mode(0o700).create(data.join(dir)).unwrap();
        }
        self.0.iter().for_each(|(path, bytes)| fs::write(data.join("member").join(path), bytes).unwrap());
        data
    }

    fn read(member: &Path) -> Self {
        let paths = ["snap", "wal"].into_iter().flat_map(|dir| children(&member.join(dir)));
        let read = |path: PathBuf| {
            let mut bytes = fs::read(&path).unwrap();
            while bytes.len() > 8192 && bytes.ends_with(&[0; 8192]) {
                bytes.truncate(bytes.len() - 4096);
            }
            bytes.shrink_to_fit();
            (path.strip_prefix(member).unwrap().to_owned(), bytes)
        };
        Self(paths.map(read).collect())
    }

    fn edit(&mut self, input: &mut Input) {
        let kind = input.byte() % 16;
        let ending = match kind {
            0..=3 => ".wal",
            4 => ".snap",
            5..=9 => "db",
            _ => ["", ".wal", "db"][input.below(3)],
        };
        let fits = |position: &usize| self.0[*position].0.to_string_lossy().ends_with(ending);
        let mut candidates: Vec<_> = (0..self.0.len()).filter(fits).collect();
        let Some(&mut position) = input.pick(&mut candidates) else { return };
        let (path, file) = &mut self.0[position];
        match kind {
            0..=3 => log::edit(file, input),
            4 => snapshot::edit(file, input),
            5 => backend::edit_meta(file, input),
            6 | 7 => backend::edit_page(file, input),
            8 | 9 => backend::edit_rows(file, input),
            10 => input.pick(file).into_iter().for_each(|byte| *byte ^= 1 << (input.byte() % 8)),
            11 => {
                let (at, new) = (input.below(file.len()), input.bytes());
                file[at..].iter_mut().zip(new).for_each(|(old, new)| *old = *new);
            }
            12 => {
                let (first, count) = (input.below(file.len() / SECTOR), 1 + input.below(32));
                file.chunks_mut(SECTOR).skip(first).take(count).for_each(|sector| sector.fill(0));
            }
            13 => file.truncate(input.below(file.len())),
            14 => drop(self.0.remove(position)),
            _ => {
                let (left, right) = (input.number(0), input.number(0));
                let names = [
                    format!("wal/{left:016x}-{right:016x}.wal"),
                    format!("snap/{left:016x}-{right:016x}.snap"),
                    format!("snap/{right:016x}.snap.db"),
                    format!("{}.broken", path.display()),
                ];
                let copy = (names[input.below(names.len())].clone().into(), file.clone());
                self.0.push(copy);
            }
        }
    }
}

fn children(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).expect("run fuzz/seed").map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}
