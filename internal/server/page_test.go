package server

import (
	"testing"

	"github.com/tgbroker/tgbroker/internal/model"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

func FuzzPageToken(f *testing.F) {
	f.Add(nextPageToken("shop", model.Target{ID: "10.0.1.5", Port: 80}), int32(10))
	f.Add(nextPageToken("other", model.Target{}), int32(0))
	f.Add("bnVsbA", int32(-1))
	f.Fuzz(func(t *testing.T, token string, size int32) {
		page, err := parsePage[model.Target](&pb.ListRequest{PageToken: token, PageSize: size}, "shop")
		switch {
		case err != nil && !model.HasReason(err, model.InvalidRequest):
			t.Errorf("got %v", err)
		case err == nil && (page.Size < 1 || page.Size > maxPageSize || (page.After == nil) != (token == "")):
			t.Errorf("%q and %d are read as %+v", token, size, page)
		}
	})
}
