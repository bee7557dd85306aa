package iam

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tgbroker/tgbroker/internal/aws/awsaccount"
)

// IAM's limits, in characters other than white space.
const (
	MaxManagedSize = 6144
	// MaxInlineSize is for all of a role's inline policies together.
	MaxInlineSize = 10240
)

// DefaultManagedQuota is how many managed policies a role can have, unless its account's quota was raised.
const DefaultManagedQuota = 10

const accountIDLength = 12

// Size returns the document's size as IAM counts it once an account's id is filled in, or slightly more.
func (d *Document) Size() int {
	encoded, _ := json.Marshal(d) // A Document holds only text.
	placeholders := bytes.Count(encoded, []byte(awsaccount.Placeholder))
	return len(encoded) + placeholders*(accountIDLength-len(awsaccount.Placeholder))
}

// IsMostlyRoles reports whether the list of roles to assume is more than half of the document.
func (d *Document) IsMostlyRoles() bool {
	for _, statement := range d.Statement {
		if statement.Sid == assumeRolesSid {
			roles := Document{Statement: []Statement{statement}}
			return roles.Size() > d.Size()/2
		}
	}
	return false
}

// Parts returns documents that together allow what d does, and that each fit a managed policy.
func (d *Document) Parts() ([]*Document, error) {
	part := &Document{Version: d.Version}
	parts := []*Document{part}
	for _, statement := range d.Statement {
		for {
			fitting, fits := part.fittingResources(statement)
			if !fits && len(part.Statement) == 0 {
				return nil, fmt.Errorf("the conditions of the statement %s alone pass IAM's limit of %d characters: name the grant's callers by wider patterns", statement.Sid, MaxManagedSize)
			}
			if fits {
				piece := statement
				piece.Resource, statement.Resource = statement.Resource[:fitting], statement.Resource[fitting:]
				part.Statement = append(part.Statement, piece)
				if len(statement.Resource) == 0 {
					break
				}
			}
			part = &Document{Version: d.Version}
			parts = append(parts, part)
		}
	}
	return parts, nil
}

// fittingResources returns how many of the statement's resources d has room for. fits is false if d has no room for any of the statement.
func (d *Document) fittingResources(statement Statement) (count int, fits bool) {
	trial := Document{Version: d.Version, Statement: append(slices.Clone(d.Statement), statement)}
	last := &trial.Statement[len(d.Statement)]
	for tried := min(1, len(statement.Resource)); tried <= len(statement.Resource); tried++ {
		last.Resource = statement.Resource[:tried]
		if trial.Size() > MaxManagedSize {
			break
		}
		count, fits = tried, true
	}
	return count, fits
}
