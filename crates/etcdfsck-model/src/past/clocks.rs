//! Which of the times in a run of writes can be believed.
//!
//! A write can show two clocks: that of the API server which took it, and that of the client. Each node has one vote,
//! however often it writes. The API servers cannot be told apart, so together they only decide where the nodes do not.

use crate::rising::longest_rising;

/// Seconds by which two right clocks can seem to differ: times are cut to whole seconds, and requests take a while.
pub(super) const SLACK: i64 = 3;
/// How many of the nearest nodes vote on a time.
const VOTERS: usize = 7;
/// For how many writes a clock that was outvoted stays in doubt.
const PROBATION: usize = 8;
/// How many times on each side show whether a stretch of writes is in order.
const NEIGHBOURS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Clock {
    ApiServer,
    Node(u32),
    /// A client on some node. It has no vote, or the many on one node would outvote the other nodes.
    Client(u32),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub revision: i64,
    pub time: i64,
    pub clock: Clock,
    /// The time was taken for this write. Otherwise it may be that of an earlier version, and the write any time later.
    pub is_fresh: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Upheld,
    Outvoted,
    /// Too few nodes have written on that side of it to decide.
    Open,
}

/// What the other clocks on one side of a reading say.
#[derive(Clone, Copy, Debug, Default)]
struct Votes {
    /// Nodes, without the reading's own.
    agreeing: usize,
    contradicting: usize,
    is_of_a_node: bool,
    /// Whether an API server contradicts it; `None` if none has written.
    is_against_api_server: Option<bool>,
}

impl Votes {
    fn verdict(self) -> Verdict {
        let (pro, contra) = (self.agreeing + usize::from(self.is_of_a_node), self.contradicting);
        let has_majority = pro != contra && pro.max(contra) >= 2;
        let is_outvoted = if has_majority { contra > pro } else { self.is_against_api_server.unwrap_or(contra > 0) };
        if is_outvoted {
            Verdict::Outvoted
        } else if has_majority && self.agreeing + self.contradicting >= 2 {
            Verdict::Upheld
        } else {
            Verdict::Open
        }
    }
}

/// Of readings in order of revision, those to go by: at most one for a revision, and none earlier than the one before.
pub(super) fn believe(readings: &[Reading]) -> Vec<Reading> {
    let writes = || readings.chunk_by(|left, right| left.revision == right.revision);
    // Only a fresh time can be too early, or show that another is too late.
    let (is_slow, mut is_fast) = rayon::join(
        || outvoted(writes, |own, earlier| own.is_fresh && own.time < earlier.time - SLACK, |_| true),
        || outvoted(|| writes().rev(), |own, later| own.time > later.time + SLACK, |voter| voter.is_fresh),
    );
    is_fast.reverse();

    let mut chosen = Vec::with_capacity(is_slow.len());
    for (write, (is_slow, is_fast)) in writes().zip(is_slow.iter().zip(&is_fast)) {
        let upheld = write.iter().enumerate().filter(|(at, _)| (is_slow | is_fast) & bit(*at) == 0);
        let best = upheld.map(|(_, reading)| *reading).max_by_key(|it| (it.is_fresh, it.clock == Clock::ApiServer));
        chosen.extend(best);
    }
    in_order(&chosen)
}

/// A write has two readings for each object. Those beyond the first few share a verdict.
fn bit(position: usize) -> u8 {
    1 << position.min(7)
}

/// For each write, a bit for each reading that the clocks of the writes up to it contradict.
fn outvoted<'r, W: DoubleEndedIterator<Item = &'r [Reading]>>(
    writes: impl Fn() -> W,
    contradicts: impl Fn(&Reading, &Reading) -> bool,
    may_vote: impl Fn(&Reading) -> bool,
) -> Vec<u8> {
    let (mut nodes, mut api_server): (Vec<Reading>, _) = (Vec::new(), None);
    let mut verdicts = Vec::new();
    let mut count = 0;
    for write in writes() {
        count += 1;
        for reading in write.iter().filter(|reading| may_vote(reading)) {
            match reading.clock {
                Clock::ApiServer => api_server = Some(*reading),
                // The nearest come last.
                Clock::Node(_) => {
                    let known = nodes.iter().position(|other| other.clock == reading.clock);
                    if let Some(replaced) = known.or((nodes.len() == VOTERS).then_some(0)) {
                        nodes.remove(replaced);
                    }
                    nodes.push(*reading);
                }
                Clock::Client(_) => {}
            }
        }
        for reading in write {
            let (mut others, mut contradicting) = (0, 0);
            for other in &nodes {
                let is_other = other.clock != reading.clock;
                others += usize::from(is_other);
                contradicting += usize::from(is_other & contradicts(reading, other));
            }
            let is_against = |other: Reading| reading.clock != Clock::ApiServer && contradicts(reading, &other);
            let votes = Votes {
                agreeing: others - contradicting,
                contradicting,
                is_of_a_node: matches!(reading.clock, Clock::Node(_)),
                is_against_api_server: api_server.map(is_against),
            };
            verdicts.push(votes.verdict());
        }
    }

    // At the edge nobody is left to vote, so there a clock is judged by how it fared just before.
    let mut probation: foldhash::HashMap<Clock, usize> = Default::default();
    let mut bits = vec![0; count];
    for (write, bits) in writes().rev().zip(bits.iter_mut().rev()) {
        for (at, reading) in write.iter().enumerate().rev() {
            match (verdicts.pop(), probation.get_mut(&reading.clock)) {
                (Some(Verdict::Outvoted), _) => {
                    probation.insert(reading.clock, PROBATION);
                    *bits |= bit(at);
                }
                (Some(Verdict::Open), Some(_)) => *bits |= bit(at),
                (_, Some(1)) => _ = probation.remove(&reading.clock),
                (_, Some(left)) => *left -= 1,
                (_, None) => {}
            }
        }
    }
    bits
}

