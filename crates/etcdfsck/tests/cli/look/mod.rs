//! The Look commands.

mod clock;
mod going_back;
mod html;
pub mod incident;
mod inspect;
mod keys;
mod kubernetes;
mod space;
mod undelete;
mod wal;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::run::Run;

/// The stored bytes in the field `name`, or in its base64 twin.
fn bytes(item: &Value, name: &str) -> Vec<u8> {
    match item[name].as_str() {
        Some(text) => text.into(),
        None => BASE64_STANDARD.decode(item[format!("{name}_base64")].as_str().expect(name)).unwrap(),
    }
}

/// The items of a listing in JSON.
#[track_caller]
fn items(run: &Run, name: &str) -> Vec<Value> {
    serde_json::from_value(run.json()[name].take()).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
