//! The assignors and the patterns, on their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use uuid::Uuid;

use super::assignor::{Applicant, assign};
use super::pattern::{Budget, Pattern, Progress};
use super::subscriptions::{Subscribed, Subscriptions};
use crate::config::Assignor;
use crate::group::limits::{NAME_BYTES, SUBSCRIBED_TOPICS_MAX};
use crate::group::record::Subscription;
use crate::metadata::{PartitionId, Topic, TopicId};

type Targets = Vec<Vec<PartitionId>>;

fn topic_id(number: usize) -> TopicId {
    TopicId(Uuid::from_u128(number as u128 + 1))
}

/// Member N has subscription N. Checks that each partition goes to exactly one subscriber.
fn assigned(
    assignor: Assignor,
    sizes: &[i32],
    wants: &[Vec<usize>],
    previous: &Targets,
) -> Targets {
    let mut topics = BTreeMap::new();
    for (member, wanted) in wants.iter().enumerate() {
        for &topic in wanted {
            let subscribed = topics.entry(topic_id(topic)).or_insert(Subscribed {
                partitions: sizes[topic],
                subscriptions: Vec::new(),
            });
            subscribed.subscriptions.push(member);
        }
    }
    let members = (0..wants.len()).map(|subscription| Applicant {
        subscription,
        previous: previous.get(subscription).map_or(&[], Vec::as_slice),
    });
    let targets = assign(assignor, &topics, &members.collect::<Vec<_>>());
    for (member, target) in targets.iter().enumerate() {
        assert!(
            target
                .iter()
                .all(|id| topics[&id.topic].subscriptions.contains(&member))
        );
    }
    let mut all = targets.concat();
    all.sort_unstable();
    let expected = topics
        .iter()
        .flat_map(|(&topic, it)| (0..it.partitions).map(move |index| PartitionId { topic, index }));
    assert!(all.into_iter().eq(expected));
    targets
}

/// Partitions that a member had and has lost.
fn lost(before: &Targets, after: &Targets) -> usize {
    let members = before.iter().zip(after);
    members
        .flat_map(|(before, after)| before.iter().filter(|id| !after.contains(id)))
        .count()
}

#[test]
fn uniform_moves_only_what_a_newcomer_needs_and_only_what_a_leaver_had() {
    let (sizes, wants) = ([1000; 10], vec![(0..10).collect::<Vec<_>>(); 501]);
    let before = assigned(Assignor::Uniform, &sizes, &wants[..500], &Vec::new());
    assert!(before.iter().all(|target| target.len() == 20));
    let joined = assigned(Assignor::Uniform, &sizes, &wants, &before);
    assert!(
        joined
            .iter()
            .all(|target| (19..=20).contains(&target.len()))
    );
    assert_eq!(lost(&before, &joined), 19);
    let left = assigned(Assignor::Uniform, &sizes, &wants[..400], &joined);
    assert!(left.iter().all(|target| target.len() == 25));
    assert_eq!(lost(&joined, &left), 0);
}

