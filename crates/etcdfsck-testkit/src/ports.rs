use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

use anyhow::{Context, Result, bail};

/// Below the ephemeral ports, so that no outgoing connection takes one while its server restarts.
const POOL: Range<u16> = 27_000..30_000;
/// The peer port in etcd-manager's specimens. Their members listen on it in a network of their own, without claiming it.
const SPECIMENS: u16 = 28_380;

/// A loopback port that no other test, in this or another process, gets until this is dropped.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        // A random start keeps a new server away from the address that an old directory still dials.
        let first = fastrand::u16(POOL);
        for number in (first..POOL.end).chain(POOL.start..first) {
            if number != SPECIMENS
                && let Some(port) = Self::try_claim(number)?
            {
                return Ok(port);
            }
        }
        bail!("no free loopback port in {POOL:?}")
    }

    /// Waits for one particular port, such as one that a recorded cluster dials.
    pub fn claim(number: u16) -> Result<Self> {
        let mut port = None;
        crate::wait_until(&format!("port {number} is free"), || {
            port = Self::try_claim(number)?;
            Ok(port.is_some())
        })?;
        port.context("no port")
    }

    fn try_claim(number: u16) -> Result<Option<Self>> {
        let locks = crate::programs::cache().join("ports");
        fs::create_dir_all(&locks)?;
        let lock = File::create(locks.join(number.to_string()))?;
        Ok((lock.try_lock().is_ok() && is_free(number)).then_some(Self { number, _lock: lock }))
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
