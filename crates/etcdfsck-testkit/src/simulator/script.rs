//! What happens in a life, chosen from its name.

use fastrand::Rng;

use super::clients::Style;
use super::life::LifeName;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Restart,
    Defragment,
    /// The log loses its start.
    Purge,
    /// `snapshot restore` of an older backup under the same IDs, which forks the history.
    Restore,
    Shrink,
    Bump,
    Readdress,
}

#[derive(Debug)]
pub struct Script {
    pub style: Style,
    pub members: usize,
    /// In order, with writes and a backup before each.
    pub events: Vec<Event>,
    pub snapshot_count: u32,
    /// The steps between two compactions, if there are any.
    pub compact_every: Option<usize>,
    pub moments: usize,
    /// The moment before which there is one more compaction.
    pub compact_before_moment: Option<usize>,
}

impl Script {
    /// The number decides the outline, so that any eight successive lives have every event. The rest is random.
    pub fn of(name: LifeName, rng: &mut Rng) -> Self {
        let (members, mut events) = match name.number % 8 {
            0 | 4 => (1, vec![Event::Purge]),
            1 => (1, vec![Event::Restore]),
            2 => (1, vec![Event::Bump]),
            3 => (3, vec![Event::Restore]),
            5 => (1, vec![Event::Shrink]),
            6 => (1, Vec::new()),
            _ => (3, Vec::new()),
        };
        for event in [Event::Restart, Event::Defragment] {
            if rng.u8(0..3) == 0 {
                events.push(event);
            }
        }
        if name.number % 8 == 4 || members == 1 && name.number >= 8 && rng.bool() {
            events.extend(rng.choice([Event::Restore, Event::Bump, Event::Shrink]));
        }
        rng.shuffle(&mut events);
        // It comes last, since a restore under new addresses would have new IDs.
        if name.number % 8 == 5 || name.number >= 8 && rng.u8(0..4) == 0 {
            events.push(Event::Readdress);
        }
        let styles = [Style::Kubernetes, Style::UnmarkedKubernetes, Style::Plain];
        let moments = if members == 1 { 12 } else { 6 };
        Self {
            style: styles[(name.number as usize + name.series as usize) % styles.len()],
            members,
            events,
            snapshot_count: rng.u32(40..150),
            compact_every: (rng.u8(0..6) > 0).then(|| rng.usize(120..300)),
            moments,
            compact_before_moment: rng.bool().then(|| rng.usize(1..moments)),
        }
    }
}
