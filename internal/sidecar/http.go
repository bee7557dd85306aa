package sidecar

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	appTimeout  = 10 * time.Second
	maxAppReply = 64 << 10
)

// appClient goes through no proxy, and leaves a redirect for the load balancer to judge.
var appClient = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Handler serves the health port. Anyone on the network can reach it, so nothing here changes anything.
func (s *Sidecar) Handler() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { say(w, true, "ok\n") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		ready, words := s.readiness()
		say(w, ready, words)
	})
	routes.HandleFunc("GET /drained", func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-s.drained:
			say(w, true, "drained\n")
		case <-r.Context().Done():
		}
	})
	routes.HandleFunc("GET /metrics", s.serveMetrics)
	if s.config.AppHealthURL != "" {
		routes.HandleFunc("GET /healthz", s.passOnHealth)
	}
	return routes
}

func say(w http.ResponseWriter, ok bool, words string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if !ok {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprint(w, words)
}

// passOnHealth lets the load balancer take a draining pod out even if the broker cannot.
func (s *Sidecar) passOnHealth(w http.ResponseWriter, r *http.Request) {
	if s.draining() {
		say(w, false, "draining\n")
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), appTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.config.AppHealthURL, nil)
	var answer *http.Response
	if err == nil {
		answer, err = cmp.Or(s.config.AppClient, appClient).Do(request)
	}
	if err != nil {
		say(w, false, fmt.Sprintf("the app does not answer its health check: %v\n", err))
		return
	}
	defer answer.Body.Close()
	w.Header()["Content-Type"] = answer.Header["Content-Type"]
	w.WriteHeader(answer.StatusCode)
	_, _ = io.Copy(w, io.LimitReader(answer.Body, maxAppReply)) // The status is what counts.
}
