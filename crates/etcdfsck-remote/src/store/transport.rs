//! The HTTP client under the object store library, adjusted so that one odd key or one long download is not fatal.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::path::Path;

const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const ENDPOINT_VARIABLES: [&str; 4] =
    ["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AZURE_STORAGE_ENDPOINT"];

/// How S3 and Google, and how Azure, mark an object and its name in a listing.
const DIALECTS: [(&str, [&str; 4]); 2] = [
    ("list-type=2", ["<Contents>", "</Contents>", "<Key>", "</Key>"]),
    ("comp=list", ["<Blob>", "</Blob>", "<Name>", "</Name>"]),
];

#[derive(Clone, Debug, Default)]
pub(super) struct Connector {
    unusable_keys: Arc<Mutex<BTreeSet<String>>>,
}

impl Connector {
    /// Keys that were taken out of listings, because the library rejects a whole listing over one of them.
    pub(super) fn take_unusable_keys(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.unusable_keys.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn without_unusable_keys(&self, mut page: &str, [open, close, open_key, close_key]: [&str; 4]) -> String {
        let mut kept = String::with_capacity(page.len());
        while let Some((before, (element, after))) =
            page.split_once(open).and_then(|(before, rest)| Some((before, rest.split_once(close)?)))
        {
            kept.push_str(before);
            let escaped = element.split_once(open_key).and_then(|(_, rest)| rest.split_once(close_key));
            match escaped.map(|(key, _)| quick_xml::escape::unescape(key).unwrap_or_default()) {
                // Consoles make these to stand for directories.
                Some(key) if key.ends_with('/') => {}
                Some(key) if key.is_empty() || !Path::parse(&key).is_ok_and(|path| path.as_ref() == key) => {
                    self.unusable_keys.lock().unwrap_or_else(PoisonError::into_inner).insert(key.into_owned());
                }
                _ => kept.extend([open, element, close]),
            }
            page = after;
        }
        kept + page
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let mut options = options.clone().with_timeout_disabled().with_read_timeout(SILENCE_LIMIT);
        // An endpoint that is spelled with `http://` needs no second variable to confirm it.
        if ENDPOINT_VARIABLES.iter().any(|name| std::env::var(name).is_ok_and(|url| url.starts_with("http://"))) {
            options = options.with_allow_http(true);
        }
        Ok(HttpClient::new(Service { client: ReqwestConnector::default().connect(&options)?, connector: self.clone() }))
    }
}

#[derive(Debug)]
struct Service {
    client: HttpClient,
    connector: Connector,
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let query = request.uri().query().unwrap_or_default();
        let dialect = DIALECTS.iter().find(|(mark, _)| query.split('&').any(|pair| pair == *mark));
        let response = self.client.execute(request).await?;
        let Some((_, tags)) = dialect.filter(|_| response.status().is_success()) else { return Ok(response) };
        let (parts, body) = response.into_parts();
        // Failing here, and as an interruption, gets a page that broke off asked for again.
        let page = body.bytes().await.map_err(|error| HttpError::new(HttpErrorKind::Interrupted, error))?;
        let page = self.connector.without_unusable_keys(&String::from_utf8_lossy(&page), *tags);
        Ok(HttpResponse::from_parts(parts, page.into()))
    }
}
