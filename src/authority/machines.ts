import { randomBytes } from 'node:crypto';
import { type EvercertError, quote, refused, tryLater } from '../errors.js';
import { parseNames, parsePlainName } from '../pki/names.js';
import { textField } from '../protocol/fields.js';
import type { KubeletReply } from '../protocol/join.js';
import { CLOCK_TOLERANCE, describeSkew } from '../protocol/messages.js';
import type { SignedRequest } from '../protocol/signed-request.js';
import { encodeToken, parseToken, SECRET_BYTES, type Token, tokenHash } from '../protocol/token.js';
import { formatInstant } from '../time.js';
import { afterContact, type Holder, type HolderSource, type Standing } from './holder.js';
import { checkNotBlocked, type Enrolment, MACHINE, type Machine, tidied } from './machine.js';
import type { Grant } from './proof.js';
import type { Context } from './settings.js';
import { ignoreConflict, type Stored, update } from './store.js';
import type { TrustView } from './trust-view.js';

const MAX_UNSPENT_TOKENS = 100;

export interface TokenOrder {
  readonly name: string;
  readonly sans: readonly string[];
  readonly ttl: number;
  readonly lifetime?: number;
}

/** A Kubernetes cluster whose nodes machines may become. Both calls reject with `retry` while it is down. */
export interface Kubelets {
  /** Undefined if the cluster has no such Node. */
  nodeCreatedAt(name: string): Promise<number | undefined>;
  /** Has the cluster's signer sign a request, in PEM, that the caller has checked. The signer may cut `lifetime`. */
  certify(name: string, request: string, lifetime: number): Promise<KubeletReply>;
}

interface Authenticated {
  readonly name: string;
  readonly stored: Stored<Machine>;
  readonly enrolment: Enrolment;
}

function needsToken(code: string, message: string, name: string): EvercertError {
  const hint = `get a new token with \`evercert token --state DIR ${name}\`, and give it to \`evercert bootstrap\``;
  return refused(code, message, hint);
}

/** Stops a first enrolment, while somebody is watching. A renewal goes ahead, as refusing it would be an outage. */
export function checkClock(request: SignedRequest, now: number): void {
  const skew = request.time - now;
  if (Math.abs(skew) <= CLOCK_TOLERANCE) return;
  throw tryLater('CLOCK_SKEW', describeSkew(skew), 'set the wrong clock and try again; the token is not spent');
}

/** Tokens and enrolments, and the two proofs that rest on them. */
export class Machines implements HolderSource {
  /** Set when the authority serves kubelets. */
  kubelets: Kubelets | undefined;
  /** Watches that changed nothing are not worth a write, so their time is known to this replica only. */
  readonly #lastWatch = new Map<string, number>();

  constructor(private readonly context: Context) {}

  async makeToken(order: TokenOrder, view: TrustView): Promise<string> {
    const { store, clock, log } = this.context;
    const name = parsePlainName(order.name, 'NAME');
    const names = parseNames([name, ...order.sans], '--san');
    view.checkNames(names);
    const token: Token = { kind: 'machine', name, pin: view.trust.signer.pin, secret: randomBytes(SECRET_BYTES) };
    const now = clock.now();
    const epoch = view.trust.tokenEpoch;
    const entry = { hash: tokenHash(token), names, lifetime: order.lifetime, expiresAt: now + order.ttl, epoch };
    await update<Machine>(store, MACHINE, name, (machine) => {
      checkNotBlocked(name, machine);
      let tokens = machine?.tokens ?? [];
      if (tokens.length >= MAX_UNSPENT_TOKENS)
        tokens = tokens.filter((old) => old.expiresAt > now && old.epoch === epoch);
      if (tokens.length < MAX_UNSPENT_TOKENS) return { ...machine, tokens: [...tokens, entry] };
      const message = `${name} has ${MAX_UNSPENT_TOKENS} unspent tokens`;
      throw tryLater(
        'TOO_MANY_TOKENS',
        message,
        'use one, wait for one to expire, or void them with `evercert remove`',
      );
    });
    log.info('made a token', { audit: 'token', name, names, expiresAt: formatInstant(entry.expiresAt) });
    return encodeToken(token);
  }

  /** Ends the enrolment and voids the name's tokens. Resolves with whether there was any of either. */
  async remove(name: string, block: boolean): Promise<boolean> {
    const { store, clock, log } = this.context;
    let found = false;
    await update<Machine>(store, MACHINE, name, (machine) => {
      found = Boolean(machine?.enrolment || machine?.tokens.length);
      return { tokens: [], removedAt: clock.now(), blocked: block || machine?.blocked };
    });
    this.#lastWatch.delete(name);
    log.info('removed a machine', { audit: 'remove', name, block });
    return found;
  }

