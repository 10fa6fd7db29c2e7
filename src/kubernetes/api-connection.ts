// The client library finds the server and the credentials. Requests are our own, because the library opens a new
// connection for each, sets no time limit, and drops the fields that its models do not know.
import type { IncomingMessage } from 'node:http';
import { Agent, type RequestOptions, request } from 'node:https';
import { KubeConfig } from '@kubernetes/client-node';
import { codeOf, failed, fileError } from '../errors.js';
import { SECOND } from '../time.js';

export interface Call {
  readonly method: string;
  readonly path: string;
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string;
  readonly signal: AbortSignal;
}

/** Reads `file`, or else `$KUBECONFIG`, `~/.kube/config` or the pod's service account. */
export function loadKubeconfig(file?: string, context?: string): KubeConfig {
  const config = new KubeConfig();
  const source = file ?? 'the default kubeconfig';
  const hint = 'give --kubeconfig a file that kubectl can use';
  try {
    if (file === undefined) config.loadFromDefault();
    else config.loadFromFile(file);
  } catch (error) {
    if (codeOf(error)) throw fileError(error, `read ${source}`);
    // The parser's own message quotes the file, which holds credentials.
    throw failed('BAD_KUBECONFIG', `${source} is not a valid kubeconfig`, hint);
  }
  if (context !== undefined) config.setCurrentContext(context);
  if (!config.getCurrentCluster()?.server.startsWith('https://')) {
    throw failed('BAD_KUBECONFIG', `${source} names no https:// cluster in its ${context ?? 'current'} context`, hint);
  }
  return config;
}

export class ApiConnection {
  // Idle connections close before a load balancer would drop them silently. Enough are kept for a busy replica, whose
  // calls would otherwise each pay for a handshake.
  readonly #agent = new Agent({ keepAlive: true, timeout: 30 * SECOND, maxFreeSockets: 64 });

  constructor(private readonly config: KubeConfig) {}

  /** Resolves once the head of the reply is in. */
  async send({ path, body, ...call }: Call): Promise<IncomingMessage> {
    const { server = '', proxyUrl } = this.config.getCurrentCluster() ?? {};
    // Credentials are looked up each time, since tokens and certificates are replaced while we run.
    const options: RequestOptions = { ...call, headers: { ...call.headers } };
    await this.config.applyToHTTPSOptions(options).catch((error) => {
      throw codeOf(error) ? fileError(error, `read ${error.path ?? 'the Kubernetes credentials'}`) : error;
    });
    if (!proxyUrl) options.agent = this.#agent;
    const attempt = (): Promise<IncomingMessage> =>
      new Promise((resolve, reject) => {
        let answered = false;
        const outgoing = request(server.replace(/\/$/, '') + path, options, (reply) => {
          answered = true;
          resolve(reply);
        });
        outgoing.on('error', (error) => {
          // The server may close a kept connection just as we use it.
          const stale = !answered && outgoing.reusedSocket && codeOf(error) === 'ECONNRESET';
          if (stale && call.method === 'GET') resolve(attempt());
          else reject(call.signal.aborted ? call.signal.reason : error);
        });
        outgoing.end(body);
      });
    return attempt();
  }

  close(): void {
    this.#agent.destroy();
  }
}
