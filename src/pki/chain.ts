import type { X509Certificate } from 'node:crypto';
import type { DetailedPeerCertificate } from 'node:tls';
import { isCurrent } from './inspect.js';

export function isSignedBy(certificate: X509Certificate, issuer: X509Certificate): boolean {
  return certificate.checkIssued(issuer) && certificate.verify(issuer.publicKey);
}

export function isSelfSigned(certificate: X509Certificate): boolean {
  return certificate.subject === certificate.issuer && certificate.verify(certificate.publicKey);
}

/** `first`, then each one's issuer for as long as `pool` has it. What does not belong to the chain is left out. */
export function orderChain(first: X509Certificate, pool: readonly X509Certificate[]): X509Certificate[] {
  const chain = [first];
  for (let last = first; !isSelfSigned(last); ) {
    const current = last;
    const issuer = pool.find((other) => !chain.some(({ raw }) => raw.equals(other.raw)) && isSignedBy(current, other));
    if (!issuer) break;
    chain.push(issuer);
    last = issuer;
  }
  return chain;
}

/**
 * The anchor that a chain, leaf first, leads to by signatures of CAs; a leaf that is itself an anchor counts. With
 * `now`, every certificate on the way must be valid then. It does not apply name or path length constraints, so it
 * diagnoses and rechecks; admitting a peer is for the TLS handshake.
 */
export function findAnchor(
  chain: readonly X509Certificate[],
  anchors: readonly X509Certificate[],
  now?: number,
): X509Certificate | undefined {
  const usable = (certificate: X509Certificate): boolean => now === undefined || isCurrent(certificate, now);
  for (const [index, certificate] of chain.entries()) {
    if (!usable(certificate)) return undefined;
    const anchor = anchors.find(
      (other) => usable(other) && (other.raw.equals(certificate.raw) || (other.ca && isSignedBy(certificate, other))),
    );
    const next = chain[index + 1];
    if (anchor || !next?.ca || !isSignedBy(certificate, next)) return anchor;
  }
  return undefined;
}

/** A certificate from `getPeerCertificate(true)`, and then its issuers. */
export function peerLinks(first: DetailedPeerCertificate): DetailedPeerCertificate[] {
  const links = new Set<DetailedPeerCertificate>();
  // A root names itself as its issuer.
  for (let link = first; link?.raw && !links.has(link); link = link.issuerCertificate) links.add(link);
  return [...links];
}
