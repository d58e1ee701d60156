package main

import (
	"context"
	"log"
	"time"

	"github.com/IBM/sarama"
)

type saramaCopier struct {
	producer sarama.SyncProducer
}

func (saramaCopier) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaCopier) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (copier saramaCopier) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		if _, _, err := copier.producer.SendMessage(&sarama.ProducerMessage{
			Topic:     target,
			Partition: message.Partition,
			Key:       sarama.ByteEncoder(message.Key),
			Value:     sarama.ByteEncoder(message.Value),
		}); err != nil {
			return err
		}
		session.MarkMessage(message, "")
	}
	return nil
}

// withSarama copies each record at least once.
func withSarama(brokers []string) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	producer, err := sarama.NewSyncProducer(brokers, config)
	if err != nil {
		return err
	}
	members, err := sarama.NewConsumerGroup(brokers, group, config)
	if err != nil {
		return err
	}
	for {
		// It returns at each rebalance, and when its few retries have run out.
		if err := members.Consume(context.Background(), []string{source}, saramaCopier{producer}); err != nil {
			log.Print(err)
			time.Sleep(time.Second)
		}
	}
}
