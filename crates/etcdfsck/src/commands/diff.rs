//! `diff`: did a migration or restore keep everything?

use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use etcdfsck_check::diff::{Options, Side};
use etcdfsck_check::passes::backup::Aside;
use etcdfsck_model::Member;
use etcdfsck_model::replay::State;
use etcdfsck_remote::live::Connection;
use etcdfsck_source::{Files, Kind};

use crate::commands::Exit;
use crate::failure::Failure;
use crate::live::{self, LiveSide};
use crate::output::{Format, Output, with_progress};
use crate::render::diff::{Described, Document};

#[derive(clap::Args)]
pub struct Args {
    /// From before the move: a data directory, backup, archive, etcd-manager volume or endpoint
    old: PathBuf,

    /// From after it, of any of these kinds
    new: PathBuf,

    /// Compare keys and values alone
    #[arg(long)]
    data_only: bool,

    /// Print both values of each listed key; they may be secrets
    #[arg(long)]
    values: bool,

    /// How many keys to list of each kind of difference; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u64,

    /// Where OLD's log is, if its etcd ran with --wal-dir
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<PathBuf>,

    /// The same for NEW
    #[arg(long, value_name = "DIR")]
    dest_wal_dir: Option<PathBuf>,

    #[command(flatten)]
    live: live::Flags,

    #[command(flatten)]
    destination: live::DestinationFlags,
}

enum Input {
    Stored(Box<Files>),
    Live(Box<LiveSide>),
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let old = Input::open(&args.old, args.wal_dir.as_deref(), || args.live.connection())?;
    let new = Input::open(&args.new, args.dest_wal_dir.as_deref(), || args.destination.connection(&args.live))?;
    let (old_files, new_files) = (old.files(), new.files());

    std::thread::scope(|scope| {
        let trailers = with_progress(|| [old_files, new_files].map(|files| Aside::start(scope, files?)));
        let (old_member, new_member) =
            with_progress(|| rayon::join(|| old_files.map(Member::read), || new_files.map(Member::read)));
        let (old_state, new_state) = (old_member.as_ref().map(Member::served), new_member.as_ref().map(Member::served));
        let old_side = old.side(old_member.as_ref().zip(old_state.as_ref()))?;
        let new_side = new.side(new_member.as_ref().zip(new_state.as_ref()))?;

        let options = Options { data_only: args.data_only, limit: if args.limit == 0 { u64::MAX } else { args.limit } };
        let mut diff = etcdfsck_check::diff::diff(&old_side, &new_side, options).map_err(anyhow::Error::from_boxed)?;
        for (trailer, path) in trailers.into_iter().zip([&args.old, &args.new]) {
            let finding = trailer.and_then(Aside::finish);
            let damage = finding.filter(|finding| finding.severity == etcdfsck_check::Severity::Error);
            diff.findings.extend(damage.map(|finding| finding.in_file(path)));
        }

        let sides = [
            old.describe(&args.old, old_member.as_ref(), &old_side),
            new.describe(&args.new, new_member.as_ref(), &new_side),
        ];
        let document = Document::new(sides, &diff, args.values.then_some((&old_side, &new_side)))?;
        if out.format == Format::Json { out.json(&document) } else { document.print(out, args.data_only) }?;
        Ok(if diff.findings.has_errors() { Exit::Problem } else { Exit::Fine })
    })
}

impl Input {
    fn open(
        path: &Path,
        wal_dir: Option<&Path>,
        connection: impl FnOnce() -> anyhow::Result<Connection>,
    ) -> anyhow::Result<Self> {
        if let Some(urls) = live::urls(path) {
            return Ok(Self::Live(LiveSide::connect(urls, &connection()?)?.into()));
        }
        let files = with_progress(|| Files::open(path, wal_dir))?;
        ensure!(
            matches!(files.kind, Kind::DataDir | Kind::Db | Kind::Backup),
            Failure::unsuitable(path, "holds no keyspace to compare")
        );
        Ok(Self::Stored(files.into()))
    }

    fn files(&self) -> Option<&Files> {
        match self {
            Self::Stored(files) => Some(files),
            Self::Live(_) => None,
        }
    }

    fn side<'a>(&'a self, loaded: Option<(&'a Member<'a>, &'a State<'a>)>) -> anyhow::Result<Side<'a>> {
        match (self, loaded) {
            (Self::Live(live), _) => live.side(),
            (_, loaded) => {
                loaded.map(|(member, served)| Side::stored(member, served)).ok_or_else(|| anyhow!("nothing was read"))
            }
        }
    }

    fn describe(&self, path: &Path, member: Option<&Member<'_>>, side: &Side<'_>) -> Described {
        let (kind, version) = match self {
            Self::Live(live) => (Kind::Endpoint, live.status.version.clone()),
            Self::Stored(files) => {
                let series = member.map(|member| member.version.series()).unwrap_or_default();
                (files.kind, format!("{}.{}", series.0, series.1))
            }
        };
        Described::new(path, kind, version, side)
    }
}
