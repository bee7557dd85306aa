package process

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
	"github.com/tgbroker/tgbroker/test/rig"
)

const hostExamples = "deploy/examples/hosts/"

// hostFleet is instances and tasks behind a load balancer in another account. Their addresses are data, which stand for apps on loopback.
type hostFleet struct {
	rig.HostsSite
	t        *testing.T
	group    *awssim.Group
	balancer *awssim.Balancer
	apps     map[string]*rig.Process
}

func startHostFleet(t *testing.T, addresses ...string) *hostFleet {
	aws := rig.NewAWS(awssim.Options{})
	f := &hostFleet{HostsSite: aws.StartHostsSite(t, aws.Site(t), rig.Config{}), t: t, group: aws.Web, apps: map[string]*rig.Process{}}
	servers := map[netip.AddrPort]netip.AddrPort{}
	for _, address := range addresses {
		app := rig.Spawn(t, nil, rig.Program(t, "test/process/app"))
		app.Await("the app listens", func() bool { return strings.HasSuffix(app.Stdout.String(), "\n") })
		f.apps[address] = app
		servers[netip.MustParseAddrPort(address+":8080")] = netip.MustParseAddrPort(strings.TrimSpace(app.Stdout.String()))
	}
	f.balancer = f.group.StartBalancer(awssim.BalancerSpec{Lag: lag, CheckEvery: 200 * time.Millisecond, Servers: servers})
	t.Cleanup(f.balancer.Close)
	return f
}

// startAgent runs an example's command with shorter times, and waits until the target is healthy.
func (f *hostFleet) startAgent(env, args []string) *rig.Process {
	health := rig.FreeAddr(f.t)
	agent := rig.Spawn(f.t, env, f.Program, append(args, "--settle", settle, "--ttl", "5s", "--health-listen", health)...)
	agent.Await("the target is ready", func() bool { return rig.Succeeds("http://" + health + "/readyz") })
	return agent
}

