//! Reads the pages of the manual: as much Markdown as they use.

use std::fs;
use std::path::{Path, PathBuf};

use etcdfsck_testkit::Result;
use etcdfsck_testkit::fixtures::testdata;

pub fn repository() -> PathBuf {
    testdata("").parent().expect("testdata is in the repository").to_owned()
}

pub struct Page {
    /// From the top of the repository.
    pub path: PathBuf,
    pub headings: Vec<String>,
    pub blocks: Vec<Block>,
    /// All that is outside the blocks.
    prose: String,
}

/// Fenced or indented code.
pub struct Block {
    pub heading: String,
    pub language: String,
    text: String,
}

impl Page {
    /// The README, and every page under `docs`, `examples` and `packaging`.
    pub fn all() -> Result<Vec<Self>> {
        let (root, mut paths) = (repository(), vec![PathBuf::from("README.md")]);
        let mut pending = Vec::from(["docs", "examples", "packaging"].map(|name| root.join(name)));
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?);
            } else if path.extension().is_some_and(|end| end == "md") {
                paths.push(path.strip_prefix(&root)?.to_owned());
            }
        }
        paths.sort();
        paths.iter().map(Self::read).collect()
    }

    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let text = fs::read_to_string(repository().join(&path))?;
        let (headings, blocks, prose) = Default::default();
        let mut page = Self { path: path.as_ref().to_owned(), headings, blocks, prose };
        let (mut lines, mut follows_blank) = (text.lines().peekable(), true);
        while let Some(line) = lines.next() {
            if let Some(language) = line.trim_start().strip_prefix("```") {
                page.add_block(language, lines.by_ref().take_while(|line| line.trim() != "```"));
            } else if follows_blank && line.starts_with("    ") {
                let rest = std::iter::from_fn(|| lines.next_if(|line| line.starts_with("    ")));
                page.add_block("", std::iter::once(line).chain(rest));
            } else if let Some((_, title)) = line.split_once("# ").filter(|_| line.starts_with('#')) {
                page.headings.push(title.to_owned());
            } else {
                page.prose.extend([line, " "]);
            }
            follows_blank = line.is_empty();
        }
        Ok(page)
    }

    /// The code within sentences and tables.
    pub fn spans(&self) -> impl Iterator<Item = &str> {
        self.prose.split('`').skip(1).step_by(2)
    }

    pub fn links(&self) -> impl Iterator<Item = &str> {
        self.prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0))
    }

    fn add_block<'a>(&mut self, language: &str, lines: impl Iterator<Item = &'a str>) {
        let heading = self.headings.last().cloned().unwrap_or_default();
        let text = lines.map(str::trim).collect::<Vec<_>>().join("\n");
        self.blocks.push(Block { heading, language: language.to_owned(), text });
    }
}

impl Block {
    /// Its lines, with continued ones joined.
    pub fn lines(&self) -> Vec<String> {
        let joined = self.text.replace("\\\n", "").replace("&&\n", "&& ");
        joined.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect()
    }
}
