//! Which of the times in a run of writes can be believed.
//!
//! A write can show two clocks: that of the API server which took it, and that of the client. Each node has one vote,
//! however often it writes. The API servers cannot be told apart, so together they only decide where the nodes do not.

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
    Node(usize),
    /// A client on some node. It has no vote, or the many on one node would outvote the other nodes.
    Client(usize),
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
    let writes: Vec<&[Reading]> = readings.chunk_by(|left, right| left.revision == right.revision).collect();
    let backward: Vec<&[Reading]> = writes.iter().rev().copied().collect();
    // Only a fresh time can be too early, or show that another is too late.
    let is_slow = outvoted(&writes, |own, earlier| own.is_fresh && own.time < earlier.time - SLACK, |_| true);
    let mut is_fast = outvoted(&backward, |own, later| own.time > later.time + SLACK, |voter| voter.is_fresh);
    is_fast.reverse();

    let mut chosen = Vec::new();
    for (write, (is_slow, is_fast)) in writes.iter().zip(is_slow.iter().zip(&is_fast)) {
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
fn outvoted(
    writes: &[&[Reading]],
    contradicts: impl Fn(&Reading, &Reading) -> bool,
    may_vote: impl Fn(&Reading) -> bool,
) -> Vec<u8> {
    let (mut nodes, mut api_server): (Vec<Reading>, _) = (Vec::new(), None);
    let mut verdicts = Vec::new();
    for write in writes {
        for reading in write.iter().filter(|reading| may_vote(reading)) {
            match reading.clock {
                Clock::ApiServer => api_server = Some(*reading),
                Clock::Node(_) => {
                    nodes.retain(|other| other.clock != reading.clock);
                    nodes.insert(0, *reading);
                    nodes.truncate(VOTERS);
                }
                Clock::Client(_) => {}
            }
        }
        for reading in *write {
            let others = || nodes.iter().filter(|other| other.clock != reading.clock);
            let contradicting = others().filter(|other| contradicts(reading, other)).count();
            let is_against = |other: Reading| reading.clock != Clock::ApiServer && contradicts(reading, &other);
            let votes = Votes {
                agreeing: others().count() - contradicting,
                contradicting,
                is_of_a_node: matches!(reading.clock, Clock::Node(_)),
                is_against_api_server: api_server.map(is_against),
            };
            verdicts.push(votes.verdict());
        }
    }

    // At the edge nobody is left to vote, so there a clock is judged by how it fared just before.
    let mut probation: foldhash::HashMap<Clock, usize> = Default::default();
    let mut bits = vec![0; writes.len()];
    for (write, bits) in writes.iter().zip(&mut bits).rev() {
        for (at, reading) in write.iter().enumerate().rev() {
            let left = probation.entry(reading.clock).or_default();
            match verdicts.pop() {
                Some(Verdict::Outvoted) => (*left, *bits) = (PROBATION, *bits | bit(at)),
                Some(Verdict::Open) if *left > 0 => *bits |= bit(at),
                _ => *left = left.saturating_sub(1),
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
    for (position, reading) in readings.iter().enumerate() {
        rank.push(balance.len() - 1);
        if reading.is_fresh {
            let next = rising.partition_point(|kept| *kept < position);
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

/// The positions of a longest subsequence in which each item may follow the one before.
pub(super) fn longest_rising<T>(items: &[T], may_precede: impl Fn(&T, &T) -> bool) -> Vec<usize> {
    // The lowest last item of a subsequence of each length.
    let (mut ends, mut before): (Vec<usize>, _) = (Vec::new(), Vec::with_capacity(items.len()));
    for (position, item) in items.iter().enumerate() {
        let length = ends.partition_point(|end| may_precede(&items[*end], item));
        before.push(length.checked_sub(1).map(|shorter| ends[shorter]));
        match ends.get_mut(length) {
            Some(end) => *end = position,
            None => ends.push(position),
        }
    }
    let mut positions: Vec<_> = std::iter::successors(ends.last().copied(), |at| before[*at]).collect();
    positions.reverse();
    positions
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
                (node, 0) if node < offsets.len() => (node, Clock::Node(node)),
                _ => (0, Clock::Client(turn % 2)),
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
