package rig

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

// Diagnosis is the checks of one Diagnose.
type Diagnosis struct {
	Checks []*pb.Check
	t      testing.TB
}

// Diagnose diagnoses the group, or one target in it.
func (c *Client) Diagnose(group string, target ...string) Diagnosis {
	c.t.Helper()
	req := &pb.DiagnoseRequest{TargetGroup: group}
	if len(target) > 0 {
		req.Target = Targets(target...)[0]
	}
	resp, err := c.API.Diagnose(c.Context(), req)
	Must(c.t, err)
	return Diagnosis{resp.GetChecks(), c.t}
}

func (d Diagnosis) String() string {
	var text strings.Builder
	for _, c := range d.Checks {
		fmt.Fprintf(&text, "%s %s %s: %s | %s\n", c.GetStatus(), c.GetName(), c.GetReason(), c.GetDetail(), c.GetFix())
	}
	return text.String()
}

// Check returns the check of that name, or nil.
func (d Diagnosis) Check(name string) *pb.Check {
	if i := slices.IndexFunc(d.Checks, func(c *pb.Check) bool { return c.GetName() == name }); i >= 0 {
		return d.Checks[i]
	}
	return nil
}

// Want checks one check's status, such as "WARN", and what its reason, detail and fix say.
func (d Diagnosis) Want(name, status string, says ...string) Diagnosis {
	d.t.Helper()
	c := d.Check(name)
	if c.GetStatus().String() != "CHECK_STATUS_"+status || status != "PASS" && c.GetFix() == "" {
		d.t.Errorf("want %s to be %s, with a fix unless it passes:\n%s", name, status, d)
	}
	Contains(d.t, c.GetReason()+" "+c.GetDetail()+" "+c.GetFix(), says...)
	return d
}

// WantFailing checks that exactly these checks fail.
func (d Diagnosis) WantFailing(names ...string) Diagnosis {
	d.t.Helper()
	var failing []string
	for _, c := range d.Checks {
		if c.GetStatus() == pb.CheckStatus_CHECK_STATUS_FAIL {
			failing = append(failing, c.GetName())
		}
	}
	if !slices.Equal(failing, names) {
		d.t.Errorf("want %v to fail:\n%s", names, d)
	}
	return d
}

// WantOnly checks that one check fails, saying these things, and no other.
func (d Diagnosis) WantOnly(name string, says ...string) Diagnosis {
	d.t.Helper()
	return d.WantFailing(name).Want(name, "FAIL", says...)
}

// WantGreen checks that every check passes.
func (d Diagnosis) WantGreen() {
	d.t.Helper()
	if slices.ContainsFunc(d.Checks, func(c *pb.Check) bool { return c.GetStatus() != pb.CheckStatus_CHECK_STATUS_PASS }) {
		d.t.Errorf("want every check to pass:\n%s", d)
	}
}
