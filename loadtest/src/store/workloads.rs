//! The loads whose speed is measured: what is stored first, and what is then sent.

/// Makes the command of a number. Spaces part its words.
type Command = Box<dyn Fn(usize) -> String>;

/// So many commands, and how each reply begins.
pub struct Commands {
    pub count: usize,
    pub command: Command,
    pub expected: &'static str,
}

pub struct Workload {
    pub name: String,
    pub title: String,
    pub fill: Option<Commands>,
    pub load: Commands,
}

pub const VALUE: &str = "0123456789abcdef0123456789abcdef";
pub const CHANNEL: &str = "news";
/// It has no spaces, which would part it into words.
pub const SCRIPT: &str = "return(redis.call('GET',KEYS[1]))";
const SMALL: usize = 10;

/// Of 16 bytes.
pub fn key(number: usize) -> String {
    format!("key:{number:012}")
}

pub fn set_key(number: usize) -> String {
    format!("SET {} {VALUE}", key(number))
}

/// Numbers below `bound` in an order that no cache or prefetcher can follow, and the same in every run.
fn scatter(number: usize, bound: usize) -> usize {
    fastrand::Rng::with_seed(number as u64).usize(..bound)
}

fn commands(count: usize, expected: &'static str, command: impl Fn(usize) -> String + 'static) -> Commands {
    Commands { count, command: Box::new(command), expected }
}

fn workload(name: &str, title: &str, fill: Option<Commands>, load: Commands) -> Workload {
    Workload { name: name.into(), title: title.into(), fill, load }
}

pub fn get_and_set(keys: usize) -> [Workload; 2] {
    let fill = || Some(commands(keys, "+OK", set_key));
    [
        workload(
            "get",
            "GET",
            fill(),
            commands(keys, "$32\r\n", move |n| format!("GET {}", key(scatter(n, keys)))),
        ),
        workload("set", "SET", fill(), commands(keys, "+OK", move |n| set_key(scatter(n, keys)))),
    ]
}

/// Every other load. `items` is the number of keys, or of elements in all collections together.
pub fn others(items: usize) -> Vec<Workload> {
    let any_key = move |n| key(scatter(n, items));
    let sha = redis::Script::new(SCRIPT).get_hash().to_owned();
    let mut all = vec![
        workload(
            "incr",
            "INCR",
            Some(commands(items, ":1\r\n", |n| format!("INCR {}", key(n)))),
            commands(items, ":", move |n| format!("INCR {}", any_key(n))),
        ),
        workload(
            "evalsha",
            "EVALSHA of one GET",
            Some(commands(items, "+OK", set_key)),
            commands(items, "$32\r\n", move |n| format!("EVALSHA {sha} 1 {}", any_key(n))),
        ),
        workload(
            "publish",
            "PUBLISH to one subscriber",
            None,
            commands(1, ":1\r\n", |_| format!("PUBLISH {CHANNEL} {VALUE}")),
        ),
    ];
    all.extend(collections("small", items / SMALL, SMALL));
    all.extend(collections("large", 1, items));
    all.extend(big_values((items / 250).max(1)));
    all
}

/// Loads on `count` collections of `len` elements. Those that write change something every time.
fn collections(size: &str, count: usize, len: usize) -> Vec<Workload> {
    /// More commands than are in flight at once, so that a member is added before it is removed.
    const PHASE: usize = 4096;
    let items = count * len;
    let key_of = move |item: usize| key(item % count);
    let member = move |item: usize| format!("member:{:09}", item / count);
    let any = move |n| scatter(n, items);
    let page = move |n| {
        let first = scatter(n + items, len - SMALL + 1);
        format!("{} {first} {}", key_of(any(n)), first + SMALL - 1)
    };
    let lpush = move |item| format!("LPUSH {} {VALUE}", key_of(item));
    let hset = move |item| format!("HSET {} {} {VALUE}", key_of(item), member(item));
    let sadd = move |item| format!("SADD {} {}", key_of(item), member(item));
    let zadd = move |item, n| format!("ZADD {} {} {}", key_of(item), scatter(n, 1 << 30), member(item));
    let xadd = move |item| format!("XADD {} * field {VALUE}", key_of(item));
    let churn = move |n: usize| {
        let item = items + any(n / (2 * PHASE) * PHASE + n % PHASE);
        format!("{} {} {}", ["SADD", "SREM"][n / PHASE % 2], key_of(item), member(item))
    };
    let lists = || commands(items, ":", lpush);
    let sorted_sets = || commands(items, ":1\r\n", move |item| zadd(item, item));
    let loads = [
        ("LPUSH", lists(), commands(items, ":", move |n| lpush(any(n)))),
        (
            "LRANGE of the first 10",
            lists(),
            commands(items, "*10\r\n", move |n| format!("LRANGE {} 0 9", key_of(any(n)))),
        ),
        ("HSET", commands(items, ":1\r\n", hset), commands(items, ":0\r\n", move |n| hset(any(n)))),
        (
            "SADD and SREM",
            commands(items, ":1\r\n", sadd),
            commands(items.next_multiple_of(2 * PHASE), ":", churn),
        ),
        // Each member comes twice, with two scores.
        ("ZADD", sorted_sets(), commands(2 * items, ":0\r\n", move |n| zadd(any(n % items), items + n))),
        ("ZRANGE of 10", sorted_sets(), commands(items, "*10\r\n", move |n| format!("ZRANGE {}", page(n)))),
        ("XADD", commands(items, "$", xadd), commands(items, "$", move |n| xadd(any(n)))),
    ];
    let named = |(title, fill, load): (&str, _, _)| {
        let command = title.split(' ').next().unwrap_or(title).to_lowercase();
        workload(
            &format!("{command}-{size}"),
            &format!("{title}, {count} × {len} elements"),
            Some(fill),
            load,
        )
    };
    loads.into_iter().map(named).collect()
}

fn big_values(keys: usize) -> [Workload; 2] {
    let set = |n| format!("SET {} {}", key(n), VALUE.repeat((16 << 10) / VALUE.len()));
    let fill = || Some(commands(keys, "+OK", set));
    let get = move |n| format!("GET {}", key(scatter(n, keys)));
    [
        workload("get-16k", "GET of 16 KiB", fill(), commands(keys, "$16384\r\n", get)),
        workload("set-16k", "SET of 16 KiB", fill(), commands(keys, "+OK", move |n| set(scatter(n, keys)))),
    ]
}
