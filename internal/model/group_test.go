package model_test

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tgbroker/tgbroker/internal/model"
)

func TestParseAccountID(t *testing.T) {
	for text, valid := range map[string]bool{
		"001122334455": true, "1122334455": false, "0011223344556": false, "0011-2233-4455": false, "001122334455\n": false, "*": false, "": false,
	} {
		if got, err := model.ParseAccountID(text); (err == nil) != valid || valid && string(got) != text {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestRegionsAndTheirPartitions(t *testing.T) {
	for text, want := range map[string]model.Partition{
		"us-east-1": "aws", "ap-southeast-12": "aws", "cn-northwest-1": "aws-cn", "us-gov-west-1": "aws-us-gov", "eusc-de-east-1": "aws-eusc",
		"us-iso-east-1": "aws-iso", "us-isob-east-1": "aws-iso-b", "eu-isoe-west-1": "aws-iso-e", "us-isof-south-1": "aws-iso-f",
	} {
		if region, err := model.ParseRegion(text); err != nil || region.Partition() != want || !want.Known() {
			t.Errorf("%s: got %s, %v", text, region.Partition(), err)
		}
	}
	for _, text := range []string{"", "us-east", "us-east-1a", "US-EAST-1", "us-east-1.example.test", "us-east-1/", "us-east-1\n", "fips-us-east-1"} {
		if _, err := model.ParseRegion(text); err == nil {
			t.Errorf("%q passed for a region", text)
		}
	}
	if model.Partition("amazon").Known() || model.Partition("").Known() {
		t.Error("an invented partition is known")
	}
}

func TestParseGroupRefNamesTheFault(t *testing.T) {
	const arn = "arn:aws:elasticloadbalancing:us-east-1:222222222222:targetgroup/web/0123456789abcdef"
	with := func(old, replacement string) string { return strings.Replace(arn, old, replacement, 1) }
	for text, says := range map[string]string{
		"":                                      "not a target group:",
		"web":                                   "not a target group:",
		" " + arn:                               "not an account id",
		arn + "\n":                              "not a target group id",
		arn + "/more":                           "not a target group:",
		with("/0123456789abcdef", ""):           "not a target group:",
		with("0123456789abcdef", ""):            "not a target group id",
		with("targetgroup", "loadbalancer/app"): "not a target group:",
		with("us-east-1", "cn-north-1"):         "partition aws-cn",
		with("us-east-1", ""):                   "not a region",
		with("222222222222", "2222"):            "not an account id",
		with("web", "*"):                        "not a target group name",
		with("web", "a:b"):                      "not a target group name",
		with("web", "web-"):                     "not a target group name",
		with("web", strings.Repeat("w", 33)):    "not a target group name",
		"us-east-1/222222222222/web":            "not an account id",
		"222222222222/us-east-1/":               "not a target group name",
	} {
		if ref, err := model.ParseGroupRef(text); err == nil || !strings.Contains(err.Error(), says) || ref != (model.GroupRef{}) {
			t.Errorf("%q: got %v, want %q", text, err, says)
		}
	}
}

func TestGroupRefRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ref := model.GroupRef{
			Lane: model.Lane{
				Account: model.AccountID(rapid.StringMatching(`[0-9]{12}`).Draw(t, "account")),
				Region:  rapid.SampledFrom([]model.Region{"eu-west-1", "cn-north-1", "us-gov-east-1"}).Draw(t, "region"),
			},
			Name: rapid.StringMatching(`[a-zA-Z0-9]([a-z0-9-]{0,30}[a-z0-9])?`).Draw(t, "name"),
			ID:   rapid.StringMatching(`[0-9a-f]{16}`).Draw(t, "id"),
		}
		for _, want := range []model.GroupRef{ref, ref.WithoutID()} {
			if got, err := model.ParseGroupRef(want.String()); got != want || got.ByName() == strings.HasPrefix(want.String(), "arn:") {
				t.Fatalf("%s: got %+v, %v", want, got, err)
			}
		}
	})
}
