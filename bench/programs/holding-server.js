// usage: holding-server.js DIR PORT
// The least that Node needs for a long poll: it reads each POST and never answers. A GET tells how many it holds.
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';

const [dir, port] = process.argv.slice(2);
const read = (name) => readFileSync(join(dir, name));
let held = 0;
createServer({ cert: read('tls.crt') + read('ca.crt'), key: read('tls.key') }, (request, response) => {
  if (request.method === 'GET') response.end(String(held));
  else request.resume().on('end', () => held++);
}).listen(Number(port), '127.0.0.1');
