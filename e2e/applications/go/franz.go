package main

import (
	"context"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"
)

// withFranz copies in transactions, and aborts every third.
func withFranz(brokers []string) error {
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(brokers...),
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(source),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.TransactionalID(group),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	)
	if err != nil {
		return err
	}
	ctx := context.Background()
	for number := 1; ; number++ {
		fetches := session.PollFetches(ctx)
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		var copies []*kgo.Record
		for record := range fetches.RecordsAll() {
			copies = append(copies, &kgo.Record{Topic: target, Partition: record.Partition, Key: record.Key, Value: record.Value})
		}
		if err := session.Begin(); err != nil {
			return err
		}
		if err := session.ProduceSync(ctx, copies...).FirstErr(); err != nil {
			return err
		}
		if _, err := session.End(ctx, number%3 != 0); err != nil {
			return err
		}
	}
}
