//go:build bench

// Package bench measures the built broker against the simulator, with AWS's
// buckets and 30 ms of latency. Each benchmark is one whole run, reports ratios
// within that run, and fails if it misses its goal. Run it with `make bench`.
package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/tgbroker/tgbroker/internal/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

const latency = 30 * time.Millisecond

func TestMain(m *testing.M) { rig.Main(m) }

// report prints a figure, and fails if it is above its goal.
func report(b *testing.B, unit string, value, goal float64) {
	b.Helper()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(value, unit)
	rig.AtMost(b, unit, value, goal)
}

// BenchmarkBurst sends 1,000 pods, each with its own token and connection, at a
// broker that has cached nothing.
func BenchmarkBurst(b *testing.B) {
	const pods, groupCount, window = 1000, 50, time.Second
	const floor = (groupCount - 20) * time.Second / 4
	world := rig.NewAWS(awssim.Options{Latency: latency})
	groups, site := world.AddGroups(rig.Shop, groupCount), world.Site(b)
	site.Start(rig.Config{})
	clients, arrivals := make([]*rig.Client, pods), make([]time.Duration, pods)
	for i := range pods {
		clients[i], arrivals[i] = site.Pod(fmt.Sprint("web-", i)), rand.N(window)
	}
	took := rig.Timed(func() {
		rig.Together(pods, func(i int) {
			time.Sleep(arrivals[i])
			clients[i].Register(groups[i%groupCount].ARN(), rig.IP(i)).Want("REGISTERED")
		})
	})
	for _, group := range groups {
		rig.Equal(b, "targets in "+group.Name(), len(group.Targets()), pods/groupCount)
	}
	b.ReportMetric(took.Seconds(), "s")
	b.ReportMetric(float64(world.Writes()), "writes")
	report(b, "x-floor", took.Seconds()/floor.Seconds(), 1.3)
	report(b, "AssumeRole", float64(world.Count(awssim.AssumeRole)), 1)
	report(b, "%-throttled", 100*float64(world.Sim.Count(awssim.Filter{Code: awssim.Throttling}))/float64(world.Calls()), 1.99)
}

// BenchmarkLoneRegister alternates a warm Register with the same call made
// directly, far enough apart that the bucket stays full.
func BenchmarkLoneRegister(b *testing.B) {
	const pairs, gap = 30, 300 * time.Millisecond
	world := rig.NewAWS(awssim.Options{Latency: latency})
	site := world.Site(b)
	site.Start(rig.Config{})
	pod, keys := site.Pod("web-0"), world.Sim.AddUser(awssim.UserSpec{Account: rig.Shop}).Keys()
	sdk := elbv2.NewFromConfig(aws.Config{
		Region: "us-east-1", BaseEndpoint: &site.Endpoint, Credentials: credentials.NewStaticCredentialsProvider(keys.AccessKeyID, keys.SecretAccessKey, ""),
	})
	var brokered, direct []time.Duration
	for i := range pairs + 1 {
		brokered = append(brokered, rig.Timed(func() { pod.Register(world.Web.ARN(), rig.IP(2*i)).Want("REGISTERED") }))
		time.Sleep(gap)
		direct = append(direct, rig.Timed(func() {
			_, err := sdk.RegisterTargets(b.Context(), &elbv2.RegisterTargetsInput{
				TargetGroupArn: aws.String(world.Web.ARN()), Targets: []types.TargetDescription{{Id: aws.String(rig.IP(2*i + 1))}},
			})
			rig.Must(b, err)
		}))
		time.Sleep(gap)
	}
	warmMedian := func(times []time.Duration) float64 {
		return 1000 * slices.Sorted(slices.Values(times[1:]))[pairs/2].Seconds()
	}
	b.ReportMetric(warmMedian(brokered), "broker-ms")
	b.ReportMetric(warmMedian(direct), "direct-ms")
	report(b, "x-direct", warmMedian(brokered)/warmMedian(direct), 1.3)
}
