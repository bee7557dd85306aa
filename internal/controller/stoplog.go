package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
)

// quietStop is the handler for the logs of controller-runtime and client-go. On a clean stop they report the release
// of the Lease, and any call that the stop cancels, as errors. This lowers those lines to information.
type quietStop struct{ slog.Handler }

func (h quietStop) Handle(ctx context.Context, record slog.Record) error {
	switch {
	case isLeaseRelease(record):
		record = slog.NewRecord(record.Time, slog.LevelInfo, "left the leader election", record.PC)
	case record.Level > slog.LevelInfo && isCancelledCall(record):
		record.Level = slog.LevelInfo
	default:
		return h.Handler.Handle(ctx, record)
	}
	if !h.Enabled(ctx, slog.LevelInfo) {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

func (h quietStop) WithAttrs(attrs []slog.Attr) slog.Handler {
	return quietStop{h.Handler.WithAttrs(attrs)}
}

func (h quietStop) WithGroup(name string) slog.Handler { return quietStop{h.Handler.WithGroup(name)} }

func isLeaseRelease(record slog.Record) bool {
	if record.Message != "error received after stop sequence was engaged" {
		return false
	}
	for attr := range record.Attrs {
		if fmt.Sprint(attr.Value) == "leader election lost" {
			return true
		}
	}
	return false
}

func isCancelledCall(record slog.Record) bool {
	for attr := range record.Attrs {
		if err, ok := attr.Value.Any().(error); ok && errors.Is(err, context.Canceled) {
			return true
		}
	}
	return false
}
