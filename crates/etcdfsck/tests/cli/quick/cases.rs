//! The cases of the quick tier: each recording, undamaged and with every kind of damage, and the other directories in
//! `testdata` as they are.
//!
//! ```text
//! for_each_case(&Case::all()?, |case| {
//!     let scene = case.make()?;
//!     etcdfsck_json!("check", scene.data_dir);
//!     Ok(())
//! })
//! ```

use std::fmt;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcdfsck_testkit::fixtures::{self, Fixture, Recording};
use etcdfsck_testkit::{Damage, Result, files, scratch};
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

/// An archive in `testdata` that is not a recording.
struct Sample {
    name: &'static str,
    archive: &'static str,
    data_dirs: &'static [&'static str],
}

const SAMPLES: [Sample; 6] = [
    Sample { name: "v34-v2-auth", archive: "corpus/v34-v2-auth.tar.xz", data_dirs: &["."] },
    Sample { name: "v35-kubernetes", archive: "corpus/v35-kubernetes.tar.xz", data_dirs: &["."] },
    Sample { name: "bootstrap", archive: "samples/bootstrap.tar.xz", data_dirs: &["bootstrap/master-0"] },
    Sample { name: "etcd2", archive: "samples/etcd2.tar.xz", data_dirs: &["etcd2/member-dir", "etcd2/proxy-dir"] },
    Sample {
        name: "migration",
        archive: "samples/migration.tar.xz",
        data_dirs: &["migration/before", "migration/in-place", "migration/restored", "migration/key-copy"],
    },
    Sample { name: "openshift3", archive: "samples/openshift3.tar.xz", data_dirs: &["openshift3/var/lib/etcd"] },
];

/// One directory with at most one kind of damage. `Debug` gives its name, such as `3.5-cluster/DbZeroLeaf`.
pub struct Case {
    /// The name of the archive or directory in `testdata`.
    pub fixture: String,
    /// Tells the cases of one fixture apart.
    pub variant: String,
    pub recording: Option<Recording>,
    pub damage: Option<Damage>,
    /// The fixture, unpacked once for all its cases.
    unpacked: Arc<TempDir>,
    /// What in `unpacked` to copy.
    part: &'static str,
}

/// A private copy of a case, which a test may change.
pub struct Scene {
    pub data_dir: PathBuf,
    /// For a recording: its backups, its peers and what it served.
    pub recorded: Option<Fixture>,
    /// Holds the data directory where `recorded` does not.
    _root: Option<TempDir>,
}

impl Case {
    /// The cases of one fixture are neighbours, and those of a recording begin with the undamaged one.
    pub fn all() -> Result<Vec<Self>> {
        let mut cases = Vec::new();
        for recording in Recording::all() {
            cases.extend(Self::of_recording(recording)?);
        }
        // Some hold hundreds of megabytes of preallocated zeros.
        let samples = SAMPLES.par_iter().map(|sample| fixtures::unpack(sample.archive)).collect::<Result<Vec<_>>>()?;
        for (sample, unpacked) in SAMPLES.iter().zip(samples) {
            let unpacked = Arc::new(unpacked);
            for data_dir in sample.data_dirs {
                cases.push(Self::as_it_is(sample.name, &unpacked, data_dir));
            }
        }
        let damaged = Arc::new(scratch()?);
        files::sparse_copy(&fixtures::testdata("damaged"), damaged.path())?;
        cases.push(Self::as_it_is("damaged", &damaged, "."));
        Ok(cases)
    }

    fn of_recording(recording: Recording) -> Result<Vec<Self>> {
        let unpacked = Arc::new(fixtures::unpack(&recording.archive())?);
        let case = |variant: String, damage: Option<Damage>| Self {
            fixture: recording.to_string(),
            variant,
            recording: Some(recording),
            damage,
            unpacked: Arc::clone(&unpacked),
            part: ".",
        };
        let mut cases = vec![case("undamaged".to_owned(), None)];
        for damage in Damage::all() {
            cases.push(case(format!("{damage:?}"), Some(damage)));
        }
        Ok(cases)
    }

    fn as_it_is(fixture: &str, unpacked: &Arc<TempDir>, data_dir: &'static str) -> Self {
        let last_name = Path::new(data_dir).file_name().and_then(|name| name.to_str());
        Self {
            fixture: fixture.to_owned(),
            variant: last_name.unwrap_or("data").to_owned(),
            recording: None,
            damage: None,
            unpacked: Arc::clone(unpacked),
            part: data_dir,
        }
    }

    /// Gives the same bytes each time.
    pub fn make(&self) -> Result<Scene> {
        let scene = self.make_undamaged()?;
        if let Some(damage) = self.damage {
            damage.apply(&scene.data_dir, self.seed())?;
        }
        Ok(scene)
    }

    pub fn make_undamaged(&self) -> Result<Scene> {
        let root = scratch()?;
        let original = self.unpacked.path().join(self.part);
        let Some(recording) = self.recording else {
            let data_dir = root.path().join("data");
            files::sparse_copy(&original, &data_dir)?;
            // Not every fixture records this mode, and the umask must not decide whether `dir-mode` is raised.
            fs::set_permissions(&data_dir, Permissions::from_mode(0o700))?;
            return Ok(Scene { data_dir, recorded: None, _root: Some(root) });
        };
        files::sparse_copy(&original, root.path())?;
        let fixture = Fixture::at(recording, root)?;
        Ok(Scene { data_dir: fixture.data_dir.clone(), recorded: Some(fixture), _root: None })
    }

    /// From the name, so that a new fixture or kind of damage moves no other case's damage.
    pub fn seed(&self) -> u64 {
        let digest = Sha256::digest(format!("{self:?}"));
        u64::from_be_bytes(digest[..8].try_into().expect("a digest has 32 bytes"))
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.fixture, self.variant)
    }
}

impl Scene {
    /// The scratch directory that holds all of this scene.
    pub fn root(&self) -> &Path {
        self.data_dir.parent().expect("the data directory lies in a scratch directory")
    }
}
