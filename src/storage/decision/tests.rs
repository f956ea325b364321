use fastrand::Rng;

use super::*;
use crate::host::block::Disk;
use crate::host::block::sample::SectorCounts;

const KINDS: [&str; 5] = ["xfs", "ext4", "swap", ARRAY_MEMBER, GROUP_MEMBER];
const OTHERS: [&str; 5] = ["gpt", "dos", "crypto_LUKS", "btrfs", "ntfs"];
const ROLES: [Role; 5] = [
    Role::Filesystem(Filesystem::Xfs),
    Role::Filesystem(Filesystem::Ext4),
    Role::Filesystem(Filesystem::Swap),
    Role::ArrayMember,
    Role::GroupMember,
];

/// Each part is drawn by itself, so states arise in which the tools contradict each other.
fn any_state(random: &mut Rng, uuids: &[Uuid]) -> (Role, Evidence, History) {
    let kind = random.choice(KINDS).unwrap();
    let superblock = random.bool().then(|| Superblock {
        kind,
        uuid: *random.choice(uuids).unwrap(),
        size: 1 << 30,
        sound: random.u8(..4) > 0,
        used: random.bool(),
    });
    let mut count = |odds: u8| {
        if random.u8(..odds) == 0 {
            random.usize(1..16)
        } else {
            0
        }
    };
    let sectors = SectorCounts {
        zeros: count(2),
        ones: count(8),
        noise: count(3),
        sparse: count(3),
        dense: count(4),
    };
    let has_content = sectors.sparse + sectors.dense > 0;
    let inner = (has_content && random.bool()).then(|| Superblock {
        kind,
        uuid: *random.choice(uuids).unwrap(),
        size: 1 << 30,
        sound: true,
        used: false,
    });
    let sample = Sample {
        superblock,
        inner_superblocks: Vec::from_iter(inner),
        sectors,
        has_header: has_content && random.bool(),
        starts_with_tables: has_content && random.bool(),
    };
    let mut signatures = BTreeSet::from_iter(random.bool().then(|| kind.to_owned()));
    signatures.extend((random.u8(..4) == 0).then(|| random.choice(OTHERS).unwrap().to_owned()));
    let failure = || "Input/output error".to_owned();
    let evidence = Evidence {
        usage: match random.u8(..8) {
            0 => Use::Unavailable("is mounted".to_owned()),
            1 => Use::Serving,
            _ => Use::Free,
        },
        sample: (random.u8(..8) > 0).then_some(sample).ok_or_else(failure),
        signatures: (random.u8(..8) > 0)
            .then_some(signatures)
            .ok_or_else(failure),
        recognised: (random.u8(..4) > 0).then(|| kind.to_owned()),
        partitions: random.usize(..8).saturating_sub(5),
    };
    let history = History {
        intent: match random.u8(..12) {
            0 => Some(Intent::Erase),
            1..4 => Some(Intent::Make {
                uuid: *random.choice(uuids).unwrap(),
                on_noise: random.bool(),
            }),
            _ => None,
        },
        held: random.bool().then_some(uuids[0]),
        wipe_due: random.u8(..5) == 0,
        replaces: (random.u8(..5) == 0).then(|| vec![uuids[0]]),
        factory_fresh: random.u8(..8) == 0,
    };
    (random.choice(ROLES).unwrap(), evidence, history)
}

#[test]
fn no_disk_is_formatted_unless_proven_blank_or_one_of_the_three_exceptions() {
    let mut random = Rng::with_seed(3);
    let uuids = [owned_uuid::new(&Disk::default(), false), Uuid::from_u128(7)];
    let mut outcomes = BTreeSet::new();
    for _ in 0..100_000 {
        let state = any_state(&mut random, &uuids);
        let (role, evidence, history) = &state;
        let decision = decide(*role, evidence, history);
        outcomes.insert(match &decision {
            Decision::Refuse(_) => "Refuse".to_owned(),
            other => format!("{other:?}"),
        });
        if decision == Decision::Reuse {
            let found = evidence.superblock().unwrap();
            assert_eq!(found.kind, role.signature(), "{state:?}");
            assert!(found.sound || evidence.usage == Use::Serving, "{state:?}");
            assert!(!history.wipe_due || history.replaces.is_some(), "{state:?}");
        }
        let Decision::Format(reason) = decision else {
            continue;
        };
        assert_eq!(evidence.usage, Use::Free, "{state:?}");
        let (Ok(sample), Ok(signatures)) = (&evidence.sample, &evidence.signatures) else {
            panic!("formatted without a full look: {state:?}");
        };
        let SectorCounts {
            zeros,
            ones,
            noise,
            sparse,
            dense,
        } = sample.sectors;
        let is_allowed = match (reason, &sample.superblock, history.intent) {
            (FormatReason::Wipe, ..) => history.wipe_due && history.replaces.is_none(),
            (FormatReason::Factory, ..) => history.factory_fresh && history.replaces.is_none(),
            _ if evidence.partitions > 0 => false,
            (_, None, _) if !signatures.is_empty() => false,
            (FormatReason::Blank, None, intent) => {
                let is_one_fill =
                    zeros.max(ones).max(noise) == zeros + ones + noise + sparse + dense;
                is_one_fill && (history.held.is_none() || intent.is_some())
            }
            (FormatReason::Interrupted, None, Some(Intent::Erase)) => true,
            (FormatReason::Interrupted, None, Some(Intent::Make { uuid, on_noise })) => {
                let is_foreign = sample.inner_superblocks.iter().any(|it| it.uuid != uuid);
                !is_foreign && !sample.has_header && dense == 0 && (noise == 0 || on_noise)
            }
            (FormatReason::Interrupted, Some(found), Some(Intent::Make { uuid, .. })) => {
                let is_alone = signatures.iter().all(|kind| kind == found.kind);
                let is_finished = found.sound && KINDS[..3].contains(&found.kind);
                uuid == found.uuid && !found.used && !is_finished && is_alone
            }
            _ => false,
        };
        assert!(is_allowed, "{reason:?} for {state:?}");
    }
    assert_eq!(outcomes.len(), 7, "some decision never arose: {outcomes:?}");
}

#[test]
fn disks_of_an_array_are_all_new_or_all_kept() {
    let together = |decisions: [Decision; 2]| {
        let named = ["a", "b"].map(str::to_owned).into_iter().zip(decisions);
        decide_together(&named.collect::<Vec<_>>())
    };
    let blank = || Decision::Format(FormatReason::Blank);
    assert_eq!(together([blank(), blank()]), Ok(Some(FormatReason::Blank)));
    assert_eq!(together([Decision::Reuse, Decision::Reuse]), Ok(None));
    let mixed = together([Decision::Reuse, blank()]).unwrap_err();
    assert!(mixed.ends_with("a, but not b"), "{mixed}");
    let foreign = together([blank(), Decision::Refuse("holds ntfs".to_owned())]);
    assert_eq!(foreign.unwrap_err(), "b holds ntfs");
}