// unitSetting returns the words of a setting in the example's systemd unit.
func unitSetting(t *testing.T, key string) []string {
	_, rest, _ := strings.Cut(rig.ProjectFile(t, hostExamples+"tgbroker-agent.service"), "\n"+key+"=")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

func (f *hostFleet) startInstance(address string) (*awssim.InstanceMetadata, *rig.Process) {
	metadata := f.InstanceRole.RunInstance(awssim.InstanceSpec{IPv4: address, Zone: "us-east-1b", TargetState: "InService"})
	return metadata, f.startAgent(f.InstanceEnv(metadata), unitSetting(f.t, "ExecStart")[1:])
}

type exampleContainer struct {
	Name        string
	Command     []string
	DependsOn   []struct{ ContainerName string }
	StopTimeout int
	HealthCheck struct{ Command []string }
}

func exampleTask(t *testing.T) (app, agent exampleContainer) {
	var task struct{ ContainerDefinitions []exampleContainer }
	rig.Must(t, json.Unmarshal([]byte(rig.ProjectFile(t, hostExamples+"task-definition.json")), &task))
	return task.ContainerDefinitions[0], task.ContainerDefinitions[1]
}

// timeToDrain adds up the --settle and the --drain-timeout of a command.
func timeToDrain(t *testing.T, args []string) (total time.Duration) {
	for _, flag := range []string{"--settle", "--drain-timeout"} {
		value, err := time.ParseDuration(args[slices.Index(args, flag)+1])
		rig.Must(t, err)
		total += value
	}
	return total
}

func TestTheExamplesStopTheAgentFirstAndGiveItTime(t *testing.T) {
	app, agent := exampleTask(t)
	rig.Equal(t, "what the agent depends on, and the app", fmt.Sprint(agent.DependsOn, app.DependsOn), "[{"+app.Name+"}] []")
	rig.AtMost(t, "the task's time to drain", timeToDrain(t, agent.Command), time.Duration(agent.StopTimeout)*time.Second)
	rig.AtMost(t, "its stopTimeout", agent.StopTimeout, 120)

	rig.Equal(t, "the unit is ordered after its app", slices.Contains(unitSetting(t, "After"), unitSetting(t, "PartOf")[0]), true)
	allowed, err := time.ParseDuration(unitSetting(t, "TimeoutStopSec")[0])
	rig.Must(t, err)
	rig.AtMost(t, "the unit's time to drain", timeToDrain(t, unitSetting(t, "ExecStart")), allowed)
}

func TestTheExampleTaskIsHealthyOnlyOnceItsAgentIsReady(t *testing.T) {
	app, agent := exampleTask(t)
	health := agent.Command[slices.Index(agent.Command, "--health-listen")+1]
	rig.Contains(t, strings.Join(app.HealthCheck.Command, " "), "http://"+health+"/readyz")
}

func TestAScaleInASpotNoticeAndATaskStopDropNoRequest(t *testing.T) {
	t.Parallel()
	const stays, scaledIn, spot, task = "10.44.0.1", "10.44.0.2", "10.44.0.3", "10.45.0.1"
	f := startHostFleet(t, stays, scaledIn, spot, task)
	f.startInstance(stays)
	scaledInMetadata, scaledInAgent := f.startInstance(scaledIn)
	spotMetadata, spotAgent := f.startInstance(spot)
	_, container := exampleTask(t)
	taskAgent := f.startAgent(f.TaskEnv(awssim.TaskSpec{IPv4: task}), container.Command)
	claims, err := f.Operator().API.ListClaims(f.Operator().Context(), &pb.ListClaimsRequest{ZoneId: "use1-az2"})
	rig.Must(t, err)
	rig.Equal(t, "the claims in the instances' zone", claims.GetTotalSize(), 3)
	rig.Contains(t, taskAgent.Stderr.String(), `"zone_id":"use1-az1"`)

	traffic := rig.StartTraffic(t, f.balancer)
	// A lifecycle hook and a Spot notice each leave a fixed time, after which the instance is simply gone.
	const notice = 5 * time.Second
	scaledInMetadata.SetTargetState("Terminated")
	spotMetadata.GiveSpotNotice()
	deadline := time.After(notice)
	rig.Equal(t, "the task's agent's exit code", taskAgent.Stop(), 0)
	f.apps[task].Kill()
	<-deadline
	for _, process := range []*rig.Process{f.apps[scaledIn], scaledInAgent, f.apps[spot], spotAgent} {
		process.Kill()
	}
	time.Sleep(2 * lag)
	rig.Equal(t, "dropped requests", traffic.Stop(), 0)
	rig.Holds(t, f.group, stays+":8080")
}

func TestAHostThatVanishesDropsRequestsAndIsRemovedByItsLease(t *testing.T) {
	t.Parallel()
	const stays, vanishes = "10.44.0.1", "10.44.0.2"
	f := startHostFleet(t, stays, vanishes)
	f.startInstance(stays)
	_, agent := f.startInstance(vanishes)
	traffic := rig.StartTraffic(t, f.balancer)
	agent.Kill()
	f.apps[vanishes].Kill()
	rig.AwaitTargets(t, f.group, stays+":8080")
	rig.AwaitText(t, f.Broker.Stdout.String, `"rule":"lapsed_unhealthy"`)
	if traffic.Stop() == 0 {
		t.Error("no request was dropped, so the test of the drains proves nothing")
	}
}

func TestTokenFlagsAndTheAgentNameWhatIsWrong(t *testing.T) {
	t.Parallel()
	f := startHostFleet(t)
	instance := f.InstanceEnv(f.InstanceRole.RunInstance(awssim.InstanceSpec{IPv4: "10.44.0.1"}))
	nowhere := []string{"TGBROKER_BROKER=" + f.Addr, "TGBROKER_PLAINTEXT=true", "AWS_ENDPOINT_URL=" + f.Endpoint}
	token := rig.WriteFile(t, f.Dir, "token", "\ufeff"+rig.OperatorToken+"\r\n")
	agent := "agent|--target-group|" + rig.Name(f.group)
	for _, c := range []struct {
		env  []string
		args string
		code int
		says string
	}{
		{instance, "whoami|--aws-identity", 0, "10.44.0.1"},
		{append(slices.Clip(instance), "TGBROKER_TOKEN_FILE=absent"), "whoami|--aws-identity", 0, "aws:444444444444:role/web"},
		{instance, "whoami|--aws-identity|--aws-audience|other", 1, "must allow sts:GetWebIdentityToken"},
		{nowhere, "whoami|--aws-identity", 1, "set AWS_REGION"},
		{append(slices.Clip(nowhere), "AWS_REGION=us-east-1"), "whoami|--aws-identity", 1, "found no AWS credentials"},
		{nowhere, "whoami|--token-command|cat " + token, 0, "token:operator"},
		{nowhere, "whoami|--token-command|echo not logged in >&2; exit 3", 1, `exit status 3): "not logged in"`},
		{nowhere, "whoami|--token-command|echo two words", 1, "the token alone"},
		{nowhere, "whoami|--token-command|yes", 1, "more than 64 KiB"},
		{nowhere, "whoami|--token-command|absent-program", 1, "not found"},
		{nowhere, "whoami|--token-command|true|--token-file|" + token, 2, "each give a token"},
		{nowhere, "whoami|--aws-audience|other", 2, "only with --aws-identity"},
		{nowhere, agent, 2, "missing --self"},
		{nowhere, agent + "|--self|ec2", 1, "cannot read the instance metadata"},
		{nowhere, agent + "|--self|ecs", 1, "ECS_CONTAINER_METADATA_URI_V4 is not set"},
		{f.TaskEnv(awssim.TaskSpec{IPv4: "172.17.0.2", NetworkMode: "bridge"}), agent + "|--self|ecs", 1, "networkMode awsvpc"},
	} {
		p := rig.Spawn(t, c.env, f.Program, strings.Split(c.args, "|")...)
		rig.Equal(t, "the exit code of "+c.args, p.Wait(), c.code)
		rig.Contains(t, p.Stdout.String()+p.Stderr.String(), c.says)
	}

	podToken := rig.WriteFile(t, f.Dir, "operator", rig.OperatorToken)
	rig.Spawn(t, nowhere, rig.Binary(t, "broker-sidecar"), "--token-command", "cat "+podToken, "--target-group", rig.Name(f.group), "--ip", "10.0.1.1", "--health-listen", "127.0.0.1:0")
	rig.AwaitTargets(t, f.group, "10.0.1.1:80")
}
