//! Random patterns of communication whose verdict is known. `PARDB_SEEDS=500` runs more of them.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::harness::*;

#[test]
fn every_deadlock_is_proved_with_its_culprits_and_nothing_else_is() {
    let seeds: u32 = std::env::var("PARDB_SEEDS").map_or(24, |count| count.parse().unwrap());
    let counts = [const { AtomicU32::new(0) }; 2];
    each_in_parallel((0..seeds).flat_map(|seed| Mpi::FAMILIES.map(|mpi| (seed, mpi))), |(seed, mpi)| {
        let outcome =
            unattended(&Build::of("pattern.c").under(mpi).launched(3 + seed / 2 % 3, &seed.to_string()));
        let output = outcome.output();
        let culprits = output.lines().find_map(|line| line.strip_prefix("culprits ")).unwrap();
        let verdicts: std::collections::BTreeSet<_> =
            outcome.of_kind("hang").into_iter().map(Report::verdict).collect();
        let expected =
            culprits.parse::<::ranks::RankSet>().ok().map(|culprits| format!("deadlock {culprits}"));
        let status = if expected.is_some() { 124 } else { 0 };
        counts[usize::from(expected.is_some())].fetch_add(1, Ordering::Relaxed);
        assert_eq!(
            (verdicts, outcome.status),
            (expected.into_iter().collect(), status),
            "seed {seed} under {mpi:?}"
        );
    });
    println!("correct patterns left alone, and deadlocks proved: {counts:?}");
    assert_eq!(counts.map(AtomicU32::into_inner), [seeds.next_multiple_of(2), seeds / 2 * 2]);
}
