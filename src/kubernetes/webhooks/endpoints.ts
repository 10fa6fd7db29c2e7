// Looks at which certificate each ready endpoint of a Service serves.
import { X509Certificate } from 'node:crypto';
import { connect } from 'node:tls';
import { codeOf, messageOf } from '../../errors.js';
import { peerLinks } from '../../pki/chain.js';
import { SECOND } from '../../time.js';
import type { KubernetesApi } from '../api.js';
import { ENDPOINT_SLICES, SERVICES } from '../resources.js';
import { hostOf, type ServicePort } from './targets.js';

const TIMEOUT = 10 * SECOND;

export interface Sighting {
  /** `NAMESPACE/POD`, or the address where there is no pod. */
  readonly endpoint: string;
  /** The port of the Service. */
  readonly port: number;
  /** Leaf first. Empty if the handshake failed. */
  readonly chain: readonly X509Certificate[];
  readonly failure?: string;
}

export function handshake(
  host: string,
  port: number,
  servername: string,
): Promise<Omit<Sighting, 'endpoint' | 'port'>> {
  return new Promise((resolve) => {
    // Nothing is sent or believed over this connection. Its purpose is to learn who signed the certificate.
    const socket = connect({ host, port, servername, rejectUnauthorized: false, ca: [] });
    const timer = setTimeout(() => socket.destroy(new Error('no answer')), TIMEOUT);
    socket.on('close', () => {
      clearTimeout(timer);
      resolve({ chain: [], failure: 'the connection was closed' });
    });
    socket.on('error', (error) => resolve({ chain: [], failure: codeOf(error) ?? messageOf(error) }));
    socket.on('secureConnect', () => {
      resolve({ chain: peerLinks(socket.getPeerCertificate(true)).map(({ raw }) => new X509Certificate(raw)) });
      socket.resume().end();
    });
  });
}

/** Looks at one port, or at every TCP port. Undefined for a Service that is only a name for something outside. */
export async function lookAt(api: KubernetesApi, wanted: ServicePort): Promise<Sighting[] | undefined> {
  const { namespace, name } = wanted;
  const service = await api.get(SERVICES, { namespace, name });
  if (!service) return [];
  if (service.spec?.type === 'ExternalName') return undefined;
  const slices = await api.list(ENDPOINT_SLICES, { namespace, labelSelector: `kubernetes.io/service-name=${name}` });
  const ports = service.spec?.ports?.filter(
    ({ port, protocol }) => protocol === 'TCP' && port === (wanted.port ?? port),
  );
  const looks = slices.items.flatMap(({ endpoints, ports: offered }) =>
    (ports ?? []).flatMap(({ name: portName = '', port }) => {
      const podPort = offered?.find((other) => (other.name ?? '') === portName)?.port;
      if (podPort === undefined) return [];
      // The API writes null for a slice with no endpoints, and an absent `ready` means ready.
      const ready = (endpoints ?? []).filter(({ conditions }) => conditions?.ready !== false);
      return ready.map(async ({ addresses: [address = ''], targetRef }) => ({
        endpoint: targetRef?.kind === 'Pod' ? `${namespace}/${targetRef.name}` : address,
        port,
        ...(await handshake(address, podPort, hostOf(wanted))),
      }));
    }),
  );
  return Promise.all(looks);
}
