import java.io.IOException;
import java.time.Duration;
import java.util.Properties;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;

/** A Kafka Streams application with exactly_once_v2. ../README.md says what it does and prints. */
public final class WindowedCount implements StateRestoreListener {
    private WindowedCount() {}

    public static void main(String[] args) throws IOException {
        var isHeld = new AtomicBoolean();
        var text = Serdes.String();
        var builder = new StreamsBuilder();
        builder.stream("numbers", Consumed.with(text, text))
                .groupBy((key, number) -> Long.toString(Long.parseLong(number) % 7), Grouped.with("by-rest", text, text))
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(30), Duration.ofHours(1)))
                .count(Materialized.as("counts"))
                .toStream()
                .peek((window, count) -> holdIf(isHeld.get()))
                .map((window, count) -> KeyValue.pair(window.key() + "@" + window.window().start(), count.toString()))
                .to("counts", Produced.with(text, text));

        var streams = new KafkaStreams(builder.build(), settings(args[0], args[1]));
        streams.setGlobalStateRestoreListener(new WindowedCount());
        streams.setStateListener((state, last) -> {
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
        isHeld.set(System.in.read() > 0);
    }

    private static Properties settings(String bootstrap, String stateDir) {
        var settings = new Properties();
        settings.put("application.id", "windowed");
        settings.put("bootstrap.servers", bootstrap);
        settings.put("state.dir", stateDir);
        settings.put("processing.guarantee", "exactly_once_v2");
        // Without a cache, each record that is counted gives one record of output.
        settings.put("statestore.cache.max.bytes", 0);
        settings.put("commit.interval.ms", 300);
        settings.put("repartition.purge.interval.ms", 1000);
        settings.put("session.timeout.ms", 10_000);
        return settings;
    }

    /** The store has sent this count to its changelog by now, so a transaction stays open there. */
    private static void holdIf(boolean isHeld) {
        if (isHeld) {
            System.out.println("holding");
            new Semaphore(0).acquireUninterruptibly();
        }
    }

    @Override
    public void onRestoreStart(TopicPartition partition, String store, long from, long to) {}

    @Override
    public void onBatchRestored(TopicPartition partition, String store, long end, long records) {}

    @Override
    public void onRestoreEnd(TopicPartition partition, String store, long records) {
        System.out.println("restored " + records);
    }
}
