// A worker with many holders in it. They use the agent's link and its pauses, and have no files.
import { X509Certificate } from 'node:crypto';
import { setTimeout as pause } from 'node:timers/promises';
import { retryPause } from '../../../dist/agent/decisions.js';
import { MINUTE } from '../../../dist/time.js';
import { Holder, inParallel } from '../../holder.js';
import { certificatesIn, trusts } from './machine.js';
import { offer } from './worker.js';

let holders = [];
let errors = {};

function note({ code, kind, retryAfter }) {
  const label = kind === 'retry' ? `${code}${retryAfter ? ' with Retry-After' : ''}` : `${code}, for good`;
  errors[label] = (errors[label] ?? 0) + 1;
}

async function renewUnattended(holder) {
  for (let failures = 1; ; failures++) {
    try {
      return await holder.renew();
    } catch (error) {
      note(error);
      await pause(retryPause(failures, undefined, error.retryAfter));
    }
  }
}

offer({
  async enrol({ url, tokens }) {
    holders = tokens.map((token) => new Holder(url, token));
    await inParallel(holders, 8, async (holder) => {
      await holder.enrol({ timeout: MINUTE });
      holder.disconnect();
    });
  },
  /** All at once, on the connections that they have, and each until it succeeds. */
  async renew() {
    errors = {};
    await Promise.all(holders.map(renewUnattended));
    return errors;
  },
  /** The names of those whose certificate is valid and their own. */
  valid() {
    const roots = certificatesIn(holders[0].bundle);
    const isGood = ({ name, certificate, key }) => {
      const leaf = new X509Certificate(certificate);
      const own = leaf.checkHost(name) && leaf.checkPrivateKey(key.privateKey);
      return own && trusts(roots, leaf) && Date.parse(leaf.validTo) > Date.now();
    };
    return holders.filter(isGood).map(({ name }) => name);
  },
  thinOut() {
    for (const holder of holders.filter((_, index) => index % 10 === 0)) holder.disconnect();
  },
  leave() {
    for (const holder of holders) holder.disconnect();
  },
});
