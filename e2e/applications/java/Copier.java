import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Copies the topic `source` to `copy` in transactions, and aborts every third. Any error ends it.
 * It takes the bootstrap addresses, and then a group protocol if that is not the default.
 */
public final class Copier {
    private Copier() {}

    public static void main(String[] arguments) {
        Map<String, Object> reading = new HashMap<>(Map.of(
            "bootstrap.servers", arguments[0],
            "group.id", "copier",
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false,
            "isolation.level", "read_committed"));
        if (arguments.length > 1) {
            reading.put("group.protocol", arguments[1]);
        }
        Map<String, Object> writing = Map.of("bootstrap.servers", arguments[0], "transactional.id", "copier");
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
                var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            consumer.subscribe(List.of("source"));
            for (int number = 1; ; number++) {
                ConsumerRecords<String, String> records = ConsumerRecords.empty();
                while (records.isEmpty()) {
                    records = consumer.poll(Duration.ofSeconds(1));
                }
                producer.beginTransaction();
                Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
                for (var record : records) {
                    producer.send(new ProducerRecord<>("copy", record.partition(), record.key(), record.value()));
                    offsets.put(new TopicPartition("source", record.partition()), new OffsetAndMetadata(record.offset() + 1));
                }
                producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
                if (number % 3 != 0) {
                    producer.commitTransaction();
                    continue;
                }
                producer.flush();
                producer.abortTransaction();
                consumer.committed(consumer.assignment()).forEach((partition, committed) ->
                    consumer.seek(partition, committed == null ? 0 : committed.offset()));
            }
        }
    }
}
