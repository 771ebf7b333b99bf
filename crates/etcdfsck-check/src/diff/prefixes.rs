//! The prefixes under which the sides hold Kubernetes objects.

use etcdfsck_kube::Prefixes;

use super::side::{Fallible, Side};

/// A live NEW is not asked: that could take one more download of all its keys.
pub(super) fn kubernetes_prefixes(old: &Side<'_>, new: &Side<'_>) -> Fallible<Prefixes> {
    let mut prefixes = match old.diagnosis {
        Some(diagnosis) => diagnosis.member.backend.history.kubernetes_prefixes(),
        None => ask(old)?,
    };
    if let Some(diagnosis) = new.diagnosis {
        prefixes.add(diagnosis.member.backend.history.kubernetes_prefixes());
    }
    Ok(prefixes)
}

fn ask(side: &Side<'_>) -> Fallible<Prefixes> {
    let mut keys = Vec::new();
    side.keys.scan(side.revision, &mut |entries| {
        keys.extend(entries.filter(|entry| Prefixes::is_marker(entry.key)).map(|entry| entry.key.to_vec()));
        Ok(())
    })?;
    let mut markers = Vec::new();
    for key in keys {
        let value = side.keys.get(&key, side.revision)?.unwrap_or_default();
        markers.push((key, value));
    }
    Ok(Prefixes::find(markers.iter().map(|(key, value)| (&key[..], &value[..]))))
}
