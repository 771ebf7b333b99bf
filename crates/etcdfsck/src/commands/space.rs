//! `space`: what takes the room.

use std::io::{self, Write};
use std::path::PathBuf;

use anstyle::{AnsiColor, Style};
use etcdfsck_check::Diagnosis;
use etcdfsck_check::flood::Flood;
use etcdfsck_check::outline::PageMap;
use etcdfsck_check::space::{DEFAULT_QUOTA, KeyUsage, Ranking, Space, Usage};
use etcdfsck_check::view::hidden_rows;
use etcdfsck_check::words::{count, defuse, quote, size};
use etcdfsck_format::schema::Alarm;
use etcdfsck_repair::Layout;
use etcdfsck_repair::prune::{Policy, Survey};
use etcdfsck_repair::shrink::{Figures, Shrink};
use etcdfsck_source::Files;
use schemars::JsonSchema;
use serde::Serialize;

use crate::commands::Exit;
use crate::input::Input;
use crate::live;
use crate::output::{Format, Output, with_progress};

const BAR_WIDTH: u64 = 24;

#[derive(Clone, Copy, clap::Args)]
pub struct Quota {
    /// The db quota that etcd runs with [default: 2147483648]
    #[arg(long = "quota-backend-bytes", value_name = "BYTES")]
    given: Option<u64>,
}

impl Quota {
    /// To etcd, 0 means the default.
    pub fn bytes(self) -> u64 {
        self.given.filter(|bytes| *bytes > 0).unwrap_or(DEFAULT_QUOTA)
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// A data directory, db, backup or endpoint
    path: PathBuf,

    /// The WAL directory, if etcd runs with --wal-dir
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<PathBuf>,

    /// Group keys by their first N path elements
    #[arg(long, value_name = "N", default_value_t = 2)]
    depth: usize,

    /// How many lines to show in each ranking
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,

    #[command(flatten)]
    quota: Quota,

    #[command(flatten)]
    live: live::Flags,
}

/// What uses the space. Sizes are in bytes.
#[derive(Serialize, JsonSchema)]
pub struct Report {
    /// The path or endpoint, as given.
    pub path: String,
    /// The sum of the parts.
    pub total: u64,
    #[serde(flatten)]
    pub space: Space,
    /// From `--quota-backend-bytes`, or from the endpoint.
    pub quota: u64,
    /// True if neither the flag nor an endpoint gives the quota. `quota` is then etcd's default, and may be wrong.
    pub quota_assumed: bool,
    /// Whether a NOSPACE alarm is raised, so that etcd refuses puts.
    pub nospace: bool,
    /// The bytes left under the quota; negative if the db is over its quota.
    pub quota_left: i128,
    /// The one prefix that holds most of the live data or keys, if there is one.
    pub flood: Option<Flood>,
    /// What shrink would do; null without an intact db.
    pub shrink: Option<Figures>,
    /// What prune `--delete` would free; null unless the path is a directory.
    pub prune_frees: Option<u64>,
    /// Why the output may be incomplete. The exit status is 1 unless this is empty.
    pub missing: Vec<String>,
    #[serde(skip)]
    pub page_map: Option<PageMap>,
}

impl Report {
    pub const ALARM: &str = "The NOSPACE alarm is raised: etcd refuses puts until it is cleared.";

    /// Of the db.
    pub fn share_of_quota(&self) -> String {
        let (db, which) = (self.space.backend_size, if self.quota_assumed { "an assumed" } else { "a" });
        let share = match db.checked_sub(self.quota) {
            Some(excess @ 1..) => format!("{} OVER", size(excess)),
            _ => format!("{}% of", db.saturating_mul(100) / self.quota.max(1)),
        };
        format!("{share} {which} quota of {}", size(self.quota))
    }

    /// What the reader must know before trusting the distance to the quota.
    pub fn quota_remarks(&self) -> Vec<&'static str> {
        let mut remarks = Vec::new();
        if self.quota_assumed {
            remarks.push(
                "The quota is not in the files. If etcd runs with --quota-backend-bytes, give that flag here too.",
            );
        }
        if self.nospace && self.quota_left > 0 {
            remarks
                .push("Freeing space does not clear the alarm. A lower quota, or another member, may have raised it.");
        }
        remarks
    }
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[Format::Html])?;
    let files = Input::new(&args.path, args.wal_dir.as_deref()).open(&args.live)?;
    let report = with_progress(|| measure(args, &files))?;
    match out.format {
        Format::Html => crate::html::space::write(out, &report)?,
        Format::Json => out.json(&report)?,
        _ => show(&report, out)?,
    }
    Ok(if report.missing.is_empty() { Exit::Fine } else { Exit::Problem })
}

