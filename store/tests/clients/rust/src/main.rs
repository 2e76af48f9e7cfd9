//! redis-rs and rslock, with their default options, against the stores on the ports given.

use std::{error::Error, time::Duration};

use redis::TypedCommands;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let urls: Vec<String> =
        std::env::args().skip(1).map(|port| format!("redis://127.0.0.1:{port}")).collect();
    for protocol in ["", "?protocol=resp3"] {
        let mut connection = redis::Client::open(format!("{}{protocol}", urls[0]))?.get_connection()?;
        let (count,): (i64,) =
            redis::pipe().atomic().set("a", 1).ignore().incr("a", 2).query(&mut connection)?;
        assert_eq!((count, connection.get("a")?), (3, Some("3".into())));
        connection.hset("h", "x", "y")?;
        assert_eq!(connection.hgetall("h")?["x"], "y");
        let echoed: String = redis::Script::new("return ARGV[1]").arg("hello").invoke(&mut connection)?;
        assert_eq!(echoed, "hello");
    }

    let (manager, ttl) = (rslock::LockManager::new(urls), Duration::from_secs(100));
    let lock = manager.lock("job", ttl).await?;
    assert!(manager.lock("job", ttl).await.is_err());
    let lock = manager.extend(&lock, ttl).await?;
    manager.unlock(&lock).await;
    manager.lock("job", ttl).await?;
    Ok(())
}
