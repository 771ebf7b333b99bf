//! `check --cluster`: every member of a running cluster, held against the others.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use anyhow::{bail, ensure};
use etcdfsck_check::cluster::{outrun, survey};
use etcdfsck_check::{Diagnosis, Options};
use etcdfsck_source::config::{Access, Config};
use etcdfsck_source::installed::{Installation, Setup};

use super::{Args, Document, host};
use crate::failure::{Cause, Failure};
use crate::input::Input;
use crate::live::cluster::Cluster;
use crate::output::{Format, Output, with_progress};
use crate::render;

/// How often members are read anew because a compaction came between them and the others.
const MOST_REREADS: usize = 3;

pub(super) fn check(
    endpoint: Option<&str>,
    args: &Args,
    out: &mut Output,
    document: &mut Document,
) -> anyhow::Result<()> {
    let keyring = args.encryption.given()?;
    let options = Options { version: args.etcd_version, keyring: keyring.as_ref(), ..Options::default() };
    let mut seen = BTreeSet::new();
    for access in accesses(endpoint, args, out, document)? {
        let (urls, flags) = (access.urls.join(","), args.live.or(&access));
        let outcome = match with_progress(|| Cluster::find(&urls, &flags)) {
            Ok(cluster) if !seen.insert(cluster.id) => continue,
            found => found.and_then(|cluster| check_one(&cluster, &options, out, document)),
        };
        if let Err(error) = outcome {
            document.fail(&error);
        }
    }
    Ok(())
}

fn check_one(
    cluster: &Cluster<'_>,
    options: &Options<'_>,
    out: &mut Output,
    document: &mut Document,
) -> anyhow::Result<()> {
    let (mut read, unseen) = with_progress(|| cluster.read_all())?;
    for rereads in 0.. {
        let diagnoses = with_progress(|| Vec::from_iter(read.iter().map(|files| Diagnosis::new(files, options))));
        let behind = outrun(&diagnoses);
        if behind.is_empty() || rereads == MOST_REREADS {
            let (summary, reports) = with_progress(|| survey(&diagnoses, &unseen));
            if out.format == Format::Text {
                if !document.clusters.is_empty() {
                    writeln!(out)?;
                }
                render::cluster::show(out, &summary, &reports)?;
            }
            document.clusters.push(summary);
            document.targets.extend(reports);
            break;
        }
        drop(diagnoses);
        for position in behind {
            if let Some(newer) = with_progress(|| cluster.read_again(&read[position])) {
                read[position] = newer;
            }
        }
    }
    Ok(())
}

/// Endpoints that are named, or else those of a configuration, of etcdctl's variable, or of this host's etcd.
fn accesses(
    endpoint: Option<&str>,
    args: &Args,
    out: &mut Output,
    document: &mut Document,
) -> anyhow::Result<Vec<Access>> {
    let root = args.config.root.as_deref();
    let mut config = args.config.config.as_deref().map(|file| Config::load(file, root)).transpose()?;
    let mut urls = Vec::new();
    for path in endpoint.map(Path::new).into_iter().chain(args.paths.iter().map(AsRef::as_ref)) {
        let input = Input::new(path, None);
        match (input.urls(), input.config(root)) {
            (Some(named), _) => urls.push(named.to_owned()),
            (None, Some(named)) if config.is_none() => config = Some(named),
            _ => {
                bail!(Failure::usage(format!("--cluster takes endpoints or one configuration, not {}", path.display())))
            }
        }
    }
    if let Some(config) = config {
        let access = config.access();
        let urls = if urls.is_empty() { access.urls } else { urls };
        ensure!(
            !urls.is_empty(),
            Failure::unsuitable(&config.file, "cannot tell where etcd listens; give an endpoint")
        );
        return Ok(vec![Access { urls, ..access }]);
    }
    if urls.is_empty() && root.is_none() {
        urls.extend(std::env::var("ETCDCTL_ENDPOINTS").ok().filter(|urls| !urls.is_empty()));
    }
    if urls.is_empty() {
        return accesses_of(host::search(args, out, document)?);
    }
    Ok(vec![Access { urls, ..Access::default() }])
}

/// Under kOps a host has members of two clusters.
fn accesses_of(found: Vec<Installation>) -> anyhow::Result<Vec<Access>> {
    let all = Vec::from_iter(found.iter().filter_map(Installation::access));
    if !all.is_empty() {
        return Ok(all);
    }
    for installation in found {
        if let Setup::Unreadable(error) = installation.setup {
            return Err(error.into());
        }
    }
    bail!(Failure::new(Cause::NotFound, "cannot tell where etcd listens on this host; give an endpoint"))
}
