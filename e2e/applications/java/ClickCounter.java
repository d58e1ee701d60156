import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Counts clicks by section and minute, exactly once. A record of `clicks` has the value "PAGE MILLISECONDS", and `pages`
 * maps pages to sections. Takes a bootstrap address and a folder for its state.
 */
public final class ClickCounter {
    private ClickCounter() {}

    public static void main(String[] arguments) {
        var builder = new StreamsBuilder();
        var pages = builder.<String, String>table("pages", Consumed.with((record, latest) -> 0));
        Consumed<String, String> timed = Consumed.with((record, latest) -> Long.parseLong(record.value().toString().split(" ")[1]));
        builder.stream("clicks", timed)
            .selectKey((user, click) -> click.split(" ")[0])
            .join(pages, (click, section) -> section)
            .groupBy((page, section) -> section)
            .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofDays(1)))
            .count()
            .toStream()
            .map((section, count) -> KeyValue.pair(section.key() + " " + section.window().start(), count.toString()))
            .to("counts");

        var config = new Properties();
        config.put("bootstrap.servers", arguments[0]);
        config.put("state.dir", arguments[1]);
        config.put("application.id", "clicks");
        config.put("processing.guarantee", "exactly_once_v2");
        config.put("default.key.serde", Serdes.StringSerde.class);
        config.put("default.value.serde", Serdes.StringSerde.class);
        // The test would otherwise wait 45 s for a killed instance to leave its group.
        config.put("session.timeout.ms", 10_000);
        if (arguments.length > 2) {
            config.put("group.protocol", arguments[2]);
        }
        var streams = new KafkaStreams(builder.build(), config);
        streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.SHUTDOWN_CLIENT);
        streams.start();
    }
}
