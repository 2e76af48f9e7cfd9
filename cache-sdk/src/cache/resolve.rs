//! The way from a local miss to an answer: the shared tier, another's load, or a claim and a load of one's own.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use lockd_proto::{
    cache::{MAX_CLAIM_MS, MAX_KEY_BYTES, MAX_TAG_BYTES, MAX_TAGS},
    v1::{Entry, Lookup, Place, cache_reply::Answer, cache_request::Call, entry::State},
};
use parking_lot::Mutex;

use super::{
    CacheLink, LoadError,
    builder::{Codec, Settings},
    flight::Flight,
    invalidating::Debt,
    link::{WAVE, WAVE_BYTES, in_waves},
    namespace::{Basis, Local, Namespace},
    protection::{MOST_QUEUEING, Protection},
    stats::{Counters, count},
    tier::{Tier, Weighed},
};
use crate::{Error, connection::now, machine::Moment};

/// What a tier's entry takes beside its key and its value.
const OVERHEAD_BYTES: usize = 200;
/// What a value is taken to weigh until one has been seen.
const FIRST_GUESS_BYTES: usize = 64 << 10;
/// The claims of a batch last this much longer for each further key, since all must be won before any is renewed.
const CLAIM_TTL_PER_KEY: Duration = Duration::from_micros(500);

pub(super) type Found<T> = Option<Arc<T>>;
pub(super) type Loaded<T> = Result<Vec<Option<T>>, LoadError>;

pub(super) struct Kept<T> {
    pub value: Found<T>,
    until: Moment,
    pub basis: Basis,
    bytes: u32,
}

impl<T> Clone for Kept<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), basis: self.basis.clone(), ..*self }
    }
}

impl<T: Send + Sync + 'static> Weighed for Kept<T> {
    fn bytes(&self) -> u32 {
        self.bytes
    }
}

pub(super) struct Core<T> {
    pub link: Arc<CacheLink>,
    pub settings: Settings,
    pub codec: Codec<T>,
    pub namespace: Arc<Namespace>,
    /// An entry that has expired stays until it is evicted, as the last known value.
    pub local: Option<Tier<Kept<T>>>,
    pub flights: Mutex<HashMap<Arc<str>, Arc<Flight<T>>>>,
    pub protection: Protection,
    pub counters: Counters,
    pub debt: Mutex<Debt>,
    /// What the next value is expected to weigh, from the last that went to lockd or came from it.
    pub value_bytes: AtomicUsize,
}

impl<T: Send + Sync + 'static> Local for Core<T> {
    fn remove(&self, key: &str) {
        self.local.iter().for_each(|local| local.remove(key));
    }
}

/// When a lookup was sent: among the namespace's invalidations, and on the clock.
#[derive(Clone, Copy)]
pub(super) struct Departure {
    since: u64,
    sent: Moment,
}

/// One key on its way.
pub(super) struct Want<T> {
    pub key: Arc<str>,
    pub tags: Vec<String>,
    pub answer: Option<Found<T>>,
    is_undecodable: bool,
    /// When the fleet's limit lets its load begin.
    pub turn: Moment,
    /// It is to be loaded: under this claim and the basis of its lookup, or with neither if lockd is away.
    pub load: Option<Option<(String, Basis)>>,
    /// Its claim needs no more extending.
    pub is_fill_sent: AtomicBool,
}

impl<T> Want<T> {
    /// With lockd away nothing else would refuse a bad key, and a huge one would break the stream.
    pub fn new(key: Arc<str>, tags: Vec<String>) -> Result<Self, Error> {
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
            let bytes = key.len();
            return Err(Error::Invalid(format!(
                "the key has {bytes} bytes, and must have 1 to {MAX_KEY_BYTES}"
            )));
        } else if tags.len() > MAX_TAGS || tags.iter().any(|tag| !(1..=MAX_TAG_BYTES).contains(&tag.len())) {
            return Err(Error::Invalid(format!(
                "a value may have {MAX_TAGS} tags, of 1 to {MAX_TAG_BYTES} bytes"
            )));
        }
        let (turn, is_fill_sent) = Default::default();
        Ok(Self { key, tags, answer: None, is_undecodable: false, turn, load: None, is_fill_sent })
    }

    /// Its answer, if nothing is left to do.
    pub fn take_if_settled(&mut self) -> Option<Found<T>> {
        self.answer.take_if(|_| self.load.is_none())
    }
}

