package model_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	lambdaARN = "arn:aws:lambda:us-east-1:222222222222:function:shop"
	albARN    = "arn:aws:elasticloadbalancing:us-east-1:222222222222:loadbalancer/app/lambda/0123456789abcdef"
)

func TestParseTargetID(t *testing.T) {
	for text, want := range map[string]model.TargetType{
		"10.0.0.5": model.TypeIP, "fd00::1": model.TypeIP, "i-0123456789abcdef0": model.TypeInstance, albARN: model.TypeALB,
		lambdaARN: model.TypeLambda, lambdaARN + ":live": model.TypeLambda, lambdaARN + ":$LATEST": model.TypeLambda,
	} {
		id, err := model.ParseTargetID(text)
		if _, isIP := id.Addr(); err != nil || string(id) != text || id.Type() != want || isIP != (want == model.TypeIP) {
			t.Errorf("%s: got %s of type %s, %v", text, id, id.Type(), err)
		}
	}
	for _, text := range []string{
		"", "web.example.test", "10.0.0", "10.0.0.05", "10.0.0.256", "167772165", " 10.0.0.5", "10.0.0.0/24", "fe80::1%eth0", "[fd00::1]",
		"i-", "I-0ABC", "i-0abc\n", lambdaARN + ":a:b", lambdaARN + strings.Repeat("x", 512), strings.Replace(albARN, "/app/", "/net/", 1),
	} {
		if id, err := model.ParseTargetID(text); err == nil {
			t.Errorf("%q: got %s", text, id)
		}
	}
	for _, text := range []string{"10.0.0.5:80", "[fd00::1]:80"} {
		if _, err := model.ParseTargetID(text); err == nil || !strings.Contains(err.Error(), "includes a port") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestEverySpellingOfAnAddressIsOneID(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{4, 16}).Draw(t, "size")
		addr, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "bytes"))
		wide := netip.AddrFrom16(addr.As16())
		for _, text := range []string{addr.String(), wide.String(), wide.StringExpanded(), strings.ToUpper(wide.StringExpanded())} {
			if id, err := model.ParseTargetID(text); string(id) != addr.Unmap().String() {
				t.Fatalf("%s: got %s, %v", text, id, err)
			}
		}
	})
}

func TestTargetString(t *testing.T) {
	for want, target := range map[string]model.Target{
		"10.0.0.5:80": {ID: "10.0.0.5", Port: 80}, "[fd00::1]:80": {ID: "fd00::1", Port: 80}, "fd00::1": {ID: "fd00::1"},
		"i-0abc:65535": {ID: "i-0abc", Port: 65535}, albARN + ":443": {ID: albARN, Port: 443}, lambdaARN: {ID: lambdaARN},
	} {
		if got := target.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTargetsSortOneWay(t *testing.T) {
	sorted := []model.Target{
		{ID: "i-0a", Port: 90}, {ID: "i-0b", Port: 80}, {ID: "9.0.0.1"}, {ID: "10.0.0.9", Port: 9}, {ID: "10.0.0.9", Port: 10},
		{ID: "10.0.0.10"}, {ID: "::1"}, {ID: "fd00::a"}, {ID: "fd00::10"},
	}
	rapid.Check(t, func(t *rapid.T) {
		shuffled := rapid.Permutation(sorted).Draw(t, "targets")
		if got := slices.SortedFunc(slices.Values(shuffled), model.Target.Compare); !slices.Equal(got, sorted) {
			t.Fatalf("got %v", got)
		}
	})
}
