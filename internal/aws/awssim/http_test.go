package awssim_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
)

func onLoopback(t *testing.T, options awssim.Options) (world, *httptest.Server) {
	w := newWorld(t, options)
	server := httptest.NewServer(w.sim)
	t.Cleanup(server.Close)
	t.Cleanup(w.sim.Close)
	w.config.BaseEndpoint, w.config.HTTPClient = &server.URL, server.Client()
	return w, server
}

func TestAssumeRegisterAndReadOverHTTP(t *testing.T) {
	w, _ := onLoopback(t, awssim.Options{})
	broker := w.sim.AddUser(awssim.UserSpec{Account: "111111111111"})
	w = w.as(broker.Keys()).session(w.sim.AddRole(awssim.RoleSpec{Trusts: []string{broker.ARN()}}))

	w.ok(w.register(target{ID: "10.0.1.5", Port: 8080}))
	w.holds("10.0.1.5:8080")
	out, err := w.describeHealth()
	w.ok(err)
	equal(w, out.TargetHealthDescriptions[0].Target, &descriptions([]target{{ID: "10.0.1.5", Port: 8080, Zone: "us-east-1a"}})[0])

	id, _ := awsmiddleware.GetRequestIDMetadata(out.ResultMetadata)
	equal(w, id, w.sim.Calls(awssim.Filter{Action: awssim.DescribeTargetHealth})[0].RequestID)
	refusal, _ := errors.AsType[*awshttp.ResponseError](w.register(ip("8.8.8.8")))
	equal(w, refusal.ServiceRequestID(), w.sim.Calls(awssim.Filter{Code: awssim.ValidationError})[0].RequestID)
}

func TestDroppedConnectionOverHTTP(t *testing.T) {
	w, _ := onLoopback(t, awssim.Options{})
	w.sim.Inject(awssim.Fault{Effect: awssim.ApplyThenDrop})
	w.unanswered(w.register(ip("10.0.0.1")))
	w.holds("10.0.0.1:80")
}

func TestHandlerEndsWhenItsClientLeaves(t *testing.T) {
	w, server := onLoopback(t, awssim.Options{})
	hang := w.sim.Inject(awssim.Fault{Effect: awssim.Hang})
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-hang.Struck(); cancel() }()
	w.unanswered(w.registerUntil(ctx, ip("10.0.0.1")))
	server.Close() // waits for handlers
	equal(w, w.sim.Count(awssim.Filter{Open: true}), 0)
}

func TestConcurrentWritesAllLand(t *testing.T) {
	w, _ := onLoopback(t, awssim.Options{Limits: awssim.Limits{Off: true}})
	var clients sync.WaitGroup
	for i := range 30 {
		clients.Go(func() {
			if err := errors.Join(w.register(ip(fmt.Sprint("10.0.0.", i))), w.read()); err != nil {
				t.Error(err)
			}
			w.group.SetTags(map[string]string{"calls": fmt.Sprint(w.sim.Count(awssim.Filter{Group: w.group}))})
		})
	}
	clients.Wait()
	equal(w, len(w.group.Targets()), 30)
}

func TestUnknownActionIsRefused(t *testing.T) {
	simulate(t, awssim.Options{}, func(w world) {
		_, err := w.elb().ModifyTargetGroup(w.Context(), &elb.ModifyTargetGroupInput{TargetGroupArn: aws.String(w.group.ARN())})
		w.ends(err, awssim.InvalidAction, "ModifyTargetGroup")
	})
}

// unanswered checks that a call failed without any HTTP response.
func (w world) unanswered(err error) {
	w.Helper()
	if err == nil || statusOf(err) >= http.StatusOK {
		w.Fatalf("got %v, want no answer", err)
	}
}
