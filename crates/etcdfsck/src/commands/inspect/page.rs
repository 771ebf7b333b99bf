//! `inspect --page`: one page of the backend, with keys and sizes but no values.

use std::io::{self, Write};

use anyhow::ensure;
use etcdfsck_check::json::named;
use etcdfsck_check::words::{count, quote};
use etcdfsck_format::bolt::{BucketValue, Geometry, Meta, Page, PageKind};
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_model::Member;
use etcdfsck_model::backend::{Backend, Link, LinkKind};
use schemars::JsonSchema;
use serde::Serialize;

use super::Document;
use crate::commands::Exit;
use crate::failure::{Cause, Failure};
use crate::look::fields::display_as_in_json;
use crate::output::{Format, Output};

/// With `--page`.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "inspect.page")]
pub struct Shown<'a> {
    /// Its number.
    page: u64,
    /// Its byte offset in the file.
    offset: u64,
    /// The kind of page, according to its header.
    kind: Kind,
    /// Whether it is part of the commit that etcd would open.
    in_use: bool,
    /// How many overflow pages belong to it.
    overflow: u32,
    /// What is wrong with it.
    problems: Vec<String>,
    /// The pointers that lead from a meta page to this page.
    path: Vec<Pointer>,
    /// Every page that points to it.
    pointed_at_by: Vec<Pointer>,
    /// For a valid meta page.
    #[serde(skip_serializing_if = "Option::is_none")]
    meta: Option<MetaFacts>,
    /// For a freelist page.
    #[serde(skip_serializing_if = "Option::is_none")]
    free_pages: Option<Vec<u64>>,
    /// For a leaf or branch.
    elements: Vec<Element<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Meta,
    Branch,
    Leaf,
    Freelist,
    Overflow,
    /// It has no valid header.
    None,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum ElementKind {
    Put,
    Delete,
    Record,
    Bucket,
    Child,
    #[default]
    Unreadable,
}

display_as_in_json!(Kind, ElementKind);

/// A reference from one page to another.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "inspect.pointer")]
struct Pointer {
    /// The page that contains the pointer.
    page: u64,
    /// Whether that page is part of the commit that etcd would open.
    current: bool,
    /// What it uses the other page as.
    #[serde(rename = "as")]
    role: String,
}

#[derive(Serialize, JsonSchema)]
struct MetaFacts {
    /// Its transaction ID.
    transaction: u64,
    /// The page size in bytes.
    page_size: usize,
    /// The root page.
    root: u64,
    /// The freelist page, if one is stored.
    freelist: Option<u64>,
    /// How many pages the file has.
    high_water: u64,
}

#[derive(Default, Serialize, JsonSchema)]
struct Element<'a> {
    /// What it is.
    kind: ElementKind,
    /// The revision as text: `MAIN` or `MAIN.SUB`. Everywhere else, `revision` is a number.
    #[serde(rename = "row_revision", skip_serializing_if = "Option::is_none")]
    revision: Option<String>,
    #[serde(flatten)]
    key: Option<named::Key<'a>>,
    /// The size of its value in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<usize>,
    /// The page that it points at.
    #[serde(skip_serializing_if = "Option::is_none")]
    page: Option<u64>,
}

pub fn show(member: &Member<'_>, id: u64, out: &mut Output) -> anyhow::Result<Exit> {
    ensure!(member.backend_file.is_some(), Failure::new(Cause::Unsuitable, "there is no db to read a page from"));
    let shown = describe(&member.backend, id);
    match out.format {
        Format::Json => out.json(&Document::Page(&shown))?,
        _ => shown.write_text(out)?,
    }
    Ok(if shown.problems.is_empty() { Exit::Fine } else { Exit::Problem })
}

fn describe<'a>(backend: &Backend<'a>, id: u64) -> Shown<'a> {
    let (geometry, links) = (backend.geometry(), backend.links_to(id));
    let offset = geometry.offset(id);
    let page = Page::at(geometry, backend.file, id).ok();
    let is_overflow = links.iter().any(|link| link.kind == LinkKind::Overflow && (link.is_current || page.is_none()));
    let page = page.filter(|_| !is_overflow && id >= 2);
    let meta = usize::try_from(id).ok().and_then(|id| backend.metas.0.get(id));
    let faults =
        backend.page_faults.iter().filter(|fault| fault.page == id).map(|fault| format!("It {}", fault.problem));
    let bad_rows =
        backend.bad_rows.iter().filter(|row| row.page == id).map(|row| format!("A key version {}", row.flaw));
    let mut problems: Vec<_> = faults.chain(bad_rows).collect();
    problems.extend(meta.and_then(|meta| meta.err()).map(|error| format!("It is invalid: {error}")));
    if problems.is_empty() && offset >= backend.file.len() as u64 {
        problems.push("It is past the end of the file".into());
    }
    Shown {
        page: id,
        offset,
        kind: match page.map(|page| page.kind) {
            _ if meta.is_some() => Kind::Meta,
            Some(PageKind::Branch) => Kind::Branch,
            Some(PageKind::Leaf) => Kind::Leaf,
            Some(PageKind::Freelist) => Kind::Freelist,
            _ if is_overflow => Kind::Overflow,
            _ => Kind::None,
        },
        in_use: meta.map_or_else(
            || links.iter().any(|link| link.is_current && link.kind != LinkKind::ListedFree),
            |meta| meta.is_ok_and(|meta| Some(meta) == backend.meta),
        ),
        overflow: page.map_or(0, |page| page.header.overflow),
        problems,
        path: backend.path_to(id).iter().map(Pointer::of).collect(),
        pointed_at_by: links.iter().map(Pointer::of).collect(),
        meta: meta.and_then(|meta| meta.ok()).map(|Meta { geometry, root, freelist, high_water, transaction }| {
            MetaFacts { transaction, page_size: geometry.page_size, root, freelist, high_water }
        }),
        free_pages: page
            .filter(|page| page.kind == PageKind::Freelist)
            .and_then(|page| Some(page.free_pages()?.collect())),
        elements: page.map(|page| elements(geometry, &page)).unwrap_or_default(),
    }
}

