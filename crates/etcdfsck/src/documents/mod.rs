//! JSON documents that are put together from several values. The doc comments of their fields go into `schema/`.

pub mod compare;
pub mod fix;
pub mod members;

use std::path::Path;

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
