// ioredis follows a failover. The arguments are the sentinels' ports.
const assert = require("node:assert/strict");
const net = require("node:net");
const Redis = require("ioredis");

async function main() {
  const sentinels = process.argv.slice(2).map((port) => ({ host: "127.0.0.1", port: Number(port) }));
  const client = new Redis({ sentinels, name: "main", failoverDetector: true, maxRetriesPerRequest: null });
  // Connections are refused until there is a new primary.
  client.on("error", () => {});
  assert.equal(await client.set("before", 1), "OK");

  const first = client.stream.remotePort;
  net.connect(first, "127.0.0.1").on("error", () => {}).write("SHUTDOWN\r\n");
  await new Promise((closed) => client.once("close", closed));
  assert.equal(await client.set("after", 1), "OK");
  assert.notEqual(client.stream.remotePort, first);
  process.exit(0);
}

setTimeout(() => assert.fail("no failover within 30 s"), 30000);
main().catch((error) => {
  console.error(error);
  process.exit(1);
});
