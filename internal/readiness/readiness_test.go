package readiness

import (
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/model"
)

func TestEachReasonThatABlockedPortGivesNamesSecurityGroups(t *testing.T) {
	for _, reason := range []model.HealthReason{model.ReasonTimeout, model.ReasonChecksFailed} {
		verdict := Of(model.Health{State: model.StateUnhealthy, Reason: reason})
		if verdict.Ready || !verdict.NeedsAttention || !strings.Contains(verdict.Explanation, "security groups") {
			t.Errorf("%s: got %+v", reason, verdict)
		}
	}
}

func TestAFailedCheckBehindAnNLBMayBeABadStatus(t *testing.T) {
	verdict := Of(model.Health{State: model.StateUnhealthy, Reason: model.ReasonChecksFailed})
	if !strings.Contains(verdict.Explanation, "success code") {
		t.Errorf("got %+v", verdict)
	}
}
