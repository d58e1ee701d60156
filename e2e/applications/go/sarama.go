package main

import (
	"context"
	"errors"
	"log"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

// saramaCopier has one transaction at a time, for whichever partition holds the lock.
type saramaCopier struct {
	lock     sync.Mutex
	producer sarama.SyncProducer
	number   int
}

func (*saramaCopier) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaCopier) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (copier *saramaCopier) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		if err := copier.copy(message); err != nil {
			return err
		}
	}
	return nil
}

func (copier *saramaCopier) copy(message *sarama.ConsumerMessage) error {
	copier.lock.Lock()
	defer copier.lock.Unlock()
	for {
		copier.number++
		if err := copier.producer.BeginTxn(); err != nil {
			return err
		}
		_, _, err := copier.producer.SendMessage(&sarama.ProducerMessage{
			Topic:     target,
			Partition: message.Partition,
			Key:       sarama.ByteEncoder(message.Key),
			Value:     sarama.ByteEncoder(message.Value),
		})
		if err = errors.Join(err, copier.producer.AddMessageToTxn(message, group, nil)); err != nil {
			return err
		}
		if copier.number%10 != 0 {
			return copier.producer.CommitTxn()
		}
		if err := copier.producer.AbortTxn(); err != nil {
			return err
		}
	}
}

// withSarama copies each record in a transaction, and aborts every tenth.
func withSarama(brokers []string) error {
	config := sarama.NewConfig()
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.Offsets.AutoCommit.Enable = false
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Transaction.ID = group
	for {
		// A session ends at each rebalance, and when sarama's few retries have run out.
		if err := saramaSession(brokers, config); err != nil {
			log.Print(err)
			time.Sleep(time.Second)
		}
	}
}

// saramaSession has a new producer, which ends whatever transaction the one before has left.
func saramaSession(brokers []string, config *sarama.Config) error {
	producer, err := sarama.NewSyncProducer(brokers, config)
	if err != nil {
		return err
	}
	defer producer.Close()
	members, err := sarama.NewConsumerGroup(brokers, group, config)
	if err != nil {
		return err
	}
	defer members.Close()
	return members.Consume(context.Background(), []string{source}, &saramaCopier{producer: producer})
}
