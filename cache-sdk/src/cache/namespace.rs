//! What this process knows of the invalidations of one namespace, for all of its caches there.
//!
//! Invalidations are numbered as they arrive. A value, or a read under way, remembers the number from before its
//! lookup was sent. So a tag or a whole namespace is invalidated by noting one number.

use std::{
    hash::BuildHasher,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use foldhash::fast::RandomState;
use lockd_proto::v1::Invalidation;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Keys and tags that hash alike are taken for each other, which costs only a lookup.
const STRIPES: usize = 4096;

pub(super) trait Local: Send + Sync {
    fn remove(&self, key: &str);
}

/// When a lookup was made, and what its result depends on.
#[derive(Clone)]
pub(super) struct Basis {
    since: u64,
    tags: Option<Arc<[u16]>>,
}

pub(super) struct Namespace {
    latest: AtomicU64,
    /// The last invalidation of everything, the last gap, and the last of the keys and tags of each stripe.
    all: AtomicU64,
    gap: AtomicU64,
    keys: Box<[AtomicU64]>,
    tags: Box<[AtomicU64]>,
    hasher: RandomState,
    /// Held while a tier is changed, so that no value goes in between an invalidation's number and its removal.
    tiers: Mutex<Vec<Weak<dyn Local>>>,
    pub changed: Notify,
}

impl Namespace {
    pub fn new() -> Self {
        let stripes = || std::iter::repeat_with(AtomicU64::default).take(STRIPES).collect();
        let [latest, all, gap] = Default::default();
        let (hasher, tiers, changed) = Default::default();
        Self { latest, all, gap, keys: stripes(), tags: stripes(), hasher, tiers, changed }
    }

    fn stripe(&self, text: &str) -> usize {
        self.hasher.hash_one(text) as usize % STRIPES
    }

    pub fn add_tier(&self, tier: Weak<dyn Local>) {
        let mut tiers = self.tiers.lock();
        tiers.retain(|tier| tier.strong_count() > 0);
        tiers.push(tier);
    }

    pub fn now(&self) -> u64 {
        self.latest.load(SeqCst)
    }

    pub fn basis(&self, since: u64, tags: &[String]) -> Basis {
        Basis {
            since,
            tags: (!tags.is_empty()).then(|| tags.iter().map(|tag| self.stripe(tag) as u16).collect()),
        }
    }

    /// Whether its namespace or one of its tags is known to have been invalidated.
    #[inline]
    pub fn has_revoked(&self, basis: &Basis) -> bool {
        let is_later = |number: &AtomicU64| number.load(SeqCst) > basis.since;
        is_later(&self.all)
            || basis
                .tags
                .as_ref()
                .is_some_and(|tags| tags.iter().any(|&tag| is_later(&self.tags[usize::from(tag)])))
    }

    #[inline]
    pub fn may_have_revoked(&self, basis: &Basis) -> bool {
        self.gap.load(SeqCst) > basis.since || self.has_revoked(basis)
    }

    /// For a result that is not in a tier yet, from which its key's invalidation would have removed it.
    pub fn has_overtaken(&self, key: &str, basis: &Basis) -> bool {
        self.keys[self.stripe(key)].load(SeqCst) > basis.since || self.may_have_revoked(basis)
    }

    pub fn unless_overtaken(&self, key: &str, basis: Basis, insert: impl FnOnce(Basis)) {
        let _tiers = self.tiers.lock();
        if !self.has_overtaken(key, &basis) {
            insert(basis);
        }
    }

    pub fn apply(&self, invalidation: &Invalidation) {
        let tiers = self.tiers.lock();
        let number = self.latest.fetch_add(1, SeqCst) + 1;
        if invalidation.all {
            self.all.store(number, SeqCst);
        }
        invalidation.tags.iter().for_each(|tag| self.tags[self.stripe(tag)].store(number, SeqCst));
        invalidation.keys.iter().for_each(|key| self.keys[self.stripe(key)].store(number, SeqCst));
        for tier in tiers.iter().filter_map(Weak::upgrade) {
            invalidation.keys.iter().for_each(|key| tier.remove(key));
        }
        self.changed.notify_waiters();
    }

    pub fn note_gap(&self) {
        let _tiers = self.tiers.lock();
        self.gap.store(self.latest.fetch_add(1, SeqCst) + 1, SeqCst);
        self.changed.notify_waiters();
    }
}
