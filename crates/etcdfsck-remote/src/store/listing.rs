//! One page of a listing. The library takes any document for one, and a listing that stops early for a whole one.

use std::collections::BTreeSet;

use object_store::path::Path;
use quick_xml::Reader;
use quick_xml::events::Event;

use super::error::BadReply;

/// How a provider asks for a listing, and the elements of its answer.
pub struct Dialect {
    request: &'static str,
    /// The parameter that asks for a later page.
    continuation: &'static str,
    root: &'static str,
    next_page: &'static str,
    object: [&'static str; 2],
    key: [&'static str; 2],
}

/// That of S3 and Google, and that of Azure.
static DIALECTS: [Dialect; 2] = [
    Dialect {
        request: "list-type=2",
        continuation: "continuation-token=",
        root: "ListBucketResult",
        next_page: "NextContinuationToken",
        object: ["<Contents>", "</Contents>"],
        key: ["<Key>", "</Key>"],
    },
    Dialect {
        request: "comp=list",
        continuation: "marker=",
        root: "EnumerationResults",
        next_page: "NextMarker",
        object: ["<Blob>", "</Blob>"],
        key: ["<Name>", "</Name>"],
    },
];

/// What the pages so far have shown.
#[derive(Debug, Default)]
pub struct Pages {
    /// Keys that were taken out, because the library rejects a whole listing over one of them.
    pub unusable_keys: BTreeSet<String>,
    tokens: BTreeSet<String>,
}

impl Dialect {
    /// `None` unless the request is for a listing.
    pub fn of(query: &str) -> Option<&'static Self> {
        DIALECTS.iter().find(|dialect| query.split('&').any(|pair| pair == dialect.request))
    }

    /// The token of the next page, or `None` on the last.
    fn next_token(&self, page: &str) -> Result<Option<String>, BadReply> {
        let mut reader = Reader::from_str(page);
        loop {
            match reader.read_event() {
                Ok(Event::Start(root)) if root.local_name().as_ref() == self.root.as_bytes() => break,
                Ok(Event::Decl(_) | Event::Comment(_) | Event::Text(_)) => {}
                _ => return Err(BadReply::NoListing),
            }
        }
        let (mut token, mut is_truncated) = (None, false);
        loop {
            match reader.read_event().map_err(|_| BadReply::CutShort)? {
                Event::Start(element) => {
                    let span = reader.read_to_end(element.name()).map_err(|_| BadReply::CutShort)?;
                    let text = page.get(span.start as usize..span.end as usize).unwrap_or_default().trim();
                    if element.local_name().as_ref() == b"IsTruncated" {
                        is_truncated = !text.eq_ignore_ascii_case("false");
                    } else if element.local_name().as_ref() == self.next_page.as_bytes() && !text.is_empty() {
                        token = Some(text.to_owned());
                    }
                }
                Event::End(_) if is_truncated && token.is_none() => return Err(BadReply::NoNextPage),
                Event::End(_) => return Ok(token),
                Event::Eof => return Err(BadReply::CutShort),
                _ => {}
            }
        }
    }
}

impl Pages {
    /// Vets the answer to `query`, and gives it as the library can take it.
    pub fn add(&mut self, dialect: &Dialect, query: &str, page: &str) -> Result<String, BadReply> {
        if !query.split('&').any(|pair| pair.starts_with(dialect.continuation)) {
            self.tokens.clear();
        }
        // Azure begins with a byte-order mark.
        let page = page.trim_start_matches('\u{feff}');
        if let Some(token) = dialect.next_token(page)?
            && !self.tokens.insert(token)
        {
            return Err(BadReply::Circular);
        }
        Ok(self.without_unusable_keys(dialect, page))
    }

    fn without_unusable_keys(&mut self, dialect: &Dialect, mut page: &str) -> String {
        let ([open, close], [open_key, close_key]) = (dialect.object, dialect.key);
        let mut kept = String::with_capacity(page.len());
        while let Some((before, rest)) = page.split_once(open)
            && let Some((element, after)) = rest.split_once(close)
        {
            kept.push_str(before);
            let escaped = element.split_once(open_key).and_then(|(_, rest)| rest.split_once(close_key));
            match escaped.map(|(key, _)| quick_xml::escape::unescape(key).unwrap_or_default()) {
                // Consoles make these to stand for directories.
                Some(key) if key.ends_with('/') => {}
                Some(key) if key.is_empty() || !Path::parse(&key).is_ok_and(|path| path.as_ref() == key) => {
                    self.unusable_keys.insert(key.into_owned());
                }
                _ => kept.extend([open, element, close]),
            }
            page = after;
        }
        kept + page
    }
}
