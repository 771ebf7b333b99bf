//! A synchronous client for etcd's JSON gateway, which every series has.

mod admin;
mod keys;

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use ureq::Agent;
use ureq::http::Response;

pub use admin::{Alarm, HashKv, ListedMember, ROOT_PASSWORD, Status};
pub use keys::KeyValue;

use crate::{Series, output, wait_until};

#[derive(Clone, Debug)]
pub struct Client {
    series: Series,
    url: String,
    agent: Agent,
    login: Option<Login>,
}

#[derive(Clone, Debug)]
struct Login {
    user_and_password: String,
    token: String,
}

/// The error of a request that etcd answered with a refusal, as opposed to not at all.
#[derive(Debug)]
pub struct Refused(pub String);

impl fmt::Display for Refused {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}

impl Client {
    pub fn new(series: Series, url: String) -> Self {
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(Duration::from_secs(120))).build().into();
        Self { series, url, agent, login: None }
    }

    pub fn series(&self) -> Series {
        self.series
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Any call of the gateway, such as `kv/txn`. Bytes go in by [`encode`]; 64-bit numbers come back as strings.
    pub fn call(&self, rpc: &str, request: &Value) -> Result<Value> {
        self.call_raw(rpc, &request.to_string())
    }

    /// As [`Self::call`], with the JSON already written out.
    pub fn call_raw(&self, rpc: &str, request: &str) -> Result<Value> {
        let api = match self.series {
            Series::V3_2 => "v3alpha",
            Series::V3_3 => "v3beta",
            _ => "v3",
        };
        let mut reply = Ok(Value::Null);
        // A new cluster is "not capable" until it has agreed on its version, and its gateway may not be connected yet.
        wait_until("the cluster takes v3 requests", || {
            let mut post = self.agent.post(format!("{}/{api}/{rpc}", self.url));
            if let Some(login) = &self.login {
                // Unlike Authorization, this also gets through the gateway of 3.2.
                post = post.header("Grpc-Metadata-Token", &login.token);
            }
            reply = json_reply(post.send(request));
            let too_early = |text: String| text.contains("not capable") || text.contains("connection is unavailable");
            Ok(!reply.as_ref().is_err_and(|error| too_early(error.to_string())))
        })?;
        reply.with_context(|| format!("{rpc} on etcd {}", self.series))
    }

    /// Runs this series' etcdctl against the server, as the same user, and gives what it prints.
    pub fn etcdctl(&self, arguments: &[&str]) -> Result<String> {
        let mut command = self.series.etcdctl()?;
        command.args(["--endpoints", &self.url, "--dial-timeout=120s", "--command-timeout=600s"]);
        if let Some(login) = &self.login {
            command.args(["--user", &login.user_and_password]);
        }
        output(command.args(arguments))
    }

    /// A GET outside the gateway, such as `/version` or `/v2/keys/?recursive=true`.
    pub fn http_get(&self, path: &str) -> Result<Value> {
        json_reply(self.agent.get(format!("{}{path}", self.url)).call())
    }

    /// Sets a v2 key. 3.4 and 3.5 need `--enable-v2`.
    pub fn put_v2(&self, path: &str, value: &str) -> Result<()> {
        json_reply(self.agent.put(format!("{}/v2/keys{path}", self.url)).send_form([("value", value)])).map(drop)
    }

    /// etcd listens early, but answers only once it has joined its cluster.
    pub(crate) fn answers(&self) -> bool {
        let probe = self.agent.get(format!("{}/version", self.url));
        probe
            .config()
            .timeout_global(Some(Duration::from_secs(1)))
            .build()
            .call()
            .is_ok_and(|reply| reply.status() == 200)
    }
}

/// Bytes as the gateway takes them.
pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

/// Turns a refusal into `None`.
pub(crate) fn tolerate<T>(reply: Result<T>) -> Result<Option<T>> {
    match reply {
        Err(error) if error.is::<Refused>() => Ok(None),
        reply => reply.map(Some),
    }
}

fn decode(field: &Value) -> Result<Vec<u8>> {
    Ok(STANDARD.decode(field.as_str().unwrap_or_default())?)
}

/// The gateway leaves zeros out and quotes 64-bit numbers.
fn number<T: std::str::FromStr + Default>(field: &Value) -> T {
    field.as_str().map_or_else(|| field.to_string(), str::to_owned).parse().unwrap_or_default()
}

fn items(field: &Value) -> impl Iterator<Item = &Value> {
    field.as_array().into_iter().flatten()
}

fn strings(field: &Value) -> Vec<String> {
    items(field).filter_map(Value::as_str).map(str::to_owned).collect()
}

fn json_reply(response: Result<Response<ureq::Body>, ureq::Error>) -> Result<Value> {
    let mut response = response?;
    let body = response.body_mut().with_config().limit(u64::MAX).read_to_vec()?;
    if response.status().is_success() {
        return Ok(serde_json::from_slice(&body)?);
    }
    let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
    let message = ["error", "Error", "message"].iter().find_map(|field| reply[field].as_str());
    Err(Refused(message.map_or_else(|| String::from_utf8_lossy(&body).into_owned(), str::to_owned)).into())
}
