package assume

import (
	"strings"

	"github.com/tgbroker/tgbroker/internal/model"
)

// sessionName appears in the role owner's CloudTrail. It is fixed: one session
// serves every caller, and the audit log ties a call to its AWS request id.
const sessionName = "tgbroker"

// role is every input to AssumeRole that varies, and so the cache's key. The
// zero role is the broker's own identity.
type role struct {
	arn        string
	externalID model.Secret
}

type mappingKey struct {
	account   model.AccountID
	partition model.Partition
}

// accounts maps an account to its role. It is never modified.
type accounts map[mappingKey]model.AccountMapping

// newAccounts indexes the mappings. The broker's own identity counts only in
// its own partition.
func newAccounts(mappings []model.AccountMapping, home model.Partition) accounts {
	index := accounts{}
	for _, mapping := range mappings {
		if mapping.UseBrokerIdentity {
			mapping.Partition = home
		}
		index[mappingKey{mapping.ID, mapping.Partition}] = mapping
	}
	return index
}

func (a accounts) roleFor(lane model.Lane) (role, error) {
	partition := lane.Region.Partition()
	for _, id := range []model.AccountID{lane.Account, model.AnyAccount} {
		if mapping, ok := a[mappingKey{id, partition}]; ok {
			return role{
				arn:        strings.ReplaceAll(mapping.RoleARN, model.AccountPlaceholder, string(lane.Account)),
				externalID: mapping.ExternalID,
			}, nil
		}
	}
	return role{}, model.Errorf(model.AccountNotConfigured, "the broker has no role for account %s in partition %s", lane.Account, partition).
		Fixed("Add the account under `accounts` in the broker's configuration")
}
