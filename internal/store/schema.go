package store

import (
	"context"
	"database/sql"
	"embed"
	"io/fs"

	"github.com/pressly/goose/v3"
)

// versionTable is goose's record of applied migrations. Its name is also what
// tells a broker's database from anyone else's.
const versionTable = "tgbroker_schema"

//go:embed migrations/*.sql
var migrationFiles embed.FS

func newMigrator(db *sql.DB) (*goose.Provider, error) {
	files, err := fs.Sub(migrationFiles, "migrations")
	if err != nil {
		return nil, err
	}
	return goose.NewProvider(goose.DialectSQLite3, db, files,
		goose.WithTableName(versionTable),
		goose.WithDisableGlobalRegistry(true),
		goose.WithLogger(goose.NopLogger()))
}

func migrate(ctx context.Context, db *sql.DB) error {
	migrator, err := newMigrator(db)
	if err != nil {
		return err
	}
	_, err = migrator.Up(ctx)
	return err
}

// buildDraft leaves the whole schema in the database file itself, which is about
// to be renamed without its log. Closing would do that too, but hides a failure.
func buildDraft(ctx context.Context, db *sql.DB) error {
	if err := migrate(ctx, db); err != nil {
		return err
	}
	_, err := db.ExecContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`)
	return err
}

// schemaVersions returns the database's version and this release's. Unlike
// goose's own methods, it never writes.
func schemaVersions(ctx context.Context, db *sql.DB) (found, latest int64, err error) {
	migrator, err := newMigrator(db)
	if err != nil {
		return 0, 0, err
	}
	sources := migrator.ListSources()
	err = db.QueryRowContext(ctx, `SELECT coalesce(max(version_id), 0) FROM `+versionTable).Scan(&found)
	return found, sources[len(sources)-1].Version, err
}
