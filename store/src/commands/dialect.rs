//! The new forms in which later versions of Redis pass old commands on to their replicas and their logs.

use crate::resp::{Args, OwnedArgs};

/// The same in commands that this store has, if `args` is such a form.
#[inline]
pub fn translate(args: Args<'_>) -> Option<Vec<OwnedArgs>> {
    let is = |at: usize, word: &[u8]| args[at].eq_ignore_ascii_case(word);
    (args.len() == 7 && is(0, b"hsetex") && is(2, b"keepttl") && is(3, b"fields"))
        .then(|| vec![[b"HSET", &args[1], &args[5], &args[6]].into_iter().collect()])
}
