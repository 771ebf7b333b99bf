//! A real etcd starts in the middle of a write, as one in a crash loop will.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use etcdfsck_testkit::damage::Victim;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Boot, Damage, Member, Result, Series, Served, Server, files, output, sweep_size, wait_until};

use super::tracer::Tracer;
use super::{FENCE, applying, reset};
use crate::{etcdfsck, etcdfsck_json};

/// The files named `db` that a process has open, as the kernel shows them.
fn open_backends(server: &mut Server) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", server.process().id())).into_iter().flatten().flatten();
    let targets = descriptors.filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.display().to_string()));
    targets.filter(|target| target.contains("/snap/db")).collect()
}

/// Starts etcd, and waits until it has exited or is waiting for the backend's lock.
fn start_and_block(series: Series, data: &Path) -> Result<Server> {
    let mut server = Member::new(series, data)?.spawn()?;
    wait_until("etcd reaches the backend", || {
        Ok(server.process().exit_status()?.is_some() || !open_backends(&mut server).is_empty())
    })?;
    Ok(server)
}

/// The old backend has a wrong value and the old log stops etcd, so the old backend beside the new log would be served.
///
/// By default the steps before the swap are shared out among the series; `ETCDFSCK_ALL_FAULTS=1` gives each all.
#[test]
fn etcd_started_at_any_step_of_a_repair_never_serves_a_mixture() -> Result<()> {
    let (mut served, mut refused) = (0, 0);
    for (turn, series) in Series::all_available().enumerate() {
        let fixture = Fixture::whole_log(series)?;
        let mut victim = Victim::survey(&fixture.data_dir, 1)?;
        victim.suffer(Damage::DbFlipValue)?;
        victim.suffer(Damage::WalFlipEntry)?;
        let (template, work) = (fixture.beside("template"), fixture.beside("work"));
        files::sparse_copy(&fixture.data_dir, &template.join("data"))?;
        let data = work.join("data");
        let Some(tracer) = Tracer::new(applying("repair", &data), fixture.beside("trace")) else { return Ok(()) };
        reset(&work, &template)?;
        let mut steps = tracer.steps(&work)?;
        steps.retain(|step| step.is_visible());
        let renames_into = |dir| steps.iter().any(|step| step.line.starts_with("rename") && step.line.contains(dir));
        assert!(renames_into("/snap/db") && renames_into("/wal/"), "both files must be replaced");
        let touches_fence = |position: &usize| steps[*position].line.contains(FENCE);
        let swap = (0..steps.len()).find(touches_fence).unwrap()..=(0..steps.len()).rfind(touches_fence).unwrap();

        for (position, step) in steps.iter().enumerate() {
            let is_own_turn = position % Series::ALL.len() == turn || sweep_size("ETCDFSCK_ALL_FAULTS", 0) != 0;
            for is_killed in
                [false, true].into_iter().filter(|killed| swap.contains(&position) || (is_own_turn && !killed))
            {
                let case = format!("etcd {series} after {}; repair killed: {is_killed}", step.line);
                reset(&work, &template)?;
                let mut repair = tracer.pause_after(step)?;
                let server = start_and_block(series, &data)?;
                if !is_killed {
                    output(Command::new("sh").arg("-c").arg(format!("kill -CONT {}", repair.id())))?;
                    wait_until("the repair ends", || Ok(repair.exit_status()?.is_some()))?;
                    assert!(repair.exit_status()?.is_some_and(|status| status.success()), "{case}\n{}", repair.log());
                }
                drop(repair);
                match server.outcome(Duration::from_secs(120))? {
                    Boot::Starts(mut server) => {
                        served += 1;
                        assert!(!data.join(FENCE).exists(), "{case}");
                        assert_eq!(open_backends(&mut server), [files::db(&data).display().to_string()], "{case}");
                        assert_eq!(Served::read(server.client())?.differences(&fixture.served), [""; 0], "{case}");
                        server.client().probe_write()?;
                    }
                    Boot::Refuses(refusal) => {
                        refused += 1;
                        assert_ne!(refusal.line, "hangs", "{case}");
                        etcdfsck!("repair", data, "--apply").exits(0);
                    }
                }
                etcdfsck!("check", data).exits(0);
            }
        }
    }
    println!("etcd served the new files {served} times and refused {refused} times");
    assert!(Series::all_available().count() == 0 || (served > 0 && refused > 0));
    Ok(())
}

#[test]
fn the_fence_alone_stops_every_series() -> Result<()> {
    for series in Series::all_available() {
        for (fixture, has_log) in [
            (Fixture::whole_log(series)?, true),
            (Fixture::purged_log(series)?, true),
            (Fixture::whole_log(series)?, false),
        ] {
            let data = &fixture.data_dir;
            if !has_log {
                fs::remove_dir_all(data.join("member/wal"))?;
            }
            fs::create_dir_all(data.join(FENCE))?;
            let log = files::fingerprint(&data.join("member/wal"))?;
            let Boot::Refuses(refusal) = Member::new(series, data)?.boot()? else {
                panic!("etcd {series} passes the fence")
            };
            assert_ne!(refusal.line, "hangs");
            assert_eq!(files::fingerprint(&data.join("member/wal"))?, log);
            assert_eq!(etcdfsck_json!("check", data).exits(1).codes("error"), ["write-unfinished"]);
        }
    }
    Ok(())
}

#[test]
fn nothing_is_written_while_etcd_runs() -> Result<()> {
    for series in Series::all_available() {
        let fixture = Fixture::whole_log(series)?;
        let server = Member::new(series, &fixture.data_dir)?.start()?;
        for command in ["repair", "shrink", "prune", "undo"] {
            etcdfsck!(command, fixture.data_dir, "--apply").exits(2).says("in use");
        }
        server.client().probe_write()?;
    }
    Ok(())
}
