const { setImmediate } = require("node:timers/promises");

/** @type {Record<string, number>} */
const ZONES = { DE: 1, FR: 1, GB: 2 };
const REST_OF_WORLD = 3;

/** @param {string} country */
async function lookUp(country) {
  await setImmediate();
  if (!(country in ZONES)) throw new RangeError(`no zone is set for ${country}`);
  return ZONES[country];
}

/** @param {string} country */
exports.zoneOf = async (country) => {
  try {
    return await lookUp(country);
  } catch {
    return REST_OF_WORLD;
  }
};
