package model

import (
	"strconv"
	"strings"
)

const redacted = "[redacted]"

// Secret is text that must not reach a reply, a log, a metric or the store.
// It prints as a placeholder; convert it to a string to use it.
type Secret string

func (Secret) String() string { return redacted }

// GoString hides the secret from the %#v verb.
func (Secret) GoString() string { return redacted }

// MarshalText hides the secret from JSON and from structured logs.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// Redact removes the secrets from text that someone else wrote.
func Redact(text string, secrets ...Secret) string {
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, string(secret), redacted)
		}
	}
	return text
}

// Quote makes a caller's text fit for a message: short, on one line, and free
// of control characters.
func Quote(s string) string { return strconv.Quote(Clip(s, 200)) }

// Clip cuts s to about limit bytes of valid UTF-8, and marks the cut.
func Clip(s string, limit int) string {
	if len(s) <= limit {
		return strings.ToValidUTF8(s, "")
	}
	return strings.ToValidUTF8(s[:limit], "") + "..."
}
