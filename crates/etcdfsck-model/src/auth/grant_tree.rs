//! Whether a user may name a range whose end is not above its start.
//!
//! Such a range holds no key, but a refusal fails the whole transaction. etcd looks for a grant that covers the start
//! in a red-black tree, and gives up at a grant that lies between end and start. So the shape of the tree decides.

use std::cmp::Ordering;

use etcdfsck_format::mvcc::KeyRange;

use super::exclusive_end;
use crate::Version;

const LEFT: usize = 0;
const RIGHT: usize = 1;

struct Node<'a> {
    grant: KeyRange<'a>,
    is_red: bool,
    children: [Option<Box<Node<'a>>>; 2],
}

/// `grants` are in the order in which etcd inserts them.
pub(super) fn permits_empty_range(grants: &[KeyRange<'_>], range: KeyRange<'_>, version: Version) -> bool {
    let mut root = None;
    for grant in grants {
        let mut node = insert(root, *grant, version);
        node.is_red = false;
        root = Some(node);
    }
    finds_start(root.as_deref(), range)
}

fn finds_start(node: Option<&Node<'_>>, range: KeyRange<'_>) -> bool {
    let Some(Node { grant, children: [left, right], .. }) = node else { return false };
    if grant.key.is_empty() || range.key < grant.key {
        return finds_start(left.as_deref(), range);
    }
    grant.contains(range.key)
        || (grant.key < range.end && (finds_start(left.as_deref(), range) || finds_start(right.as_deref(), range)))
}

fn insert<'a>(node: Option<Box<Node<'a>>>, grant: KeyRange<'a>, version: Version) -> Box<Node<'a>> {
    let Some(mut node) = node else { return Box::new(Node { grant, is_red: true, children: [None, None] }) };
    let side = if order(grant, node.grant, version).is_lt() { LEFT } else { RIGHT };
    let other_side = side ^ 1;
    let mut child = insert(node.children[side].take(), grant, version);
    let has_red = |parent: &Node<'_>, side: usize| parent.children[side].as_ref().is_some_and(|it| it.is_red);
    if !child.is_red || !(has_red(&child, LEFT) || has_red(&child, RIGHT)) {
        node.children[side] = Some(child);
        return node;
    }
    (node.is_red, child.is_red) = (true, false);
    if let Some(uncle) = node.children[other_side].as_mut().filter(|uncle| uncle.is_red) {
        uncle.is_red = false;
        node.children[side] = Some(child);
        return node;
    }
    if let Some(mut inner) = child.children[other_side].take_if(|inner| inner.is_red) {
        (child.is_red, inner.is_red) = (true, false);
        child.children[other_side] = inner.children[side].take();
        inner.children[side] = Some(child);
        child = inner;
    }
    node.children[side] = child.children[other_side].take();
    child.children[other_side] = Some(node);
    child
}

/// For etcd an empty key lies above all others.
fn order(one: KeyRange<'_>, other: KeyRange<'_>, version: Version) -> Ordering {
    let by_key = (one.key.is_empty(), one.key).cmp(&(other.key.is_empty(), other.key));
    if !version.orders_grants_by_end_too() {
        return by_key;
    }
    let (one_end, other_end) = (exclusive_end(one), exclusive_end(other));
    by_key.then((one_end.is_none(), one_end).cmp(&(other_end.is_none(), other_end)))
}
