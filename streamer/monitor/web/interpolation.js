// Times the interpolation from the displayed pose to the newest scored pose.

const MIN_INTERVAL_MS = 50;
const MAX_INTERVAL_MS = 500; // a longer interval is a pause, which must not slow the interpolations after it
const INITIAL_INTERVAL_MS = 1000 / 6;
const SMOOTHING = 0.25; // weight of the newest interval in the moving average
// An interpolation outlasts the mean interval, so that a late update does not stop the avatar.
const DURATION_PER_INTERVAL = 1.5;

export class InterpolationTimer {
  #startMs = -Infinity;
  #meanIntervalMs = INITIAL_INTERVAL_MS;

  // Starts an interpolation to a pose that arrived at `timeMs`.
  start(timeMs) {
    const intervalMs = Math.min(Math.max(timeMs - this.#startMs, MIN_INTERVAL_MS), MAX_INTERVAL_MS);
    this.#meanIntervalMs += SMOOTHING * (intervalMs - this.#meanIntervalMs);
    this.#startMs = timeMs;
  }

  // Returns the completed fraction of the interpolation at `timeMs`, from 0 to 1.
  getProgress(timeMs) {
    return Math.min((timeMs - this.#startMs) / (DURATION_PER_INTERVAL * this.#meanIntervalMs), 1);
  }
}
