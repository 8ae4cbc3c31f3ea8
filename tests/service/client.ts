// A caller whose types are generated from /openapi.json. Arguments: the server's address, and its token.
import createClient from "openapi-fetch";
import type { paths } from "./api.js";

declare const process: { argv: string[] };
const [baseUrl, token] = process.argv.slice(2);
const memory = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });
const whose = { key: ["acme", 7], set: "profile" };

await memory.POST("/v1/add", { body: { ...whose, facts: [{ attribute: "city", value: "Graz" }] } });
const found = await memory.POST("/v1/search", { body: { ...whose, query: "city" } });
const { id, version } = found.data!.items[0];
const corrected = await memory.POST("/v1/correct", { body: { ...whose, id, version, value: "Linz" } });
const stale = await memory.POST("/v1/delete", { body: { ...whose, id, version } });
// @ts-expect-error A search needs a query.
const refused = await memory.POST("/v1/search", { body: whose });

console.log(JSON.stringify([corrected.data?.value, stale.error?.code, refused.error?.code]));
