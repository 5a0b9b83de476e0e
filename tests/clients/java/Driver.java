import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Drives Kafka's Java client. The commands and line formats are in ../README.md. */
public final class Driver {
    private static volatile boolean stopping;

    private Driver() {}

    public static void main(String[] args) {
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", args[0]));
        List<String> rest = List.of(args).subList(3, args.length);
        int status = 0;
        try {
            switch (args[1]) {
                case "produce" -> produce(settings, Path.of(args[2]), rest);
                case "read" -> read(settings, Integer.parseInt(args[2]), rest);
                case "member" -> member(settings, args[2], rest);
                case "count" -> count(settings, args[2], Integer.parseInt(args[3]));
                default -> throw new IllegalArgumentException(args[1]);
            }
        } catch (Exception error) {
            error.printStackTrace();
            status = 1;
        }
        Runtime.getRuntime().halt(status);
    }

    private static byte[] parse(String field) {
        return field.equals("null") ? null : HexFormat.of().parseHex(field.substring(1));
    }

    private static String show(byte[] data) {
        return data == null ? "null" : "x" + HexFormat.of().formatHex(data);
    }

    private static void produce(Map<String, Object> common, Path file, List<String> codecs) throws Exception {
        for (String codec : codecs) {
            Map<String, Object> settings = new HashMap<>(common);
            if (!codec.equals("default")) {
                settings.put("compression.type", codec);
            }
            try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
                List<Future<?>> sends = new ArrayList<>();
                for (String line : Files.readAllLines(file)) {
                    String[] fields = line.split(" ");
                    var record = new ProducerRecord<>(
                            codec, Integer.valueOf(fields[0]), Long.valueOf(fields[1]), parse(fields[2]), parse(fields[3]));
                    for (int i = 4; i < fields.length; i += 2) {
                        record.headers().add(new String(parse(fields[i]), UTF_8), parse(fields[i + 1]));
                    }
                    sends.add(producer.send(record));
                }
                for (Future<?> send : sends) {
                    send.get();
                }
            }
        }
    }

    private static void count(Map<String, Object> settings, String topic, int partitions) throws Exception {
        settings.put("request.timeout.ms", 3000);
        catchSigterm();
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (int next = 0; !stopping; next++) {
                String number = Integer.toString(next);
                producer.send(new ProducerRecord<>(topic, next % partitions, null, number.getBytes(UTF_8)), (at, error) -> {
                    if (error != null) {
                        error.printStackTrace();
                        Runtime.getRuntime().halt(1);
                    }
                    System.out.println("acked " + at.partition() + " " + at.offset() + " " + number);
                });
                Thread.sleep(5);
            }
        }
    }

    private static KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> settings) {
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static void read(Map<String, Object> settings, int partitions, List<String> topics) {
        List<TopicPartition> all = new ArrayList<>();
        for (String topic : topics) {
            for (int partition = 0; partition < partitions; partition++) {
                all.add(new TopicPartition(topic, partition));
            }
        }
        try (var consumer = consumer(settings)) {
            consumer.assign(all);
            consumer.seekToBeginning(all);
            printRecords(consumer);
        }
    }

    private static void member(Map<String, Object> settings, String group, List<String> topics) {
        settings.put("group.id", group);
        settings.put("auto.offset.reset", "earliest");
        try (var consumer = consumer(settings)) {
            consumer.subscribe(topics, new ConsumerRebalanceListener() {
                @Override
                public void onPartitionsAssigned(Collection<TopicPartition> added) {
                    var line = new StringBuilder("assigned");
                    consumer.assignment().forEach(owned -> line.append(' ').append(owned.partition()));
                    System.out.println(line);
                }

                @Override
                public void onPartitionsRevoked(Collection<TopicPartition> revoked) {
                    System.out.println("assigned");
                }
            });
            printRecords(consumer);
        }
    }

    private static void catchSigterm() {
        // The hook holds the JVM open after SIGTERM, until main has closed the client and halts it.
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping = true;
            new Semaphore(0).acquireUninterruptibly();
        }));
    }

    private static void printRecords(KafkaConsumer<byte[], byte[]> consumer) {
        catchSigterm();
        while (!stopping) {
            for (var record : consumer.poll(Duration.ofMillis(100))) {
                var line = new StringBuilder("record %s %d %d %d %s %s".formatted(record.topic(), record.offset(),
                        record.partition(), record.timestamp(), show(record.key()), show(record.value())));
                for (var header : record.headers()) {
                    line.append(' ').append(show(header.key().getBytes(UTF_8))).append(' ').append(show(header.value()));
                }
                System.out.println(line);
            }
        }
    }
}
