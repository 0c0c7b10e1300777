import { createClient } from "redis";
import { exchange, group, stream, url } from "./exchange.js";

const [publisher, consumer] = await Promise.all([createClient({ url }).connect(), createClient({ url }).connect()]);
await exchange({
  publish: (n) => publisher.xAdd(stream, "*", { n }),
  read: async () => {
    const [{ messages }] = await consumer.xReadGroup(group, "c", { key: stream, id: ">" }, { COUNT: 1, BLOCK: 0 });
    return { id: messages[0].id, value: messages[0].message.n };
  },
  acknowledge: (id) => consumer.xAck(stream, group, id),
});
await Promise.all([publisher.close(), consumer.close()]);
