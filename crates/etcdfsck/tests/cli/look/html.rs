//! `--format html` in a real browser.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, Result, Series, files, output};
use serde_json::Value;

use super::text;
use crate::{etcdfsck, etcdfsck_json};

const HOSTILE: &str = "\"'><img src=x onerror=alert(1)>";

/// Lays each page out in a frame, and reports what the browser made of it.
const PROBE: &str = r#"<!doctype html><meta charset="utf-8"><body><pre></pre><script>
const probe = ({contentDocument: page, contentWindow: view}) => {
  const all = (selector, within = page) => [...within.querySelectorAll(selector)];
  const place = mark => {
    const [own, whole] = [mark, mark.parentNode].map(element => element.getBoundingClientRect());
    return {class: mark.className, title: mark.title, is_drawn: own.width > 0 && own.height > 0,
            end: (own.right - whole.left) / whole.width, height: own.height / whole.height};
  };
  return {
    text: page.body.innerText,
    active: all("script, img, iframe, link, a, [src], [onerror]").length,
    loaded: view.performance.getEntriesByType("resource").length,
    overflows: page.documentElement.scrollWidth > view.innerWidth,
    marks: all("[title]").map(place),
  };
};
for (const html of PAGES) {
  const frame = Object.assign(document.createElement("iframe"), {srcdoc: html, width: 420});
  document.body.append(frame);
}
onload = () => {
  const report = JSON.stringify([...document.querySelectorAll("iframe")].map(probe));
  document.querySelector("pre").id = "report";
  document.querySelector("pre").textContent = report.replace(/[<>&\u00a0]/g, c => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));
};
</script>"#;

/// None if there is no browser. `CHROMIUM` names one that is not on the PATH under that name.
fn render(scratch: &Path, pages: &[String]) -> Result<Option<Vec<Value>>> {
    let program = env::var("CHROMIUM").unwrap_or_else(|_| "chromium".into());
    if Command::new(&program).arg("--version").output().is_err() {
        assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "this test needs chromium");
        writeln!(std::io::stderr(), "LEFT OUT: the HTML pages, for want of chromium")?;
        return Ok(None);
    }
    let probe = scratch.join("probe.html");
    fs::write(&probe, PROBE.replace("PAGES", &serde_json::to_string(pages)?.replace('<', "\\u003c")))?;
    let mut browser = Command::new(program);
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    browser.args([
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--dump-dom",
    ]);
    // Chromium refuses to run as root with its sandbox.
    browser.args((probe.metadata()?.uid() == 0).then_some("--no-sandbox"));
    let dom = output(browser.arg(format!("--user-data-dir={}", scratch.join("profile").display())).arg(probe))?;
    let report = dom.split_once(r#"<pre id="report">"#).and_then(|(_, rest)| rest.split_once("</pre>"));
    Ok(Some(serde_json::from_str(report.expect("the probe ran").0)?))
}

#[track_caller]
fn mark<'a>(page: &'a Value, title: &str) -> &'a Value {
    let found = page["marks"].as_array().unwrap().iter().find(|mark| text(&mark["title"]).contains(title));
    found.filter(|mark| mark["is_drawn"] == true).unwrap_or_else(|| panic!("nothing is drawn for {title:?} in {page}"))
}

#[test]
fn pages_draw_the_facts_and_hold_no_value_and_nothing_active() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let (dir, store) = (fixture.beside(HOSTILE), fixture.beside("store"));
    fs::rename(&fixture.data_dir, &dir)?;
    let space = etcdfsck!("space", dir, "--format", "html").exits(0).stdout;
    let prefixes = etcdfsck_json!("space", dir).json()["prefixes"]["top"].take();

    let page_size = survey_backend(&files::db(&dir))?.meta.geometry.page_size as u64;
    Damage::WalFlipEntry.apply(&dir, 1)?;
    let zeroed = {
        let leaf = survey_backend(&files::db(&dir))?.leaves()[2];
        files::overwrite(&files::db(&dir), leaf * page_size, &vec![0; page_size as usize])?;
        leaf
    };
    let check = etcdfsck!("check", dir, "--format", "html").exits(1).stdout;
    let report = etcdfsck_json!("check", dir);

    fs::create_dir(&store)?;
    let backup = fs::read(&fixture.backup)?;
    fs::copy(&fixture.earlier_backup, store.join("etcd-2024-01-01T00:00:00Z.db"))?;
    fs::write(store.join("etcd-2024-01-02T00:00:00Z.db"), &backup)?;
    fs::write(store.join("etcd-2024-01-05T00:00:00Z.db"), &backup[..backup.len() / 2])?;
    let audit = etcdfsck!("audit", store, "--format", "html").exits(1).stdout;

    let pages = [check, space, audit];
    let values = fixture.served.keys.iter().filter_map(|row| str::from_utf8(row.value.get(..24)?).ok());
    assert!(values.clone().count() > 10);
    assert!(values.into_iter().all(|value| pages.iter().all(|page| !page.contains(value))));
    let Some(rendered) = render(&fixture.beside(""), &pages)? else { return Ok(()) };
    for page in &rendered {
        assert!(page["active"] == 0 && page["loaded"] == 0 && page["overflows"] == false, "{page}");
    }
    let [check, space, audit] = &rendered[..] else { panic!("three pages") };
    let assert_near =
        |drawn: &Value, share: f64| assert!((drawn.as_f64().unwrap() - share).abs() < 0.04, "{drawn} is not {share}");

    assert!(text(&check["text"]).contains(HOSTILE) && text(&check["text"]).contains("WILL NOT START"));
    assert!(report.codes("error").iter().all(|code| text(&check["text"]).contains(code)));
    for (page, chart) in [(check, "The WAL"), (audit, "Backups over time")] {
        let (above, _) = text(&page["text"]).split_once(&format!("\n{chart}")).unwrap();
        assert!(above.contains("\nFindings\n"), "{page}");
    }
    let log = report.target()["log"].take();
    let share = |index: &Value| index.as_f64().unwrap() / log["last_index"].as_f64().unwrap();
    let flipped = report.findings().into_iter().find(|finding| finding["code"] == "wal-checksum").unwrap();
    for (label, index) in [
        ("snapshot", &log["snapshot_index"]),
        ("commit", &log["commit_index"]),
        ("applied", &report.target()["backend"]["consistent_index"]),
        ("damage at entry", &flipped["evidence"]["raft_index"]),
    ] {
        assert_near(&mark(check, &format!("{label} {index}"))["end"], share(index));
    }
    assert_eq!(mark(check, &format!("page {zeroed}:"))["class"], "damaged");
    assert_eq!(mark(space, &format!("page {zeroed}:"))["class"], "solid");
    assert!(text(&space["text"]).contains(text(&prefixes[0]["name"])) && text(&space["text"]).contains("By prefix"));

    let (best, cut) = (mark(audit, "2024-01-02T"), mark(audit, "2024-01-05T"));
    assert_eq!([&mark(audit, "2024-01-01T")["class"], &best["class"], &cut["class"]], ["solid", "best", "damaged"]);
    assert_near(&best["end"], 0.25);
    assert_near(&cut["height"], best["height"].as_f64().unwrap() / 2.0);
    Ok(())
}
