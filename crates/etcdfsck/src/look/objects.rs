//! The flags that name Kubernetes objects as kubectl does.

use std::io;

use etcdfsck_check::names::{Ambiguous, Names, Selection};

use super::listing::remark;
use crate::failure::{Cause, Failure};
use crate::output::Output;

#[derive(clap::Args)]
pub struct NamespaceFlag {
    /// The Kubernetes namespace of a KEY that is given as KIND/NAME [default: the namespace "default"]
    #[arg(long, short, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl NamespaceFlag {
    pub fn key(&self, names: &Names<'_>, given: &[u8]) -> Result<Vec<u8>, Failure> {
        names.key(given, self.namespace.as_deref()).map_err(ambiguous)
    }
}

#[derive(clap::Args)]
pub struct ObjectFlags {
    /// Only this Kubernetes namespace and the objects in it
    #[arg(long, short, value_name = "NAME")]
    pub namespace: Option<String>,

    /// Only Kubernetes objects of these kinds, spelled as for kubectl
    #[arg(long, value_delimiter = ',')]
    kind: Vec<String>,
}

impl ObjectFlags {
    pub fn is_given(&self) -> bool {
        self.namespace.is_some() || !self.kind.is_empty()
    }

    pub fn select(&self, names: &Names<'_>, given: &[u8]) -> Result<Selection, Failure> {
        names.select(given, self.namespace.as_deref(), &self.kind).map_err(ambiguous)
    }
}

fn ambiguous(several: Ambiguous) -> Failure {
    Failure::new(Cause::Ambiguous, several.to_string())
}

/// For when nothing was found under a name.
pub fn suggest(out: &mut Output, names: &Names<'_>, given: &[u8], namespace: Option<&str>) -> io::Result<()> {
    names.suggest(given, namespace).map_or(Ok(()), |sentence| remark(out, &sentence))
}
