package cli

import (
	"errors"
	"fmt"

	"github.com/tgbroker/tgbroker/internal/aws/awsaccount"
	"github.com/tgbroker/tgbroker/internal/aws/iam"
)

// printOne prints the document, or the part of it that was asked for. It refuses a document that IAM would.
func (c *iamCommand) printOne(document *iam.Document) error {
	if document == nil || c.part == 0 && document.Size() <= iam.MaxManagedSize {
		return c.out.policy(document)
	}
	if c.part == 0 {
		advice := sizeAdvice(document, "")
		if document.Size() > iam.MaxInlineSize {
			return errors.New("the policy " + advice)
		}
		c.out.warnings([]string{"the policy " + advice})
		return c.out.policy(document)
	}
	parts, err := document.Parts()
	if err != nil {
		return err
	}
	if c.part > uint(len(parts)) {
		return usagef("there is no part %d: the policy has only %s", c.part, count(len(parts), "part"))
	}
	c.out.notice(fmt.Sprintf("part %d of %d", c.part, len(parts)))
	return c.out.policy(parts[c.part-1])
}

// printAll prints every policy whole, and warns of each that is too large for a managed policy.
func (c *iamCommand) printAll(policies iam.Policies) error {
	var warnings []string
	if policies.Broker != nil && policies.Broker.Size() > iam.MaxManagedSize {
		warnings = append(warnings, "the broker's own policy "+sizeAdvice(policies.Broker, "--policy broker "))
	}
	for _, role := range policies.Roles {
		if role.Permissions == nil || role.Permissions.Size() <= iam.MaxManagedSize {
			continue
		}
		flags := fmt.Sprintf("--account %s --policy permissions ", role.Account)
		if role.Account == awsaccount.Any {
			flags = "--account ID --policy permissions "
		}
		if role.ForIngress {
			flags += "--ingress-role "
		}
		warnings = append(warnings, "the permission policy of "+role.ARN+" "+sizeAdvice(role.Permissions, flags))
	}
	err := c.out.policies(policies)
	c.out.warnings(warnings)
	return err
}

// sizeAdvice returns a predicate that says what to do with a document too large for a managed policy. flags select the document.
func sizeAdvice(document *iam.Document, flags string) string {
	problem := fmt.Sprintf("has %d characters, and IAM allows %d in a managed policy and %d in all of a role's inline policies", document.Size(), iam.MaxManagedSize, iam.MaxInlineSize)
	parts, err := document.Parts()
	if err != nil {
		return fmt.Sprintf("%s. It cannot be split, as %v", problem, err)
	}
	shorten := "Use wider patterns in the grants"
	if document.IsMostlyRoles() {
		shorten = `Cover the accounts by one entry with the id "*" and write * for the account in the grants`
	}
	advice := fmt.Sprintf("%s. %s, or attach it as %d managed policies, which %s--part 1 to --part %[3]d print", problem, shorten, len(parts), flags)
	if len(parts) > iam.DefaultManagedQuota {
		advice += fmt.Sprintf(". That is over IAM's default quota of %d managed policies for a role", iam.DefaultManagedQuota)
	}
	return advice
}
