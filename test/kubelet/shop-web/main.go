// Command shop-web is the app in the kubelet tests' pods. It answers with its pod's name, and
// exits as soon as it gets SIGTERM. After a request for /break, its /healthz fails until it restarts.
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
)

type app struct {
	pod    string
	broken atomic.Bool
}

func (a *app) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/break" {
		a.broken.Store(true)
	}
	if r.URL.Path == "/healthz" && a.broken.Load() {
		w.WriteHeader(http.StatusInternalServerError)
	}
	fmt.Fprint(w, a.pod)
}

func main() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	go func() { log.Fatal(http.ListenAndServe(":8080", &app{pod: os.Getenv("HOSTNAME")})) }()
	<-signals
}
