import assert from "node:assert/strict";

export const [url, stream, group, messages] = process.argv.slice(2);

// Publishes numbered messages and consumes them, side by side. Any error ends the process with status 1.
export async function exchange({ publish, read, acknowledge }) {
  const each = async (step) => {
    for (let n = 0; n < Number(messages); n++) await step(String(n));
  };
  await Promise.all([
    each(publish),
    each(async (n) => {
      const { id, value } = await read();
      assert.equal(value, n);
      assert.equal(await acknowledge(id), 1);
    }),
  ]);
}
