// Formats numbers for display. A missing value is shown as a dash.

// Returns `seconds` as M:SS.
export const formatTime = (seconds) =>
  `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
export const formatNumber = (value) => (value == null ? "–" : value.toFixed(value < 100 ? 1 : 0));
export const formatPercent = (fraction) => (fraction == null ? "–" : `${Math.round(100 * fraction)}%`);
