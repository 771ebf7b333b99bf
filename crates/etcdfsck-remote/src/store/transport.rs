//! Sits between the object store library and the HTTP client, and vets the answers.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::TryStreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};

use super::error::BadReply;
use super::http::Http;
use super::listing::{Dialect, Pages};
use super::settings::{Settings, is_plain_name};

/// Azure's pages are the largest, with 5,000 objects.
const LARGEST_PAGE: usize = 64 << 20;

#[derive(Clone, Debug)]
pub(super) struct Connector {
    http: Arc<Http>,
    pages: Arc<Mutex<Pages>>,
}

impl Connector {
    pub(super) fn new(settings: &Settings) -> io::Result<Self> {
        Ok(Self { http: Arc::new(Http::new(settings)?), pages: Arc::default() })
    }

    pub(super) fn take_unusable_keys(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.pages().unusable_keys)
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client =
            self.http.client(options).map_err(|source| object_store::Error::Generic { store: "HTTP", source })?;
        Ok(HttpClient::new(Service { client: HttpClient::new(client), connector: self.clone() }))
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
        let query = request.uri().query().unwrap_or_default().to_owned();
        let signature = request.headers().get("authorization").and_then(|value| value.to_str().ok());
        let signature = signature.unwrap_or_default().to_owned();
        let response = self.client.execute(request).await?;
        if let Some(region) = other_region(&response, &signature) {
            return Err(refuse(BadReply::OtherRegion(region.to_owned())));
        }
        let Some(dialect) = Dialect::of(&query).filter(|_| response.status().is_success()) else { return Ok(response) };
        let (parts, body) = response.into_parts();
        let page = read_page(body).await?;
        let page = self.connector.pages().add(dialect, &query, &String::from_utf8_lossy(&page)).map_err(refuse)?;
        Ok(HttpResponse::from_parts(parts, page.into()))
    }
}

/// The bucket's region, if S3 has turned the request away and it was signed for another.
fn other_region<'a>(response: &'a HttpResponse, signature: &str) -> Option<&'a str> {
    let region = response.headers().get("x-amz-bucket-region")?.to_str().ok()?;
    let is_turned_away = matches!(response.status().as_u16(), 301 | 400);
    (is_turned_away && is_plain_name(region) && !signature.contains(&format!("/{region}/"))).then_some(region)
}

async fn read_page(body: HttpResponseBody) -> Result<Vec<u8>, HttpError> {
    let (mut chunks, mut page) = (body.bytes_stream(), Vec::new());
    // Failing here, and as an interruption, gets a page that broke off asked for again.
    while let Some(chunk) =
        chunks.try_next().await.map_err(|error| HttpError::new(HttpErrorKind::Interrupted, error))?
    {
        page.extend_from_slice(&chunk);
        if page.len() > LARGEST_PAGE {
            return Err(refuse(BadReply::TooLarge));
        }
    }
    Ok(page)
}

/// The library does not retry this kind.
fn refuse(reply: BadReply) -> HttpError {
    HttpError::new(HttpErrorKind::Decode, reply)
}
