package config_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tgbroker/tgbroker/internal/config"
)

func TestFingerprintFollowsEveryNamedFile(t *testing.T) {
	path := write(t, complete("tls: {certFile: tls.crt, keyFile: tls.key, clientCAFile: &ca ca.crt}\naudit: empty\n"+
		account(role+", <<: {externalIdFile: external-id}")+`
identities:
  oidc:
  - {name: a, audience: a, issuer: a, jwksFile: jwks.json}
  - {name: b, audience: b, issuer: "https://b.test", caFile: *ca}`))
	loaded, err := config.Load(path)
	check(t, err)
	files := config.Poller{Path: path}
	var names []string
	for _, file := range append(config.Files(path), path) {
		names = append(names, filepath.Base(file))
		content, err := os.ReadFile(file)
		check(t, err)
		check(t, os.WriteFile(file, append(content, '\n'), 0o600))
		changed := files.Fingerprint()
		check(t, os.Remove(file))
		if removed := files.Fingerprint(); changed == loaded.Fingerprint || removed == loaded.Fingerprint || removed == changed {
			t.Errorf("a change to %s went unseen", file)
		}
		check(t, os.WriteFile(file, content, 0o600))
		equal(t, files.Fingerprint(), loaded.Fingerprint)
	}
	equal(t, names, []string{"ca.crt", "external-id", "jwks.json", "tls.crt", "tls.key", "broker.yaml"})
}

func TestFingerprintSeesAMissingFileArrive(t *testing.T) {
	path := write(t, complete(account(role+", externalIdFile: late")))
	late := filepath.Join(filepath.Dir(path), "late")
	equal(t, config.Files(path), []string{late})
	files := config.Poller{Path: path}
	before := files.Fingerprint()
	equal(t, files.Fingerprint(), before)
	check(t, os.WriteFile(late, []byte(secret), 0o600))
	equal(t, files.Fingerprint() == before, false)
}

func TestFingerprintSeesAKubernetesSymlinkSwap(t *testing.T) {
	mount := t.TempDir()
	for _, name := range []string{"broker.yaml", "tls.crt", "tls.key"} {
		check(t, os.Symlink(filepath.Join("..data", name), filepath.Join(mount, name)))
	}
	path, seen := filepath.Join(mount, "broker.yaml"), map[config.Digest]bool{}
	files := config.Poller{Path: path}
	for range 2 {
		revision := filepath.Dir(write(t, complete("tls: {certFile: tls.crt, keyFile: tls.key}")))
		check(t, os.Symlink(revision, filepath.Join(mount, "..next")))
		check(t, os.Rename(filepath.Join(mount, "..next"), filepath.Join(mount, "..data")))
		c, err := config.Load(path)
		check(t, err)
		equal(t, files.Fingerprint(), c.Fingerprint)
		equal(t, c.Store.Path, filepath.Join(mount, "broker.db"))
		seen[c.Fingerprint] = true
	}
	equal(t, len(seen), 2)
}

func TestMissingConfiguration(t *testing.T) {
	_, err := config.Load(filepath.Join(t.TempDir(), "absent.yaml"))
	equal(t, errors.Is(err, fs.ErrNotExist), true)
}

func TestAnySlipLoadsOrIsReportedWithALine(t *testing.T) {
	example := strings.Replace(manualExample(t, "configuration.md"), "externalIdFile: external-id", "externalId: "+secret, 1)
	path := write(t, example)
	rapid.Check(t, func(t *rapid.T) {
		start := rapid.IntRange(0, len(example)).Draw(t, "start")
		end := min(len(example), start+rapid.IntRange(0, 3).Draw(t, "cut"))
		typed := rapid.SampledFrom([]string{"", " ", "\n", "\t", ":", ",", "-", "#", "*", "&", "!", "|", "'", `"`, "[", "{", "}", "~", "<<: "}).Draw(t, "typed")
		if err := os.WriteFile(path, []byte(example[:start]+typed+example[end:]), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := config.Load(path); err != nil {
			for line := range strings.Lines(err.Error()) {
				if !strings.HasPrefix(line, path+":") || strings.HasPrefix(line, path+":0") || strings.Contains(line, secret) {
					t.Fatalf("got %q", line)
				}
			}
		}
	})
}
