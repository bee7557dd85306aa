package store

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"syscall"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// access is a way to open the database, as URI parameters. None creates the file.
type access string

const (
	readWrite access = "mode=rw&_txlock=immediate&_busy_timeout=2000&_journal_mode=WAL&_synchronous=FULL" +
		"&_foreign_keys=1&_pragma=journal_size_limit(16777216)"
	// readWithLog sees what is in the -wal file, and cannot checkpoint it.
	readWithLog access = "mode=ro&_busy_timeout=2000"
	// readFileAlone creates no -wal or -shm file, and ignores any that exist.
	readFileAlone access = "mode=ro&immutable=1"
)

// connect takes an absolute path.
func connect(path string, how access) (*sql.DB, error) {
	uri := url.URL{Scheme: "file", Path: path, RawQuery: string(how)}
	connector, err := sqlite.NewConnector(uri.String())
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(1)
	return db, nil
}

const (
	fixSpace      = "free some space on that disk"
	fixPermission = "let the broker's user read and write the file and its folder"
	fixBusy       = "end the write transaction that another program, such as sqlite3, has open"
	fixDisk       = "check that the disk is healthy, writable and not full"
	fixDamage     = "restore a backup, or move the file away to start with no claims; " +
		"either way, move its -wal and -shm files away too"
)

// environmentFix returns the remedy for an error that is no fault of the file's
// contents, and "" for any other.
func environmentFix(err error) string {
	switch {
	case errors.Is(err, syscall.ENOSPC):
		return fixSpace
	case errors.Is(err, fs.ErrPermission):
		return fixPermission
	}
	if _, ok := errors.AsType[syscall.Errno](err); ok {
		return fixDisk
	}
	switch resultCode(err) {
	case sqlite3.SQLITE_FULL:
		return fixSpace
	case sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN:
		return fixPermission
	case sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED:
		return fixBusy
	case sqlite3.SQLITE_IOERR:
		return fixDisk
	default:
		return ""
	}
}

// withFix adds the remedy to an error, if one is known. It passes nil through.
func withFix(err error) error {
	if fix := environmentFix(err); fix != "" {
		return fmt.Errorf("%w; %s", err, fix)
	}
	if resultCode(err) == sqlite3.SQLITE_CORRUPT {
		return damaged(err)
	}
	return err
}

func damaged(cause error) error { return fmt.Errorf("it is damaged: %w; %s", cause, fixDamage) }

// resultCode returns SQLite's primary result code, or zero if err is not SQLite's.
func resultCode(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}
