package app

import (
	"fmt"
	"net"
	"net/http"
	"time"
)

const adminTimeout = 30 * time.Second

func (b *Broker) serveAdmin(listener net.Listener) {
	alive := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }
	// Readiness leaves out AWS and the issuers: their outage would take away the
	// broker that explains it, and that still serves the other accounts.
	serving := func(w http.ResponseWriter, r *http.Request) {
		if b.stopping.Load() {
			http.Error(w, "stopping", http.StatusServiceUnavailable)
			return
		}
		alive(w, r)
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", b.metrics.Handler())
	routes.HandleFunc("GET /healthz", alive)
	routes.HandleFunc("GET /readyz", serving)
	routes.HandleFunc("GET /activez", serving)
	admin := &http.Server{Handler: routes, ReadHeaderTimeout: adminTimeout, IdleTimeout: 4 * adminTimeout}
	b.serveInBackground("the admin port", func() error { return admin.Serve(listener) }, func() { _ = admin.Close() })
}
