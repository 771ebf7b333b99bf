//! Gets and caches the real programs, by running `get-programs`, which lists the packages.

use std::collections::HashMap;
use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Result, anyhow};

use crate::{Series, output};

/// Where the programs are kept: `$ETCDFSCK_TEST_CACHE`, or `etcdfsck-test` in the user's cache directory.
pub fn cache() -> PathBuf {
    env::var_os("ETCDFSCK_TEST_CACHE").map(PathBuf::from).unwrap_or_else(|| {
        let user_cache =
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
        user_cache.unwrap_or_else(env::temp_dir).join("etcdfsck-test")
    })
}

/// The path of the program `name` of `package`, which is fetched or built on first use.
pub fn path(package: &str, name: &str) -> Result<PathBuf> {
    static OUTCOMES: LazyLock<Mutex<HashMap<String, Result<(), String>>>> = LazyLock::new(Mutex::default);
    let mut outcomes = OUTCOMES.lock().unwrap_or_else(PoisonError::into_inner);
    let outcome =
        outcomes.entry(package.to_owned()).or_insert_with(|| get(package).map_err(|error| format!("{error:#}")));
    outcome.clone().map_err(|reason| anyhow!(reason))?;
    Ok(cache().join(package).join(name))
}

/// Whether `package` can be had. If not, says that the calling test leaves it out.
///
/// # Panics
/// If it cannot be had and `CI` is `true`.
pub fn available(package: &str) -> bool {
    let Err(reason) = path(package, "") else { return true };
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "{test} needs {package}: {reason}");
    let reason = reason.to_string();
    let cause = reason.lines().next_back().unwrap_or_default();
    // Unlike eprintln!, this gets past the test harness, which hides the output of tests that pass.
    let _ = writeln!(io::stderr(), "LEFT OUT: {test} with {package}: {cause}");
    false
}

/// Fails unless upstream's `bbolt check` accepts the backend. It comes with the package of etcd 3.7.
pub fn bbolt_check(db: &Path) -> Result<()> {
    output(Command::new(Series::V3_7.program("bbolt")?).arg("check").arg(db)).map(drop)
}

fn get(package: &str) -> Result<()> {
    let cache = cache();
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join(format!(".{package}.lock")))?;
    lock.lock()?;
    if !cache.join(package).exists() {
        let _ = writeln!(io::stderr(), "getting {package} into {}; a build can take minutes", cache.display());
    }
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("get-programs");
    output(Command::new(script).arg(cache).arg(package)).map(drop)
}