pub(super) fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}

impl<T: Send + Sync + 'static> Core<T> {
    pub fn new(link: Arc<CacheLink>, settings: Settings, codec: Codec<T>) -> Arc<Self> {
        let core = Arc::new(Self {
            namespace: link.namespace(&settings.namespace),
            local: (settings.local_bytes > 0).then(|| Tier::new(settings.local_bytes)),
            protection: Protection::new(&settings),
            flights: Mutex::default(),
            counters: Counters::default(),
            debt: Mutex::default(),
            value_bytes: FIRST_GUESS_BYTES.into(),
            link,
            settings,
            codec,
        });
        core.namespace.add_tier(Arc::downgrade(&core) as Weak<dyn Local>);
        core
    }

    #[inline]
    pub fn local_hit(&self, key: &str) -> Option<Found<T>> {
        let local = self.local.as_ref()?;
        // The heartbeat comes first: the invalidations that it vouches for were applied before it was noted.
        let now = Some(now()).filter(|now| self.link.is_trusted(*now))?;
        let is_good = |kept: &Kept<T>| now < kept.until && !self.namespace.may_have_revoked(&kept.basis);
        let found = local.get(key, |kept| is_good(kept).then(|| kept.value.clone()))?;
        count(&self.counters.local_hits);
        Some(found)
    }

    /// `sent` is when the request left that `fresh_ms` answers.
    pub fn keep(&self, key: &str, value: &Found<T>, bytes: usize, basis: Basis, sent: Moment, fresh_ms: u64) {
        let lead = if value.is_some() { self.settings.refresh_ahead } else { Duration::ZERO };
        let span = Duration::from_millis(fresh_ms).saturating_sub(lead);
        if let Some(local) = self.local.as_ref().filter(|_| !span.is_zero()) {
            let (value, until, bytes) =
                (value.clone(), sent + span, (key.len() + bytes + OVERHEAD_BYTES) as u32);
            let insert = |basis| local.insert(key, Kept { value, until, basis, bytes });
            self.namespace.unless_overtaken(key, basis, insert);
        }
    }

    pub fn place(&self, key: &str) -> Option<Place> {
        Some(Place {
            namespace: self.settings.namespace.clone(),
            key: key.into(),
            schema: self.settings.schema.clone(),
        })
    }

    /// Gives `answer` the values of `wants`, in order, and then does the refreshes that it has been asked for.
    /// `load` gets positions in `wants`. `cover` is called at each moment up to which a caller that has arrived may
    /// take the answer.
    pub async fn resolve<F: Future<Output = Loaded<T>>>(
        &self,
        mut wants: Vec<Want<T>>,
        mut load: impl FnMut(Vec<usize>) -> F,
        cover: impl Fn(),
        answer: impl FnOnce(Result<Vec<Found<T>>, LoadError>),
    ) {
        let (deadline, mut may_wait) = (now() + self.patience(wants.len()), wants.len() == 1);
        let claim_ttl = self.claim_ttl(wants.len());
        let outcome = loop {
            let is_needed = wants.iter().any(|want| want.load.is_some() && want.answer.is_none());
            if is_needed && let failed @ Err(_) = self.load(&mut wants, &mut load, &cover).await {
                break failed;
            } else if wants.iter().all(|want| want.answer.is_some()) {
                break Ok(());
            } else if now() >= deadline {
                break Err(LoadError::TimedOut);
            }
            cover();
            // Only one key waits, and only when no claim is in hand: two callers could each wait for the other's.
            let (wait, most) = if may_wait { (deadline - now(), 1) } else { (Duration::ZERO, usize::MAX) };
            let open = wants.iter_mut().filter(|want| want.answer.is_none()).take(most);
            let lookups: Vec<_> = open.map(|want| self.look_up(want, wait, claim_ttl)).collect();
            if let failed @ Err(_) = in_waves(|| self.next_wave(), lookups).await.into_iter().collect() {
                break failed;
            }
            if may_wait && wants.len() > 1 {
                // What the others could not decode may have been replaced during that wait.
                wants.iter_mut().for_each(|want| want.is_undecodable = false);
            }
            may_wait = wants.len() == 1 || !may_wait;
        };
        let has_failed = outcome.is_err();
        answer(outcome.map(|()| wants.iter().filter_map(|want| want.answer.clone()).collect()));
        if has_failed {
            self.abandon(&wants).await;
        } else if wants.iter().any(|want| want.load.is_some())
            && let Err(cause) = Box::pin(self.load(&mut wants, &mut load, &|| {})).await
        {
            tracing::warn!(namespace = self.settings.namespace, "a refresh has failed: {cause}");
            self.abandon(&wants).await;
        }
    }

    /// How many keys to look up at once. Unless that finds values, the next wave is twice as large.
    fn next_wave(&self) -> usize {
        let bytes = self.value_bytes.load(Relaxed);
        self.value_bytes.store(bytes / 2, Relaxed);
        (WAVE_BYTES / bytes.max(1)).min(WAVE)
    }

    pub fn claim_ttl(&self, keys: usize) -> Duration {
        let (least, more) = (self.settings.claim_ttl, CLAIM_TTL_PER_KEY * keys.saturating_sub(1) as u32);
        least.saturating_add(more).min(Duration::from_millis(MAX_CLAIM_MS)).max(least)
    }

    /// How long a read waits for the loads of others.
    pub fn patience(&self, keys: usize) -> Duration {
        self.settings.load_timeout.saturating_add(MOST_QUEUEING).saturating_add(self.claim_ttl(keys))
    }

    pub fn lookup(&self, want: &Want<T>, wait: Duration, claim_ttl: Duration) -> Call {
        Call::Claim(Lookup {
            place: self.place(&want.key),
            tags: want.tags.clone(),
            wait_ms: millis(wait).min(MAX_CLAIM_MS),
            claim_ttl_ms: Some(millis(claim_ttl)),
            accept_stale: !self.settings.stale.is_zero(),
            refresh_ahead_ms: millis(self.settings.refresh_ahead),
            reject: want.is_undecodable,
            max_loads_per_s: self.settings.most_loads_per_s,
        })
    }

    /// Take it before a lookup is sent.
    pub fn departure(&self) -> Departure {
        Departure { since: self.namespace.now(), sent: now() }
    }

    async fn look_up(
        &self,
        want: &mut Want<T>,
        wait: Duration,
        claim_ttl: Duration,
    ) -> Result<(), LoadError> {
        let departure = self.departure();
        let answer = self.link.call(|| self.lookup(want, wait, claim_ttl)).await;
        self.take_answer(want, departure, answer)
    }

    pub fn take_answer(
        &self,
        want: &mut Want<T>,
        Departure { since, sent }: Departure,
        answer: Result<Answer, Error>,
    ) -> Result<(), LoadError> {
        let entry: Entry = match answer {
            Ok(Answer::Entry(entry)) => entry,
            Err(error @ (Error::Invalid(_) | Error::Denied(_))) => return Err(error.into()),
            _ => {
                count(&self.counters.bypasses);
                want.load = Some(None);
                return Ok(());
            }
        };
        if entry.state() == State::Found {
            self.value_bytes.store(entry.value.len().min(WAVE_BYTES), Relaxed);
        }
        want.answer = match entry.state() {
            State::Found => (self.codec.decode)(&entry.value).map(|value| Some(Arc::new(value))),
            State::Absent => Some(None),
            _ => None,
        };
        match (&want.answer, entry.state()) {
            (Some(value), _) => {
                count(&self.counters.shared_hits);
                if entry.guarded {
                    count(&self.counters.guard_refusals);
                }
                self.keep(
                    &want.key,
                    value,
                    entry.value.len(),
                    self.namespace.basis(since, &entry.tags),
                    sent,
                    entry.fresh_ms,
                );
            }
            (None, State::Found) => {
                count(&self.counters.undecodable);
                want.is_undecodable = true;
            }
            (None, State::Loading) => count(&self.counters.waits),
            (None, State::Throttled) => return Err(LoadError::Overloaded),
            (None, _) => {}
        }
        if !entry.claim.is_empty() {
            want.turn = now() + Duration::from_millis(entry.start_after_ms);
            want.load = Some(Some((entry.claim, self.namespace.basis(since, &want.tags))));
        }
        Ok(())
    }
}
