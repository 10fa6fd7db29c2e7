// Runs each drill in a process group of its own, within its time limit, and prints what it counted.
import { spawn, spawnSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command, InvalidArgumentError } from 'commander';
import { formatDuration, MINUTE } from '../dist/time.js';
import { CLUSTER, DRILLS } from './drills/catalogue.js';
import { prepare } from './drills/rig/prerequisites.js';
import { inParallel } from './holder.js';

/** Many times what a quick drill needs, so that only a hang reaches it on a loaded machine. */
const QUICK_LIMIT = 6 * MINUTE;
const groups = new Set();
let clusterState;
let clusterIsUp;

function parseSeed(text) {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError('Give a whole number of at most nine digits.');
  return Number(text);
}

function endGroup(pid) {
  groups.delete(pid);
  try {
    process.kill(-pid, 'SIGKILL');
  } catch (error) {
    if (error.code !== 'ESRCH') throw error;
  }
}

const manageCluster = (flag) => spawnSync(CLUSTER, [flag], { stdio: ['ignore', 2, 2] }).status;

function deleteCluster() {
  if (clusterState) manageCluster('--down');
  clusterState = undefined;
}

/** Starts a cluster of the drills' own, unless there is one. */
function ensureCluster() {
  if (clusterState) return;
  clusterState = mkdtempSync(join(tmpdir(), 'evercert-drill-cluster-'));
  // Only the native cluster can stop its API server and be reached at its pods' addresses.
  Object.assign(process.env, { CLUSTER_DRIVER: 'native', CLUSTER_STATE: clusterState });
  clusterIsUp = manageCluster('--up') === 0;
}

async function runDrill(name, { quick, seed }) {
  const { launcher = [], minutes, cluster } = DRILLS[name];
  if (cluster) ensureCluster();
  if (cluster && !clusterIsUp) {
    return { name, passed: false, seconds: 0, counts: {}, failures: ['the cluster did not start'] };
  }
  const began = performance.now();
  const home = mkdtempSync(join(tmpdir(), `evercert-${name}-`));
  const entry = join(import.meta.dirname, 'drills', 'rig', 'entry.js');
  const [program, ...args] = [...launcher, process.execPath, entry, JSON.stringify({ name, quick, seed, home })];
  const child = spawn(program, args, { detached: true, stdio: ['ignore', 2, 2, 'ipc'] });
  groups.add(child.pid);
  let report = { counts: {}, failures: [], finished: false };
  child.on('message', (latest) => {
    report = latest;
  });
  const limit = quick ? QUICK_LIMIT : minutes * MINUTE;
  const timer = setTimeout(() => endGroup(child.pid), limit);
  const [code, signal] = await once(child, 'close');
  clearTimeout(timer);
  endGroup(child.pid);
  const took = performance.now() - began;
  const { counts, failures, finished } = report;
  if (!finished) failures.push(took >= limit ? `ran past ${formatDuration(limit)}` : `ended early (${code ?? signal})`);
  const passed = failures.length === 0;
  if (passed) rmSync(home, { recursive: true, force: true, maxRetries: 5 });
  // What it left half done must not fail the next.
  else if (cluster) deleteCluster();
  return { name, passed, seconds: Math.round(took / 1000), counts, failures, logs: passed ? undefined : home };
}

function printResult({ name, passed, seconds, counts, failures, logs }) {
  console.log(`${passed ? 'ok' : 'FAILED'} ${name} (${seconds} s)`);
  const width = Math.max(0, ...Object.keys(counts).map((label) => label.length));
  for (const [label, value] of Object.entries(counts)) console.log(`  ${label.padEnd(width)}  ${value}`);
  for (const failure of failures) console.log(`  ! ${failure}`);
  if (logs) console.log(`  logs and state are in ${logs}`);
}

const catalogue = Object.entries(DRILLS).map(
  ([name, { summary, root }]) => `  ${name.padEnd(15)}${summary}${root ? ' (needs root)' : ''}`,
);
const command = new Command('npm run drill --')
  .argument('[NAME...]', 'the drills to run (all of them)')
  .option('--quick', 'small versions, leaving out those that need a cluster unless they are named')
  .option('--seed <N>', 'repeats the random choices of an earlier run (random; 1 with --quick)', parseSeed)
  .option('--json', 'print JSON')
  .addHelpText('after', `\nDrills:\n${catalogue.join('\n')}`)
  .exitOverride(({ exitCode }) => process.exit(exitCode && 2))
  .parse();
const { quick = false, json, seed = quick ? 1 : randomInt(1e9) } = command.opts();
const unknown = command.args.find((name) => !Object.hasOwn(DRILLS, name));
if (unknown) command.error(`error: there is no drill ${unknown}; choose from ${Object.keys(DRILLS).join(', ')}`);
const isChosen = (name) => (command.args.length > 0 ? command.args.includes(name) : !quick || !DRILLS[name].cluster);
const names = Object.keys(DRILLS).filter(isChosen);
const obstacle = prepare(names);
if (obstacle) command.error(`error: ${obstacle}`);

process.on('exit', deleteCluster);
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
  process.on(signal, () => {
    for (const pid of groups) endGroup(pid);
    process.exit(1);
  });
}

if (!json) console.log(`seed ${seed}, Node ${process.versions.node}`);
// Quick drills mostly wait and judge no timing, so they can share the machine.
const width = quick && !names.some((name) => DRILLS[name].cluster) ? 3 : 1;
const drills = await inParallel(names, width, async (name) => {
  const result = await runDrill(name, { quick, seed });
  if (!json) printResult(result);
  return result;
});
const passed = drills.filter((drill) => drill.passed).length;
const failed = drills.length - passed;
if (json) console.log(JSON.stringify({ seed, quick, node: process.versions.node, passed, failed, drills }, null, 2));
else console.log(`${passed} passed, ${failed} failed`);
process.exitCode = failed > 0 ? 1 : 0;
