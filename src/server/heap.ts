import { PerformanceObserver } from 'node:perf_hooks';
import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8';

/** Both halves together. Below this, collections come often enough to cost CPU time. */
const YOUNG_GENERATION = 16 * 1024 * 1024;
/** The two flags are known to be safe to change in a running process up to this Node. */
const LAST_KNOWN_NODE = 24;

/**
 * Keeps garbage from outweighing the connections. On a machine with memory to spare, V8 lets its young generation grow
 * to 128 MB, and the old one to four times what is alive. Its fixed limits can be given only on Node's command line,
 * which is not ours, so this changes how fast the two may grow.
 */
export function keepHeapLean(): void {
  const tunedByOperator = /semi.space|heap.growing/.test(`${process.execArgv} ${process.env.NODE_OPTIONS}`);
  if (tunedByOperator || Number.parseInt(process.versions.node, 10) > LAST_KNOWN_NODE) return;
  setFlagsFromString('--heap-growing-percent=30');
  let growing = true;
  new PerformanceObserver(() => {
    const young = getHeapSpaceStatistics().find(({ space_name }) => space_name === 'new_space');
    // V8 shrinks it again in quiet times.
    const hasRoom = (young?.space_size ?? 0) < YOUNG_GENERATION;
    if (hasRoom !== growing) setFlagsFromString(`--semi-space-growth-factor=${hasRoom ? 2 : 1}`);
    growing = hasRoom;
  }).observe({ entryTypes: ['gc'] });
}
