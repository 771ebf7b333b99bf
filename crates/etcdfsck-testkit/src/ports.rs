use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

use anyhow::{Result, bail};

/// Below the ephemeral ports, so that no outgoing connection takes one while its server restarts.
const POOL: Range<u16> = 27_000..30_000;

/// A loopback port that no other test, in this or another process, gets until this is dropped.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let locks = crate::programs::cache().join("ports");
        fs::create_dir_all(&locks)?;
        // A random start keeps a new server away from the address that an old directory still dials.
        let first = fastrand::u16(POOL);
        for number in (first..POOL.end).chain(POOL.start..first) {
            let lock = File::create(locks.join(number.to_string()))?;
            if lock.try_lock().is_ok() && is_free(number) {
                return Ok(Self { number, _lock: lock });
            }
        }
        bail!("no free loopback port in {POOL:?}")
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.number)
    }
}

fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}
