package awstransport

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

var (
	encodedMessage = regexp.MustCompile(`\s*Encoded authorization failure message: (\S+)`)
	deniedCall     = regexp.MustCompile(`User: (\S+) is not authorized to perform: ([\w:-]+)`)
	implicitDeny   = regexp.MustCompile(`because no ([A-Za-z -]+?(?:policy|boundary)) allows`)
	explicitDeny   = regexp.MustCompile(`with an explicit deny(?: in an? ([A-Za-z -]+?(?:policy|boundary)))?`)
)

// Denial is what AWS's message says of a denial. Any part may be missing.
type Denial struct {
	Principal, Action string
	// Policy is a type of policy in AWS's words, such as "service control policy".
	Policy   string
	Explicit bool
}

// ReadDenial picks a denial's message apart.
func ReadDenial(message string) (d Denial) {
	if found := deniedCall.FindStringSubmatch(message); found != nil {
		d.Principal, d.Action = found[1], found[2]
	}
	if found := implicitDeny.FindStringSubmatch(message); found != nil {
		d.Policy = found[1]
	} else if found := explicitDeny.FindStringSubmatch(message); found != nil {
		d.Policy, d.Explicit = found[1], true
	}
	return d
}

// Because returns a clause that names the type of policy, or nothing.
func (d Denial) Because() string {
	switch {
	case d.Policy == "":
		return ""
	case d.Explicit:
		return ", as its " + d.Policy + " explicitly denies it"
	default:
		return ", as no " + d.Policy + " allows it"
	}
}

// OutsideFix returns the fix if allowing the action in the role's own policies
// would not help, and else nothing.
func (d Denial) OutsideFix() string {
	var where string
	switch policy := strings.ToLower(d.Policy); {
	case strings.Contains(policy, "control"):
		where = ", which the organization's administrators own"
	case strings.Contains(policy, "endpoint"):
		where = " of the broker's VPC"
	case strings.Contains(policy, "boundary"), strings.Contains(policy, "session"):
	case d.Explicit:
		return "Remove or narrow the Deny statement that matches; no Allow overrides it. Revoking a role's sessions also adds one"
	default:
		return ""
	}
	return "Change the " + d.Policy + where + "; nothing in the role's own policy overrides it"
}

// NetworkFix is the fix for a service that cannot be reached.
func NetworkFix(region model.Region, service string) string {
	return fmt.Sprintf("This is the network, not IAM: check the broker's route, proxy and DNS; a private network needs the VPC endpoint com.amazonaws.%s.%s", region, service)
}

// allowedSkew is what AWS tolerates, less a little.
const allowedSkew = 4 * time.Minute

// CredentialFault says what is wrong with credentials that AWS did not accept.
// unknownKeyFix is for when AWS does not know them at all.
func (r Reply) CredentialFault(unknownKeyFix string) (cause, fix string) {
	const clockFix = "Synchronize the clock of the broker's machine; IAM is not at fault"
	switch {
	case r.clockAhead > allowedSkew:
		return fmt.Sprintf("the broker's clock is %v ahead of AWS's", r.clockAhead.Round(time.Minute)), clockFix
	case r.clockAhead < -allowedSkew:
		return fmt.Sprintf("the broker's clock is %v behind AWS's", -r.clockAhead.Round(time.Minute)), clockFix
	case r.Expired():
		return "they have expired", "Renew the broker's own credentials; temporary keys in the environment are never refreshed"
	case strings.HasPrefix(r.Code, "Request"), strings.Contains(r.Message, "Signature expired"), strings.Contains(r.Message, "not yet current"):
		return "the broker's clock is too far from AWS's", clockFix
	case strings.Contains(r.Code, "Signature"):
		return "the signature does not match", "Check the secret key, and that no proxy changes the requests"
	default:
		return "AWS does not know them", unknownKeyFix
	}
}

// Expired reports whether AWS said that the session is over. EC2 says so with
// the code for a wrong clock, and the date of its reply tells the two apart.
func (r Reply) Expired() bool {
	if r.Code == "RequestExpired" {
		return r.clockAhead.Abs() <= allowedSkew
	}
	return strings.HasPrefix(r.Code, "ExpiredToken")
}