#[test]
fn uniform_leaves_no_move_that_would_even_out_mixed_subscriptions() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut targets = Vec::new();
        for _ in 0..4 {
            let sizes: Vec<i32> = (0..5).map(|_| rng.i32(1..20)).collect();
            let wants: Vec<Vec<usize>> = (0..rng.usize(1..9))
                .map(|_| (0..5).filter(|_| rng.bool()).collect())
                .collect();
            assigned(Assignor::Range, &sizes, &wants, &targets);
            targets = assigned(Assignor::Uniform, &sizes, &wants, &targets);
            for (light, wanted) in targets.iter().zip(&wants) {
                let heavier = targets.iter().filter(|heavy| heavy.len() > light.len() + 1);
                let can_take =
                    |id: &PartitionId| wanted.iter().any(|topic| topic_id(*topic) == id.topic);
                assert!(!heavier.flatten().any(can_take), "seed {seed}");
            }
            assert_eq!(
                assigned(Assignor::Uniform, &sizes, &wants, &targets),
                targets,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn uniform_balances_only_once_where_a_pass_is_costly() {
    // Members 0 to 2 form a chain, which takes several passes. A crowd shares the other topics, each
    // with one more member.
    let loads = |crowded_topics: usize| {
        let subscribed = |partitions, subscriptions: [usize; 2]| Subscribed {
            partitions,
            subscriptions: subscriptions.into(),
        };
        let chain = (0..2).map(|it| (topic_id(it), subscribed(30, [it, it + 1])));
        let crowded = (4..4 + crowded_topics).map(|it| (topic_id(it), subscribed(1, [3, it])));
        let whole = |number| {
            (0..30).map(move |index| PartitionId {
                topic: topic_id(number),
                index,
            })
        };
        let previous: Targets = vec![Vec::new(), whole(0).collect(), whole(1).collect()];
        let members = (0..4 + crowded_topics)
            .chain([3; 2000])
            .map(|subscription| Applicant {
                subscription,
                previous: previous.get(subscription).map_or(&[], Vec::as_slice),
            });
        let topics = chain.chain(crowded).collect();
        let targets = assign(Assignor::Uniform, &topics, &members.collect::<Vec<_>>());
        assert_eq!(targets.concat().len(), 60 + crowded_topics);
        [0, 1, 2].map(|member| targets[member].len())
    };
    assert!(loads(1).iter().all(|load| (19..=21).contains(load)));
    assert_eq!(loads(300), [15, 22, 23]);
}

#[test]
fn range_cuts_topics_of_equal_size_alike() {
    let targets = assigned(
        Assignor::Range,
        &[5, 5, 1],
        &vec![vec![0, 1, 2]; 3],
        &Vec::new(),
    );
    let indexes = |target: &Vec<PartitionId>| target.iter().map(|id| id.index).collect();
    let indexes: Vec<Vec<i32>> = targets.iter().map(indexes).collect();
    assert_eq!(indexes, [vec![0, 1, 0, 1, 0], vec![2, 3, 2, 3], vec![4, 4]]);
}

const NAMES: [&str; 6] = ["a", "ab", "a.b", "a-b", "AB", "b_12"];

fn named_topics() -> Vec<Arc<Topic>> {
    let topics = NAMES.iter().enumerate().map(|(number, name)| {
        Arc::new(Topic {
            name: name.parse().unwrap(),
            id: topic_id(number),
            partitions: Vec::new(),
            overrides: BTreeMap::new(),
        })
    });
    topics.collect()
}

fn matches(pattern: &str) -> Result<String, String> {
    let mut pattern = Pattern::new(pattern)?;
    let mut budget = Budget {
        steps: usize::MAX,
        matches: usize::MAX,
    };
    assert_eq!(
        pattern.catch_up(&named_topics(), &mut budget),
        Progress::Current
    );
    let matched = NAMES
        .into_iter()
        .filter(|name| pattern.matched.contains(*name));
    Ok(matched.collect::<Vec<_>>().join(" "))
}

#[test]
fn a_pattern_means_what_it_does_in_re2_and_matches_whole_names() {
    for (pattern, matched) in [
        ("a", "a"),
        ("a|ab", "a ab"),
        ("^a.b$", "a.b a-b"),
        (r"\Qa.b\E|\QAB", "a.b AB"),
        (r"a[\w-.]b", "a.b a-b"),
        (r"a[]-]b", "a-b"),
        ("[a&&b]+", "a ab"),
        ("[[a]b", "ab"),
        ("(?i)ab", "ab AB"),
        ("(?P<first>a)(?<second>b)?", "a ab"),
        (r"\pL+", "a ab AB"),
        (r"\p{Lu}+|\p{Greek}", "AB"),
        (r"b[\p{^L}]{1,1000}", "b_12"),
        (r"[[:upper:]]+|b\_\d{2}", "AB b_12"),
        (r"\141\x62|é|a{,1}|a{", "ab"),
        (r"[^é]\<?", "a"),
        (".*-.{36}", ""),
    ] {
        assert_eq!(matches(pattern), Ok(matched.to_owned()), "{pattern}");
    }
}

#[test]
fn a_pattern_that_re2_refuses_or_that_is_too_large_is_refused() {
    let (long, deep) = ("a".repeat(8193), "(".repeat(4000) + &")".repeat(4000));
    for pattern in [
        "(",
        "a)(b",
        "[a",
        "[b-a]",
        "*",
        "a**",
        "a*+",
        "a{1001}",
        "a{2,1}",
        r"a\",
        r"(a)\1",
        r"\u0061",
        "(?=a)",
        "(?x)a",
        "(?<!a)b",
        r"\p{Nope}",
        "[[:nope:]]",
        "((a{1000}){1000}){1000}",
        &long,
        &deep,
    ] {
        assert!(matches(pattern).is_err(), "{pattern}");
    }
}

#[test]
fn a_pattern_matches_only_as_many_topics_as_there_is_room_for_and_the_rest_later() {
    let (topics, mut subscriptions) = (named_topics(), Subscriptions::default());
    let found = |subscriptions: &mut Subscriptions, room_bytes| {
        let resolved = subscriptions
            .resolve(&topics, room_bytes, |_| true)
            .unwrap();
        (resolved.topics.len(), resolved.is_whole)
    };
    let all = subscriptions.add(&Subscription::new(Vec::new(), ".*".into()));
    let before = subscriptions.bytes();
    assert_eq!(found(&mut subscriptions, 2 * NAME_BYTES), (2, false));
    assert_eq!(subscriptions.bytes(), before + 2 * NAME_BYTES);

    let names = (4..SUBSCRIBED_TOPICS_MAX).map(|number| number.to_string().into());
    let many = subscriptions.add(&Subscription::new(names.collect(), "".into()));
    assert_eq!(found(&mut subscriptions, usize::MAX), (4, false));
    subscriptions.remove(&many);
    assert_eq!(found(&mut subscriptions, usize::MAX), (NAMES.len(), true));
    subscriptions.remove(&all);
    assert_eq!(subscriptions.bytes(), 0);
    assert_eq!(subscriptions.room_for_topics(), Some(SUBSCRIBED_TOPICS_MAX));
}
