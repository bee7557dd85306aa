package awssim

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strings"
)

// AccountID is an account's twelve digits.
type AccountID string

// Region is a region's name, such as "eu-west-1".
type Region string

// Partition is the second field of an ARN, such as "aws-cn".
type Partition string

// Where things live unless their spec says otherwise.
const (
	DefaultAccount   AccountID = "222222222222"
	DefaultRegion    Region    = "us-east-1"
	DefaultPartition Partition = "aws"
)

var partitionByRegionPrefix = map[string]Partition{
	"cn-":      "aws-cn",
	"us-gov-":  "aws-us-gov",
	"eusc-de-": "aws-eusc",
	"us-iso-":  "aws-iso",
	"us-isob-": "aws-iso-b",
	"eu-isoe-": "aws-iso-e",
	"us-isof-": "aws-iso-f",
}

// Partition returns the partition that the region belongs to.
func (r Region) Partition() Partition {
	for prefix, partition := range partitionByRegionPrefix {
		if strings.HasPrefix(string(r), prefix) {
			return partition
		}
	}
	return DefaultPartition
}

// Service is a service's signing name.
type Service string

// The simulated services.
const (
	STS Service = "sts"
	ELB Service = "elasticloadbalancing"
	EC2 Service = "ec2"
	IAM Service = "iam"
)

var apiVersions = map[Service]string{STS: "2011-06-15", ELB: "2015-12-01", EC2: "2016-11-15", IAM: "2010-05-08"}

// Action is an action as IAM spells it. In a [Statement] it may hold wildcards.
type Action string

// The simulated calls.
const (
	AssumeRole           Action = "sts:AssumeRole"
	GetCallerIdentity    Action = "sts:GetCallerIdentity"
	RegisterTargets      Action = "elasticloadbalancing:RegisterTargets"
	DeregisterTargets    Action = "elasticloadbalancing:DeregisterTargets"
	DescribeTargetHealth Action = "elasticloadbalancing:DescribeTargetHealth"
	DescribeTargetGroups Action = "elasticloadbalancing:DescribeTargetGroups"
	DescribeTags         Action = "elasticloadbalancing:DescribeTags"
	DescribeSubnets      Action = "ec2:DescribeSubnets"

	DecodeAuthorizationMessage    Action = "sts:DecodeAuthorizationMessage"
	GetWebIdentityToken           Action = "sts:GetWebIdentityToken"
	DescribeLoadBalancers         Action = "elasticloadbalancing:DescribeLoadBalancers"
	DescribeTargetGroupAttributes Action = "elasticloadbalancing:DescribeTargetGroupAttributes"
	DescribeNetworkInterfaces     Action = "ec2:DescribeNetworkInterfaces"
	DescribeSecurityGroupRules    Action = "ec2:DescribeSecurityGroupRules"
	GetManagedPrefixListEntries   Action = "ec2:GetManagedPrefixListEntries"
	DescribeSecurityGroups        Action = "ec2:DescribeSecurityGroups"
	AuthorizeIngress              Action = "ec2:AuthorizeSecurityGroupIngress"
	RevokeIngress                 Action = "ec2:RevokeSecurityGroupIngress"
)

// Permissions that a call may need, and that are not calls of their own.
const (
	TagSession        Action = "sts:TagSession"
	SetSourceIdentity Action = "sts:SetSourceIdentity"
	CreateTags        Action = "ec2:CreateTags"
)

func (a Action) operation() string {
	_, operation, _ := strings.Cut(string(a), ":")
	return operation
}

func (a Action) service() Service {
	service, _, _ := strings.Cut(string(a), ":")
	return Service(service)
}

func (a Action) isWrite() bool { return a == RegisterTargets || a == DeregisterTargets }

// scope is where regional resources live and where rate limits are counted.
type scope struct {
	account AccountID
	region  Region
}

func (s scope) arn(service Service, resource string) string {
	return fmt.Sprintf("arn:%s:%s:%s:%s:%s", s.region.Partition(), service, s.region, s.account, resource)
}

// accountOf returns the account field of an ARN, or nothing if it is not one.
func accountOf(arn string) AccountID {
	fields := strings.SplitN(arn, ":", 6)
	if len(fields) < 6 {
		return ""
	}
	return AccountID(fields[4])
}

func randomHex(digits int) string {
	raw := make([]byte, (digits+1)/2)
	rand.Read(raw)
	return hex.EncodeToString(raw)[:digits]
}

func newRequestID() string {
	h := randomHex(32)
	return strings.Join([]string{h[:8], h[8:12], h[12:16], h[16:20], h[20:]}, "-")
}
