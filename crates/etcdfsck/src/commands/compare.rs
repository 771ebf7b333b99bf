//! `compare`: do these members agree, and which is best?

use std::io::{self, Write};
use std::path::PathBuf;

use anstyle::{AnsiColor, Style};
use anyhow::ensure;
use etcdfsck_check::catalogue::{REPAIR, cluster as codes};
use etcdfsck_check::cluster::{Comparison, Contender, Standing, compare};
use etcdfsck_check::words::{count, defuse, shell_path};
use etcdfsck_check::{Options, Report, Severity};
use etcdfsck_model::Member;
use etcdfsck_source::Kind;

use crate::commands::Exit;
use crate::documents::compare::{Document, Target};
use crate::failure::Failure;
use crate::output::{Format, Output, with_progress};
use crate::{live, render};

#[derive(clap::Args)]
pub struct Args {
    /// The data directories of stopped members, or archives of them; backups and endpoints are compared by their keys
    #[arg(required = true, num_args = 2.., value_name = "DIR")]
    paths: Vec<PathBuf>,

    /// Where the logs are, if etcd runs with --wal-dir: once for each DIR, in the same order
    #[arg(long, value_name = "DIR")]
    wal_dir: Vec<PathBuf>,

    #[command(flatten)]
    live: live::Flags,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    ensure!(
        [0, args.paths.len()].contains(&args.wal_dir.len()),
        Failure::usage("give --wal-dir once for each directory, or not at all")
    );
    let mut inputs = Vec::new();
    for (position, path) in args.paths.iter().enumerate() {
        let input = live::Input::open(path, args.wal_dir.get(position).map(PathBuf::as_path), &args.live)?;
        let files = input.files();
        let is_member = matches!(files.kind, Kind::DataDir | Kind::Empty | Kind::Db | Kind::Backup);
        ensure!(is_member, Failure::unsuitable(path, "neither a member's data directory nor a backup"));
        inputs.push(input);
    }
    let (mut comparison, reports) = with_progress(|| {
        let members: Vec<_> = inputs.iter().map(|input| Member::read(input.files())).collect();
        let reports: Vec<_> = inputs.iter().zip(&members).map(examine).collect();
        let contenders = members.iter().zip(&args.paths).zip(&reports);
        let contenders = contenders.map(|((member, path), report)| Contender {
            path,
            member,
            is_sound: !report.findings.has_errors(),
            cluster_id: report.member.as_ref().map(|member| member.cluster_id.0),
        });
        (compare(&contenders.collect::<Vec<_>>()), reports)
    });
    let own = comparison.standings.drain(..).zip(comparison.findings.drain(..));
    let targets: Vec<_> = (reports.into_iter().zip(&args.paths).zip(own))
        .map(|((report, path), (mut standing, mut findings))| {
            if let Some(member) = report.member.as_ref().filter(|_| report.kind == Kind::Endpoint) {
                (standing.name, standing.member_id) = (member.name.clone(), Some(member.id));
            }
            findings.extend(report.findings);
            Target { report: Report { path: path.clone(), findings, ..report }, standing }
        })
        .collect();
    match out.format {
        Format::Json => out.json(&Document::new(&targets, &comparison))?,
        _ => show(out, &targets, &comparison)?,
    }
    Ok(if targets.iter().any(|target| target.report.findings.has_errors()) { Exit::Problem } else { Exit::Fine })
}

