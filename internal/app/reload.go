package app

import (
	"time"

	"github.com/tgbroker/tgbroker/internal/config"
	"github.com/tgbroker/tgbroker/internal/lane"
	"github.com/tgbroker/tgbroker/internal/server"
	"github.com/tgbroker/tgbroker/internal/targets"
)

// The files are polled because change notification misses swapped symlinks and
// network volumes. A change counts once two polls agree, so that a file is not
// read half written, or a certificate without its new key.
const (
	pollInterval = time.Second
	settleTime   = 100 * time.Millisecond
)

func (b *Broker) watchConfig(loaded config.Digest) {
	stop, done := make(chan struct{}), make(chan struct{})
	b.onClose(func() {
		close(stop)
		<-done
	})
	go func() {
		defer close(done)
		files := config.Poller{Path: b.options.ConfigPath}
		timer := time.NewTimer(pollInterval)
		defer timer.Stop()
		for previous := loaded; ; {
			select {
			case <-stop:
				return
			case <-b.options.Reload:
				loaded = b.reload(files.Fingerprint())
			case <-timer.C:
				current := files.Fingerprint()
				if current != loaded && current == previous {
					loaded = b.reload(current)
				}
				if previous = current; current == loaded {
					timer.Reset(pollInterval)
				} else {
					timer.Reset(settleTime)
				}
			}
		}
	}()
}

// reload puts the file in force if it is good. It returns the digest of what it
// tried, which is onDisk unless the file has changed again.
func (b *Broker) reload(onDisk config.Digest) config.Digest {
	cfg, err := config.Load(b.options.ConfigPath)
	if err == nil {
		err = b.audit.Open(cfg.AuditPath)
	}
	if err != nil {
		b.log.Error("rejected the configuration; the old one stays in force", "error", err)
		b.metrics.Reloaded(false)
		return onDisk
	}
	for key, changed := range map[string]bool{
		"listen":      cfg.Listen != b.started.Listen,
		"adminListen": cfg.AdminListen != b.started.AdminListen,
		"store":       cfg.StorePath != b.started.StorePath,
		"plaintext":   (cfg.Certificate == nil) != (b.started.Certificate == nil),
	} {
		if changed {
			b.log.Warn("this change needs a restart; the rest of the configuration is applied", "key", key)
		}
	}
	b.applyAccess(cfg)
	b.lanes.Apply(laneSettings(cfg))
	b.claims.Apply(claimSettings(cfg))
	b.server.SetLimits(callerLimits(cfg))
	b.log.Info("reloaded the configuration")
	b.metrics.Reloaded(true)
	return cfg.Fingerprint
}

// applyAccess sets who may do what, and where.
func (b *Broker) applyAccess(cfg *config.Config) {
	for _, warning := range cfg.Warnings {
		b.log.Warn("doubtful configuration", "warning", warning)
	}
	if cfg.Certificate != nil && b.started.Certificate != nil {
		b.certificate.Store(cfg.Certificate)
	}
	b.metrics.NameAccounts(cfg.Accounts)
	b.credentials.Apply(cfg.Accounts)
	b.examiner.SetClusters(cfg.Clusters, cfg.Policy.IssuerCIDRs)
	b.verifier.Apply(cfg.Identities)
	b.access.Apply(cfg.Policy) // Last, because open streams then check everything again.
}

func laneSettings(cfg *config.Config) lane.Settings {
	return lane.Settings{Budget: cfg.Budget, QueuedWrites: cfg.Limits.QueuedWrites}
}

func claimSettings(cfg *config.Config) targets.Settings {
	return targets.Settings{ResyncInterval: cfg.ResyncInterval, HealthyGrace: cfg.HealthyGrace}
}

func callerLimits(cfg *config.Config) server.Limits {
	return server.Limits{RequestsPerSecond: cfg.Limits.RequestsPerSecond, RequestBurst: cfg.Limits.RequestBurst, Streams: cfg.Limits.Streams}
}
