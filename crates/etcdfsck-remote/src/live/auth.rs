//! Users, roles and the auth switch. The API does not reveal password hashes.

use std::collections::BTreeMap;

use tonic::codegen::http::uri::PathAndQuery;

use super::{Endpoint, LiveError};

#[derive(Debug, Clone)]
pub struct Auth {
    /// `None` where only a client certificate was given and the release cannot be asked.
    pub enabled: Option<bool>,
    /// The roles of each user.
    pub users: BTreeMap<String, Vec<String>>,
    pub roles: BTreeMap<String, Vec<Permission>>,
}

#[derive(Debug, Clone)]
pub struct Permission {
    /// As etcd numbers them: 0 is read, 1 is write, 2 is both.
    pub kind: i32,
    pub key: Vec<u8>,
    pub range_end: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct AuthStatusResponse {
    #[prost(bool, tag = "2")]
    enabled: bool,
}

impl Endpoint {
    pub fn auth(&self) -> Result<Auth, LiveError> {
        let mut client = self.client.auth_client();
        let mut users = BTreeMap::new();
        for name in self.call(client.user_list())?.users() {
            users.insert(name.clone(), self.call(client.user_get(name))?.roles().to_vec());
        }
        let mut roles = BTreeMap::new();
        for name in self.call(client.role_list())?.roles() {
            let granted = self.call(client.role_get(name))?.permissions();
            let permission = |grant: &etcd_client::Permission| Permission {
                kind: grant.get_type(),
                key: grant.key().to_vec(),
                range_end: grant.range_end().to_vec(),
            };
            roles.insert(name.clone(), granted.iter().map(permission).collect());
        }
        let enabled = match self.auth_enabled {
            None => super::error::if_supported(self.call(self.auth_status()))?,
            known => known,
        };
        Ok(Auth { enabled, users, roles })
    }

    /// etcd-client does not wrap AuthStatus.
    async fn auth_status(&self) -> Result<bool, LiveError> {
        let mut grpc = tonic::client::Grpc::new(self.channel.clone());
        grpc.ready().await.map_err(|error| LiveError::connect(&error))?;
        let route = PathAndQuery::from_static("/etcdserverpb.Auth/AuthStatus");
        let codec = tonic_prost::ProstCodec::<(), AuthStatusResponse>::default();
        Ok(grpc.unary(tonic::Request::new(()), route, codec).await?.into_inner().enabled)
    }
}
