// Copies the topic "source" to "copy" in transactions, and aborts every third. Takes the bootstrap addresses.

const { Kafka } = require("kafkajs");

const kafka = new Kafka({ brokers: process.argv[2].split(",") });
const groupId = "copier";

/** @returns {Promise<import("kafkajs").Producer>} */
async function connectProducer() {
  const producer = kafka.producer({ transactionalId: groupId, idempotent: true, maxInFlightRequests: 1 });
  await producer.connect();
  return producer;
}

/**
 * @param {import("kafkajs").Producer} producer
 * @param {import("kafkajs").Batch} batch
 * @param {boolean} commits
 * @returns {Promise<void>}
 */
async function copy(producer, { topic, partition, messages }, commits) {
  const transaction = await producer.transaction();
  await transaction.send({ topic: "copy", messages: messages.map(({ key, value }) => ({ key, value, partition })) });
  const offset = String(Number(messages[messages.length - 1].offset) + 1);
  await transaction.sendOffsets({ consumerGroupId: groupId, topics: [{ topic, partitions: [{ partition, offset }] }] });
  await (commits ? transaction.commit() : transaction.abort());
}

/**
 * Ends the transaction that an earlier producer left, and tells whether the batch was committed.
 * @param {import("kafkajs").Producer} producer
 * @param {import("kafkajs").Batch} batch
 * @returns {Promise<boolean>}
 */
async function wasCopied(producer, { topic, partition, messages }) {
  await (await producer.transaction()).abort();
  const admin = kafka.admin();
  await admin.connect();
  const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic] }).finally(() => admin.disconnect());
  const last = Number(messages[messages.length - 1].offset);
  return partitions.some((committed) => committed.partition === partition && Number(committed.offset) > last);
}

/** @returns {Promise<void>} */
async function main() {
  let producer = await connectProducer();
  const consumer = kafka.consumer({ groupId });
  await consumer.connect();
  await consumer.subscribe({ topic: "source", fromBeginning: true });
  // KafkaJS would rejoin and read the group's offsets even while a transaction is open, and so copy records twice.
  const next = new Map();
  let number = 0;
  await consumer.run({
    autoCommit: false,
    eachBatch: async ({ batch }) => {
      batch.messages = batch.messages.filter(({ offset }) => Number(offset) >= (next.get(batch.partition) ?? 0));
      if (batch.messages.length === 0) return;
      // KafkaJS gives up on some retriable errors in a transaction, and its producer is then of no further use.
      for (let hasFailed = false; ; hasFailed = true) {
        try {
          if (hasFailed) {
            await producer.disconnect();
            producer = await connectProducer();
            if (await wasCopied(producer, batch)) break;
          }
          if (++number % 3 === 0) await copy(producer, batch, false);
          await copy(producer, batch, true);
          break;
        } catch (error) {
          console.error("starting over:", error);
        }
      }
      next.set(batch.partition, Number(batch.messages[batch.messages.length - 1].offset) + 1);
    },
  });
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
