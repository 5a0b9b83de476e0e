// Drives franz-go. The commands and line formats are in ../../README.md.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

var protocols = map[string]kgo.Opt{
	"range":              kgo.Balancers(kgo.RangeBalancer()),
	"cooperative-sticky": kgo.Balancers(kgo.CooperativeStickyBalancer()),
	"consumer":           kgo.ServerSideBalancer(),
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func parse(field string) []byte {
	if field == "null" {
		return nil
	}
	return append([]byte{}, must(hex.DecodeString(field[1:]))...)
}

func show(data []byte) string {
	if data == nil {
		return "null"
	}
	return "x" + hex.EncodeToString(data)
}

func connect(options ...kgo.Opt) *kgo.Client {
	if authority := os.Getenv("TLS_AUTHORITY"); authority != "" {
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(authority)))
		if identity := os.Getenv("TLS_IDENTITY"); identity != "" {
			config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(identity, identity))}
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	logger := kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(os.Args[1], ",")...), kgo.WithLogger(logger))...))
}

func produce(file string, names []string) {
	for _, name := range names {
		options := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner())}
		if name != "default" {
			options = append(options, kgo.ProducerBatchCompression(codecs[name]))
		}
		var records []*kgo.Record
		for line := range strings.Lines(string(must(os.ReadFile(file)))) {
			fields := strings.Fields(line)
			record := &kgo.Record{
				Topic:     name,
				Partition: int32(must(strconv.Atoi(fields[0]))),
				Timestamp: time.UnixMilli(must(strconv.ParseInt(fields[1], 10, 64))),
				Key:       parse(fields[2]),
				Value:     parse(fields[3]),
			}
			for pair := range slices.Chunk(fields[4:], 2) {
				record.Headers = append(record.Headers, kgo.RecordHeader{Key: string(parse(pair[0])), Value: parse(pair[1])})
			}
			records = append(records, record)
		}
		client := connect(options...)
		check(client.ProduceSync(context.Background(), records...).FirstErr())
		client.Close()
	}
}

func count(running context.Context, topic string, partitions int) {
	client := connect(kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProduceRequestTimeout(2*time.Second), kgo.RequestTimeoutOverhead(time.Second))
	for number := 0; running.Err() == nil; number++ {
		record := &kgo.Record{Topic: topic, Partition: int32(number % partitions), Value: []byte(strconv.Itoa(number))}
		client.Produce(context.Background(), record, func(r *kgo.Record, err error) {
			check(err)
			fmt.Println("acked", r.Partition, r.Offset, number)
		})
		time.Sleep(5 * time.Millisecond)
	}
	check(client.Flush(context.Background()))
	client.Close()
}

func printRecords(running context.Context, client *kgo.Client, prefix string) {
	for {
		fetches := client.PollFetches(running)
		fetches.EachRecord(func(r *kgo.Record) {
			fields := []any{prefix + "record", r.Topic, r.Offset, r.Partition, r.Timestamp.UnixMilli(), show(r.Key), show(r.Value)}
			for _, header := range r.Headers {
				fields = append(fields, show([]byte(header.Key)), show(header.Value))
			}
			fmt.Println(fields...)
		})
		// What was polled gets committed, so it is printed even when the time to stop has come.
		if running.Err() != nil {
			return
		}
		// A coordinator that dies between a join and its sync takes that generation with it. The client joins again.
		if err := fetches.Err(); !errors.Is(err, kerr.IllegalGeneration) && !errors.Is(err, kerr.UnknownMemberID) {
			check(err)
		}
	}
}

func read(running context.Context, partitions int, topics []string) {
	starts := map[string]map[int32]kgo.Offset{}
	for _, topic := range topics {
		starts[topic] = map[int32]kgo.Offset{}
		for partition := range int32(partitions) {
			starts[topic][partition] = kgo.NewOffset().AtStart()
		}
	}
	client := connect(kgo.ConsumePartitions(starts))
	printRecords(running, client, "")
	client.Close()
}

func member(running context.Context, group, topic, prefix string, options ...kgo.Opt) {
	owned := map[string]bool{}
	track := func(owns bool) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
			for topic, partitions := range changed {
				for _, partition := range partitions {
					owned[fmt.Sprintf(" %s[%d]", topic, partition)] = owns
				}
			}
			maps.DeleteFunc(owned, func(_ string, mine bool) bool { return !mine })
			fmt.Println(prefix + "assigned" + strings.Join(slices.Collect(maps.Keys(owned)), ""))
		}
	}
	if strings.HasPrefix(topic, "^") {
		options = append(options, kgo.ConsumeRegex())
	}
	client := connect(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic),
		kgo.OnPartitionsAssigned(track(true)), kgo.OnPartitionsRevoked(track(false)), kgo.OnPartitionsLost(track(false)))...)
	printRecords(running, client, prefix)
	check(client.CommitUncommittedOffsets(context.Background()))
	client.Close()
}

func members() {
	stops := map[string]context.CancelFunc{}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words := strings.Fields(input.Text())
		name := words[1]
		if words[0] == "leave" {
			stops[name]()
			continue
		}
		options := []kgo.Opt{protocols[words[4]], kgo.SessionTimeout(20 * time.Second),
			kgo.HeartbeatInterval(500 * time.Millisecond), kgo.AutoCommitInterval(500 * time.Millisecond)}
		if words[4] == "consumer" {
			// A member with no partitions keeps dialling a dead coordinator until it refreshes its metadata.
			options = append(options, kgo.MetadataMaxAge(5*time.Second))
		}
		if len(words) > 5 {
			options = append(options, kgo.InstanceID(words[5]))
		}
		running, stop := context.WithCancel(context.Background())
		stops[name] = stop
		go func() {
			member(running, words[2], words[3], name+" ", options...)
			fmt.Println(name, "left")
		}()
	}
}

func main() {
	running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	switch os.Args[2] {
	case "produce":
		produce(os.Args[3], os.Args[4:])
	case "read":
		read(running, must(strconv.Atoi(os.Args[3])), os.Args[4:])
	case "member":
		member(running, os.Args[3], os.Args[4], "")
	case "members":
		members()
	case "count":
		count(running, os.Args[3], must(strconv.Atoi(os.Args[4])))
	default:
		log.Fatalf("unknown command %q", os.Args[2])
	}
}
