package store

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	deposedState = "TG001"
	retryPause   = 50 * time.Millisecond
	// timePerStatement lengthens the limit of a large commit.
	timePerStatement = time.Millisecond
)

var errTermOver = errors.New("this replica is no longer the active one")

func (t *postgresTerm) Save(records model.GroupRecords) error { return t.save(encodeChange(records)) }

func (t *postgresTerm) SaveRules(put []model.RuleRecord, drop []model.RuleMark) error {
	return t.save(encodeRules(put, drop))
}

func (t *postgresTerm) save(c change, err error) error {
	if err == nil {
		err = t.queue.submit(c)
	}
	if err != nil {
		return t.failed("write to", err)
	}
	return nil
}

// commit never leaves it open whether the changes were made, since the broker's
// memory must match the store. An attempt that gets no answer is made again,
// which does no harm. If that does not settle it, the term ends, and the next
// one reads the store afresh.
func (t *postgresTerm) commit(changes []change) error {
	var inDoubtSince time.Time
	for {
		sent, err := t.attempt(changes)
		state := sqlState(err)
		// The classes are for connections, deadlocks and shutdowns.
		refused := state != "" && !slices.Contains([]string{"08", "40", "57"}, state[:min(2, len(state))])
		switch {
		case err == nil:
			return nil
		case state == deposedState, !inDoubtSince.IsZero() && time.Since(inDoubtSince) > t.replica.Lease:
			t.end()
			return fmt.Errorf("%w: %w", errTermOver, err)
		case t.lasting.Err() != nil:
			return errTermOver
		case inDoubtSince.IsZero() && (refused || !sent):
			return err
		case inDoubtSince.IsZero():
			inDoubtSince = time.Now()
		default:
			time.Sleep(retryPause)
		}
	}
}

// attempt sends the changes as one pipeline, which is one transaction and one round trip.
func (t *postgresTerm) attempt(changes []change) (sent bool, err error) {
	batch := &pgx.Batch{}
	// Acknowledged means durable, whatever the server's default.
	batch.Queue(`SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`)
	for i := range changes {
		changes[i].statements(func(which statement, args []any) { batch.Queue(statementText[which], postgresValues(args)...) })
	}
	t.attempts++
	batch.Queue(`SELECT tgbroker_fence($1, $2)`, t.epoch, t.attempts)
	ctx, cancel := context.WithTimeout(t.lasting, 2*t.interval()+time.Duration(batch.Len())*timePerStatement)
	defer cancel()
	conn, err := t.writer.open(ctx)
	if err != nil {
		return false, err
	}
	return true, t.writer.check(conn.SendBatch(ctx, batch).Close())
}

// postgresValues gives each column the plain value that SQLite gets.
func postgresValues(columns []any) []any {
	values := make([]any, len(columns))
	for i, column := range columns {
		values[i], _ = driver.DefaultParameterConverter.ConvertValue(column) // Every column is of a plain kind.
		if text, ok := values[i].(string); ok {
			values[i] = escapeNUL.Replace(strings.ToValidUTF8(text, "\ufffd"))
		}
	}
	return values
}
