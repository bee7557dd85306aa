package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

// useInstanceProfile has the program run with the credentials of an instance. It opens no connection.
func (b *sandbox) useInstanceProfile() {
	metadata := b.sim.AddRole(awssim.RoleSpec{Name: "host"}).RunInstance(awssim.InstanceSpec{IPv4: "10.0.0.5"})
	ask := func(method, path, header, value string) []byte {
		request, recorder := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
		request.Header.Set(header, value)
		metadata.ServeHTTP(recorder, request)
		return recorder.Body.Bytes()
	}
	token := ask(http.MethodPut, "/latest/api/token", "X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
	var keys struct{ AccessKeyID, SecretAccessKey, Token string }
	rig.Must(b, json.Unmarshal(ask(http.MethodGet, "/latest/meta-data/iam/security-credentials/host", "X-Aws-Ec2-Metadata-Token", string(token)), &keys))
	b.keys = awssim.Keys{AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.Token}
}

func (b *sandbox) wantNoSecret(more ...string) {
	b.Helper()
	for _, secret := range slices.Concat(b.sim.Secrets(), more) {
		if strings.Contains(b.out.String(), secret) {
			b.Errorf("the output has the secret %s", secret)
		}
	}
}

func TestEveryCheckIsMadeAgainstTheSimulatorAndNoneDiffers(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.enableFederation()
		b.useInstanceProfile()
		before := b.resources()
		b.run(exitOK, everyOptIn...)
		rig.Equal(b, "held or observed", len(b.named(outcomeHeld))+len(b.named(outcomeObserved)), len(allChecks))
		rig.Equal(b, "the resources", b.resources(), before)
		b.wantNoSecret("eyJ") // Every identity token starts so.
	})
}

func TestAPlainRunCostsNothingAndIsNeverThrottled(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.run(exitOK)
		rig.Equal(b, "not checked", b.named(outcomeNotChecked), []string{"role-organization", "token", "token-organization", "token-instance", "credentials-expired", "throttling"})
		rig.Equal(b, "load balancers", b.sim.Count(awssim.Filter{Action: awssim.CreateLoadBalancer}), 0)
		rig.Equal(b, "throttled calls", b.sim.Count(awssim.Filter{Code: awssim.Throttling})+b.sim.Count(awssim.Filter{Code: awssim.RequestLimitExceeded}), 0)
		b.wantNothingLeft()
	})
}

func TestTheRunWaitsForAnAWSThatIsSlowToAgree(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.sim.Configure(func(o *awssim.Options) { o.ReadLag, o.RuleReadLag = 3*time.Second, 3*time.Second })
		faults := []*awssim.Injection{
			b.refuse(awssim.CreateSubnet, 3, "InvalidVpcID.NotFound"),
			b.refuse(awssim.CreateNetworkInterface, 3, "InvalidGroup.NotFound"),
			b.refuse(awssim.CreateLoadBalancer, 3, "InvalidSubnet"),
			b.refuse(awssim.PutRolePolicy, 3, "NoSuchEntity"),
			b.refuse(awssim.AssumeRole, 3, awssim.AccessDenied),
			b.refuse(awssim.DescribeTargetHealth, 3, awssim.TargetGroupNotFound),
			b.refuse(awssim.RegisterTargets, 3, awssim.Throttling),
			b.refuse(awssim.DeleteSubnet, 3, "DependencyViolation"),
			b.refuse(awssim.DeleteRole, 3, "DeleteConflict"),
		}
		b.run(exitOK, "--load-balancer")
		for _, fault := range faults {
			rig.Equal(b, "calls that a fault struck", fault.Hits(), 3)
		}
		b.wantNothingLeft()
	})
}

func TestTheRunWaitsForANewRolesSessionToBeAccepted(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.only("policy-targets")
		fault := b.refuse(awssim.DeregisterTargets, 3, "InvalidClientTokenId")
		b.run(exitOK)
		rig.Equal(b, "calls that the fault struck", fault.Hits(), 3)
	})
}

func TestAllThatIsCreatedIsTaggedAndWasInThePlan(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.only("zone-inside")
		var plan string
		var created map[string]map[string]string
		b.intercept = func(call url.Values, forward func() reply) reply {
			switch call.Get("Action") {
			case "GetCallerIdentity":
				plan = b.out.String()
			case "RegisterTargets":
				created = b.sim.Resources()
			}
			return forward()
		}
		b.run(exitOK, everyOptIn...)
		rig.Equal(b, "resources in the plan", strings.Count(plan, "    tgbc-"), len(created))
		for id, tags := range created {
			rig.Equal(b, "the run tag of "+id, tags[runTag], b.runID())
			rig.Contains(b, plan, "    "+tags["Name"]+"\n")
		}
		rig.Contains(b, plan, "COSTS MONEY", "THROTTLES THE ACCOUNT")
	})
}

func TestNoSecretIsPrintedWhenAWSQuotesTheRequest(t *testing.T) {
	for _, action := range []string{"GetCallerIdentity", "CreateVpc", "CreateRole", "AssumeRole", "RegisterTargets", "GetWebIdentityToken", "DeleteVpc"} {
		t.Run(action, func(t *testing.T) {
			inSandbox(t, func(b *sandbox) {
				b.useInstanceProfile()
				b.only("policy-targets", "token")
				var externalIDs []string
				b.intercept = func(call url.Values, forward func() reply) reply {
					if _, rest, found := strings.Cut(call.Get("AssumeRolePolicyDocument"), `"sts:ExternalId":["`); found {
						id, _, _ := strings.Cut(rest, `"`)
						externalIDs = append(externalIDs, id)
					}
					if call.Get("Action") != action {
						return forward()
					}
					quoted := "The request was " + strings.ReplaceAll(call.Encode(), "&", " ")
					if strings.HasSuffix(action, "Vpc") {
						return reply{http.StatusBadRequest, "<Response><Errors><Error><Code>Odd</Code><Message>" + quoted + "</Message></Error></Errors></Response>"}
					}
					return refusal("Odd", quoted)
				}
				b.runUntil(b.Context(), append(goAhead, "--patience", "1s")...)
				rig.Contains(b, b.out.String(), "The request was Action="+action)
				b.wantNoSecret(externalIDs...)
			})
		})
	}
}

func TestTheManualListsEveryCheck(t *testing.T) {
	page := rig.ProjectFile(t, "docs/conformance.md")
	for _, c := range allChecks {
		rig.Contains(t, page, "`"+c.name+"`")
	}
}
