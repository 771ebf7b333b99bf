//! How etcd derives member and cluster IDs when a cluster is founded or restored.

use sha1::{Digest, Sha1};

pub fn member_id(peer_urls: &[String], cluster_token: &str) -> u64 {
    let mut urls = peer_urls.to_vec();
    urls.sort();
    leading_u64((urls.concat() + cluster_token).as_bytes())
}

pub fn cluster_id(member_ids: impl IntoIterator<Item = u64>) -> u64 {
    let mut ids: Vec<u64> = member_ids.into_iter().collect();
    ids.sort_unstable();
    leading_u64(&ids.into_iter().flat_map(u64::to_be_bytes).collect::<Vec<u8>>())
}

fn leading_u64(input: &[u8]) -> u64 {
    Sha1::digest(input).iter().take(8).fold(0, |id, byte| id << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_ids_of_a_default_etcd() {
        let member = member_id(&["http://localhost:2380".into()], "etcd-cluster");
        assert_eq!((member, cluster_id([member])), (0x8e9e_05c5_2164_694d, 0xcdf8_1819_4e3a_8c32));
    }
}
