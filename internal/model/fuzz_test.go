package model_test

import (
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/model"
)

func FuzzParseGroupRef(f *testing.F) {
	f.Add("arn:aws-cn:elasticloadbalancing:cn-north-1:222222222222:targetgroup/shop-web/0123456789abcdef")
	f.Add("001122334455/us-east-1/shop")
	f.Add("222222222222/evil.example/shop\n")
	f.Fuzz(func(t *testing.T, text string) {
		// The region becomes part of a host name.
		if ref, err := model.ParseGroupRef(text); err == nil && (ref.String() != text || strings.ContainsAny(string(ref.Region), "./:@\n")) {
			t.Errorf("%q is read as %#v", text, ref)
		}
	})
}

func FuzzParseTargetID(f *testing.F) {
	for _, seed := range []string{"10.0.1.5", "::FFFF:10.0.1.5", "fe80::1%eth0", "i-0123456789abcdef0", "arn:aws:lambda:us-east-1:222222222222:function:f:7"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, err := model.ParseTargetID(text)
		if err != nil {
			return
		}
		again, err := model.ParseTargetID(string(id))
		if _, isIP := id.Addr(); err != nil || again != id || isIP != (id.Type() == model.TypeIP) {
			t.Errorf("%q is read as %q, of type %s, and that as %q", text, id, id.Type(), again)
		}
	})
}
