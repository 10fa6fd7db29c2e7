import { X509Certificate } from 'node:crypto';
import type { TLSSocket } from 'node:tls';
import { orderChain, peerLinks } from '../pki/chain.js';
import { describePeer, type Peer } from './peers.js';
import { type Anchors, isAnchored } from './trust.js';

const MOST_PEERS = 1000;
const MOST_ISSUERS = 100;

/** A peer's certificates, which can be checked again when the CAs change. */
export class PeerChain {
  #verdict: { anchors: Anchors; anchored: boolean } | undefined;

  constructor(
    readonly peer: Peer,
    readonly chain: readonly X509Certificate[],
  ) {}

  leadsTo(anchors: Anchors): boolean {
    if (this.#verdict?.anchors !== anchors) this.#verdict = { anchors, anchored: isAnchored(this.chain, anchors) };
    return this.#verdict.anchored;
  }
}

function remember<T>(map: Map<string, T>, key: string, value: T, most: number): void {
  map.delete(key);
  map.set(key, value);
  for (const oldest of map.keys()) {
    if (map.size <= most) break;
    map.delete(oldest);
  }
}

/** Reads peers' chains from sockets. Parsing one costs as much as a handshake, so it remembers the latest. */
export class PeerChains {
  readonly #peers = new Map<string, PeerChain>();
  /** A resumed session brings only its leaf. */
  readonly #issuers = new Map<string, X509Certificate>();

  /** Undefined if the peer has no certificate. */
  of(socket: TLSSocket, anchors: Anchors): PeerChain | undefined {
    // Not `getPeerX509Certificate`: on Node 20 that takes the chain away from the socket, and never frees it.
    const { raw, fingerprint256 } = socket.getPeerCertificate() ?? {};
    if (!raw) return undefined;
    const known = this.#peers.get(fingerprint256);
    if (known?.leadsTo(anchors)) return known;

    const leaf = new X509Certificate(raw);
    const pool = [...this.#presentedIssuers(socket), ...[...this.#issuers.values()].reverse()];
    const found = new PeerChain(describePeer(leaf), orderChain(leaf, pool));
    if (found.leadsTo(anchors)) {
      remember(this.#peers, fingerprint256, found, MOST_PEERS);
      for (const issuer of found.chain.slice(1)) remember(this.#issuers, issuer.fingerprint256, issuer, MOST_ISSUERS);
    }
    return found;
  }

  #presentedIssuers(socket: TLSSocket): X509Certificate[] {
    return peerLinks(socket.getPeerCertificate(true).issuerCertificate)
      .map(({ raw, fingerprint256 }) => this.#issuers.get(fingerprint256) ?? new X509Certificate(raw))
      .filter(({ ca }) => ca);
  }
}
