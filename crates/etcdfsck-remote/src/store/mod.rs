//! S3, Google Cloud Storage and Azure Blob Storage as a synchronous [`Store`].

mod aws;
mod azure;
mod error;
mod google;
mod http;
pub mod listing;
mod settings;
mod transport;

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use etcdfsck_source::store::{Listing, Object, Store, join_key};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::buffered::BufWriter;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{BackoffConfig, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

use self::error::Hints;
use self::settings::{Variables, invalid, is_plain_name};
use self::transport::Connector;

const UPLOAD_CHUNK: u64 = 1 << 20;
const SCHEMES: [&str; 3] = ["s3://", "gs://", "az://"];

/// The [`etcdfsck_source::store::Connector`] for `s3://`, `gs://` and `az://`.
pub fn connect(url: &str) -> Option<io::Result<Box<dyn Store>>> {
    SCHEMES.iter().any(|scheme| url.starts_with(scheme)).then(|| Ok(Box::new(Bucket::open(url)?) as _))
}

/// The objects under one prefix of a bucket.
struct Bucket {
    client: Arc<dyn ObjectStore>,
    connector: Connector,
    hints: Hints,
    runtime: Runtime,
    /// The scheme and the bucket's name.
    origin: String,
    prefix: Path,
}

impl Bucket {
    /// Takes credentials and the endpoint from the provider's usual environment variables. Sends nothing yet.
    fn open(url: &str) -> io::Result<Self> {
        let usage = || invalid("expected s3://, gs:// or az://, then BUCKET/PREFIX");
        let (scheme, rest) = url.split_once("://").ok_or_else(usage)?;
        // As in the providers' own tools, the key is taken literally and not percent-decoded.
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let settings = match scheme {
            _ if !is_plain_name(bucket) => return Err(usage()),
            "s3" => aws::settings(Variables::of_process())?,
            "gs" => google::settings(Variables::of_process())?,
            "az" => azure::settings(Variables::of_process())?,
            _ => return Err(usage()),
        };
        let connector = Connector::new(&settings)?;
        let hints = Hints { ca_variable: settings.ca_variable, missing_credentials: settings.missing_credentials };
        let retry = RetryConfig {
            max_retries: 6,
            backoff: BackoffConfig { init_backoff: Duration::from_millis(250), ..BackoffConfig::default() },
            // Counted from the start of a download, which may resume long after.
            retry_timeout: Duration::from_secs(6 * 3600),
        };
        // The three builders have the same methods, but no trait in common.
        macro_rules! build {
            ($builder:expr, $prefix:literal, $with_bucket:ident) => {{
                let mut builder = $builder;
                for (option, value) in settings.variables.options($prefix)? {
                    builder = builder.with_config(option, value);
                }
                builder.$with_bucket(bucket).with_retry(retry).with_http_connector(connector.clone()).build()
            }};
        }
        let client: Arc<dyn ObjectStore> = match scheme {
            "s3" => Arc::new(build!(AmazonS3Builder::new(), "AWS_", with_bucket_name).map_err(io::Error::other)?),
            "az" => {
                Arc::new(build!(MicrosoftAzureBuilder::new(), "AZURE_", with_container_name).map_err(io::Error::other)?)
            }
            _ => Arc::new(
                build!(GoogleCloudStorageBuilder::new(), "GOOGLE_", with_bucket_name)
                    .map_err(|error| invalid(format!("{error}; {}", google::SET_CREDENTIALS)))?,
            ),
        };
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let prefix = Path::parse(prefix).map_err(io::Error::other)?;
        Ok(Self { client, connector, hints, runtime, origin: format!("{scheme}://{bucket}"), prefix })
    }

    fn download(&self, path: &Path) -> io::Result<Download<'_>> {
        if path.is_root() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let hints = self.hints;
        let body = self.runtime.block_on(self.client.get(path)).map_err(|error| hints.explain(error))?.into_stream();
        let chunks = body.map_ok(Vec::from).map_err(move |error| hints.explain(error)).fuse().boxed();
        Ok(Download { runtime: &self.runtime, chunks, chunk: io::Cursor::default() })
    }

    fn key_of<'a>(&self, location: &'a str) -> &'a str {
        location.strip_prefix(self.prefix.as_ref()).unwrap_or(location).trim_start_matches('/')
    }

    fn object(&self, meta: ObjectMeta) -> Object {
        Object {
            key: self.key_of(meta.location.as_ref()).to_owned(),
            size: meta.size,
            modified: jiff::Timestamp::from_second(meta.last_modified.timestamp()).unwrap_or_default(),
            version: meta.e_tag.unwrap_or_default(),
            path: None,
        }
    }
}

impl Store for Bucket {
    fn list(&self) -> io::Result<Listing> {
        let pages = self.client.list(Some(&self.prefix)).map_ok(|meta| self.object(meta));
        let objects = self.runtime.block_on(pages.try_collect()).map_err(|error| self.hints.explain(error))?;
        let reason = "its name has a control character or an empty, `.` or `..` part";
        let unreadable =
            self.connector.take_unusable_keys().iter().map(|key| (self.key_of(key).into(), reason.into())).collect();
        Ok(Listing { objects, unreadable, ignored: Vec::new() })
    }

    fn read(&self, object: &Object) -> io::Result<Box<dyn Read + '_>> {
        let path = Path::parse(join_key(self.prefix.as_ref(), &object.key)).map_err(io::Error::other)?;
        Ok(Box::new(self.download(&path)?))
    }

    fn upload(&self, key: &str, file: &std::path::Path) -> io::Result<()> {
        let path = Path::parse(join_key(self.prefix.as_ref(), key)).map_err(io::Error::other)?;
        let (mut file, mut writer) = (std::fs::File::open(file)?, BufWriter::new(Arc::clone(&self.client), path));
        self.runtime.block_on(async {
            loop {
                let mut chunk = Vec::new();
                if file.by_ref().take(UPLOAD_CHUNK).read_to_end(&mut chunk)? == 0 {
                    return writer.shutdown().await;
                }
                writer.put(chunk.into()).await.map_err(|error| self.hints.explain(error))?;
            }
        })
    }

    fn locate(&self, key: &str) -> String {
        join_key(&self.origin, &join_key(self.prefix.as_ref(), key))
    }
}

/// An object's bytes as they arrive. The library resumes a broken transfer where it stopped.
struct Download<'a> {
    runtime: &'a Runtime,
    chunks: BoxStream<'static, io::Result<Vec<u8>>>,
    chunk: io::Cursor<Vec<u8>>,
}

impl Read for Download<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.chunk.read(out)?;
            if len > 0 || out.is_empty() {
                return Ok(len);
            }
            let Some(chunk) = self.runtime.block_on(self.chunks.next()) else { return Ok(0) };
            self.chunk = io::Cursor::new(chunk?);
        }
    }
}
