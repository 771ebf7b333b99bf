//! Why a store could not be read, in words that name the variable to set.

use std::error::Error;
use std::io;

/// An answer that the library would misread, or would report without its cause.
#[derive(Debug, thiserror::Error)]
pub enum BadReply {
    #[error("the answer is not a list of objects; check that the endpoint is the store's API, not its web page")]
    NoListing,
    #[error("the list of objects is truncated or malformed")]
    CutShort,
    #[error(
        "the list of objects is truncated: the server has more, but does not support ListObjectsV2, which is needed to \
         get them"
    )]
    NoNextPage,
    #[error("the list of objects never ends: the server sends the same page again")]
    Circular,
    #[error("one page of the list of objects is larger than any store sends")]
    TooLarge,
    #[error("the bucket is in another region; set AWS_REGION={0}")]
    OtherRegion(String),
}

/// What can be said about the failures of one store.
#[derive(Clone, Copy)]
pub(super) struct Hints {
    pub ca_variable: &'static str,
    pub missing_credentials: Option<&'static str>,
}

impl Hints {
    pub fn explain(self, error: object_store::Error) -> io::Error {
        let causes: Vec<_> = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).collect();
        if let Some(reply) = causes.iter().find_map(|cause| cause.downcast_ref::<BadReply>()) {
            return io::Error::other(reply.to_string());
        }
        let message = error.to_string();
        let deepest = causes.last().map(ToString::to_string).unwrap_or_default();
        if deepest.contains("UnknownIssuer") || deepest.contains("BadSignature") {
            return io::Error::other(format!("{deepest}; set {} to the file of the server's CA", self.ca_variable));
        }
        if deepest.contains("invalid peer certificate") {
            return io::Error::other(deepest);
        }
        if message.contains("<Code>InvalidObjectState<") || message.contains("<Code>BlobArchived<") {
            return io::Error::other(
                "it is in archive storage, and must be restored from the archive before it can be read",
            );
        }
        if message.contains("<Code>NoSuchBucket<") || message.contains("<Code>ContainerNotFound<") {
            return io::Error::other("the bucket does not exist; check its name, the endpoint and the account");
        }
        match (&error, self.missing_credentials) {
            (object_store::Error::NotFound { .. }, _) => io::Error::new(io::ErrorKind::NotFound, "no such object"),
            (_, Some(advice)) => {
                io::Error::other(format!("{message}. If this machine has no cloud identity, {advice}"))
            }
            (_, None) => io::Error::other(message),
        }
    }
}
