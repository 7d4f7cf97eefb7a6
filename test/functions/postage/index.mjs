// Quotes the postage for an order. It is an ES module, beside a CommonJS one and a TypeScript bundle.
import { quote } from "./dist/bundle.mjs";
import zones from "./zones.cjs";

/** @param {{ country: string, parcels: import("./src/quote").Parcel[] }} event */
export async function handler({ country, parcels }) {
  const zone = await zones.zoneOf(country);
  return quote(parcels, zone);
}
