//! Live clusters, other hosts and object stores.

pub mod live;
pub mod ssh;
pub mod store;
mod verifier;

/// Reads certificates or credentials. A pipe will do, as in `--key <(command)`.
fn read_small_file(path: &std::path::Path) -> std::io::Result<Vec<u8>> {
    use std::io::Read;
    const LARGEST: u64 = 16 << 20;
    let mut bytes = Vec::new();
    etcdfsck_source::open_pipe(path)?.take(LARGEST).read_to_end(&mut bytes)?;
    Ok(bytes)
}
