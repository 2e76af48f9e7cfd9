"""redis-py, with its default options, against the store on the port given."""
import sys

import redis

for options in ({}, {"protocol": 3}):
    client = redis.Redis(port=int(sys.argv[1]), **options)
    client.flushall()
    assert client.set("a", "1", ex=100) and client.incr("a") == 2 and 0 < client.ttl("a") <= 100
    client.hset("h", mapping={"x": 1})
    client.zadd("z", {"m": 1.5})
    assert client.hgetall("h") == {b"x": b"1"} and client.zscore("z", "m") == 1.5
    assert sorted(client.scan_iter()) == [b"a", b"h", b"z"]
    assert client.pipeline().rpush("l", 1, 2).blpop("l").execute()[1][1] == b"1"
    assert client.info()["db0"]["keys"] == 4
    assert client.client_info()["id"] == client.client_id()
    assert client.command()["get"]["first_key_pos"] == 1

    subscriber = client.pubsub()
    subscriber.subscribe("news")
    assert subscriber.get_message(timeout=30)["type"] == "subscribe"
    assert client.publish("news", "hello") == 1
    assert subscriber.get_message(timeout=30)["data"] == b"hello"
    subscriber.unsubscribe()
    assert subscriber.get_message(timeout=30)["type"] == "unsubscribe"

    lock, rival = client.lock("job", timeout=100), client.lock("job", timeout=100)
    assert lock.acquire() and not rival.acquire(blocking=False)
    assert lock.extend(100) and client.ttl("job") > 100 and lock.reacquire()
    lock.release()
    assert rival.acquire(blocking=False) and rival.owned()
