"""redis-py's RedisCluster counts once for each line of input. The argument is a node's address."""
import sys
import time

import redis

client = redis.RedisCluster.from_url(f"redis://{sys.argv[1]}")
for _ in sys.stdin:
    # Its own retries do not pause, and so end before any failover does.
    for _ in range(300):
        try:
            print(client.incr("b"), flush=True)
            break
        except (redis.ConnectionError, redis.exceptions.ClusterDownError):
            time.sleep(0.1)
    else:
        sys.exit("no failover within 30 s")
