//! redis-rs's cluster client counts once for each line of input. The argument is a node's address.

use std::{env, error::Error, io};

use redis::{AsyncTypedCommands, cluster::ClusterClient};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let nodes = env::args().skip(1).map(|address| format!("redis://{address}"));
    let mut connection = ClusterClient::builder(nodes).build()?.get_async_connection().await?;
    for _ in io::stdin().lines() {
        // It reports a broken connection to its caller, and then looks for the new primary.
        let mut count = connection.incr("b", 1).await;
        for _ in 0..300 {
            if count.as_ref().is_err_and(|cause| cause.is_io_error()) {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                count = connection.incr("b", 1).await;
            }
        }
        println!("{}", count?);
    }
    Ok(())
}