fn measure(args: &Args, files: &Files) -> anyhow::Result<Report> {
    let diagnosis = Diagnosis::of(files);
    let member = &diagnosis.member;
    let mut space = Space::measure(member, args.depth, args.top);
    let mut prune_frees = None;
    if files.is_writable_member() {
        let layout = Layout::new(&files.root, Some(&files.wal_dir))?;
        let survey = Survey::take(
            &layout,
            &diagnosis,
            &layout.default_undo_dir(),
            &Policy { delete: true, ..Policy::default() },
        )?;
        space.parts.strays = survey.leftovers.iter().map(|leftover| leftover.size).sum();
        prune_frees = Some(survey.freed());
    }
    let told = files.endpoint.as_ref().and_then(|endpoint| endpoint.quota).filter(|_| args.quota.given.is_none());
    let quota = told.unwrap_or(args.quota.bytes());
    let served = member.served();
    Ok(Report {
        path: args.path.to_string_lossy().into_owned(),
        total: space.parts.total(),
        quota,
        quota_assumed: args.quota.given.or(told).is_none(),
        flood: Flood::find(&served, space.backend_size, files, args.wal_dir.as_deref()),
        nospace: served.alarms.iter().any(|alarm| alarm.kind == Alarm::NOSPACE),
        quota_left: i128::from(quota) - i128::from(space.backend_size),
        space,
        shrink: member
            .backend
            .is_whole()
            .then(|| Shrink::new(&diagnosis, None).ok())
            .flatten()
            .map(|shrink| shrink.figures),
        prune_frees,
        page_map: PageMap::of(member, &[]),
        missing: Vec::from_iter(hidden_rows(&diagnosis)),
    })
}

fn show(report: &Report, out: &mut Output) -> io::Result<()> {
    let Report { space, total, quota, .. } = report;
    let (backend, keys) = (space.backend_size, count(space.keys.keys, "key"));
    writeln!(out, "{}: {}, {keys}", defuse(&report.path), out.paint(Style::new().bold(), size(*total)))?;
    if report.nospace {
        writeln!(out, "  {}", out.paint(AnsiColor::Red.on_default().bold(), Report::ALARM))?;
    }
    let style = if backend > *quota { AnsiColor::Red.on_default().bold() } else { Style::new() };
    writeln!(out, "  The db is {}, {}.", size(backend), out.paint(style, report.share_of_quota()))?;
    for remark in report.quota_remarks() {
        writeln!(out, "  {remark}")?;
    }
    if !report.missing.is_empty() {
        writeln!(out, "  Part of the db is damaged and is counted as free pages here. Run etcdfsck check.")?;
    }

    writeln!(out)?;
    for (name, bytes) in space.parts.named().into_iter().filter(|(_, bytes)| *bytes > 0) {
        writeln!(out, "  {:>10} {}  {name}", size(bytes), bar(out, bytes, 0, *total))?;
    }
    ranking(out, "By prefix (█ live, ░ history)", &space.prefixes, "(no prefix)", space.keys)?;
    ranking(out, "By Kubernetes kind", &space.kinds, "", space.keys)?;
    ranking(out, "By namespace", &space.namespaces, "(cluster-wide)", space.keys)?;
    keys_ranking(out, "Largest keys", &space.largest, |key| (key.usage.live, String::new()))?;
    keys_ranking(out, "Most rewritten keys", &space.most_rewritten, |key| {
        let now = if key.usage.keys == 0 { "deleted".to_owned() } else { format!("at version {}", key.version) };
        (key.usage.size(), format!(", {} stored, {now}", count(key.usage.rows, "version")))
    })?;

    writeln!(out)?;
    if let Some(Flood { prefix, keys, bytes, command }) = &report.flood {
        writeln!(
            out,
            "{} has most of the live data or keys: {}, {}.",
            quote(&prefix.0),
            count(*keys, "key"),
            size(*bytes)
        )?;
        if let Some(command) = command {
            writeln!(out, "If these keys are unwanted, see the plan for deleting them:  {command}")?;
        }
    }
    if let Some(Figures { freed, size_after, .. }) = report.shrink {
        writeln!(out, "shrink would free {}, and leave a db of {}.", size(freed), size(size_after))?;
    }
    report.prune_frees.map_or(Ok(()), |freed| writeln!(out, "prune --delete would free {}.", size(freed)))
}

fn ranking(out: &mut Output, title: &str, ranking: &Ranking, unnamed: &str, whole: Usage) -> io::Result<()> {
    let rest = format!("({})", count(ranking.other_groups, "other"));
    let groups =
        ranking.top.iter().map(|group| (if group.name.is_empty() { unnamed } else { &group.name }, group.usage));
    for (line, (name, usage)) in
        groups.chain((ranking.other_groups > 0).then_some((&*rest, ranking.others))).enumerate()
    {
        if line == 0 {
            writeln!(out, "\n{}", out.paint(Style::new().bold(), title))?;
        }
        let bar = bar(out, usage.live, usage.history, whole.size());
        writeln!(out, "  {:>10} {bar}  {name}, {}", size(usage.size()), count(usage.keys, "key"))?;
    }
    Ok(())
}

fn keys_ranking(
    out: &mut Output,
    title: &str,
    keys: &[KeyUsage],
    measure: impl Fn(&KeyUsage) -> (u64, String),
) -> io::Result<()> {
    if !keys.is_empty() {
        writeln!(out, "\n{}", out.paint(Style::new().bold(), title))?;
    }
    keys.iter().try_for_each(|key| {
        let (bytes, remark) = measure(key);
        writeln!(out, "  {:>10}  {}{remark}", size(bytes), quote(&key.key.0))
    })
}

/// `solid` and `shaded` as shares of `whole`, padded to one width.
fn bar(out: &Output, solid: u64, shaded: u64, whole: u64) -> String {
    let cells =
        |bytes: u64| (bytes.saturating_mul(BAR_WIDTH).saturating_add(whole / 2) / whole.max(1)).min(BAR_WIDTH) as usize;
    let (solid, filled) = (cells(solid), cells(solid.saturating_add(shaded)));
    let drawn = out.paint(AnsiColor::Cyan.on_default(), "█".repeat(solid) + &"░".repeat(filled - solid));
    drawn + &" ".repeat(BAR_WIDTH as usize - filled)
}
