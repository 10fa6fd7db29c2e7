import type { ChildProcess, SpawnOptions } from 'node:child_process';

/** Starts a command in a process group of its own, so that `end` takes whatever it started along with it. */
export function startShell(
  command: string,
  options: Pick<SpawnOptions, 'env' | 'stdio'>,
): { child: ChildProcess; end: () => void } {
  const { spawn } = process.getBuiltinModule('node:child_process');
  const child = spawn('/bin/sh', ['-c', command], { ...options, detached: true });
  const end = (): void => {
    try {
      if (child.pid) process.kill(-child.pid, 'SIGKILL');
    } catch {
      // It has ended by itself.
    }
  };
  return { child, end };
}
