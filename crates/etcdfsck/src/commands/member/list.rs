//! `member list`: every copy of the membership, side by side.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use anstyle::AnsiColor;
use clap::builder::NonEmptyStringValueParser;
use etcdfsck_check::catalogue::Concern;
use etcdfsck_check::cluster::{
    MembershipCopy, Mentions, Source, find_address, fingerprint, listing_obstacle, membership_copies, served_membership,
};
use etcdfsck_check::words::{count, defuse, escape};
use etcdfsck_check::{Advice, Diagnosis, Finding, Findings, Hex, Options};
use etcdfsck_model::cluster::Membership;
use etcdfsck_model::{Member, Version};

use crate::commands::Exit;
use crate::documents::members::{Document, ListedCopy, ListedMember};
use crate::input::Input;
use crate::output::{Format, Output, with_progress};
use crate::render::table::Table;
use crate::{live, render};

#[derive(clap::Args)]
pub struct Args {
    /// A data directory, a backup or an endpoint
    #[arg(value_name = "DIR")]
    path: PathBuf,

    /// The WAL directory, if etcd runs with --wal-dir
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<PathBuf>,

    /// The version of etcd that will start [default: the newest release of the minor version that wrote the files]
    #[arg(long, value_name = "X.Y[.Z]")]
    etcd_version: Option<Version>,

    /// Also list the keys that mention this address or host name
    #[arg(long, value_name = "ADDR", value_parser = NonEmptyStringValueParser::new())]
    find_address: Option<String>,

    #[command(flatten)]
    live: live::Flags,
}

struct Listing<'a> {
    args: &'a Args,
    member: &'a Member<'a>,
    version: Version,
    /// As this etcd sees it after its start.
    membership: Membership,
    copies: Vec<MembershipCopy>,
    findings: Findings,
    mentions: Option<Mentions>,
    obstacle: Option<&'static str>,
    advice: Option<Advice>,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let files = Input::new(&args.path, args.wal_dir.as_deref()).open(&args.live)?;
    let diagnosis =
        with_progress(|| Diagnosis::new(&files, &Options { version: args.etcd_version, ..Options::default() }));
    let Diagnosis { member, version, report, .. } = &diagnosis;
    let is_about_members = |finding: &&Finding| matches!(finding.concern(), Concern::Identity | Concern::Membership);
    let findings: Findings = report.findings.iter().filter(is_about_members).cloned().collect();
    let obstacle = listing_obstacle(&diagnosis, args.find_address.is_some());
    let listing = Listing {
        args,
        member,
        version: *version,
        membership: served_membership(member).unwrap_or_else(|| member.membership_under(*version)),
        copies: membership_copies(member, *version),
        mentions: args.find_address.as_ref().map(|address| find_address(member, address)),
        advice: if obstacle.is_some() {
            Some(Advice::Run(report.subject.check()))
        } else {
            report.subject.advise(&findings)
        },
        findings,
        obstacle,
    };
    match out.format {
        Format::Json => out.json(&listing.document())?,
        _ => listing.show(out)?,
    }
    Ok(if listing.obstacle.is_some() { Exit::Problem } else { Exit::Fine })
}

