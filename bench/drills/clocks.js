// libfaketime moves each side's wall clock while it runs, and leaves its steady clock alone, as the kernel does.
import { execFileSync } from 'node:child_process';
import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';
import { DAY, MINUTE, SECOND } from '../../dist/time.js';
import { Authority } from './rig/authority.js';
import { Fleet } from './rig/fleet.js';
import { seconds } from './rig/run.js';

const YEAR = 365 * DAY;

/** `agents` and `authority` are how far each clock is off. `rotate` begins a rotation meanwhile. */
const JUMPS = [
  { name: 'agents 30m behind', agents: -30 * MINUTE },
  { name: 'agents 2d ahead', agents: 2 * DAY, quick: true },
  { name: 'agents 2d behind', agents: -2 * DAY },
  { name: 'authority 30m ahead', authority: 30 * MINUTE, quick: true },
  { name: 'authority 30m behind', authority: -30 * MINUTE },
  { name: 'authority 2d behind', authority: -2 * DAY },
  { name: 'authority 2d ahead, rotating', authority: 2 * DAY, rotate: true },
  { name: 'all 2d ahead, rotating', authority: 2 * DAY, agents: 2 * DAY, rotate: true, quick: true },
  { name: 'all 11y ahead, past the end of the root', authority: 11 * YEAR, agents: 11 * YEAR },
];

function fakeClock(run, name) {
  const file = join(run.home, `${name}.clock`);
  const set = (offset = 0) => {
    writeFileSync(`${file}.new`, `${offset < 0 ? '' : '+'}${offset / SECOND}\n`);
    renameSync(`${file}.new`, file);
  };
  set();
  const library = execFileSync('faketime', ['-m', '-f', '+0', 'printenv', 'LD_PRELOAD'], { encoding: 'utf8' }).trim();
  const settings = { FAKETIME_TIMESTAMP_FILE: file, FAKETIME_NO_CACHE: '1', FAKETIME_DONT_FAKE_MONOTONIC: '1' };
  return { set, env: { LD_PRELOAD: library, ...settings } };
}

export async function drill(run) {
  const clocks = { authority: fakeClock(run, 'authority'), agents: fakeClock(run, 'agents') };
  const authority = await new Authority(run, { settle: '1s', env: clocks.authority.env }).start();
  const fleet = new Fleet(run, authority);
  const lifetimes = run.size(['2s', '5s', '1h'], ['2s', '1h']);
  const add = (lifetime, index) => fleet.add(`m${index}`, { lifetime, env: clocks.agents.env });
  const machines = await Promise.all(lifetimes.map(add));
  const [brief, lasting] = [machines[0], machines.at(-1)];
  await fleet.recovered();
  let issued = 0;
  authority.on('log', ({ audit, name }) => {
    if (audit === 'issue' && name === lasting.name) issued++;
  });
  let agentsTime = 0;
  brief.on('log', ({ time }) => {
    agentsTime = Date.parse(time);
  });

  const isOffBy = (time, offset = 0) => Math.abs(time - Date.now() - offset) < 10 * MINUTE;
  for (const jump of JUMPS.filter(({ quick }) => quick || !run.quick)) {
    run.journal('FAULT', jump.name);
    const began = performance.now();
    issued = 0;
    // An authority whose clock says that every holder has expired has nobody to wait for.
    fleet.mutualTrust = !(jump.authority > DAY);
    agentsTime = 0;
    for (const side of ['authority', 'agents']) clocks[side].set(jump[side]);
    await run.until('the jump to be felt', async () => {
      const { time } = await authority.status();
      return isOffBy(Date.parse(time), jump.authority) && isOffBy(agentsTime, jump.agents);
    });
    if (jump.rotate) await fleet.tryRotation();
    // Agents that disagree with the authority's clock take no certificate, and so hold the rotation up.
    if (jump.rotate && jump.agents === jump.authority) {
      await run.until('the new root to sign', async () => (await authority.status()).phase !== 'publish');
    }
    await pause(run.size(10 * SECOND, SECOND));
    const took = seconds(performance.now() - began);
    run.check(issued <= 10 + took / 2, `${jump.name}: an agent renewed in a loop, ${issued} times in ${took} s`);
    for (const clock of Object.values(clocks)) clock.set(0);
    run.record(`seconds to recover: ${jump.name}`, seconds(await fleet.recovered()));
    fleet.mutualTrust = true;
  }
  await fleet.audit();
}
