package assume_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/aws/awsaccount"
	"github.com/tgbroker/tgbroker/internal/model"
)

func TestADenialNamesSTSRegionOnlyIfTheRegionCanBeItsCause(t *testing.T) {
	for _, c := range []struct {
		region model.Region
		reply  stsError
		want   bool
	}{
		{"us-east-1", denied, false},
		{"ap-northeast-3", denied, false},
		{"eu-south-1", denied, true},
		{"ap-southeast-7", denied, true},
		{"us-west-2", stsError{http.StatusForbidden, "RegionDisabledException"}, true},
	} {
		run(t, func(h harness) {
			mapping := anyAccount
			mapping.STSRegion = c.region
			h.cache.Apply([]awsaccount.Mapping{mapping})
			h.sts.failWith(c.reply)
			_, err := h.cache.Session(h.Context(), east)
			if !model.HasReason(err, model.AssumeRoleDenied) || strings.Contains(err.Error(), "stsRegion") != c.want {
				h.Errorf("%s in %s: got %v, want a denial that names stsRegion: %t", c.reply.code, c.region, err, c.want)
			}
		})
	}
}
