//! Stored bytes under a name, which gains `_base64` when they are not UTF-8. Each is to be flattened into its object.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Serialize, Serializer};

macro_rules! named_bytes {
    ($(#[doc = $description:literal] $type:ident = $name:literal;)+) => {$(
        #[doc = $description]
        #[derive(Clone, Copy)]
        pub struct $type<'a>(pub &'a [u8]);

        impl Serialize for $type<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serialize($name, self.0, serializer)
            }
        }

        impl JsonSchema for $type<'_> {
            fn schema_name() -> Cow<'static, str> {
                concat!("Named", stringify!($type)).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                schema($name, $description.trim())
            }
        }
    )+};
}

named_bytes! {
    /// The key.
    Key = "key";
    /// The end of a range of keys; empty or absent for one key.
    RangeEnd = "range_end";
    /// The value, if it was requested.
    Value = "value";
    /// With `--values`, the value in OLD.
    OldValue = "old_value";
    /// With `--values`, the value in NEW.
    NewValue = "new_value";
    /// v2, with `--values`: the value that the key must have.
    PrevValue = "prev_value";
    /// v2: a path outside the clients' keys.
    Path = "path";
    /// The user who made the request, if authentication is on.
    Requester = "user";
    /// The user who deleted it, if authentication is on.
    DeletedBy = "deleted_by";
    /// The user concerned.
    User = "user";
    /// The role concerned.
    Role = "role";
    /// The member's name.
    MemberName = "name";
    /// A version of etcd.
    Version = "version";
}

fn serialize<S: Serializer>(name: &str, bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    match str::from_utf8(bytes) {
        Ok(text) => serializer.collect_map([(name, text)]),
        Err(_) => serializer.collect_map([(format!("{name}_base64"), BASE64_STANDARD.encode(bytes))]),
    }
}

fn schema(name: &str, description: &str) -> Schema {
    json_schema!({
        "type": "object",
        "properties": {
            name: {"description": description, "type": "string"},
            format!("{name}_base64"): {
                "description": format!("Used instead of `{name}` if the content is not UTF-8."),
                "$ref": "#/$defs/common.base64",
            },
        },
    })
}
