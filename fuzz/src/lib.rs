//! What the fuzz targets share: real members held in memory, and edits to them that get past the checksums.

mod backend;
mod input;
mod log;
mod member;
mod message;
mod session;
mod snapshot;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Once};

pub use input::Input;
pub use member::{Image, templates};
pub use session::{begin, repair};

/// So that an input takes the same path each time. It must come before any use of the pool.
fn use_one_thread() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap());
}

/// An empty directory, the same one at each call.
pub fn fresh_dir() -> &'static Path {
    static DIR: LazyLock<PathBuf> = LazyLock::new(|| {
        use_one_thread();
        std::env::temp_dir().join(format!("etcdfsck-fuzz-{}", std::process::id()))
    });
    let _ = fs::remove_dir_all(&*DIR);
    fs::create_dir_all(&*DIR).unwrap();
    &DIR
}

/// A new file with these bytes, alone in [`fresh_dir`].
pub fn file(name: &str, bytes: &[u8]) -> PathBuf {
    let path = fresh_dir().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

/// Checks `path` if it is recognised, and serialises the report.
pub fn check(path: &Path) {
    if let Ok(files) = etcdfsck_source::Files::open(path, None) {
        serde_json::to_vec(&etcdfsck_check::Diagnosis::of(&files).report).unwrap();
    }
}