fn examine((input, member): (&live::Input, &Member<'_>)) -> Report {
    match (input, member.files.kind) {
        (live::Input::Running(snapshot), _) => snapshot.check(&Options::default()),
        (_, Kind::Backup) => etcdfsck_check::check(member.files, &Options::default()),
        _ => etcdfsck_check::examine(member, &Options::default()),
    }
}

fn show(out: &mut Output, targets: &[Target], comparison: &Comparison) -> io::Result<()> {
    let (colour, verdict) = verdict(targets);
    writeln!(out, "{}", out.paint(colour.on_default().bold(), verdict))?;
    let heading = ["", "member", "cluster", "term", "applied", "commit", "last", "revision", "compacted"];
    render::table(out, std::iter::once(heading.map(String::from).into()).chain(targets.iter().map(row)))?;
    for Target { report, .. } in targets.iter().filter(|target| !target.report.findings.is_empty()) {
        let heading = out.paint(Style::new().bold().underline(), defuse(&report.path.to_string_lossy()));
        write!(out, "\n{heading}")?;
        render::findings(out, &report.findings)?;
    }
    writeln!(out)?;
    let best = comparison.best.as_ref().and_then(|(best, why)| Some((&targets.get(*best)?.report.path, why)));
    if let Some((path, why)) = best {
        writeln!(out, "Best survivor: {}, because {}.", defuse(&path.to_string_lossy()), defuse(why))?;
    }
    if let Some(coverage) = &comparison.coverage {
        writeln!(out, "{}.", coverage.describe())?;
    }
    writeln!(out, "Nothing was modified.")?;

    let from_others = |own: &PathBuf| -> String {
        let others = targets
            .iter()
            .map(|target| &target.report)
            .filter(|other| other.path != *own && other.kind == Kind::DataDir);
        others.map(|other| format!(" --from {}", shell_path(&other.path))).collect()
    };
    let worst = targets.iter().find_map(|Target { report, .. }| {
        Some((report, report.findings.first().filter(|finding| finding.severity == Severity::Error)?))
    });
    match (worst, best) {
        (Some((report, finding)), _) if finding.next_step == REPAIR && report.kind == Kind::DataDir => {
            writeln!(out, "Next:  etcdfsck repair {}{}", shell_path(&report.path), from_others(&report.path))
        }
        (Some((_, finding)), _) => writeln!(out, "Next:  {}", defuse(&finding.next_step)),
        (None, Some((path, _))) if live::urls(path).is_none() => {
            writeln!(
                out,
                "If they cannot form a quorum again:  etcdfsck member solo {}{}",
                shell_path(path),
                from_others(path)
            )
        }
        (None, _) => Ok(()),
    }
}

fn verdict(targets: &[Target]) -> (AnsiColor, String) {
    let has = |code| targets.iter().any(|target| target.report.findings.has(code));
    let damaged = targets.iter().filter(|target| target.report.findings.has_errors()).count();
    let members = count(targets.len(), "member");
    if has(&codes::CLUSTER_DIFFERS) {
        (AnsiColor::Red, "These are members of DIFFERENT CLUSTERS".to_owned())
    } else if has(&codes::HISTORY_FORKED) {
        (AnsiColor::Red, "These members share a cluster ID but have DIFFERENT HISTORIES".to_owned())
    } else if has(&codes::MEMBER_DIVERGED) {
        (AnsiColor::Red, "These members have DIVERGED".to_owned())
    } else if damaged > 0 {
        (AnsiColor::Red, format!("There is DAMAGE in {damaged} of {members}"))
    } else if has(&codes::MEMBER_UNCOMPARED) {
        (AnsiColor::Yellow, format!("The {members} agree as far as they can be compared"))
    } else if has(&codes::MEMBER_LAGS) {
        (AnsiColor::Green, format!("The {members} agree, apart from lag"))
    } else {
        (AnsiColor::Green, format!("The {members} agree"))
    }
}

fn row(Target { report, standing }: &Target) -> Vec<String> {
    let Standing { term, consistent_index, commit_index, last_index, revision, compact_revision, .. } = standing;
    let name = standing.name.clone().or(standing.member_id.map(|id| id.to_string())).unwrap_or_else(|| "-".to_owned());
    let from_log = |number: &u64| if report.log.is_some() { number.to_string() } else { "-".to_owned() };
    vec![
        report.path.to_string_lossy().into_owned(),
        if standing.learner { format!("{name} (learner)") } else { name },
        standing.cluster_id.map_or_else(|| "-".to_owned(), |id| id.to_string()),
        from_log(term),
        consistent_index.to_string(),
        from_log(commit_index),
        from_log(last_index),
        revision.to_string(),
        compact_revision.to_string(),
    ]
}
