//! Rank sets against a plain set as the model, and the laws of merging.

use std::collections::BTreeSet;

use pardb_ranks::{Groups, MAX_RANK, RankSet};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn model() -> impl Strategy<Value = BTreeSet<u32>> {
    let scattered =
        btree_set(prop_oneof![6 => 0..40u32, 3 => 0..700u32, 1 => MAX_RANK - 2..=MAX_RANK], 0..30);
    let steps = proptest::sample::select(&[1, 1, 2, 3, 4, 32, 64, 65, 130][..]);
    (scattered, vec((0..300u32, 0..400u32, steps), 0..3)).prop_map(|(mut all, strides)| {
        strides
            .into_iter()
            .for_each(|(first, length, step)| all.extend((first..first + length).step_by(step)));
        all
    })
}

fn set(model: &BTreeSet<u32>) -> RankSet {
    model.iter().copied().collect()
}

fn grouped(answers: &[(u32, u8)]) -> Groups<u8> {
    let mut groups = Groups::default();
    answers.iter().for_each(|&(rank, answer)| groups.insert(rank, answer));
    groups
}

fn merged(mut left: Groups<u8>, right: Groups<u8>) -> Groups<u8> {
    left.merge(right);
    left
}

fn answers() -> impl Strategy<Value = Vec<(u32, u8)>> {
    vec((0..30u32, 0..4u8), 0..40)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn operations_match_the_model(a in model(), b in model(), rank in 0..45u32) {
        prop_assert_eq!(set(&a).union(&set(&b)), set(&(&a | &b)));
        prop_assert_eq!(set(&a).intersection(&set(&b)), set(&(&a & &b)));
        prop_assert_eq!(set(&a).without(&set(&b)), set(&(&a - &b)));
        prop_assert_eq!(set(&a).contains(rank), a.contains(&rank));
        prop_assert_eq!(set(&a).len(), a.len());
        prop_assert_eq!((set(&a).first(), set(&a).last()), (a.first().copied(), a.last().copied()));
        let (mut added, each) = (set(&a), b.iter().map(|&rank| RankSet::one(rank)).chain([set(&a)]));
        added.add(&set(&b));
        prop_assert_eq!(&added, &set(&(&a | &b)));
        prop_assert_eq!(RankSet::union_of(&each.collect::<Vec<_>>()), added);
        prop_assert_eq!(set(&a).iter().collect::<BTreeSet<_>>(), a);
    }

    #[test]
    fn the_order_of_insertion_does_not_matter(ranks in vec(0..300u32, 0..600)) {
        let mut inserted = RankSet::default();
        ranks.iter().for_each(|&rank| inserted.insert(rank));
        prop_assert_eq!(inserted, ranks.into_iter().collect::<RankSet>());
    }

    #[test]
    fn the_text_reads_back(a in model()) {
        prop_assume!(!a.is_empty());
        prop_assert_eq!(set(&a).to_string().parse(), Ok(set(&a)));
        prop_assert!(!set(&a).to_string().contains(':'));
        prop_assert!(set(&a).label().ends_with("in all)") || set(&a).label().parse() == Ok(set(&a)));
    }

    #[test]
    fn a_set_survives_the_wire(a in model()) {
        prop_assert_eq!(postcard::from_bytes(&postcard::to_stdvec(&set(&a)).unwrap()), Ok(set(&a)));
    }

    #[test]
    fn whatever_comes_off_the_wire_is_a_proper_set(kind in 0..2u8, entries in vec(any::<(u8, u8, u8)>(), 0..9)) {
        let entries: Vec<_> = entries.into_iter().map(|own| <[u8; 3]>::from(own).map(u32::from)).collect();
        let read: RankSet = postcard::from_bytes(&postcard::to_stdvec(&(kind, entries)).unwrap()).unwrap();
        prop_assert_eq!(read.iter().collect::<RankSet>(), read);
    }

    #[test]
    fn whatever_parses_has_one_spelling(text in "[-0-9, a+:]{0,12}") {
        if let Ok(parsed) = text.parse::<RankSet>() {
            prop_assert_eq!(parsed.to_string().parse(), Ok(parsed));
        }
    }

    #[test]
    fn any_tree_of_merges_gives_the_same_groups(a in answers(), b in answers(), c in answers()) {
        let whole = grouped(&[&a[..], &b, &c].concat());
        prop_assert_eq!(&merged(merged(grouped(&a), grouped(&b)), grouped(&c)), &whole);
        prop_assert_eq!(&merged(grouped(&c), merged(grouped(&b), grouped(&a))), &whole);
    }

    #[test]
    fn a_split_by_rank_loses_nothing(a in answers(), part in model()) {
        let mut rest = grouped(&a);
        rest.forget(&set(&part));
        prop_assert!(!rest.ranks().overlaps(&set(&part)));
        prop_assert_eq!(merged(rest, grouped(&a).within(&set(&part))), grouped(&a));
    }
}

#[test]
fn a_bad_set_names_its_fault() {
    for (text, fault) in
        [("3-1", "runs backwards"), ("1,,2", "missing"), ("x", "not a rank"), ("1-99999999999", "limit")]
    {
        let message = text.parse::<RankSet>().unwrap_err().to_string();
        assert!(message.contains(fault), "{message}");
    }
    assert_eq!(" 7, 0 - 3,2".parse::<RankSet>().unwrap().to_string(), "0-3,7");
}

#[test]
fn regular_sets_are_small_on_the_wire_and_on_the_screen() {
    for text in ["0-99999", "1-99999:2", "7-99007:1000", "2-99998:3", "0-41316:2,41320-99998:2"] {
        let set: RankSet = text.parse().unwrap();
        assert_eq!(set.label(), text);
        assert!(postcard::to_stdvec(&set).unwrap().len() <= 12, "{text}");
    }
}
