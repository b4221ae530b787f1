// An OPC UA client on node-opcua. Each line of its input is a request in JSON, and is answered with a line of JSON.
const answer = (value) => process.stdout.write(JSON.stringify(value) + "\n");
console.log = console.error; // the library logs there
const ua = require("node-opcua-client");

const url = `opc.tcp://127.0.0.1:${process.argv[2]}`;
const node = (name) => `ns=2;s=${name}`;
const changes = {};
let client, session;

const requests = {
  async connect({ user, password, encrypted }) {
    await client?.disconnect();
    client = ua.OPCUAClient.create({
      endpointMustExist: false,
      connectionStrategy: { maxRetry: 0 },
      securityMode: encrypted ? ua.MessageSecurityMode.SignAndEncrypt : ua.MessageSecurityMode.None,
      securityPolicy: encrypted ? ua.SecurityPolicy.Basic256Sha256 : ua.SecurityPolicy.None,
    });
    await client.connect(url);
    const login = { type: ua.UserTokenType.UserName, userName: user, password };
    session = await client.createSession(user ? login : undefined);
    return "Good";
  },
  async read({ names }) {
    const values = await session.read(names.map((name) => ({ nodeId: node(name), attributeId: ua.AttributeIds.Value })));
    return Object.fromEntries(names.map((name, place) => [name, values[place].value.value]));
  },
  async write({ name, value }) {
    const written = { value: { dataType: "Boolean", value } };
    return (await session.write({ nodeId: node(name), attributeId: ua.AttributeIds.Value, value: written })).name;
  },
  async call({ name, values }) {
    const inputArguments = values.map((value) => ({ dataType: typeof value === "string" ? "String" : "Int32", value }));
    const result = await session.call({ objectId: node("station"), methodId: node(`do_${name}`), inputArguments });
    return result.statusCode.name;
  },
  async subscribe({ name }) {
    const subscription = await session.createSubscription2({ requestedPublishingInterval: 20, publishingEnabled: true });
    const item = { nodeId: node(name), attributeId: ua.AttributeIds.Value };
    const monitored = await subscription.monitor(item, { samplingInterval: 0 }, ua.TimestampsToReturn.Both);
    monitored.on("changed", (value) => (changes[name] = value.value.value));
    return "Good";
  },
  changes: async () => changes,
};

(async () => {
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    answer(await requests[request.do](request).catch((error) => `Error: ${error.message}`));
  }
  process.exit();
})();
