// ioredis, with its default options, against the store on the port given.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const Redis = require("ioredis");

async function main() {
  const client = new Redis(Number(process.argv[2]));
  await once(client, "ready");
  assert.deepEqual(await client.multi().set("a", 1).incr("a").exec(), [[null, "OK"], [null, 2]]);
  await client.hset("h", { x: 1 });
  assert.deepEqual(await client.hgetall("h"), { x: "1" });
  client.defineCommand("twice", { numberOfKeys: 1, lua: "return 2 * redis.call('GET', KEYS[1])" });
  assert.equal(await client.twice("a"), 4);
  assert.deepEqual((await client.scanStream().toArray()).flat().sort(), ["a", "h"]);
  const id = await client.xadd("s", "*", "field", "value");
  assert.deepEqual(await client.xread("STREAMS", "s", 0), [["s", [[id, ["field", "value"]]]]]);

  const subscriber = client.duplicate();
  await subscriber.subscribe("news");
  const [message] = await Promise.all([once(subscriber, "message"), client.publish("news", "hello")]);
  assert.deepEqual(message, ["news", "hello"]);
  await Promise.all([client.quit(), subscriber.quit()]);
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
