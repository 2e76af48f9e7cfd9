//! Names every check, and says what of the promises no history can show.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Exclusion,
    MinimumHold,
    TokenOrder,
    StaysLost,
    HolderKnows,
    ArrivalOrder,
    NoPause,
    OneLoad,
    OvertakenLoad,
    FreshAtOnce,
    FreshEverywhere,
    Guard,
    NotAbsent,
    FailureForgotten,
    ReadsGoOn,
    LoadLimit,
    WritesKept,
    NoStall,
    Recovery,
    NoCrash,
    FlatMemory,
}

/// A check, its promise, its name in JSON, and what it demands of each case.
type Entry = (Check, &'static str, &'static str, &'static str);

impl Check {
    #[rustfmt::skip]
    pub const ALL: [Entry; 21] = [
        (Self::Exclusion, "L1", "exclusion", "At a grant, no conflicting lease is valid"),
        (Self::MinimumHold, "L1", "minimum_hold", "The grant after a minimum hold waits for its end"),
        (Self::TokenOrder, "L2", "token_order", "A token is above all conflicting ones before it, and below 2^53"),
        (Self::StaysLost, "L3", "stays_lost", "A renewal sent after a rival's grant is refused"),
        (Self::HolderKnows, "L4", "holder_knows", "A holder that never let go knew of its end before its successor began"),
        (Self::ArrivalOrder, "L5", "arrival_order", "A grant passes no rival that came 300 ms earlier"),
        (Self::NoPause, "L6", "no_pause", "With one node harmed, another grants and releases within 500 ms"),
        (Self::OneLoad, "C1", "one_load", "A stampede from all clients makes one load"),
        (Self::OvertakenLoad, "C2", "overtaken_load", "A read after an invalidation takes no load that it overtook"),
        (Self::FreshAtOnce, "C3", "fresh_at_once", "The invalidating client and the shared tier give no old value"),
        (Self::FreshEverywhere, "C3", "fresh_everywhere", "No client gives an old value 2 s later"),
        (Self::Guard, "C4", "guard", "An active guard lets an added row through"),
        (Self::NotAbsent, "C5", "not_absent", "A row that always existed is not absent, though loads fail"),
        (Self::FailureForgotten, "C5", "failure_forgotten", "A read after a failed load does not get that failure"),
        (Self::ReadsGoOn, "C6", "reads_go_on", "A read in a fault is answered; with no node in reach, within 8 s"),
        (Self::LoadLimit, "C6", "load_limit", "A client that reaches its load limit does not pass it"),
        (Self::WritesKept, "S2", "writes_kept", "A read of the primary has every write acknowledged before it"),
        (Self::NoStall, "S3", "no_stall", "In snapshots, growth, expiry and a big delete, a call takes under 1 s"),
        (Self::Recovery, "", "recovery", "After healing, all nodes rejoin, and every client and lock is served"),
        (Self::NoCrash, "", "no_crash", "No node ends by itself in a fault or after it"),
        (Self::FlatMemory, "", "flat_memory", "A process's resident memory is flat once it is warm"),
    ];

    /// Its promise, if it has one, and its name.
    pub fn label(self) -> String {
        let (_, promise, name, _) = Self::ALL[self as usize];
        format!("{promise} {name}").trim_start().into()
    }
}

/// A promise, the part of it that is not judged here, and where that is tested.
pub const ELSEWHERE: [[&str; 3]; 8] = [
    ["L1 to L4", "Clock rates that differ, and power cuts", "lockd/src/simulator"],
    ["L5", "Whom a release wakes, which no client sees", "lockd/src/simulator"],
    ["L5, C1", "Order and stampedes while a node or a link is harmed", "lockd/tests/lockd"],
    ["L6", "A pause of under 500 ms", "loadtest compare locks"],
    ["C6", "Reads during a clock jump, since claims end by the store's wall clock", "no test"],
    ["S1", "All of it: compatibility is not a property of a history", "store/tests/store/outside"],
    ["S2", "Power cuts: a killed process loses nothing that the kernel has", "lockd/src/simulator/failover"],
    ["S3", "Forks, memory and stalls of under 1 s, which need far more data", "loadtest compare store"],
];
