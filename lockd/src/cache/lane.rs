//! A connection to the store, on which the commands of a pipeline take effect in their order.

use std::sync::Arc;

use redis::{Arg, Cmd, FromRedisValue, Pipeline, RedisResult, Value, aio::MultiplexedConnection};

use super::layout::Layout;

#[derive(Clone)]
pub struct Lane {
    pub connection: MultiplexedConnection,
    /// Only for a cluster, whose nodes work side by side.
    pub layout: Option<Arc<Layout>>,
}

fn kind_of<'a>(layout: &Layout, command: &'a Cmd) -> Option<&'a [u8]> {
    command.args_iter().find_map(|arg| if let Arg::Simple(word) = arg { layout.kind_of(word) } else { None })
}

impl Lane {
    /// The cache relies on order only between kinds of key: a stamp is read after its entries, and an event follows
    /// its deletions. So on a cluster, commands on one kind go together, and the next kind waits for their replies.
    pub async fn query<T: FromRedisValue>(&self, pipeline: &Pipeline) -> RedisResult<T> {
        let mut connection = self.connection.clone();
        let Some(layout) = &self.layout else { return pipeline.query_async(&mut connection).await };
        let (commands, mut replies): (Vec<_>, Vec<Value>) = (pipeline.cmd_iter().collect(), Vec::new());
        let stages: Vec<_> =
            commands.chunk_by(|one, next| kind_of(layout, one) == kind_of(layout, next)).collect();
        for commands in stages {
            let mut stage = Pipeline::with_capacity(commands.len());
            commands.iter().for_each(|&command| _ = stage.add_command(command.clone()));
            replies.extend(stage.query_async::<Vec<Value>>(&mut connection).await?);
        }
        Ok(T::from_redis_value(Value::Array(replies))?)
    }
}
