//! The cache's limits and defaults.

/// The longest namespace, and the longest schema label.
pub const MAX_LABEL_BYTES: usize = 128;
/// The longest key.
pub const MAX_KEY_BYTES: usize = 1024;
/// The longest tag.
pub const MAX_TAG_BYTES: usize = 256;
/// The most tags of one value.
pub const MAX_TAGS: usize = 16;
/// The most schemas under which one key has a value at once.
pub const MAX_SCHEMAS: usize = 8;
/// The longest value.
pub const MAX_VALUE_BYTES: usize = 8 << 20;
/// The largest filter of a Bloom guard, which holds 56 million keys at 1%.
pub const MAX_GUARD_BYTES: usize = 64 << 20;
/// The longest gRPC message to a node.
pub const MAX_REQUEST_BYTES: usize = 2 * MAX_VALUE_BYTES;
/// The longest TTL of a value, in milliseconds: a year.
pub const MAX_TTL_MS: u64 = 365 * 24 * 60 * 60 * 1000;
/// The longest TTL of a claim, and the longest wait for one, in milliseconds: an hour.
pub const MAX_CLAIM_MS: u64 = 60 * 60 * 1000;

/// The TTL of a value that asks for none, in milliseconds.
pub const DEFAULT_TTL_MS: u64 = 300_000;
/// The TTL of absence that asks for none, in milliseconds.
pub const DEFAULT_ABSENT_TTL_MS: u64 = 60_000;
/// The TTL of a claim that asks for none, in milliseconds.
pub const DEFAULT_CLAIM_TTL_MS: u64 = 10_000;
/// The false-positive rate of a Bloom guard that asks for none.
pub const DEFAULT_FALSE_POSITIVE_RATE: f64 = 0.01;