/// The most readings that are in order. Among many that are not, as in objects that were copied from another store one
/// by one, some are in order by chance: those do not count as fresh.
fn in_order(readings: &[Reading]) -> Vec<Reading> {
    let rising = longest_rising(readings, |earlier, later| earlier.time <= later.time);
    // How many fresh readings up to each are in line with the rising ones, less how many are not.
    let (mut balance, mut rank) = (vec![0_i64], Vec::with_capacity(readings.len()));
    let mut next = 0;
    for (position, reading) in readings.iter().enumerate() {
        next += usize::from(rising.get(next).is_some_and(|kept| *kept < position));
        rank.push(balance.len() - 1);
        if reading.is_fresh {
            let time_of = |at: usize| Some(readings[*rising.get(at)?].time);
            let is_in_line = next.checked_sub(1).and_then(time_of).is_none_or(|before| reading.time >= before - SLACK)
                && time_of(next).is_none_or(|after| reading.time <= after + SLACK);
            balance.push(balance[balance.len() - 1] + if is_in_line { 1 } else { -1 });
        }
    }
    let keep = |position: &usize| {
        let (first, last) = (rank[*position].saturating_sub(NEIGHBOURS), rank[*position] + 1 + NEIGHBOURS);
        let is_among_equals = balance[last.min(balance.len() - 1)] >= balance[first];
        Reading { is_fresh: readings[*position].is_fresh && is_among_equals, ..readings[*position] }
    };
    rising.iter().map(keep).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten minutes in which the revision is the true time. Each node renews its lease every ten seconds, and two
    /// controllers on node 0 write in all other seconds. `api_server` gives its offset for the writes of each node.
    fn cluster(offsets: &[i64], api_server: impl Fn(usize) -> Option<i64>) -> Vec<Reading> {
        let mut readings = Vec::new();
        for revision in 0..600_i64 {
            let turn = revision as usize % 10;
            let (node, clock) = match (turn / 3, turn % 3) {
                (node, 0) if node < offsets.len() => (node, Clock::Node(node as u32)),
                _ => (0, Clock::Client(turn as u32 % 2)),
            };
            let reading = |clock, offset: i64| Reading { revision, time: revision + offset, clock, is_fresh: true };
            readings.extend(api_server(node).map(|offset| reading(Clock::ApiServer, offset)));
            readings.push(reading(clock, offsets[node]));
        }
        readings
    }

    #[track_caller]
    fn assert_right(readings: &[Reading]) {
        let believed = believe(readings);
        let wrong: Vec<_> = believed.iter().filter(|reading| reading.time != reading.revision).collect();
        assert!(wrong.is_empty(), "{wrong:?}");
        let fresh: Vec<_> = believed.iter().filter(|reading| reading.is_fresh).map(|it| it.revision).collect();
        assert!(fresh.len() > 100 && fresh.windows(2).all(|pair| pair[1] - pair[0] <= 20), "{fresh:?}");
    }

    #[test]
    fn one_wrong_node_moves_nothing_even_if_it_writes_most_and_has_an_api_server() {
        for offset in [-86_400, -3600, -20, 20, 3600, 86_400] {
            assert_right(&cluster(&[offset], |_| Some(0)));
            assert_right(&cluster(&[0, offset], |_| Some(0)));
            assert_right(&cluster(&[offset, 0, 0], |_| Some(0)));
            assert_right(&cluster(&[offset, 0, 0], |_| None));
            assert_right(&cluster(&[offset, 0, 0], |_| Some(offset)));
            assert_right(&cluster(&[offset, 0, 0], |node| Some(if node == 0 { offset } else { 0 })));
        }
    }

    #[test]
    fn objects_that_were_copied_out_of_order_tell_no_time() {
        let copied =
            |revision| Reading { revision, time: revision * 7919 % 1009 * 60, clock: Clock::ApiServer, is_fresh: true };
        let believed = believe(&(0..1000).map(copied).collect::<Vec<_>>());
        assert!(believed.len() > 10 && believed.iter().all(|reading| !reading.is_fresh));
    }
}
