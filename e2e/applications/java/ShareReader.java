import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Reads the topic `source` in a share group, until an error ends it. */
public final class ShareReader {
    private ShareReader() {}

    public static void main(String[] arguments) {
        Map<String, Object> config = Map.of("bootstrap.servers", arguments[0], "group.id", "sharers");
        try (var consumer = new KafkaShareConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("source"));
            while (true) {
                consumer.poll(Duration.ofSeconds(1));
            }
        }
    }
}
