// The smoke test of sarama. The commands and line formats are in ../../README.md.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"

	"github.com/IBM/sarama"
)

const partitions, records = 3, 30

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// reader prints and marks every record, and counts each off.
type reader struct{ unread *sync.WaitGroup }

func (reader) Setup(sarama.ConsumerGroupSession) error { return nil }

func (reader) Cleanup(session sarama.ConsumerGroupSession) error {
	session.Commit()
	return nil
}

func (r reader) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Println("record", message.Partition, message.Offset, string(message.Key), string(message.Value))
		session.MarkMessage(message, "")
		r.unread.Done()
	}
	return nil
}

func use(brokers []string, config *sarama.Config, admin sarama.ClusterAdmin, name string) {
	check(admin.CreateTopic(name, &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: -1}, false))
	retention := "3600000"
	change := sarama.IncrementalAlterConfigsEntry{Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &retention}
	changes := map[string]sarama.IncrementalAlterConfigsEntry{"retention.ms": change}
	check(admin.IncrementalAlterConfig(sarama.TopicResource, name, changes, false))

	producer := must(sarama.NewSyncProducer(brokers, config))
	for number := range int32(records) {
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{
			Topic:     name,
			Partition: number % partitions,
			Key:       sarama.StringEncoder(fmt.Sprint("key-", number)),
			Value:     sarama.StringEncoder(fmt.Sprint("value-", number)),
		})
		check(err)
	}
	check(producer.Close())

	var unread, consuming sync.WaitGroup
	unread.Add(records)
	group := must(sarama.NewConsumerGroup(brokers, name, config))
	running, stop := context.WithCancel(context.Background())
	consuming.Go(func() { check(group.Consume(running, []string{name}, reader{&unread})) })
	unread.Wait()
	described := must(admin.DescribeConsumerGroups([]string{name}))[0]
	fmt.Println("group", described.State, len(described.Members))
	stop()
	consuming.Wait()
	check(group.Close())

	for partition, block := range must(admin.ListConsumerGroupOffsets(name, nil)).Blocks[name] {
		fmt.Println("committed", partition, block.Offset)
	}
	for listed := range must(admin.ListConsumerGroups()) {
		fmt.Println("listed", listed)
	}
	topic := must(admin.ListTopics())[name]
	fmt.Println("topic", topic.NumPartitions, *topic.ConfigEntries["retention.ms"])
}

func main() {
	brokers, command, name := strings.Split(os.Args[1], ","), os.Args[2], os.Args[3]
	config := sarama.NewConfig()
	config.Producer.Compression = sarama.CompressionGZIP
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	admin := must(sarama.NewClusterAdmin(brokers, config))
	switch command {
	case "use":
		use(brokers, config, admin, name)
	case "delete":
		check(admin.DeleteConsumerGroup(name))
		check(admin.DeleteTopic(name))
	default:
		log.Fatalf("unknown command %q", command)
	}
	check(admin.Close())
}
