// Writes "franz-go" to a topic ten times a second, with the token that a file holds at each login.
// It takes the bootstrap addresses, the topic, the token's file and the CA's file. Any error ends it.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
)

func main() {
	authority, err := os.ReadFile(os.Args[4])
	if err != nil {
		log.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	client, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(os.Args[1], ",")...),
		kgo.DefaultProduceTopic(os.Args[2]),
		kgo.DialTLSConfig(&tls.Config{RootCAs: roots}),
		kgo.SASL(oauth.Oauth(func(context.Context) (oauth.Auth, error) {
			token, err := os.ReadFile(os.Args[3])
			return oauth.Auth{Token: string(token)}, err
		})),
	)
	for err == nil {
		err = client.ProduceSync(context.Background(), kgo.StringRecord("franz-go")).FirstErr()
		time.Sleep(100 * time.Millisecond)
	}
	log.Fatal(err)
}
