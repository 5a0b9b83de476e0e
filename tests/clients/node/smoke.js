// The smoke test of kafkajs. The commands and line formats are in ../README.md.
const { CompressionTypes, ConfigResourceTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const PARTITIONS = 3;
const RECORDS = 30;

async function produce(kafka, topic) {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  const messages = Array.from({ length: RECORDS }, (_, number) => ({
    partition: number % PARTITIONS,
    key: `key-${number}`,
    value: `value-${number}`,
  }));
  await producer.send({ topic, messages, compression: CompressionTypes.GZIP });
  await producer.disconnect();
}

async function consume(kafka, admin, name) {
  // Disconnecting waits for the fetch that is under way.
  const consumer = kafka.consumer({ groupId: name, maxWaitTimeInMs: 200 });
  await consumer.connect();
  await consumer.subscribe({ topics: [name], fromBeginning: true });
  await new Promise((resolve, reject) => {
    let unread = RECORDS;
    const eachMessage = async ({ partition, message }) => {
      console.log(`record ${partition} ${message.offset} ${message.key} ${message.value}`);
      if (--unread === 0) resolve();
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  const [group] = (await admin.describeGroups([name])).groups;
  console.log(`group ${group.state} ${group.members.length}`);
  await consumer.disconnect();
}

const commands = {
  async use(kafka, admin, name) {
    await admin.createTopics({ topics: [{ topic: name, numPartitions: PARTITIONS }] });
    const resource = { type: ConfigResourceTypes.TOPIC, name };
    const configEntries = [{ name: "retention.ms", value: "3600000" }];
    await admin.alterConfigs({ resources: [{ ...resource, configEntries }] });
    await produce(kafka, name);
    await consume(kafka, admin, name);

    const [committed] = await admin.fetchOffsets({ groupId: name });
    for (const { partition, offset } of committed.partitions) {
      console.log(`committed ${partition} ${offset}`);
    }
    for (const { groupId } of (await admin.listGroups()).groups) {
      console.log(`listed ${groupId}`);
    }
    const [topic] = (await admin.fetchTopicMetadata({ topics: [name] })).topics;
    const described = await admin.describeConfigs({ resources: [{ ...resource, configNames: ["retention.ms"] }] });
    console.log(`topic ${topic.partitions.length} ${described.resources[0].configEntries[0].configValue}`);
  },

  async delete(kafka, admin, name) {
    await admin.deleteGroups([name]);
    await admin.deleteTopics({ topics: [name] });
  },
};

async function main(bootstrap, command, name) {
  const logCreator = () => (entry) => console.error(entry.log);
  const kafka = new Kafka({ brokers: bootstrap.split(","), logLevel: logLevel.WARN, logCreator });
  const admin = kafka.admin();
  await admin.connect();
  await commands[command](kafka, admin, name);
  await admin.disconnect();
}

main(...process.argv.slice(2));
