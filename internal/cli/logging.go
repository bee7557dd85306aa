package cli

import (
	"io"
	"log/slog"

	"github.com/spf13/cobra"
)

type (
	logLevel  string
	logFormat string
)

const (
	logJSON logFormat = "json"
	logText logFormat = "text"
)

var slogLevels = map[logLevel]slog.Level{
	"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError,
}

// logSettings starts out as a command's defaults.
type logSettings struct {
	level  logLevel
	format logFormat
}

func (s *logSettings) addFlags(cmd *cobra.Command) {
	addChoice(cmd, &s.level, "log-level", "", "the least severe messages to log", "debug", "info", "warn", "error")
	addChoice(cmd, &s.format, "log-format", "", "format of the log on standard error", logJSON, logText)
}

func (s *logSettings) logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: slogLevels[s.level]}
	if s.format == logText {
		return slog.New(slog.NewTextHandler(w, options))
	}
	return slog.New(slog.NewJSONHandler(w, options))
}
