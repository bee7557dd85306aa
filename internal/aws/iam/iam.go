// Package iam writes the IAM policies that a configuration needs, as narrow as its grants allow.
package iam

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tgbroker/tgbroker/internal/authn"
	"github.com/tgbroker/tgbroker/internal/aws/awsaccount"
	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/policy"
)

// The placeholders.
const (
	BrokerPlaceholder     = "<BROKER_ROLE_ARN>"
	ExternalIDPlaceholder = "<EXTERNAL_ID>"
)

const assumeRolesSid = "AssumeRoles"

// Document is an IAM policy.
type Document struct {
	Version   string
	Statement []Statement
}

// Statement is one Allow.
type Statement struct {
	Sid       string
	Effect    string
	Principal map[string]string `json:",omitempty"`
	Action    []string
	Resource  []string  `json:",omitempty"`
	Condition Condition `json:",omitempty"`
}

// Condition has, for each operator and key, the values of which one must match.
type Condition map[string]map[string][]string

// Setup is the part of a configuration that decides the policies.
type Setup struct {
	Accounts []awsaccount.Mapping
	Grants   []policy.Grant
	// Clusters says where network interfaces are, by issuer.
	Clusters map[string]model.Lane
	// Issuers include those of identities.aws.
	Issuers []authn.Issuer
}

func (s Setup) clusterAccounts() (accounts []model.AccountID) {
	for _, cluster := range s.Clusters {
		accounts = append(accounts, cluster.Account)
	}
	return accounts
}

// Options are what a configuration does not say.
type Options struct {
	// BrokerARN is the broker's own role or user. Empty gives a placeholder.
	BrokerARN string
	// PodIdentity adds sts:TagSession.
	PodIdentity     bool
	ShowExternalIDs bool
	// Account, if set, keeps only its role, and fills it in for "*".
	Account model.AccountID
}

// Policies is all that IAM must allow.
type Policies struct {
	// Broker is the policy of the broker's own identity. It is nil if that needs nothing.
	Broker  *Document `json:"broker"`
	Roles   []Role    `json:"roles"`
	Callers []Caller  `json:"callers,omitempty"`
}

// Role is the role in one account. For every other account, Account is "*" and
// the ARNs have awsaccount.Placeholder.
type Role struct {
	Account model.AccountID `json:"account"`
	ARN     string          `json:"roleArn"`
	Trust   *Document       `json:"trustPolicy"`
	// Permissions is nil if no grant reaches the account.
	Permissions *Document `json:"permissionPolicy"`
	// ForIngress marks an account's second role, for its security groups alone.
	ForIngress bool `json:"forIngress,omitempty"`
}

func document(statements []Statement) *Document {
	if len(statements) == 0 {
		return nil
	}
	for i := range statements {
		statements[i].Effect = "Allow"
	}
	return &Document{Version: "2012-10-17", Statement: statements}
}

// Generate returns the policies.
func Generate(setup Setup, options Options) (policies Policies) {
	assume := Statement{Sid: assumeRolesSid, Action: []string{"sts:AssumeRole"}}
	if options.PodIdentity {
		assume.Action = append(assume.Action, "sts:TagSession")
	}
	var own []Statement
	for _, mapping := range setup.roles() {
		if ingress := mapping.ForIngress(); mapping.Ingress.RoleARN != "" && len(setup.ingressPermissions(ingress)) > 0 {
			assume.Resource = append(assume.Resource, roleIn(ingress, mapping.ID).RoleARN)
		}
		if !mapping.UseBrokerIdentity {
			if mapping.ID != awsaccount.Any || len(setup.permissions(mapping)) > 0 {
				assume.Resource = append(assume.Resource, roleIn(mapping, mapping.ID).RoleARN)
			}
			continue
		}
		mapping.Partition = "*" // It is the broker's own, which the configuration does not name.
		for _, statement := range setup.permissions(mapping) {
			statement.Sid += "In" + string(mapping.ID)
			own = append(own, statement)
		}
	}
	if len(assume.Resource) > 0 {
		own = append([]Statement{assume}, own...)
	}
	policies.Broker = document(own)
	policies.Callers = setup.callers(options.Account)
	for _, mapping := range setup.roles() {
		if options.Account != "" && mapping.ID == awsaccount.Any && !slices.ContainsFunc(setup.roles(), isMappingOf(options.Account, mapping.Partition)) {
			mapping = roleIn(mapping, options.Account)
		}
		if cmp.Or(options.Account, mapping.ID) != mapping.ID {
			continue
		}
		if !mapping.UseBrokerIdentity {
			policies.Roles = append(policies.Roles, Role{mapping.ID, mapping.RoleARN, trust(mapping, options), document(setup.permissions(mapping)), false})
		}
		if ingress := mapping.ForIngress(); mapping.Ingress.RoleARN != "" {
			policies.Roles = append(policies.Roles, Role{mapping.ID, ingress.RoleARN, trust(ingress, options), document(setup.ingressPermissions(ingress)), true})
		}
	}
	return policies
}

func isMappingOf(account model.AccountID, partition model.Partition) func(awsaccount.Mapping) bool {
	return func(m awsaccount.Mapping) bool {
		return m.ID == account && cmp.Or(m.Partition, partition) == partition
	}
}

func roleIn(mapping awsaccount.Mapping, account model.AccountID) awsaccount.Mapping {
	mapping.ID, mapping.RoleARN = account, strings.ReplaceAll(mapping.RoleARN, awsaccount.Placeholder, string(account))
	mapping.Ingress.RoleARN = strings.ReplaceAll(mapping.Ingress.RoleARN, awsaccount.Placeholder, string(account))
	return mapping
}

// NamedAccounts returns the accounts that the grants or the clusters name in full.
func (s Setup) NamedAccounts() []model.AccountID {
	named := s.clusterAccounts()
	for _, grant := range s.Grants {
		for _, pattern := range grant.TargetGroups {
			if account, err := model.ParseAccountID(string(pattern.GroupParts().Account)); err == nil {
				named = append(named, account)
			}
		}
	}
	slices.Sort(named)
	return slices.Compact(named)
}

// roles returns the mappings, and one more for each account that only "*" covers but a grant or a cluster names.
func (s Setup) roles() (mappings []awsaccount.Mapping) {
	for _, mapping := range s.Accounts {
		if mapping.ID != awsaccount.Any {
			mappings = append(mappings, roleIn(mapping, mapping.ID))
			continue
		}
		for _, account := range s.NamedAccounts() {
			if !slices.ContainsFunc(s.Accounts, isMappingOf(account, mapping.Partition)) {
				mappings = append(mappings, roleIn(mapping, account))
			}
		}
		mappings = append(mappings, mapping)
	}
	return mappings
}

func trust(mapping awsaccount.Mapping, options Options) *Document {
	broker := map[string]string{"AWS": cmp.Or(options.BrokerARN, BrokerPlaceholder)}
	statements := []Statement{{Sid: "Broker", Principal: broker, Action: []string{"sts:AssumeRole"}}}
	if mapping.ExternalID != "" {
		id := ExternalIDPlaceholder
		if options.ShowExternalIDs {
			id = string(mapping.ExternalID)
		}
		statements[0].Condition = Condition{"StringEquals": {"sts:ExternalId": {id}}}
	}
	if options.PodIdentity {
		statements = append(statements, Statement{Sid: "PodIdentityTags", Principal: broker, Action: []string{"sts:TagSession"}})
	}
	return document(statements)
}