  /** The `token` proof. */
  async admitToken(request: SignedRequest, view: TrustView): Promise<Grant> {
    const token = parseToken(textField(request.proof, 'token'));
    const name = parsePlainName(token.name, 'the token');
    const hash = tokenHash(token);
    const stored = await this.context.store.get<Machine>(MACHINE, name);
    const enrolment = stored?.value.enrolment;
    if (enrolment?.token === hash) {
      if (enrolment.identity === request.identity()) return this.grant(name, stored, enrolment);
      throw needsToken('TOKEN_SPENT', `the token for ${name} was already spent by another key`, name);
    }
    checkNotBlocked(name, stored?.value);
    const unspent = stored?.value.tokens.find((entry) => entry.hash === hash);
    if (!stored || !unspent) {
      const message = `the token for ${name} is not known: it is wrong, long expired, or its machine was removed or replaced`;
      throw needsToken('TOKEN_UNKNOWN', message, name);
    }
    const now = this.context.clock.now();
    if (unspent.epoch !== view.trust.tokenEpoch) {
      throw needsToken('TOKEN_VOID', `the token for ${name} was voided by a restore or a forced rotation`, name);
    }
    if (now >= unspent.expiresAt) {
      throw needsToken('TOKEN_EXPIRED', `the token for ${name} expired at ${formatInstant(unspent.expiresAt)}`, name);
    }
    checkClock(request, now);
    const spent = { ...stored, value: { tokens: stored.value.tokens.filter((entry) => entry !== unspent) } };
    const { names, lifetime } = unspent;
    return this.grant(name, spent, { identity: request.identity(), names, lifetime, token: hash, enrolledAt: now });
  }

  /** The `identity` proof. */
  async admitIdentity(request: SignedRequest): Promise<Grant> {
    const { name, stored, enrolment } = await this.authenticate(request);
    const { joined } = enrolment;
    if (request.proof.received !== true || joined?.config === undefined) return this.grant(name, stored, enrolment);
    return this.grant(name, stored, { ...enrolment, joined: { ...joined, config: undefined } });
  }

  /** The enrolment whose identity key signed the request. */
  async authenticate(request: SignedRequest): Promise<Authenticated> {
    const name = parsePlainName(textField(request.proof, 'name'), 'name');
    const stored = await this.context.store.get<Machine>(MACHINE, name);
    checkNotBlocked(name, stored?.value);
    const enrolment = stored?.value.enrolment;
    if (!enrolment) {
      const removedAt = stored?.value.removedAt;
      const why = removedAt === undefined ? 'is not enrolled' : `was removed at ${formatInstant(removedAt)}`;
      throw needsToken('NOT_ENROLLED', `the machine ${quote(name)} ${why}`, name);
    }
    if (enrolment.identity === request.identity()) return { name, stored, enrolment };
    throw needsToken('IDENTITY_MISMATCH', `the name ${name} is enrolled with another identity key`, name);
  }

  /** A grant that, once recorded, makes `enrolment` the name's, provided that the record is still as in `stored`. */
  grant(
    name: string,
    stored: Stored<Machine> | undefined,
    enrolment: Omit<Enrolment, 'standing'> & { standing?: Standing },
  ): Grant {
    return {
      kind: MACHINE,
      name,
      names: enrolment.names,
      path: [MACHINE, name],
      lifetime: enrolment.lifetime,
      record: async (contact) => {
        const standing = afterContact(enrolment.standing, contact);
        const unchanged = standing === enrolment.standing && enrolment.joined === stored?.value.enrolment?.joined;
        if (unchanged) return void this.#lastWatch.set(name, contact.at);
        const machine: Machine = { tokens: stored?.value.tokens ?? [], enrolment: { ...enrolment, standing } };
        await this.context.store.put(MACHINE, name, stored?.version, machine);
      },
    };
  }

  async holders(): Promise<Holder[]> {
    const records = await this.context.store.list<Machine>(MACHINE);
    return records.flatMap(({ key: name, value: { enrolment } }) => {
      if (!enrolment) return [];
      const lastContact = Math.max(enrolment.standing.lastContact, this.#lastWatch.get(name) ?? 0);
      return { kind: MACHINE, name, names: enrolment.names, ...enrolment.standing, lastContact };
    });
  }

  async sweep(): Promise<void> {
    const { store, clock } = this.context;
    for (const { key, version, value } of await store.list<Machine>(MACHINE)) {
      const kept = tidied(value, clock.now());
      if (kept === value) continue;
      await (kept ? store.put(MACHINE, key, version, kept) : store.delete(MACHINE, key, version)).catch(ignoreConflict);
    }
  }
}
