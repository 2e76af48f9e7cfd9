// ioredis's Cluster counts once for each line of input. The argument is a node's address.
const readline = require("node:readline");
const Redis = require("ioredis");

async function main() {
  const client = new Redis.Cluster([`redis://${process.argv[2]}`], { maxRedirections: 200 });
  for await (const _ of readline.createInterface({ input: process.stdin })) {
    console.log(String(await client.incr("b")));
  }
  process.exit(0);
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
