package config

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

func parseText(s string) (string, error) {
	if s == "" || s != strings.TrimSpace(s) {
		return "", errors.New("is empty, or has white space at one end: give the text alone")
	}
	return s, nil
}

// checked returns a parser that keeps the text if check accepts it.
func checked[T ~string | ~[]byte](check func(T) error) func(T) (T, error) {
	return func(text T) (T, error) { return text, check(text) }
}

func parseBool(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false: write one of them", model.Quote(s))
}

const maxNumber = 1_000_000_000

func parseRate(s string) (float64, error) {
	if rate, err := strconv.ParseFloat(s, 64); err == nil && rate > 0 && rate <= maxNumber {
		return rate, nil
	}
	return 0, fmt.Errorf("%s is not a rate: want a number such as 4 or 0.5, above 0 and at most %d", model.Quote(s), maxNumber)
}

// parseCount takes 1e+06 too, which is how Helm writes a million.
func parseCount(s string) (int, error) {
	if count, err := parseRate(s); err == nil && count == float64(int(count)) {
		return int(count), nil
	}
	return 0, fmt.Errorf("%s is not a count: want a whole number from 1 to %d", model.Quote(s), maxNumber)
}

func durationFrom(least time.Duration) parser[time.Duration] {
	return func(s string) (time.Duration, error) {
		if d, err := time.ParseDuration(s); err == nil && d >= least {
			return d, nil
		}
		return 0, fmt.Errorf("%s is not a duration of at least %v: want a number and a unit, such as 60s, 5m or 1h", model.Quote(s), least)
	}
}

// parseTime reads a date alone as its first moment in UTC, as YAML does.
func parseTime(s string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02 15:04:05Z07:00", time.DateOnly} {
		if t, err := time.Parse(layout, s); err == nil && !t.IsZero() { // zero would mean never
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%s is not a time: want 2030-01-31T18:00:00Z, with its zone, or the date 2030-01-31", model.Quote(s))
}

func parseCIDR(s string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(s)
	if addr, addrErr := netip.ParseAddr(s); addrErr == nil && addr.Zone() == "" {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	switch {
	case err != nil:
		return prefix, fmt.Errorf("%s is not a CIDR: want a range such as 10.50.0.0/16, or one address", model.Quote(s))
	case prefix != prefix.Masked():
		return prefix, fmt.Errorf("%s has host bits set: write %s for the range, or %s for the one address", prefix, prefix.Masked(), prefix.Addr())
	case prefix.Addr().Is4In6():
		return prefix, fmt.Errorf("%s is IPv4-mapped, and would match no target: write %s",
			prefix, netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96))
	}
	return prefix, nil
}
