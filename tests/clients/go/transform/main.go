// Consume-transform-produce with franz-go. ../../README.md says what it does and prints.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func transform(session *kgo.GroupTransactSession, target string, lines chan string) error {
	ctx := context.Background()
	if _, _, err := session.Client().ProducerID(ctx); err != nil {
		return err
	}
	fmt.Println("ready")
	for number := 0; ; {
		fetches := session.PollFetches(ctx)
		// A coordinator that dies between a join and its sync takes that generation with it. The client joins again.
		if err := fetches.Err(); err != nil && !errors.Is(err, kerr.IllegalGeneration) && !errors.Is(err, kerr.UnknownMemberID) {
			return err
		}
		if fetches.Empty() {
			continue
		}
		fate := []string{"kept", "kept", "aborted"}[number%3]
		number++
		select {
		case <-lines:
			fate = "zombie"
		default:
		}
		if err := transact(ctx, session, fetches.Records(), target, fate, lines); err != nil {
			return err
		}
	}
}

func transact(ctx context.Context, session *kgo.GroupTransactSession, records []*kgo.Record, target, fate string, lines chan string) error {
	if err := session.Begin(); err != nil {
		return err
	}
	var output []*kgo.Record
	for _, record := range records {
		output = append(output, &kgo.Record{Topic: target, Partition: record.Partition, Value: fmt.Appendf(nil, "%s %s", record.Value, fate)})
	}
	err := session.ProduceSync(ctx, output...).FirstErr()
	if err != nil {
		log.Print(err)
	}
	if fate == "zombie" {
		fmt.Println("holding")
		<-lines
	}
	// The session sends the offsets with a commit, and rewinds after an abort.
	isCommitted, err := session.End(ctx, kgo.TransactionEndTry(err == nil && fate != "aborted"))
	if err == nil {
		fmt.Println(map[bool]string{true: "committed", false: "aborted"}[isCommitted])
	}
	return err
}

func main() {
	source, target := os.Args[2], os.Args[3]
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(strings.Split(os.Args[1], ",")...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
		kgo.TransactionalID(target), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumerGroup(target), kgo.ConsumeTopics(source), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		log.Fatal(err)
	}
	lines := make(chan string)
	go func() {
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			lines <- input.Text()
		}
	}()
	err = transform(session, target, lines)
	if !errors.Is(err, kerr.ProducerFenced) && !errors.Is(err, kerr.InvalidProducerEpoch) {
		log.Fatal(err)
	}
	fmt.Println("fenced")
	session.Close()
}
