import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.TopicExistsException;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * For each line of its input, writes 1,000 numbers to the topic `numbers` with the default producer, and uses the admin
 * client: it creates a topic of that name, sets its retention, and commits the end of `numbers` for the group `admin`.
 */
public final class Administrator {
    private Administrator() {}

    public static void main(String[] arguments) throws IOException, InterruptedException, ExecutionException {
        Map<String, Object> config = Map.of("bootstrap.servers", arguments[0]);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var numbers = new TopicPartition("numbers", 0);
        try (var admin = Admin.create(config);
                var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            int number = 0;
            for (String name = input.readLine(); name != null; name = input.readLine()) {
                for (int end = number + 1000; number < end; number++) {
                    producer.send(new ProducerRecord<>(numbers.topic(), Integer.toString(number)));
                }
                create(admin, name);
                var retention = new AlterConfigOp(new ConfigEntry("retention.ms", "7777777"), AlterConfigOp.OpType.SET);
                var topic = new ConfigResource(ConfigResource.Type.TOPIC, name);
                admin.incrementalAlterConfigs(Map.of(topic, List.of(retention))).all().get();
                producer.flush();
                long end = admin.listOffsets(Map.of(numbers, OffsetSpec.latest())).partitionResult(numbers).get().offset();
                admin.alterConsumerGroupOffsets("admin", Map.of(numbers, new OffsetAndMetadata(end))).all().get();
            }
        }
    }

    /** A retry finds the topic that a broker made just before it was killed. */
    private static void create(Admin admin, String name) throws InterruptedException, ExecutionException {
        try {
            admin.createTopics(List.of(new NewTopic(name, Optional.of(1), Optional.of((short) 2)))).all().get();
        } catch (ExecutionException error) {
            if (!(error.getCause() instanceof TopicExistsException)) {
                throw error;
            }
        }
    }
}
