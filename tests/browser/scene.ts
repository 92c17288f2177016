// An installation with a little of everything in it, made through the API.

import { expect } from "./harness";

const HOSTILE = `<img src=x onerror=alert(1)> "'&\u202e` + "W".repeat(150);
const shell = (script) => ["sh", "-c", script];

async function ended(server, job) {
  return server.call("GET", `/jobs/${(await server.call("POST", "/jobs", job)).id}?wait=1min`);
}

async function report(server, registration, copies) {
  const executor = await server.call("POST", "/executors", { group: "engine", slots: 48, ...registration });
  await server.call("POST", `/executors/${executor.id}/sync`, { seq: 1, stored: copies }, executor.token);
  return executor;
}

function copies(dataset, total, from, to) {
  return Array.from({ length: to - from }, (_, step) => ({ dataset, total, index: from + step, bytes: 3_000_000 }));
}

export async function fill(server) {
  await server.call("POST", "/webhooks", { name: "chat", url: `http://127.0.0.1:9/${"W".repeat(150)}`, kinds: ["job_failed", "job_succeeded"] });
  await server.call("PUT", "/groups/etl", {
    launcher: { kind: "local", env: { REGION: "north" } },
    dynamic_allocation: { enabled: true, max_parallelism: 12, executor_parallelism: 4, executor_idle_timeout: "20min" },
    data: { result_ttl: "1h", store: "local", store_when: "always" },
    price_per_hour: 40,
  });
  await server.call("PUT", "/groups/gpu", {
    launcher: { kind: "local", command: ["/opt/gpu/executor"] },
    dynamic_allocation: { enabled: true, max_parallelism: 2 },
    pools: { large: { launcher: { kind: "local" }, resources: { gpu: 2, memory: "64GiB" } } },
  });
  await server.call("PUT", "/groups/engine", { launcher: { kind: "external" }, paused: true, data: { completion_timeout: "1h" } });
  await server.call("POST", "/jobs", { group: "gpu", name: HOSTILE, stages: [{ name: "train", command: ["true"], items: [HOSTILE] }] });

  const finished = await ended(server, {
    group: "etl", name: "thumbnails", labels: { project: "shop", note: HOSTILE },
    stages: [
      {
        name: "resize", count: 36, env: { FILE: HOSTILE }, resources: { memory: "64MiB" },
        command: shell(`sleep 0.4; head -c 200000 /dev/zero; echo > "$SLACKWATER_OUTPUTS/$FILE"`),
      },
    ],
  });
  const failed = await ended(server, {
    group: "etl", name: "import orders", on_failure: "continue",
    stages: [
      {
        name: "parse", max_attempts: 2, items: ["orders/01.csv", "orders/02.csv", "orders/03.csv", "orders/04.csv"],
        command: shell(`sleep 0.3; case $SLACKWATER_ITEM in *[24].csv) ls "$SLACKWATER_ITEM";; *) echo ok;; esac`),
      },
      { name: "load", command: ["cat"], inputs: [{ stage: "parse" }] },
    ],
  });
  const running = await server.call("POST", "/jobs", {
    group: "etl", name: "nightly report",
    stages: [
      { name: "extract", count: 8, command: shell("sleep 0.5; seq 5000") },
      { name: "transform", count: 40, command: shell("[ {index} -lt 14 ] || sleep 1200; cat"), inputs: [{ stage: "extract" }] },
      { name: "render", command: ["wc", "-l"], inputs: [{ stage: "transform" }] },
    ],
  });
  const progress = async () => (await server.call("GET", `/jobs/${running.id}`)).stages[1].tasks;
  await expect.poll(progress).toMatchObject({ succeeded: 14, running: 12 });
  const draining = (await server.list("/executors?group=etl&state=active"))[0];
  await server.call("POST", `/executors/${draining.id}/drain`);
  const hold = await server.call("POST", `/datasets/${finished.stages[0].dataset}/holds`, { ttl: "2h" });

  const lost = await report(server, { name: "worker-0", host: "rack1-a" }, copies("shuffle-41", 2, 0, 2));
  await server.call("DELETE", `/executors/${lost.id}`);
  await report(server, { name: "worker-1", host: "rack1-b" }, copies("shuffle-42", 1500, 0, 400));
  const hostile = await report(server, { name: HOSTILE, host: HOSTILE }, copies("shuffle-42", 1500, 520, 900));

  const token = await server.call("POST", "/tokens", { name: "deploy-bot", role: "client", groups: ["etl", "gpu"] });
  await server.call("POST", "/tokens", { name: HOSTILE, role: "viewer" });
  const attempt = (await server.list(`/jobs/${failed.id}/tasks?state=failed`))[0].attempts[0];
  const pending = await server.call("POST", "/jobs", { group: "engine", name: "backfill", stages: [{ name: "scan", command: ["true"], count: 10 }] });
  await server.call("DELETE", `/jobs/${pending.id}/data`);
  await server.call("PUT", "/groups/old", { launcher: { kind: "external" } });
  await server.call("DELETE", "/groups/old");
  return { draining, finished, failed, running, hostile, attempt, token, hold, pending };
}
