package diagnose

import (
	"testing"

	"github.com/tgbroker/tgbroker/internal/model"
)

func TestHealthFailsOnlyIfNothingElseExplainsIt(t *testing.T) {
	failedWrite := LastAWSError.Found(Fail, "denied")
	for name, c := range map[string]struct {
		health  model.Health
		earlier []Check
		path    Status
		want    Status
		text    string
	}{
		"healthy":                 {healthy, nil, Fail, Pass, "the group has 1 healthy"},
		"an unexplained timeout":  {timedOut, nil, Pass, Fail, "the health checks get no answer"},
		"a blocked port":          {timedOut, nil, Fail, Warn, "Mend security_groups first"},
		"the first of two causes": {timedOut, []Check{Zone.Found(Fail, "off")}, Fail, Warn, "Mend zone first"},
		"draining":                {draining, nil, Pass, Warn, "it has been deregistered"},
		"a stopped instance":      {model.Health{State: model.StateUnused, Reason: "Target.InvalidState"}, nil, Pass, Fail, "Start it"},
		"a new reason":            {model.Health{State: model.StateUnavailable, Reason: "Target.New"}, nil, Pass, Warn, "does not know this reason"},
		"a failed write explains an absent target": {model.Absent, []Check{failedWrite}, Pass, Warn, "Mend last_aws_error first"},
		"a failed write explains no timeout":       {timedOut, []Check{failedWrite}, Pass, Fail, "Check the security groups"},
	} {
		s := subjectWith(c.health)
		cause := causeOfHealth(s, c.earlier, Check{Name: SecurityGroups, Status: c.path})
		expect(t, name, checkHealth(s, cause), c.want, c.text)
	}
}

func TestTheFixBehindAnNLBNamesEveryCauseOfAFailedCheck(t *testing.T) {
	s := subjectWith(model.Health{State: model.StateUnhealthy, Reason: model.ReasonChecksFailed})
	s.Protocol = "TCP"
	for _, cause := range []string{"listens", "security groups", "path and success codes"} {
		expect(t, cause, checkHealth(s, ""), Fail, cause)
	}
}
