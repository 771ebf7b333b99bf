//! What the Look commands share. They show what a member or backup holds, and what damage has hidden.

pub mod changes;
pub mod export;
pub mod fields;
pub mod listing;
pub mod objects;
pub mod reading;
pub mod request;
pub mod times;
pub mod values;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use etcdfsck_model::past::Api;
use etcdfsck_source::Files;

use crate::failure::Failure;
use crate::input::{Input, Sources};
use crate::live;
use crate::output::with_progress;

#[derive(clap::Args)]
pub struct Place {
    /// A data directory, db, WAL, backup or archive. All commands except wal also accept an endpoint
    pub path: PathBuf,

    /// The WAL directory, if etcd ran with --wal-dir
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<PathBuf>,
}

impl Place {
    pub fn open(&self, flag: live::LiveFlag) -> anyhow::Result<Files> {
        with_progress(|| Input::new(&self.path, self.wal_dir.as_deref()).open_files(flag))
    }
}

/// An [`Place`] that may also be an endpoint.
#[derive(clap::Args)]
pub struct Subject {
    #[command(flatten)]
    live: live::Flags,

    // Ends the heading of the flags above, for the command's own too.
    #[command(flatten, next_help_heading = None::<&str>)]
    pub place: Place,
}

impl Subject {
    /// Takes a snapshot of an endpoint.
    pub fn open(&self) -> anyhow::Result<Files> {
        Input::new(&self.place.path, self.place.wal_dir.as_deref()).open(&self.live)
    }

    /// An endpoint among them is reached with the same flags as the subject would be.
    pub fn open_copies(&self, paths: &[PathBuf]) -> anyhow::Result<Vec<Files>> {
        Sources::copies(paths, &self.live)
    }
}

/// How the key or prefix on the command line is meant.
#[derive(clap::Args)]
pub struct KeyFlags {
    /// The key or prefix is given in base64, so that it can contain any byte
    #[arg(long)]
    key_base64: bool,

    /// Read only the keys of this API. By default, both are read
    #[arg(long, value_parser = ["v3", "v2"])]
    api: Option<String>,
}

impl KeyFlags {
    pub fn bytes(&self, argument: &OsString) -> anyhow::Result<Vec<u8>> {
        key_bytes(argument, self.key_base64)
    }

    pub fn includes(&self, api: Api) -> bool {
        self.api.as_ref().is_none_or(|name| name == api_name(api))
    }
}

/// A key or prefix from the command line.
pub fn key_bytes(argument: &OsStr, is_base64: bool) -> anyhow::Result<Vec<u8>> {
    let given = argument.as_encoded_bytes();
    if !is_base64 {
        return Ok(given.to_vec());
    }
    Ok(BASE64_STANDARD.decode(given).map_err(|error| Failure::usage(format!("--key-base64: {error}")))?)
}

fn api_name(api: Api) -> &'static str {
    match api {
        Api::V3 => "v3",
        Api::V2 => "v2",
    }
}
