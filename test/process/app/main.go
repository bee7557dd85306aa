// Command app is a web server for the rollout test. Like most, it finishes its
// requests on SIGTERM and then exits at once.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os/signal"
	"syscall"
)

func main() {
	stopped, release := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer release()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, listener.Addr()) })}
	go func() { _ = server.Serve(listener) }() // It ends with Shutdown.
	fmt.Println(listener.Addr())
	<-stopped.Done()
	if err := server.Shutdown(context.Background()); err != nil {
		log.Panic(err)
	}
}
