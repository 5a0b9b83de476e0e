// Drives franz-go. The commands and line formats are in ../README.md.
package main

import (
	"context"
	"encoding/hex"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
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

func count(topic string, partitions int) {
	running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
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

func printRecords(client *kgo.Client) {
	running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	for {
		fetches := client.PollFetches(running)
		if running.Err() != nil {
			return
		}
		check(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			fields := []any{"record", r.Topic, r.Offset, r.Partition, r.Timestamp.UnixMilli(), show(r.Key), show(r.Value)}
			for _, header := range r.Headers {
				fields = append(fields, show([]byte(header.Key)), show(header.Value))
			}
			fmt.Println(fields...)
		})
	}
}

func read(partitions int, topics []string) {
	starts := map[string]map[int32]kgo.Offset{}
	for _, topic := range topics {
		starts[topic] = map[int32]kgo.Offset{}
		for partition := range int32(partitions) {
			starts[topic][partition] = kgo.NewOffset().AtStart()
		}
	}
	client := connect(kgo.ConsumePartitions(starts))
	printRecords(client)
	client.Close()
}

func member(group, topic string) {
	// Rebalancing is cooperative here, so each callback names only what changed.
	owned := map[int32]bool{}
	track := func(owns bool) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
			for _, partition := range changed[topic] {
				owned[partition] = owns
			}
			fields := []any{"assigned"}
			for partition, mine := range owned {
				if mine {
					fields = append(fields, partition)
				}
			}
			fmt.Println(fields...)
		}
	}
	client := connect(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic),
		kgo.OnPartitionsAssigned(track(true)), kgo.OnPartitionsRevoked(track(false)))
	printRecords(client)
	check(client.CommitUncommittedOffsets(context.Background()))
	client.Close()
}

func main() {
	switch os.Args[2] {
	case "produce":
		produce(os.Args[3], os.Args[4:])
	case "read":
		read(must(strconv.Atoi(os.Args[3])), os.Args[4:])
	case "member":
		member(os.Args[3], os.Args[4])
	case "count":
		count(os.Args[3], must(strconv.Atoi(os.Args[4])))
	default:
		log.Fatalf("unknown command %q", os.Args[2])
	}
}
