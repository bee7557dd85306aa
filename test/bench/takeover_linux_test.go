//go:build bench

package bench

import (
	"flag"
	"runtime"
	"runtime/debug"
	"syscall"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/test/rig"
)

// The holders run on the broker's cores, and take nearly as much of them as it does. A core has time for this many.
const holdersPerCore = 6000

var fleetSize = flag.Int("fleet.size", min(20_000, holdersPerCore*runtime.NumCPU()), "the number of holders in BenchmarkFleetTakeover")

// spareFiles is what the broker and the load generator each need beside one socket for each holder.
const spareFiles = 1000

type takeoverFigures struct {
	took, cpu       time.Duration
	peakKiB, lapsed float64
}

func generatorCPU(b *testing.B) time.Duration {
	var usage syscall.Rusage
	rig.Must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// takeOver kills the active one of two replicas under a fleet. The standby has never seen a token or a connection of it.
func takeOver(b *testing.B, pods int) (figures takeoverFigures) {
	first := newTLSSite(b, pods)
	first.config.Extra = "store: " + rig.StartPostgres(b).URL()
	second := *first
	second.Site = first.Replica()
	second.Flags = first.Flags
	first.Start(first.config)
	second.Start(second.config)
	defer second.Broker.Kill()
	fleet := startFleet(b, first, pods, first.Addr, second.Addr)
	defer fleet.stop()

	// All pods share this process's heap, whose collection would stall them all at once, as nothing does in a real fleet.
	defer debug.SetGCPercent(debug.SetGCPercent(300))
	runtime.GC()
	generatorBefore := generatorCPU(b)
	killedAt := time.Now()
	first.Broker.Kill()
	fleet.disrupted()
	b.Logf("%d holders: the new active replica's admin port is %s", pods, second.AdminAddr)
	figures.took, figures.lapsed = fleet.awaitRecovery(b, &second, killedAt)
	figures.cpu = cpuTime(second.Broker)
	figures.peakKiB = 1024 * memoryMiB(b, second.Broker, "VmHWM")
	rig.Equal(b, "leases held", second.Metric("tgbroker_claims", `state="held"`), float64(pods))
	rig.Equal(b, "targets that the broker removed", len(rig.OwnRemovals(rig.Audit(b, second.Broker.Stdout.String()))), 0)
	b.Logf("%d holders: all renewed %v after the kill; peak %.0f MiB, %.1f KiB each; CPU %v, and %v for the holders; leases stood still for %.1f s",
		pods, figures.took.Round(100*time.Millisecond), figures.peakKiB/1024, figures.peakKiB/float64(pods), figures.cpu.Round(time.Second),
		(generatorCPU(b) - generatorBefore).Round(time.Second), second.Metric("tgbroker_leases_suspended_seconds_total"))
	return figures
}

func BenchmarkFleetTakeover(b *testing.B) {
	var files syscall.Rlimit
	rig.Must(b, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	pods := int(min(uint64(*fleetSize), files.Cur-spareFiles))
	if pods < *fleetSize {
		b.Logf("a process may have only %d open files here, so the fleet has %d holders", files.Cur, pods)
	}
	large := takeOver(b, pods)
	small := takeOver(b, pods/10)
	b.ReportMetric(float64(pods), "holders")
	report(b, "lapsed", small.lapsed+large.lapsed, 0)
	report(b, "s", large.took.Seconds(), 40)
	report(b, "KiB-each", large.peakKiB/float64(pods), 45)
	report(b, "x-time", large.took.Seconds()/small.took.Seconds(), 12)
	report(b, "x-cpu", large.cpu.Seconds()/small.cpu.Seconds(), 12)
	report(b, "x-memory", large.peakKiB/small.peakKiB, 12)
}
