//! The sorted set against a sorted vector, through splits and joins at every level of its tree.

use super::*;

type Model = Vec<(i32, Vec<u8>)>;

fn owned((member, score): Scored<'_>) -> (i32, Vec<u8>) {
    (score as i32, member.to_vec())
}

fn step(set: &mut SortedSet, model: &mut Model, member: Vec<u8>, inserts: bool, random: &mut fastrand::Rng) {
    let (rank, score) = (set.rank(&member), random.i32(-50..50));
    let old = rank.map(|rank| model.remove(rank));
    assert_eq!(old, set.score(&member).map(|score| owned((&member, score))));
    if inserts {
        let had = set.insert(&member, score.into(), &Packing::default());
        assert_eq!(had, old.map(|(score, _)| score.into()));
        let new = (score, member);
        model.insert(model.binary_search(&new).unwrap_err(), new);
    } else {
        assert_eq!(set.remove(&member), old.is_some());
    }

    let below = |limit| model.partition_point(|(score, _)| *score < limit);
    assert_eq!(set.ranks_by_score(f64::from(score)..f64::from(score + 3)), below(score)..below(score + 3));
    let start = random.usize(..=model.len());
    let ranks = start..model.len().min(start + random.usize(..60));
    assert!(set.range(ranks.clone()).rev().map(owned).eq(model[ranks.clone()].iter().rev().cloned()));
    if random.u8(..200) == 0 {
        set.remove_ranks(ranks.clone());
        model.drain(ranks);
    }
}

#[test]
fn it_agrees_with_a_sorted_vector_and_a_clone_stays_as_it_was() {
    for (members, padding, height) in [(100, 0, 0), (6000, 0, 3), (300, 900, 3)] {
        let (mut set, mut model) = (SortedSet::default(), Model::new());
        let (mut random, mut tallest) = (fastrand::Rng::with_seed(members as u64), 0);
        for inserts_in_10 in [10, 1, 7, 0] {
            let (clone, before) = (set.clone(), model.clone());
            for _ in 0..10_000 {
                let number = random.usize(..members);
                let member = format!("{number}{}", "-".repeat(number % 4 * padding)).into_bytes();
                step(&mut set, &mut model, member, random.u8(..10) < inserts_in_10, &mut random);
            }
            assert!(set.iter().map(owned).eq(model.clone()) && clone.iter().map(owned).eq(before));
            if let SortedSet::Large(large) = &set {
                tallest = large.order.check().max(tallest);
            }
        }
        assert_eq!(tallest, height);
        set.remove_ranks(0..set.len());
        assert!(set.is_spent() && set.heap_bytes() < 4096, "{} bytes are left", set.heap_bytes());
    }
}
