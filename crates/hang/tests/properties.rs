//! The proof against a plain simulation, on random jobs in which each rank receives or computes.

use pardb_hang::{PATIENCE, Sight, State, Survey, Verdict, explain};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use protocol::mpi::*;
use ranks::RankSet;

#[derive(Clone, Debug)]
struct Rank {
    /// With none, it computes.
    sources: Vec<u32>,
    wants_any: bool,
    /// It has sent a message to this rank, which has not been received.
    has_sent_to: Option<u32>,
}

fn job() -> impl Strategy<Value = Vec<Rank>> {
    (2..9u32).prop_flat_map(|size| {
        let rank = (
            proptest::collection::btree_set(0..size, 0..3),
            any::<bool>(),
            proptest::option::weighted(0.2, 0..size),
        );
        let rank = rank.prop_map(|(sources, wants_any, has_sent_to)| Rank {
            sources: Vec::from_iter(sources),
            wants_any,
            has_sent_to,
        });
        proptest::collection::vec(rank, size as usize)
    })
}

fn sight(own: &Rank, size: u32) -> Sight {
    let sent = Channel { sent: Tally { count: 1, ..Tally::default() }, ..Channel::default() };
    let channels = own.has_sent_to.map(|peer| ((peer, 0), sent.into())).into_iter().collect();
    let receive = |&source| Operation {
        kind: Kind::Receive,
        comm: Some(0),
        peer: Some(source),
        tag: Some(0),
        ..Operation::default()
    };
    let call =
        Call { wants_any: own.wants_any, operations: (0..own.sources.len()).collect(), ..Call::default() };
    let record = Record {
        pulse: Pulse { still_for: PATIENCE, ..Pulse::default() },
        comms: [(0, Comm { members: RankSet::below(size), channels, ..Comm::default() }.into())].into(),
        operations: own.sources.iter().map(receive).collect(),
        calls: (!own.sources.is_empty()).then_some(call).into_iter().collect(),
        ..Record::default()
    };
    let posture = Some(Posture::default());
    Sight {
        record: Ok(record.into()),
        posture,
        state: State::Running,
        is_confirmed: true,
        has_moved: false,
        has_polled: false,
    }
}

/// Every rank that gets out of its call sends to all.
fn never_freed(job: &[Rank], mut free: RankSet) -> RankSet {
    for _ in job {
        for (rank, own) in (0..).zip(job) {
            let arrives =
                |&source: &u32| free.contains(source) || job[source as usize].has_sent_to == Some(rank);
            if own.sources.iter().all(arrives) || own.wants_any && own.sources.iter().any(arrives) {
                free.insert(rank);
            }
        }
    }
    RankSet::below(job.len() as u32).without(&free)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, cases: 3000, ..Default::default() })]

    #[test]
    fn the_deadlocked_are_those_that_nothing_can_free(job in job()) {
        let all = RankSet::below(job.len() as u32);
        let survey: Survey = (0..).zip(job.iter().map(|own| sight(own, job.len() as u32))).collect();
        let (hang, stuck) = (explain(&survey), never_freed(&job, RankSet::default()));
        prop_assert_eq!(&hang.deadlocked, &stuck);
        prop_assert_eq!(hang.verdict == Verdict::Deadlock, !stuck.is_empty());
        if !stuck.is_empty() {
            // The culprits are stuck by themselves, and without them nobody is.
            prop_assert_eq!(&never_freed(&job, all.without(&hang.culprits)), &hang.culprits);
            prop_assert!(never_freed(&job, hang.culprits).is_empty());
        }
    }
}
