// Writes to the topic "orders", or reads it, at franz-go's default settings, and prints the partition of each record
// that is acknowledged or read. It takes the bootstrap addresses, "produce" or "consume", and optionally
// RequestTimeoutOverhead=DURATION.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	consumes := os.Args[2] == "consume"
	options := []kgo.Opt{kgo.SeedBrokers(strings.Split(os.Args[1], ",")...)}
	if consumes {
		options = append(options, kgo.ConsumerGroup("franz-go"+strings.Join(os.Args[3:], "")), kgo.ConsumeTopics("orders"))
	}
	for _, setting := range os.Args[3:] {
		overhead, err := time.ParseDuration(strings.TrimPrefix(setting, "RequestTimeoutOverhead="))
		if err != nil {
			log.Fatal(err)
		}
		options = append(options, kgo.RequestTimeoutOverhead(overhead))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		log.Fatal(err)
	}
	for number := 0; ; number++ {
		if consumes {
			client.PollFetches(context.Background()).EachRecord(func(record *kgo.Record) { fmt.Println(record.Partition) })
			continue
		}
		record := &kgo.Record{Topic: "orders", Key: []byte(strconv.Itoa(number)), Value: []byte("franz-go")}
		client.Produce(context.Background(), record, func(record *kgo.Record, err error) {
			if err == nil {
				fmt.Println(record.Partition)
			}
		})
		time.Sleep(20 * time.Millisecond)
	}
}
