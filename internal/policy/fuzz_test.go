package policy_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/policy"
)

func FuzzPattern(f *testing.F) {
	f.Add("blue:system:serviceaccount:shop:*", "blue:system:serviceaccount:shop:web")
	f.Add("a*b*c", "ab:c")
	f.Add("*", "a:b")
	f.Fuzz(func(t *testing.T, text, subject string) {
		pattern, err := policy.ParsePattern(text)
		oracle, unusable := regexp.Compile(`^` + strings.ReplaceAll(regexp.QuoteMeta(text), `\*`, `[^:]*`) + `$`)
		if err != nil || unusable != nil || strings.ContainsRune(text+subject, '\ufffd') {
			return
		}
		if want := text == "*" || oracle.MatchString(subject); pattern.Match(subject) != want {
			t.Errorf("%q on %q: want %t", text, subject, want)
		}
	})
}
