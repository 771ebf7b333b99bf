//! The modules of the repair crate import each other in one direction only.

use std::fs;
use std::path::{Path, PathBuf};

use etcdfsck_testkit::Result;
use etcdfsck_testkit::fixtures::testdata;

fn files_of(module: &Path) -> Result<Vec<PathBuf>> {
    if !module.is_dir() {
        return Ok(vec![module.with_extension("rs")]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(module)? {
        let path = entry?.path();
        if !path.ends_with("tests.rs") {
            files.extend(files_of(&path)?);
        }
    }
    Ok(files)
}

#[test]
fn a_module_of_the_repair_crate_imports_only_those_declared_before_it() -> Result<()> {
    let root = testdata("../crates/etcdfsck-repair/src");
    let library = fs::read_to_string(root.join("lib.rs"))?;
    let declared = library.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod "));
    let modules: Vec<_> = declared.map(|name| name.trim_end_matches(';')).collect();
    assert!(modules.len() > 10);
    for (position, module) in modules.iter().enumerate() {
        for file in files_of(&root.join(module))? {
            for path in fs::read_to_string(&file)?.split("crate::").skip(1) {
                let (list, _) = path.strip_prefix('{').and_then(|list| list.split_once('}')).unwrap_or((path, ""));
                let items = if path.starts_with('{') { list.split(',').collect() } else { vec![list] };
                for item in items {
                    let name = item.trim().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next();
                    assert!(modules[..=position].contains(&name.unwrap()), "{} uses {name:?}", file.display());
                }
            }
        }
    }
    Ok(())
}
