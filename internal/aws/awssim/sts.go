package awssim

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// AssumeRoleInput is the parameters of an AssumeRole call, zero where none was sent.
type AssumeRoleInput struct {
	RoleARN        string
	SessionName    string
	ExternalID     string
	SourceIdentity string
	Duration       time.Duration
	Tags           map[string]string
}

func parseAssumeRole(f form) AssumeRoleInput {
	input := AssumeRoleInput{
		RoleARN:        f.Get("RoleArn"),
		SessionName:    f.Get("RoleSessionName"),
		ExternalID:     f.Get("ExternalId"),
		SourceIdentity: f.Get("SourceIdentity"),
		Duration:       time.Duration(f.number("DurationSeconds")) * time.Second,
	}
	for _, tag := range f.members("Tags.member", ".Key") {
		if input.Tags == nil {
			input.Tags = map[string]string{}
		}
		input.Tags[f.Get(tag+".Key")] = f.Get(tag + ".Value")
	}
	return input
}

func (s *Sim) getCallerIdentity(r *request) (document, *Refusal) {
	return struct {
		Arn     string
		UserID  string `xml:"UserId"`
		Account AccountID
	}{r.caller.callerARN, r.caller.userID, r.caller.account}, nil
}

func (s *Sim) assumeRole(r *request) (document, *Refusal) {
	if refusal := cmp.Or(checkAssumeRole(r.form), checkSessionTags(r.form, r.caller.transitiveTags)); refusal != nil {
		return nil, refusal
	}
	input := r.AssumeRole
	role := s.roles[input.RoleARN]
	sourceIdentity := cmp.Or(r.caller.sourceIdentity, input.SourceIdentity)

	needed := []Action{AssumeRole}
	if len(input.Tags)+len(r.caller.transitiveTags) > 0 {
		needed = append(needed, TagSession)
	}
	if sourceIdentity != "" {
		needed = append(needed, SetSourceIdentity)
	}
	for _, action := range needed {
		// A missing role, missing trust and a wrong external id look the same.
		if role == nil || !role.admits(r.caller, action, input.ExternalID) {
			return nil, r.caller.denied(action, resource{arn: input.RoleARN}, "")
		}
	}

	// AWS documents RegionDisabledException only for a region in which STS was switched off, so this gives no clue.
	if !s.hasEnabled(role.account, r.Region) {
		return nil, r.caller.denied(r.Action, resource{arn: input.RoleARN}, "")
	}

	duration := cmp.Or(input.Duration, time.Hour)
	switch {
	case r.caller.isRole && duration > time.Hour:
		return nil, invalid("The requested DurationSeconds exceeds the 1 hour session limit for roles assumed by role chaining.")
	case duration > role.maxDuration:
		return nil, invalid("The requested DurationSeconds exceeds the MaxSessionDuration set for this role.")
	case input.SourceIdentity != "" && input.SourceIdentity != sourceIdentity:
		return nil, invalid("The source identity is already set for this session and cannot be changed.")
	}

	keys := newKeys("ASIA")
	keys.SessionToken = randomHex(128)
	session := role.newCredential(keys, input.SessionName)
	session.expires = r.now.Add(min(duration, cmp.Or(s.options.SessionLifetime, duration))).Truncate(time.Millisecond)
	session.sourceIdentity = sourceIdentity
	session.transitiveTags = slices.Concat(r.caller.transitiveTags, r.form.list("TransitiveTagKeys.member"))
	return assumeRoleResult{
		AccessKeyID:     keys.AccessKeyID,
		SecretAccessKey: keys.SecretAccessKey,
		SessionToken:    keys.SessionToken,
		Expiration:      session.expires.UTC(),
		ARN:             session.callerARN,
		AssumedRoleID:   session.userID,
		SourceIdentity:  sourceIdentity,
	}, nil
}

type assumeRoleResult struct {
	AccessKeyID     string    `xml:"Credentials>AccessKeyId"`
	SecretAccessKey string    `xml:"Credentials>SecretAccessKey"`
	SessionToken    string    `xml:"Credentials>SessionToken"`
	Expiration      time.Time `xml:"Credentials>Expiration"`
	ARN             string    `xml:"AssumedRoleUser>Arn"`
	AssumedRoleID   string    `xml:"AssumedRoleUser>AssumedRoleId"`
	SourceIdentity  string    `xml:",omitempty"`
}

// textRule is the API model's constraint on a string parameter.
type textRule struct {
	shortest, longest int
	pattern           *regexp.Regexp
}

var (
	roleARNRule    = textRule{20, 2048, regexp.MustCompile(`^arn:\S+$`)}
	nameRule       = textRule{2, 64, regexp.MustCompile(`^[\w+=,.@-]*$`)}
	externalIDRule = textRule{2, 1224, regexp.MustCompile(`^[\w+=,.@:/-]*$`)}
	tagKeyRule     = textRule{1, 128, regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+\-@]*$`)}
	tagValueRule   = textRule{0, 256, tagKeyRule.pattern}
)

// check quotes the offending value, as STS does even for an external id.
func (t textRule) check(f form, name string) *Refusal {
	value := f.Get(name)
	switch length := utf8.RuneCountInString(value); {
	case length < t.shortest:
		return violation(name, value, fmt.Sprint("have length greater than or equal to ", t.shortest))
	case length > t.longest:
		return violation(name, value, fmt.Sprint("have length less than or equal to ", t.longest))
	case !t.pattern.MatchString(value):
		return violation(name, value, "satisfy regular expression pattern: "+strings.Trim(t.pattern.String(), "^$"))
	}
	return nil
}

func (t textRule) checkIfSent(f form, name string) *Refusal {
	if !f.Has(name) {
		return nil
	}
	return t.check(f, name)
}

func checkAssumeRole(f form) *Refusal {
	if f.Has("Policy") || f.Has("PolicyArns.member.1.arn") {
		// Ignoring one would issue a session with more rights than AWS would give it.
		return invalid("The simulator does not support session policies")
	}
	return cmp.Or(
		roleARNRule.check(f, "RoleArn"),
		nameRule.check(f, "RoleSessionName"),
		nameRule.checkIfSent(f, "SourceIdentity"),
		externalIDRule.checkIfSent(f, "ExternalId"),
		f.checkRange("DurationSeconds", 900, 43200),
	)
}

func checkSessionTags(f form, inherited []string) *Refusal {
	tags := f.members("Tags.member", ".Key")
	if len(tags) > 50 {
		return violation("Tags", fmt.Sprint(len(tags), " tags"), "have length less than or equal to 50")
	}
	taken := slices.Clone(inherited)
	for _, tag := range tags {
		if refusal := cmp.Or(tagKeyRule.check(f, tag+".Key"), tagValueRule.check(f, tag+".Value")); refusal != nil {
			return refusal
		}
		key := f.Get(tag + ".Key")
		if slices.ContainsFunc(taken, func(other string) bool { return strings.EqualFold(key, other) }) {
			return badRequest(InvalidParameterValue,
				"The tag key '%s' repeats another, or an inherited transitive tag. Tag keys are case insensitive.", key)
		}
		taken = append(taken, key)
	}
	return nil
}
