"""Holds a lock on a `Hold` stream, and reads through the cache with a claim and a fill, over gRPC.

    pip install -r examples/python/requirements.txt
    cargo run -p lockd-examples --bin with-lockd python3 examples/python/client.py [SECONDS_OF_WORK]
"""

import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import grpc

# The stubs are made in memory. A project of your own would run `python -m grpc_tools.protoc` when it is built.
sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
locks, locks_grpc = grpc.protos_and_services("lockd/v1/locks.proto")
cache, cache_grpc = grpc.protos_and_services("lockd/v1/cache.proto")


class Busy(Exception):
    """Another had the lock, or the claim, when the wait was over."""


class Hold:
    """A lock for a `with` block. lockd renews it for as long as a thread here answers its pings."""

    token: int

    def __init__(self, channel: grpc.Channel, request: locks.AcquireRequest) -> None:
        self._stub = locks_grpc.LocksStub(channel)
        self._request = request
        self._outbox: queue.SimpleQueue[locks.HoldRequest | None] = queue.SimpleQueue()
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._answered = self._deadline = float("-inf")

    def is_held(self) -> bool:
        """Judges by this process's clock, so it turns false in time even if lockd falls silent."""
        return time.monotonic() < self._deadline

    def __enter__(self) -> "Hold":
        self._outbox.put(locks.HoldRequest(acquire=self._request))
        self._replies = self._stub.Hold(iter(self._outbox.get, None))
        try:
            for reply in self._replies:
                self._handle(reply)
                if reply.HasField("granted"):
                    self.token = reply.granted.token
                    self._keeper.start()
                    return self
            raise Busy(self._request.name)
        except BaseException:
            self._close()
            raise

    def __exit__(self, *_: object) -> None:
        # Closing the stream alone would leave the lock held until its deadline.
        self._outbox.put(locks.HoldRequest(release={}))
        self._keeper.join(timeout=5)
        self._close()

    def _handle(self, reply: locks.HoldReply) -> None:
        match reply.WhichOneof("event"):
            case "ping":
                self._answered = time.monotonic()
                self._outbox.put(locks.HoldRequest(pong={}))
            case "granted" | "renewed" as event:
                self._deadline = self._answered + getattr(reply, event).valid_ms / 1000
            case _:  # held, lost or released
                self._deadline = float("-inf")

    def _keep(self) -> None:
        try:
            for reply in self._replies:
                self._handle(reply)
        except grpc.RpcError:
            pass  # The lease runs to the last deadline that was told.

    def _close(self) -> None:
        self._outbox.put(None)
        self._replies.cancel()


def get_or_load(channel: grpc.Channel, place: cache.Place, load: Callable[[], bytes | None]) -> bytes | None:
    """Gives the value, or None if there is no such row. One caller in the fleet loads, and the others wait."""
    stub = cache_grpc.CacheStub(channel)
    [entry] = stub.Claim(cache.Lookups(lookups=[cache.Lookup(place=place, wait_ms=5000)]), timeout=10).entries
    if entry.state == cache.Entry.STATE_FOUND:
        return entry.value
    if entry.state == cache.Entry.STATE_ABSENT:
        return None
    if not entry.claim:
        raise Busy(place.key)
    try:
        value = load()
    except Exception:
        # So that a waiter loads at once, and not when the claim has expired.
        stub.Abandon(cache.Claims(claims=[cache.HeldClaim(place=place, claim=entry.claim)]), timeout=10)
        raise
    # If an invalidation has overtaken the load, lockd stores nothing. The value still answers this one call.
    filling = cache.Filling(place=place, claim=entry.claim, value=value, absent=value is None, ttl_ms=60_000)
    stub.Fill(cache.Fillings(fillings=[filling]), timeout=10)
    return value


def query_product() -> bytes:
    print("database: queried")
    return b'{"id": 42, "name": "Teapot"}'


def main(seconds: float) -> None:
    endpoint = os.environ.get("LOCKD_ENDPOINTS", "127.0.0.1:7400").split(",")[0]
    with grpc.insecure_channel(endpoint) as channel:
        for _ in range(2):
            print("cache:", get_or_load(channel, cache.Place(namespace="product", key="42"), query_product))

        request = locks.AcquireRequest(name="order:1001", ttl_ms=2000, wait_ms=5000, owner="python")
        with Hold(channel, request) as lock:
            print(f"lock: held with token {lock.token}", flush=True)
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                time.sleep(0.1)  # One step of the work, which sends lock.token with its writes.
                if not lock.is_held():
                    sys.exit("lock: lost, so the work stops")
            print(f"lock: still held after {seconds:g} s, on a lease of {request.ttl_ms / 1000:g} s")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 3)
