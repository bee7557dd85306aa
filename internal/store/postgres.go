package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	connectTimeout = 5 * time.Second
	// connectTimeoutPerHost lets a renewal get past a silent host, when the URL has several.
	connectTimeoutPerHost = time.Second
	readOnlyState         = "25006"
	// migrationLock is an advisory lock's key: "tgbroker" in ASCII.
	migrationLock = 0x746762726f6b6572
)

// database is a PostgreSQL database. Its errors hold no password.
type database struct {
	config *pgx.ConnConfig
	// bulk serves the rare, long work: migrations and loads.
	bulk *sql.DB
}

// CheckPostgresURL says whether a URL can be used. Its error does not quote it.
func CheckPostgresURL(url model.Secret) error {
	_, err := parsePostgresURL(url)
	return err
}

func parsePostgresURL(url model.Secret) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(string(url))
	if err != nil || hasStrayPassword(config) {
		return nil, errors.New("the PostgreSQL URL, with the PG* variables, is not usable: want postgres://USER@HOST:PORT/DATABASE?sslmode=..., " +
			"with special characters percent-encoded and every file that it names readable")
	}
	if slices.ContainsFunc(config.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.Host != config.Host || f.Port != config.Port }) {
		config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeoutPerHost)
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.RuntimeParams["application_name"] = "tgbroker"
	return config, nil
}

// hasStrayPassword detects an unencoded @ or / in a password, whose end is then read as the host or the database, which errors print.
func hasStrayPassword(config *pgx.ConnConfig) bool {
	names := config.Host + config.Database
	for _, fallback := range config.Fallbacks {
		names += fallback.Host
	}
	return strings.Contains(names, "@")
}

func newDatabase(url model.Secret) (*database, error) {
	config, err := parsePostgresURL(url)
	if err != nil {
		return nil, model.Errorf(model.StoreUnavailable, "%v", err)
	}
	d := &database{config: config, bulk: stdlib.OpenDB(*config)}
	d.bulk.SetMaxIdleConns(0)
	return d, nil
}

func (d *database) String() string {
	return fmt.Sprintf("PostgreSQL database %s at %s", cmp.Or(d.config.Database, d.config.User), net.JoinHostPort(d.config.Host, strconv.Itoa(int(d.config.Port))))
}

func (d *database) failed(doing string, err error) *model.Error {
	fix := "Check that PostgreSQL is up, and `store` and the PG* variables"
	switch code := sqlState(err); {
	case strings.HasPrefix(code, "53"):
		fix = "Give PostgreSQL more disk, memory or connections"
	case code == "42501":
		fix = "Let the broker's user create and write tables in its schema"
	case code == "42P07":
		fix = "Give the broker a database of its own"
	case code == readOnlyState:
		fix = "Point `store` at the primary"
	}
	cause := strings.Join(strings.Fields(model.Redact(err.Error(), model.Secret(d.config.Password))), " ")
	return model.Errorf(model.StoreUnavailable, "the broker cannot %s its store, %s: %s", doing, d, model.Clip(cause, 600)).Fixed("%s", fix)
}

func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

var postgresSchemas = []schema{claimSchema(goose.DialectPostgres), {goose.DialectPostgres, "replica_migrations", "tgbroker_replica_schema"}}

// behind reports whether a migration is due. It fails for the tables of a newer release.
func (d *database) behind(ctx context.Context) (due bool, err error) {
	for _, s := range postgresSchemas {
		found, latest, err := s.versions(ctx, d.bulk)
		switch {
		case sqlState(err) == "42P01": // no such table
			due = true
		case err != nil:
			return false, d.failed("open", err)
		case found > latest:
			return false, model.Errorf(model.StoreUnavailable, "the broker cannot open its store, %s: %v", d, newerRelease(found, latest))
		}
		due = due || found < latest
	}
	return due, nil
}

func (d *database) migrate(ctx context.Context) error {
	if due, err := d.behind(ctx); err != nil || !due {
		return err
	}
	// Replicas may start together. Closing the connection drops the lock.
	turn, err := d.bulk.Conn(ctx)
	if err == nil {
		defer turn.Close()
		_, err = turn.ExecContext(ctx, `SELECT pg_advisory_lock($1)`, int64(migrationLock))
	}
	for _, s := range postgresSchemas {
		if err == nil {
			err = s.migrate(ctx, d.bulk)
		}
	}
	if err != nil {
		return d.failed("set up", err)
	}
	return nil
}

func (d *database) load(ctx context.Context, what part) (model.Contents, error) {
	found, err := read(ctx, d.bulk, sql.LevelRepeatableRead, what)
	if err != nil {
		return model.Contents{}, d.failed("read", err)
	}
	for _, rule := range found.Rules {
		for i := range rule.Claims {
			unescapeClaim(&rule.Claims[i].Claim)
		}
	}
	for _, group := range found.Groups {
		for _, record := range group.Records {
			for i := range record.Claims {
				unescapeClaim(&record.Claims[i])
			}
		}
	}
	return found, nil
}

// PostgreSQL's text cannot hold NUL, which a caller's can. U+FFFF is no character, so it serves as the escape.
var (
	escapeNUL   = strings.NewReplacer("\x00", "\uffff0", "\uffff", "\uffff1")
	unescapeNUL = strings.NewReplacer("\uffff0", "\x00", "\uffff1", "\uffff")
)

func unescapeClaim(c *model.Claim) {
	for _, text := range []*string{
		(*string)(&c.Caller.Principal), &c.Caller.Pod.Name, &c.Caller.Pod.UID, &c.Caller.Namespace,
		&c.Instance, &c.Note, (*string)(&c.Eviction.By), &c.Eviction.Note,
	} {
		if strings.Contains(*text, "\uffff") {
			*text = unescapeNUL.Replace(*text)
		}
	}
}

// line is one connection, opened again whenever it has broken. It is not safe for concurrent use.
type line struct {
	config *pgx.ConnConfig
	conn   *pgx.Conn
}

func (d *database) newLine(application string) *line {
	config := d.config.Copy()
	config.RuntimeParams["application_name"] = application
	return &line{config: config}
}

func (l *line) open(ctx context.Context) (_ *pgx.Conn, err error) {
	if l.conn == nil || l.conn.IsClosed() {
		l.conn, err = pgx.ConnectConfig(ctx, l.config)
	}
	return l.conn, err
}

// check returns err. It drops a connection to a server that is no longer the primary, so that the next one can find the new.
func (l *line) check(err error) error {
	if sqlState(err) == readOnlyState {
		l.close()
	}
	return err
}

func (l *line) close() {
	if l.conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = l.conn.Close(ctx) // It is closed either way.
	}
}
