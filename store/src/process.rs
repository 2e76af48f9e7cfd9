//! Sets a whole process up to be a server: its limit on descriptors, and how its heap is paged.

use std::{fs::File, os::unix::fs::FileExt, thread, time::Duration};

use mimalloc::sys::{
    mi_option_arena_purge_immediate_size, mi_option_arena_purge_min_size, mi_option_purge_delay,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const LOOKS_PER_PURGE: usize = 8;
/// A heap of fewer pages gains little from huge ones, and would be rounded up by them. Mostly it is 32 MiB.
const LEAST_FOR_HUGE_PAGES: usize = 8192;

/// For the `main` of a server whose allocator is mimalloc.
pub fn prepare_process() {
    // The usual soft limit of 1,024 descriptors is far below `maxclients`.
    let descriptors = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
    allow_huge_pages(false);
    if thread::Builder::new().name("heap".into()).spawn(tend_heap).is_ok() {
        // A free that returned memory to the system could stall commands for 25 ms.
        mimalloc::option_set(mi_option_purge_delay, 60_000);
        mimalloc::option_set(mi_option_arena_purge_immediate_size, i32::MAX.into());
        // In KiB. By default, only whole huge pages are given back.
        mimalloc::option_set(mi_option_arena_purge_min_size, 64);
    }
}

/// Gives free memory back, which the allocator would do in the middle of a command, and not at all when idle.
fn tend_heap() {
    let (mut before, statm) = (usize::MAX, File::open("/proc/self/statm").ok());
    for look in (1..=LOOKS_PER_PURGE).cycle() {
        thread::sleep(LOOK_EVERY);
        // Huge pages spare a large keyspace most of its page-table walks. They are allowed only while the
        // heap grows, or the kernel would fill in what has been given back. They round the heap up by about 10 MB.
        let resident = statm.as_ref().and_then(resident_heap).unwrap_or(0);
        allow_huge_pages(resident >= LEAST_FOR_HUGE_PAGES && resident > before);
        before = resident;
        if look == LOOKS_PER_PURGE {
            mimalloc::collect(true);
        }
    }
}

/// In pages. The program's own pages do not count: they alone can come near the size that earns huge pages.
fn resident_heap(statm: &File) -> Option<usize> {
    let mut line = [0; 128];
    let length = statm.read_at(&mut line, 0).ok()?;
    let mut pages = str::from_utf8(&line[..length]).ok()?.split(' ').skip(1).flat_map(str::parse::<usize>);
    let (resident, of_files) = (pages.next()?, pages.next()?);
    Some(resident.saturating_sub(of_files))
}

fn allow_huge_pages(allowed: bool) {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_thp_disable(!allowed);
    #[cfg(not(target_os = "linux"))]
    let _ = allowed;
}
