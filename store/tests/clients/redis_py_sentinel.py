"""redis-py's Sentinel follows a failover. The arguments are the sentinels' ports."""
import sys
import time

import redis

sentinel = redis.Sentinel([("127.0.0.1", int(port)) for port in sys.argv[1:]], min_other_sentinels=2)
client = sentinel.master_for("main")
first = sentinel.discover_master("main")
[successor] = sentinel.discover_slaves("main")
assert client.set("before", 1)
redis.Redis(*first, retry=None).shutdown()

deadline = time.monotonic() + 30
while True:
    try:
        assert client.set("after", 1)
        break
    except redis.ConnectionError:
        if time.monotonic() > deadline:
            raise
        time.sleep(0.05)
assert sentinel.discover_master("main") == successor
