// Trains a plan on examples that this program streams to the fl-client command.
//
//   node examples/hosts/host.mjs plans/digits/plan.pb update.ckp

import { spawn } from "node:child_process";
import { once } from "node:events";
import { pipeline } from "node:stream/promises";
import { text } from "node:stream/consumers";

// Your app's data goes here. It may be an async generator too.
function* examples() {
  for (let row = 0; row < 500; row++) {
    const y = row % 10;
    yield { y, x: Array.from({ length: 64 }, (_, pixel) => (pixel % 10 === y ? 1 : 0.125)) };
  }
}

// The closing bracket tells a whole stream from one whose source failed half way.
async function* asJsonArray(rows) {
  let separator = "";
  yield "[";
  for await (const row of rows) {
    yield `${separator}\n${JSON.stringify(row)}`;
    separator = ",";
  }
  yield "]\n";
}

async function runPlan(plan, update, rows) {
  const flags = ["run-plan", plan, "--examples", "-", "--output", update, "--json"];
  const child = spawn("fl-client", flags, { stdio: ["pipe", "pipe", "inherit"] });
  await once(child, "spawn");
  // `pipeline` waits while the pipe is full. A write fails once the command has ended, as when the plan needs no
  // more; its result says why.
  const writing = pipeline(asJsonArray(rows), child.stdin).catch((error) => {
    if (!["EPIPE", "ECONNRESET", "ERR_STREAM_PREMATURE_CLOSE"].includes(error.code)) throw error;
  });
  const [report, [code]] = await Promise.all([text(child.stdout), once(child, "close"), writing]);
  if (code === null || !report) throw new Error("fl-client ended without a result.");
  return { code, result: JSON.parse(report) };
}

if (process.argv.length !== 4) {
  console.error("usage: node host.mjs PLAN UPDATE");
  process.exit(2);
}
try {
  const { code, result } = await runPlan(process.argv[2], process.argv[3], examples());
  console.log(`${result.outcome} after ${result.example_count ?? 0} examples`);
  process.exitCode = code; // 0 only if the update was written
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
