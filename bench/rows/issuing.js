import { evercertSide } from '../evercert-side.js';
import { enrol, renewOnNewConnections, renewOnOpenConnections } from '../load.js';
import { stepCaSide } from '../peer/step-ca-side.js';
import { alternate, pick } from '../rounds.js';
import { stepCa } from '../tools.js';

const KINDS = [
  { id: 'enrol', what: 'enrolments', beside: 'step-ca `/sign`', atLeast: 2 },
  { id: 'renew-new', what: 'renewals on a new connection', beside: 'step-ca `/rekey`', atLeast: 1.25 },
  { id: 'renew-open', what: 'renewals on an open connection', beside: 'step-ca `/rekey`, kept alive', atLeast: 1.5 },
];

export const peer = stepCa;

export const rows = KINDS.flatMap(({ id, what, beside, atLeast }) => [
  { id, measure: `${what}, per second of server CPU`, beside, target: { of: 'ratio', atLeast } },
  { id: `${id}-rate`, measure: 'the same, per second of wall time', beside: 'step-ca' },
  {
    id: `${id}-p99`,
    measure: 'their 99th percentile latency',
    unit: 'ms',
    beside: 'step-ca',
    target: { of: 'ratio', atMost: 1 },
  },
]);

export async function measure(bench, { quick, plan }) {
  const [kept, fresh, distinct] = quick ? [64, 64, 32] : [960, 480, 240];
  const sides = [await evercertSide(await bench.serve()), await stepCaSide(bench)];
  // Many short rounds, since a shared machine changes its speed from one second to the next.
  const compare = (task) => alternate(plan(15, 5), ...sides.map((side, index) => () => task(side, index)));

  let serial = 0;
  const names = () => Array.from({ length: kept }, () => `host-${serial++}.bench`);
  const enrolled = await compare((side) => enrol(side, names()));
  const holders = enrolled.map(([first]) => first.holders(distinct));
  const inTurn = (index) => Array.from({ length: fresh }, (_, turn) => holders[index][turn % distinct]);
  const results = {
    enrol: enrolled,
    'renew-new': await compare((side, index) => renewOnNewConnections(side, inTurn(index))),
    'renew-open': await compare((side, index) => renewOnOpenConnections(side, holders[index], kept)),
  };
  return Object.fromEntries(
    Object.entries(results).flatMap(([id, both]) => [
      [id, pick(both, 'perCpuSecond')],
      [`${id}-rate`, pick(both, 'perSecond')],
      [`${id}-p99`, pick(both, 'p99')],
    ]),
  );
}
