package server

import (
	"encoding/base64"
	"encoding/json"
	"fmt"

	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/service"
)

const maxPageSize = 1000

type pagedRequest interface {
	GetPageSize() int32
	GetPageToken() string
}

// pageToken is a position, not a snapshot, so it outlives a restart. It grants
// nothing: every page is authorized afresh.
type pageToken[Key any] struct {
	Listing string `json:"l"`
	After   *Key   `json:"a"`
}

// parsePage reads which part of the named listing is wanted.
func parsePage[Key any](req pagedRequest, listing string) (service.Page[Key], error) {
	page := service.Page[Key]{Size: int(req.GetPageSize())}
	if page.Size < 0 {
		return page, invalid("page_size", fmt.Errorf("%d is negative: want 1 to %d", page.Size, maxPageSize))
	}
	if page.Size == 0 || page.Size > maxPageSize {
		page.Size = maxPageSize
	}
	if req.GetPageToken() == "" {
		return page, nil
	}
	var token pageToken[Key]
	text, err := base64.RawURLEncoding.DecodeString(req.GetPageToken())
	if err != nil || json.Unmarshal(text, &token) != nil || token.Listing != listing || token.After == nil {
		return page, invalid("page_token", fmt.Errorf("%s is not a next_page_token of this same request: start again without one", model.Quote(req.GetPageToken())))
	}
	page.After = token.After
	return page, nil
}

func nextPageToken[Key any](listing string, last Key) string {
	text, _ := json.Marshal(pageToken[Key]{listing, &last}) // Keys are plain data.
	return base64.RawURLEncoding.EncodeToString(text)
}
