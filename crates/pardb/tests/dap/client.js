// @ts-check
// Puts Microsoft's test client between a test and `pardb dap`, and checks each of pardb's messages against the schema.
// A line of input is a request. A line of output is a response, an event, or a violation of the schema.
const { DebugClient } = require("@vscode/debugadapter-testsupport");
const Ajv = require("ajv-draft-04").default;
const fs = require("node:fs");
const readline = require("node:readline");

const [pardb, schemaFile] = process.argv.slice(2);
const schema = JSON.parse(fs.readFileSync(schemaFile, "utf8"));
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema(schema, "dap");

/** @param {{type: string, success?: boolean, command?: string, event?: string}} message */
function pass(message) {
  const name = message.success === false ? "error" : (message.command ?? message.event ?? "");
  const definition = name[0].toUpperCase() + name.slice(1) + (message.type === "event" ? "Event" : "Response");
  const isValid = ajv.validate(`dap#/definitions/${definition}`, message);
  console.log(JSON.stringify(isValid ? message : { type: "violation", errors: ajv.errors, message }));
}

const client = new DebugClient(pardb, "dap", "pardb", undefined, true);
// The client has no public way to see a message whole.
const inner = /** @type {{dispatch: (body: string) => void}} */ (/** @type {unknown} */ (client));
const dispatch = inner.dispatch.bind(client);
inner.dispatch = (/** @type {string} */ body) => {
  pass(JSON.parse(body));
  dispatch(body);
};

client.start().then(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    client.send(request.command, request.arguments).catch(() => {});
  }
  process.exit(0);
});