impl Listing<'_> {
    fn fingerprint(&self) -> Option<String> {
        self.member.identity().map(|identity| fingerprint(identity.cluster_id, &self.membership))
    }

    fn document(&self) -> Document<'_> {
        Document {
            path: self.args.path.to_string_lossy().into_owned(),
            member_id: self.member.identity().map(|identity| Hex(identity.member_id)),
            cluster_id: self.member.identity().map(|identity| Hex(identity.cluster_id)),
            assumed_version: self.version.to_string(),
            fingerprint: self.fingerprint(),
            members: ListedMember::all_of(&self.membership),
            copies: self.copies.iter().map(ListedCopy::of).collect(),
            findings: &self.findings,
            mentions: self.mentions.as_ref(),
            next: self.advice.iter().flat_map(Advice::commands).collect(),
            missing: Vec::from_iter(self.obstacle),
        }
    }

    fn show(&self, out: &mut Output) -> io::Result<()> {
        let (voters, learners) = (self.membership.voters().count(), self.membership.learners().count());
        write!(out, "{}: {}", defuse(&self.args.path.to_string_lossy()), count(voters, "voting member"))?;
        if learners > 0 {
            write!(out, " and {}", count(learners, "learner"))?;
        }
        match self.member.identity().zip(self.fingerprint()) {
            Some((identity, print)) => writeln!(out, " in cluster {:x}; fingerprint {print}", identity.cluster_id)?,
            None => writeln!(out)?,
        }
        let headings = self.copies.iter().map(|copy| {
            format!("{} at {}{}", title(copy.source), copy.index, if copy.gives_members { " (trusted)" } else { "" })
        });
        let mut table = Table::new(["id", "name"].map(String::from).into_iter().chain(headings));
        for row in self.rows() {
            table.add_row(row);
        }
        table.write(out)?;
        self.show_trust(out)?;
        render::findings(out, &self.findings)?;
        if let Some((address, mentions)) = self.args.find_address.as_ref().zip(self.mentions.as_ref()) {
            show_mentions(out, address, mentions)?;
        }
        if let Some(obstacle) = self.obstacle {
            writeln!(out, "\n{}", out.paint(AnsiColor::Red.on_default().bold(), obstacle))?;
        } else if self.advice.is_some() {
            writeln!(out)?;
        }
        render::advice(out, self.advice.as_ref())
    }

    fn rows(&self) -> Vec<Vec<String>> {
        let memberships = || self.copies.iter().map(|copy| &copy.membership).chain([&self.membership]);
        let records = memberships().flat_map(|membership| membership.members.values());
        let names: BTreeMap<_, _> =
            records.filter(|record| !record.name.is_empty()).map(|record| (record.id, &record.name)).collect();
        let ids: BTreeSet<u64> = memberships()
            .flat_map(|membership| membership.members.keys().chain(&membership.removed))
            .copied()
            .collect();
        let row = |id: u64| {
            let name = names.get(&id).map_or("-", |name| name.as_str());
            let name = if self.member.identity().is_some_and(|own| own.member_id == id) {
                format!("{name} (this one)")
            } else {
                name.to_owned()
            };
            [format!("{id:x}"), name].into_iter().chain(self.copies.iter().map(|copy| cell(copy, id))).collect()
        };
        ids.into_iter().map(row).collect()
    }

    fn show_trust(&self, out: &mut Output) -> io::Result<()> {
        let source =
            |gives: fn(&MembershipCopy) -> bool| self.copies.iter().find(|copy| gives(copy)).map(|copy| copy.source);
        let (major, minor) = self.version.series();
        match (source(|copy| copy.gives_members), source(|copy| copy.gives_quorum)) {
            (Some(Source::Served), _) => Ok(()),
            (Some(members), Some(quorum)) if members != quorum => {
                writeln!(out, "etcd {major}.{minor} takes its members from the db, and its quorum from the WAL.")
            }
            (Some(Source::Log), _) => {
                writeln!(out, "etcd {major}.{minor} trusts the WAL, replayed on top of the newest .snap file.")
            }
            (Some(_), _) => writeln!(out, "etcd {major}.{minor} trusts the db."),
            (None, _) => Ok(()),
        }
    }
}

fn title(source: Source) -> &'static str {
    match source {
        Source::Log => "WAL",
        Source::Snap => ".snap",
        Source::Backend => "db",
        Source::Served => "served",
    }
}

fn cell(copy: &MembershipCopy, id: u64) -> String {
    let Some(record) = copy.membership.members.get(&id) else {
        return if copy.membership.removed.contains(&id) { "removed" } else { "-" }.to_owned();
    };
    format!("{} {}", if record.is_learner { "learner" } else { "voter" }, record.peer_urls.join(","))
}

fn show_mentions(out: &mut Output, address: &str, Mentions { keys, v2_keys, encrypted }: &Mentions) -> io::Result<()> {
    let found = keys.len() + v2_keys.len();
    writeln!(
        out,
        "\n{} is mentioned in {}{}",
        defuse(address),
        count(found, "key"),
        if found == 0 { "." } else { ":" }
    )?;
    keys.iter().try_for_each(|key| writeln!(out, "  {}", escape(&key.0)))?;
    v2_keys.iter().try_for_each(|key| writeln!(out, "  {} (v2)", escape(&key.0)))?;
    if *encrypted > 0 {
        writeln!(out, "{} could not be searched.", count(*encrypted, "encrypted value"))?;
    }
    Ok(())
}
