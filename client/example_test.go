package client_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/tgbroker/tgbroker/client"
	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

// Every RPC is a method of the client. These examples call the broker of `broker dev`.
func Example() {
	broker, err := client.New(client.Options{Addresses: []string{devAddress}, TokenFile: devTokenFile, Plaintext: true})
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	reply, err := broker.Register(ctx, &tgbrokerv1.RegisterRequest{
		TargetGroup: "222222222222/us-east-1/shop-web",
		Targets:     []*tgbrokerv1.Target{{Id: "10.0.1.5"}, {Id: "8.8.8.8"}},
	})
	if err != nil {
		fmt.Println(client.ReasonOf(err), err)
	}
	for _, result := range reply.GetResults() {
		fmt.Println(result.GetTarget().GetId(), result.GetOutcome())
	}
	// Output:
	// 10.0.1.5 OUTCOME_REGISTERED
	// 8.8.8.8 OUTCOME_FAILED
}

func ExampleClient_Keep() {
	broker, err := client.New(client.Options{Addresses: []string{devAddress}, TokenFile: devTokenFile, Plaintext: true})
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()

	// A server would take its context from signal.NotifyContext.
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var phase client.Phase
	err = broker.Keep(ctx, client.Registration{
		TargetGroup: "222222222222/us-east-1/shop-web",
		Target:      &tgbrokerv1.Target{Id: "10.0.1.6", Port: 8080},
		OnStatus: func(status client.Status) {
			if status.Phase != phase {
				phase = status.Phase
				fmt.Println(phase)
			}
			if phase == client.Registered {
				stop()
			}
		},
	})
	fmt.Println("error:", err)
	// Output:
	// registered
	// releasing
	// released
	// error: <nil>
}

// In a pod: TLS, and a projected service account token.
func ExampleNew() {
	broker, err := client.New(client.Options{
		Addresses: []string{"broker.example:8443"},
		CAFile:    "/etc/tgbroker/ca.crt",
		TokenFile: "/var/run/secrets/tgbroker/token",
	})
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()
}
