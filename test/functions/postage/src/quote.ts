import { GRAMS_PER, type Unit } from "./units";

export interface Parcel {
  weight: number;
  unit: Unit;
}

const MAX_GRAMS = 30_000;
const CENTS_PER_KILO = 150;

function postage(parcel: Parcel, zone: number): number {
  const grams = parcel.weight * GRAMS_PER[parcel.unit]; // marker: callee
  if (grams > MAX_GRAMS) {
    const cause = `no carrier takes ${grams} g`; // marker: bad-value
    throw new RangeError(cause); // marker: fails
  }
  return Math.ceil(grams / 1000) * CENTS_PER_KILO * zone;
}

export function quote(parcels: Parcel[], zone: number): { cents: number } {
  let cents = 0; // marker: every-request
  for (const parcel of parcels) {
    cents += postage(parcel, zone); // marker: entry
  }
  return { cents };
}
