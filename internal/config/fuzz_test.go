package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/config"
)

func FuzzLoad(f *testing.F) {
	f.Add("plaintext: true\naccounts: [{id: 001122334455, useBrokerIdentity: true, awsBudget: {writeBurst: 5}}]\nidentities: {}\ngrants: []\n")
	f.Add("\ufeffa: &a [*a]\r\n<<: *a\r\n")
	f.Add("grants:\n- {name: a, callers: [\"*\"], actions: [list], targetGroups: [\"*\"], ports: [1-2], maxTTL: 5m}\n")
	path := filepath.Join(f.TempDir(), "broker.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if loaded, err := config.Load(path); err != nil && !strings.Contains(err.Error(), path) {
			t.Errorf("the error does not name the file: %v", err)
		} else if err == nil && loaded.Fingerprint != (&config.Poller{Path: path}).Fingerprint() {
			t.Error("the file would be reloaded for ever")
		}
	})
}
