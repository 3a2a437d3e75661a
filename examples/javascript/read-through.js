// Prints a customer's name. The cache calls the customers service when it has to.

import { DaprClient, LogLevel } from "@dapr/dapr";

/**
 * Fills the task's keyPattern, in which a value's % and : are escaped.
 * @param {string} customerId
 * @returns {string}
 */
function profileKey(customerId) {
  const escaped = customerId.replaceAll("%", "%25").replaceAll(":", "%3A");
  return `custom:customer:${escaped}:profile`;
}

const [customerId] = process.argv.slice(2);
if (customerId === undefined) {
  console.error("usage: read-through.js CUSTOMER_ID");
  process.exit(1);
}

const client = new DaprClient({ logger: { level: LogLevel.Warn } });

// The SDK's HTTP client puts the key into a URL as it is, where % ? # / and + would change it.
const profile = await client.state.get("cache", encodeURIComponent(profileKey(customerId)));

// "" means that the service answered 404. Any other failure has thrown.
console.log(typeof profile === "string" ? "no such customer" : profile.name);
await client.stop();
