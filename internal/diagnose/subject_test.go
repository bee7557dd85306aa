package diagnose

import (
	"testing"

	"github.com/tgbroker/tgbroker/internal/model"
)

func TestWhichTargetIsCheckedIfNoneIsNamed(t *testing.T) {
	failing := model.Health{State: model.StateUnhealthy, Reason: "Target.FailedHealthChecks"}
	awsFault := model.Health{State: model.StateUnhealthy, Reason: model.ReasonAWSFault}
	unused := model.Health{State: model.StateUnused, Reason: model.ReasonNotInUse}
	for name, c := range map[string]struct {
		healths []model.Health
		// wantPort is zero for no target.
		wantPort model.Port
	}{
		"none is at fault":      {[]model.Health{healthy, draining, awsFault}, 0},
		"the first that fails":  {[]model.Health{healthy, failing, failing}, 81},
		"an unused one":         {[]model.Health{healthy, unused}, 81},
		"a timeout comes first": {[]model.Health{failing, unused, timedOut}, 82},
		"then any that fails":   {[]model.Health{unused, failing}, 81},
	} {
		var got model.Port
		if target := subjectWith(c.healths...).unhealthyTarget(); target != nil {
			got = target.Port
		}
		if got != c.wantPort {
			t.Errorf("%s: got port %d, want %d", name, got, c.wantPort)
		}
	}
}
