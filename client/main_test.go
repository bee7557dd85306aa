package client_test

import (
	"context"
	"log"
	"log/slog"
	"regexp"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/app"
	"github.com/tgbroker/tgbroker/test/rig"
)

// Where the examples' broker is.
var devAddress, devTokenFile string

func TestMain(m *testing.M) {
	var printed rig.Text
	ctx, stop := context.WithCancel(context.Background())
	stopped := rig.Background(func() error {
		err := app.Dev(ctx, app.DevOptions{Listen: "127.0.0.1:0", Log: slog.New(slog.DiscardHandler), Stdout: &printed})
		if err != nil {
			log.Fatal(err)
		}
		return err
	})
	for devAddress == "" {
		time.Sleep(10 * time.Millisecond)
		if match := regexp.MustCompile(`--broker (\S+) --plaintext --token-file '?([^'\n]+)`).FindStringSubmatch(printed.String()); match != nil {
			devAddress, devTokenFile = match[1], match[2]
		}
	}
	m.Run()
	stop()
	_ = stopped()
}
