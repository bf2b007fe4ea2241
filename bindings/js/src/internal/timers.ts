/** A timeout that does not keep Node alive. */
export function later(milliseconds: number, action: () => void): void {
  // A browser's timer is a number.
  const timer: { unref?: () => unknown } = setTimeout(action, milliseconds);
  timer.unref?.();
}