fn elements<'a>(geometry: Geometry, page: &Page<'a>) -> Vec<Element<'a>> {
    let keyed = |kind, key: &'a [u8]| match Revision::decode(key) {
        Some((revision, _)) => Element { kind, revision: Some(revision.to_string()), ..Element::default() },
        None => Element { kind, key: Some(named::Key(key)), ..Element::default() },
    };
    let of_leaf = |position| {
        let element = page.leaf_element(position)?;
        if element.is_bucket {
            let root = if let BucketValue::Root(root) = BucketValue::decode(geometry, element.value).ok()? {
                Some(root)
            } else {
                None
            };
            return Some(Element { page: root, ..keyed(ElementKind::Bucket, element.key) });
        }
        let Some((revision, tombstone)) = Revision::decode(element.key) else {
            return Some(Element { size: Some(element.value.len()), ..keyed(ElementKind::Record, element.key) });
        };
        let Ok(row) = Row::decode(revision, tombstone, element.value) else {
            return Some(keyed(ElementKind::Unreadable, element.key));
        };
        let size = (!tombstone).then_some(row.value.len());
        Some(Element {
            key: Some(named::Key(row.key)),
            size,
            ..keyed(if tombstone { ElementKind::Delete } else { ElementKind::Put }, element.key)
        })
    };
    let of_branch = |position| {
        page.branch_element(position)
            .map(|(key, child)| Element { page: Some(child), ..keyed(ElementKind::Child, key) })
    };
    let positions = (0..page.count()).filter(|_| matches!(page.kind, PageKind::Leaf | PageKind::Branch));
    let elements =
        positions.map(|position| if page.kind == PageKind::Leaf { of_leaf(position) } else { of_branch(position) });
    elements.map(|element| element.unwrap_or_default()).collect()
}

impl Pointer {
    fn of(link: &Link<'_>) -> Self {
        let role = match link.kind {
            LinkKind::Root => "the root".into(),
            LinkKind::Freelist => "the freelist".into(),
            LinkKind::Bucket(name) => format!("bucket {}", quote(name)),
            LinkKind::Child(key) => match Revision::decode(key) {
                Some((revision, _)) => format!("the child from revision {revision}"),
                None => format!("the child from {}", quote(key)),
            },
            LinkKind::Overflow => "its overflow".into(),
            LinkKind::ListedFree => "a free page".into(),
        };
        Self { page: link.from, current: link.is_current, role }
    }
}

impl Shown<'_> {
    fn write_text(&self, out: &mut Output) -> io::Result<()> {
        let kind = if self.kind == Kind::None { "no valid header".into() } else { self.kind.to_string() };
        let overflow =
            if self.overflow > 0 { format!(", with {}", count(self.overflow, "overflow page")) } else { String::new() };
        writeln!(
            out,
            "page {} at byte {}: {kind}{overflow}, {}",
            self.page,
            self.offset,
            if self.in_use { "in use" } else { "not in use" }
        )?;
        self.problems.iter().try_for_each(|problem| writeln!(out, "  {problem}."))?;
        if let Some(MetaFacts { transaction, page_size, root, freelist, high_water }) = self.meta {
            let freelist = freelist.map_or("none".into(), |page| page.to_string());
            writeln!(
                out,
                "  transaction {transaction}, root {root}, freelist {freelist}, {high_water} pages of {page_size} bytes"
            )?;
        }
        if !self.path.is_empty() {
            let steps: String = self.path.iter().map(|step| format!("{} -[{}]-> ", step.page, step.role)).collect();
            writeln!(out, "  reached by {steps}{}", self.page)?;
        }
        for Pointer { page, current, role } in &self.pointed_at_by {
            writeln!(out, "  {} {page} points to it as {role}", if *current { "page" } else { "old page" })?;
        }
        if let Some(free) = &self.free_pages {
            writeln!(out, "\n{}: {free:?}", count(free.len(), "free page"))?;
        }
        for (position, element) in self.elements.iter().enumerate() {
            let parts = [
                element.revision.as_ref().map(|revision| format!("revision {revision}")),
                element.key.map(|named::Key(key)| quote(key)),
                element.size.map(|size| count(size, "byte")),
                element
                    .page
                    .map(|page| format!("page {page}"))
                    .or_else(|| (element.kind == ElementKind::Bucket).then(|| "inline".into())),
            ];
            let parts: Vec<_> = parts.into_iter().flatten().collect();
            writeln!(
                out,
                "{}{position:>5}  {:10} {}",
                if position == 0 { "\n" } else { "" },
                element.kind,
                parts.join(", ")
            )?;
        }
        Ok(())
    }
}
