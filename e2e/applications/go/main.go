// Copies the topic "source" to "copy" in a consumer group. Takes a client's name and a bootstrap address.
package main

import (
	"log"
	"os"
	"strings"
)

const (
	source = "source"
	target = "copy"
	group  = "copier"
)

func main() {
	copiers := map[string]func(brokers []string) error{"franz-go": withFranz, "sarama": withSarama, "kafka-go": withKafkaGo}
	log.Fatal(copiers[os.Args[1]](strings.Split(os.Args[2], ",")))
}
