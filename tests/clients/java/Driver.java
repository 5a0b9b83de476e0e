import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Drives Kafka's Java client. The commands and line formats are in ../README.md. */
public final class Driver {
    private Driver() {}

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", args[0]));
        Map.of("truststore", "TLS_AUTHORITY", "keystore", "TLS_IDENTITY").forEach((store, variable) -> {
            if (System.getenv(variable) != null) {
                settings.put("security.protocol", "SSL");
                settings.put("ssl." + store + ".type", "PEM");
                settings.put("ssl." + store + ".location", System.getenv(variable));
            }
        });
        switch (args[1]) {
            case "produce" -> produce(settings, Path.of(args[2]), List.of(args).subList(3, args.length));
            case "read" -> read(settings, Integer.parseInt(args[2]), List.of(args).subList(3, args.length));
            case "member" -> member(settings, args[2], args[3], "", catchSigterm());
            case "members" -> members(settings);
            case "count" -> count(settings, args[2], Integer.parseInt(args[3]));
            default -> throw new IllegalArgumentException(args[1]);
        }
        Runtime.getRuntime().halt(0);
    }

    private static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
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
        var stop = catchSigterm();
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (int next = 0; !stop.get(); next++) {
                String number = Integer.toString(next);
                producer.send(new ProducerRecord<>(topic, next % partitions, null, number.getBytes(UTF_8)), (at, error) -> {
                    if (error != null) {
                        fail(error);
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
            printRecords(consumer, "", catchSigterm());
        }
    }

    /** Prints what a member owns after each change. */
    private record Owner(String prefix, Set<TopicPartition> owned) implements ConsumerRebalanceListener {
        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> added) {
            owned.addAll(added);
            print();
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> revoked) {
            owned.removeAll(revoked);
            print();
        }

        private void print() {
            var line = new StringBuilder(prefix + "assigned");
            owned.forEach(one -> line.append(" %s[%d]".formatted(one.topic(), one.partition())));
            System.out.println(line);
        }
    }

    private static void member(Map<String, Object> settings, String group, String topic, String prefix, AtomicBoolean stop) {
        settings.put("group.id", group);
        settings.put("auto.offset.reset", "earliest");
        try (var consumer = consumer(settings)) {
            var owner = new Owner(prefix, new HashSet<>());
            if (topic.startsWith("^")) {
                consumer.subscribe(new SubscriptionPattern(topic), owner);
            } else {
                consumer.subscribe(List.of(topic), owner);
            }
            printRecords(consumer, prefix, stop);
        }
    }

    private static Map<String, Object> classic(Class<?> assignor) {
        return Map.of("partition.assignment.strategy", assignor.getName(),
                "heartbeat.interval.ms", 500, "session.timeout.ms", 20_000);
    }

    private static void members(Map<String, Object> common) throws IOException {
        Map<String, AtomicBoolean> stops = new HashMap<>();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ");
            String name = words[1];
            if (words[0].equals("leave")) {
                stops.remove(name).set(true);
                continue;
            }
            Map<String, Object> settings = new HashMap<>(common);
            settings.put("auto.commit.interval.ms", 500);
            settings.putAll(switch (words[4]) {
                case "range" -> classic(RangeAssignor.class);
                case "cooperative-sticky" -> classic(CooperativeStickyAssignor.class);
                default -> Map.of("group.protocol", words[4]);
            });
            if (words.length > 5) {
                settings.put("group.instance.id", words[5]);
            }
            var stop = new AtomicBoolean();
            stops.put(name, stop);
            new Thread(() -> {
                member(settings, words[2], words[3], name + " ", stop);
                System.out.println(name + " left");
            }).start();
        }
    }

    private static AtomicBoolean catchSigterm() {
        var stop = new AtomicBoolean();
        // The hook holds the JVM open after SIGTERM, until main has closed the client and halts it.
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stop.set(true);
            new Semaphore(0).acquireUninterruptibly();
        }));
        return stop;
    }

    private static void printRecords(KafkaConsumer<byte[], byte[]> consumer, String prefix, AtomicBoolean stop) {
        while (!stop.get()) {
            for (var record : consumer.poll(Duration.ofMillis(250))) {
                var line = new StringBuilder("%srecord %s %d %d %d %s %s".formatted(prefix, record.topic(), record.offset(),
                        record.partition(), record.timestamp(), show(record.key()), show(record.value())));
                for (var header : record.headers()) {
                    line.append(' ').append(show(header.key().getBytes(UTF_8))).append(' ').append(show(header.value()));
                }
                System.out.println(line);
            }
        }
    }
}
