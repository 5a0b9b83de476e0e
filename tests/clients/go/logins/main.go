// Logs franz-go in with each mechanism. The command and its lines are in ../../README.md.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func token(user, secret string) string {
	request := must(http.NewRequest("POST", os.Args[3], nil))
	request.SetBasicAuth(user, secret)
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	var granted struct {
		Token string `json:"access_token"`
	}
	return must(&granted, json.NewDecoder(response.Body).Decode(&granted)).Token
}

func mechanism(name, user, secret string) sasl.Mechanism {
	switch name {
	case "PLAIN":
		return plain.Auth{User: user, Pass: secret}.AsMechanism()
	case "SCRAM-SHA-256":
		return scram.Auth{User: user, Pass: secret}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		return scram.Auth{User: user, Pass: secret}.AsSha512Mechanism()
	}
	return oauth.Auth{Token: token(user, secret)}.AsMechanism()
}

func attempt(login []string) string {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(os.Args[2])))
	client := must(kgo.NewClient(kgo.SeedBrokers(os.Args[1]), kgo.DialTLSConfig(&tls.Config{RootCAs: roots}),
		kgo.SASL(mechanism(login[0], login[1], login[2]))))
	defer client.Close()
	if err := client.Ping(context.Background()); err != nil {
		// The library does not read the refusal of a token as one.
		if strings.Contains(err.Error(), kerr.SaslAuthenticationFailed.Message) || strings.Contains(err.Error(), "oauth") {
			return "refused"
		}
		log.Fatal(err)
	}
	for range 20 {
		must(client.ProduceSync(context.Background(), &kgo.Record{Topic: login[1]}).First())
		time.Sleep(200 * time.Millisecond)
	}
	return "accepted"
}

func main() {
	var running sync.WaitGroup
	for _, login := range os.Args[4:] {
		running.Go(func() { fmt.Println(login, attempt(strings.Split(login, ":"))) })
	}
	running.Wait()
}
