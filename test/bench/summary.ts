/** Times in microseconds, a list for each round. */
export interface Samples {
  grapnel: number[][];
  baseline: number[][];
}

export const noSamples = (): Samples => ({ grapnel: [], baseline: [] });

function quantile(values: number[], fraction: number): number {
  return [...values].sort((a, b) => a - b)[Math.floor(fraction * (values.length - 1))] ?? NaN;
}

export function summarise(measure: string, { grapnel, baseline }: Samples, fraction = 0.5) {
  const round = (value: number): number => Number(value.toPrecision(3));
  const ours = quantile(grapnel.flat(), fraction);
  const theirs = quantile(baseline.flat(), fraction);
  const ratios = grapnel.map(
    (times, index) => quantile(times, fraction) / quantile(baseline[index] ?? [], fraction),
  );
  return {
    measure,
    grapnel_ms: round(ours / 1000),
    baseline_ms: round(theirs / 1000),
    ratio: round(ours / theirs),
    lowest: round(Math.min(...ratios)),
    highest: round(Math.max(...ratios)),
  };
}
