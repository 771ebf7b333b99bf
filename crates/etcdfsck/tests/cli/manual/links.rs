//! Links between the pages.

use std::collections::BTreeSet;

use etcdfsck_testkit::Result;

use super::markdown::{Page, repository};

/// The fragment that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|letter| letter.is_alphanumeric() || matches!(letter, ' ' | '-' | '_'));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_somewhere_and_every_runbook_is_listed() -> Result<()> {
    let (root, pages) = (repository().canonicalize()?, Page::all()?);
    let (mut broken, mut listed) = (Vec::new(), BTreeSet::new());
    for page in &pages {
        let own = root.join(&page.path);
        for link in page.links().filter(|link| !link.contains("://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { own.clone() } else { own.with_file_name(file) };
            let has_fragment = |target: &_| {
                fragment.is_empty()
                    || Page::read(target).is_ok_and(|page| page.headings.iter().any(|title| anchor(title) == fragment))
            };
            match target.canonicalize().ok().filter(has_fragment) {
                Some(target) if page.path.ends_with("runbooks/README.md") => drop(listed.insert(target)),
                Some(_) => {}
                None => broken.push(format!("{}: {link}", page.path.display())),
            }
        }
    }
    assert!(broken.is_empty(), "broken links: {broken:#?}");
    for page in pages.iter().filter(|page| page.path.starts_with("docs/runbooks") && !page.path.ends_with("README.md"))
    {
        assert!(listed.contains(&root.join(&page.path)), "the list of runbooks lacks {}", page.path.display());
    }
    Ok(())
}
