import { get } from 'node:https';
import { text } from 'node:stream/consumers';
import { setTimeout as pause } from 'node:timers/promises';
import { SECOND } from '../../dist/time.js';
import { followBundles } from './rig/bundle-history.js';
import { PATIENCE, Release } from './rig/release.js';
import { seconds } from './rig/run.js';

/** The kubelet kills a replica that has been silent for 50 to 70 seconds, and then there is nothing to wake. */
const LONGEST_FREEZE = 45 * SECOND;

/** The bundle that one replica serves, provided that its own certificate is from `ca`. */
function bundleOf({ status }, ca) {
  const options = { host: status.podIP, port: 8443, path: '/ca.crt', servername: 'localhost', ca, agent: false };
  return new Promise((resolve, reject) => get(options, (reply) => resolve(text(reply))).on('error', reject));
}

export async function drill(run, release) {
  release ??= await new Release(run).install();
  const restarts = await release.restarts();
  await Promise.all([release.addPod('5s'), release.addPod('10s')]);
  await release.recovered();
  const following = new AbortController();
  await followBundles(release, following.signal);
  for (let round = 0; round < run.size(3, 1); round++) {
    const name = await release.leader();
    const frozen = (await release.replicas()).find(({ metadata }) => metadata.name === name);
    // It sleeps with a bundle in mind that is wrong by the time it wakes.
    await release.beginRotation();
    await release.signal(frozen, 'SIGSTOP');
    const began = performance.now();
    let successor;
    let settled;
    try {
      const succeeded = async () => {
        successor = await release.leader();
        return successor && successor !== name;
      };
      run.record(`round ${round + 1}: seconds to a new leader`, seconds(await run.until('a new leader', succeeded)));
      const recovering = release.recovered();
      const left = LONGEST_FREEZE - (performance.now() - began);
      const ended = await Promise.race([recovering.then(() => true), pause(left, false, { ref: false })]);
      settled = ended ? await release.published() : recovering;
      run.count(ended ? 'woken after the rotation had ended' : 'woken during the rotation');
    } finally {
      await release.signal(frozen, 'SIGCONT');
    }
    if (!Array.isArray(settled)) settled = await settled.then(() => release.published());
    const [bundle] = settled[0].bundles;
    const caughtUp = async () => (await bundleOf(frozen, bundle)) === bundle;
    const took = await run.until('the woken replica to serve the new root', caughtUp, PATIENCE);
    run.record(`round ${round + 1}: seconds for the woken replica to catch up`, seconds(took));
    await pause(run.size(20, 2) * SECOND);
    // A version shows a write even if the new leader has undone it since.
    const versions = (objects) => objects.map(({ version }) => version).join();
    run.check(versions(await release.published()) === versions(settled), 'the woken replica wrote a bundle');
    run.check((await release.leader()) === successor, 'the woken replica took the Lease back');
    await release.recovered();
  }
  following.abort();
  run.check(run.counts['changes of a bundle seen'] > 0, 'no write of a bundle was seen');
  await release.audit(restarts);
  await release.clear();
}
