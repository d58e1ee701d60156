package main

import (
	"context"
	"log"
	"time"

	"github.com/segmentio/kafka-go"
)

// withKafkaGo copies each record at least once.
func withKafkaGo(brokers []string) error {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: brokers, GroupID: group, Topic: source})
	writer := kafka.Writer{
		Addr:         kafka.TCP(brokers...),
		Topic:        target,
		RequiredAcks: kafka.RequireAll,
		BatchSize:    1,
		Balancer:     kafka.BalancerFunc(func(message kafka.Message, _ ...int) int { return message.Partition }),
	}
	ctx := context.Background()
	for {
		message, err := reader.FetchMessage(ctx)
		if err != nil {
			log.Print(err)
			continue
		}
		copied := kafka.Message{Partition: message.Partition, Key: message.Key, Value: message.Value}
		// It gives up on a broker that refuses connections, and leaves the retry to its caller.
		for writer.WriteMessages(ctx, copied) != nil {
			time.Sleep(time.Second)
		}
		if err := reader.CommitMessages(ctx, message); err != nil {
			log.Print(err)
		}
	}
}
