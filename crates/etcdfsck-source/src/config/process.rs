//! The command line and environment of a running etcd.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::environment::Environment;
use super::launch::{Launch, Start};
use super::paths::PathMap;
use super::value::{Value, Word};
use super::{Config, ConfigError, Origin, file, program};

impl Config {
    /// `process` is a directory of `/proc`, and `root` the tree that it was found in. `None` if it is no etcd member.
    pub(crate) fn of_process(process: &Path, root: &Path) -> Option<Result<Self, ConfigError>> {
        let command_line = words(&process.join("cmdline")).ok()?;
        let (program, arguments) = command_line.split_first()?;
        (program::is_etcd(program) && program::runs_member(arguments)).then(|| read(process, root, arguments))
    }
}

fn read(process: &Path, root: &Path, arguments: &[Word]) -> Result<Config, ConfigError> {
    let mut environment = Environment::default();
    for word in words(&process.join("environ"))? {
        if let Some((name, value)) = word.value.as_assignment() {
            environment.set_exported(&name, word.with(value));
        }
    }
    environment.working_dir = process.join("cwd").read_link().ok().map(|dir| Value::known(&dir.to_string_lossy()));

    // In a container it has a tree of its own, which can be reached only while it runs.
    let own_root = process.join("root");
    let identity = |dir: &Path| dir.metadata().ok().map(|status| (status.dev(), status.ino()));
    let tree = [root, Path::new("/")].into_iter().find(|tree| identity(tree) == identity(&own_root));
    let file = process.join("cmdline");
    let mut launch = Launch::new(PathMap::new(tree.unwrap_or(&own_root), &file));
    launch.starts.push(Start { arguments: arguments.to_vec(), environment });
    launch.into_config(&file)
}

fn words(path: &Path) -> Result<Vec<Word>, ConfigError> {
    let bytes = file::read_bytes(path).map_err(|cause| ConfigError::Unreadable { path: path.to_owned(), cause })?;
    let word = |text| Word { value: Value::known(text), origin: Origin::new(path, 1) };
    Ok(String::from_utf8_lossy(&bytes).split_terminator('\0').map(word).collect())
}
