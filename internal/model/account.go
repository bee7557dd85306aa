package model

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// AccountID is a twelve-digit AWS account id.
type AccountID string

// Region is an AWS region name.
type Region string

// Partition is an AWS partition, such as "aws" or "aws-cn".
type Partition string

// Lane is an account and a region: the unit in which AWS throttles.
type Lane struct {
	Account AccountID
	Region  Region
}

func (l Lane) String() string { return string(l.Account) + "/" + string(l.Region) }

var (
	accountSyntax = regexp.MustCompile(`^[0-9]{12}$`)
	// A region becomes part of a host name, so its syntax is a security check.
	regionSyntax = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]{2,12}){1,3}-[0-9]{1,2}$`)
)

// ParseAccountID checks the syntax of an account id.
func ParseAccountID(s string) (AccountID, error) {
	if !accountSyntax.MatchString(s) {
		return "", fmt.Errorf("%s is not an account id: want exactly 12 digits", Quote(s))
	}
	return AccountID(s), nil
}

// ParseRegion checks the syntax of a region name. It accepts regions that do not exist yet.
func ParseRegion(s string) (Region, error) {
	if !regionSyntax.MatchString(s) || strings.Contains(s, "fips") {
		return "", fmt.Errorf("%s is not a region: want a name such as us-east-1", Quote(s))
	}
	return Region(s), nil
}

var otherPartitions = []struct {
	regionPrefix string
	name         Partition
}{
	{"cn-", "aws-cn"}, {"us-gov-", "aws-us-gov"}, {"eusc-", "aws-eusc"},
	{"us-iso-", "aws-iso"}, {"us-isob-", "aws-iso-b"}, {"eu-isoe-", "aws-iso-e"}, {"us-isof-", "aws-iso-f"},
}

// Partition returns the partition that the region belongs to.
func (r Region) Partition() Partition {
	for _, other := range otherPartitions {
		if strings.HasPrefix(string(r), other.regionPrefix) {
			return other.name
		}
	}
	return "aws"
}

// defaultRegions are enabled in every account. The list is closed: each region that AWS has opened since March 2019 is an opt-in one.
var defaultRegions = []Region{
	"ap-northeast-1", "ap-northeast-2", "ap-northeast-3", "ap-south-1", "ap-southeast-1", "ap-southeast-2", "ca-central-1",
	"eu-central-1", "eu-north-1", "eu-west-1", "eu-west-2", "eu-west-3", "sa-east-1", "us-east-1", "us-east-2", "us-west-1", "us-west-2",
}

// IsOptIn reports whether an account must enable the region before it can use it.
func (r Region) IsOptIn() bool {
	return r.Partition() == "aws" && !slices.Contains(defaultRegions, r)
}

// Known reports whether AWS has such a partition.
func (p Partition) Known() bool {
	for _, other := range otherPartitions {
		if p == other.name {
			return true
		}
	}
	return p == "aws"
}
