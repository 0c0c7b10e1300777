import Redis from "ioredis";
import { exchange, group, stream, url } from "./exchange.js";

const [publisher, consumer] = [new Redis(url), new Redis(url)];
await exchange({
  publish: (n) => publisher.xadd(stream, "*", "n", n),
  read: async () => {
    const [[, [[id, [, value]]]]] = await consumer.xreadgroup("GROUP", group, "c", "COUNT", 1, "BLOCK", 0, "STREAMS", stream, ">");
    return { id, value };
  },
  acknowledge: (id) => consumer.xack(stream, group, id),
});
await Promise.all([publisher.quit(), consumer.quit()]);
