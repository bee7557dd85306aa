package awstransport

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// sdkError is an error reply as the SDK returns it.
func sdkError(status int, code, message string) error {
	return &smithyhttp.ResponseError{
		Response: &smithyhttp.Response{Response: &http.Response{StatusCode: status}},
		Err:      &smithy.GenericAPIError{Code: code, Message: message},
	}
}

func TestEndClassifiesTheSDKsResult(t *testing.T) {
	for _, c := range []struct {
		name       string
		err        error
		class      Class
		unanswered bool
	}{
		{"success", nil, OK, false},
		{"ELB's throttling has status 400", sdkError(400, "Throttling", ""), Throttled, false},
		{"EC2's throttling has status 503", sdkError(503, "RequestLimitExceeded", ""), Throttled, false},
		{"an unknown code with status 429", sdkError(429, "New", ""), Throttled, false},
		{"an expired token is no denial, despite status 403", sdkError(403, "ExpiredToken", ""), BadCredentials, false},
		{"EC2's unknown key", sdkError(401, "AuthFailure", ""), BadCredentials, false},
		{"a denial with status 400", sdkError(400, "AccessDenied", ""), Denied, false},
		{"an unknown code with status 403", sdkError(403, "New", ""), Denied, false},
		{"an unknown code with status 400", sdkError(400, "New", ""), Refused, false},
		{"a server error may have taken effect", sdkError(500, "InternalFailure", ""), ServerError, true},
		{"a deadline before connecting", context.DeadlineExceeded, TimedOut, false},
		{"a cancellation before connecting", context.Canceled, TimedOut, false},
		{"a refused connection", &transportError{errors.New("connection refused")}, Unreachable, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, attempt, cancel := Begin(t.Context(), "Test")
			defer cancel()
			reply := attempt.End(c.err)
			if reply.Class != c.class || reply.Unanswered != c.unanswered {
				t.Errorf("got class %s, unanswered %v; want %s, %v", reply.Class, reply.Unanswered, c.class, c.unanswered)
			}
		})
	}
}

func TestEndCutsSecretsAndTheEncodedMessageOut(t *testing.T) {
	_, attempt, cancel := Begin(t.Context(), "Test")
	defer cancel()
	const message = "Not allowed with s3/cr3t or s3%2Fcr3t. Encoded authorization failure message: abc123"
	reply := attempt.End(sdkError(403, "UnauthorizedOperation", message), "s3/cr3t")
	if reply.Encoded != "abc123" || strings.Contains(reply.Message, "abc123") || strings.Contains(reply.Message, "cr3t") {
		t.Errorf("got message %q and encoded message %q", reply.Message, reply.Encoded)
	}
}

func TestReadDenial(t *testing.T) {
	const start = "User: arn:u is not authorized to perform: sts:AssumeRole on resource: arn:r "
	for _, c := range []struct {
		ending   string
		policy   string
		explicit bool
		// fix is empty if an Allow in the role's own policy would help.
		fix string
	}{
		{"", "", false, ""},
		{"because no identity-based policy allows the action", "identity-based policy", false, ""},
		{"because no permissions boundary allows the action", "permissions boundary", false, "Change the permissions boundary;"},
		{"because no VPC endpoint policy allows the action", "VPC endpoint policy", false, "of the broker's VPC"},
		{"with an explicit deny in a service control policy", "service control policy", true, "organization's administrators"},
		{"with an explicit deny in an identity-based policy", "identity-based policy", true, "narrow the Deny"},
		{"with an explicit deny", "", true, "narrow the Deny"},
	} {
		got := ReadDenial(start + c.ending)
		want := Denial{Principal: "arn:u", Action: "sts:AssumeRole", Policy: c.policy, Explicit: c.explicit}
		if got != want {
			t.Errorf("%q: got %+v, want %+v", c.ending, got, want)
		}
		if fix := got.OutsideFix(); !strings.Contains(fix, c.fix) || (fix == "") != (c.fix == "") {
			t.Errorf("%q: the fix is %q, want %q", c.ending, fix, c.fix)
		}
	}
}

func TestCredentialFault(t *testing.T) {
	for _, c := range []struct {
		reply Reply
		cause string
	}{
		{Reply{Code: "SignatureDoesNotMatch", clockAhead: 10 * time.Minute}, "the broker's clock is 10m0s ahead of AWS's"},
		{Reply{Code: "SignatureDoesNotMatch", clockAhead: -10 * time.Minute}, "the broker's clock is 10m0s behind AWS's"},
		{Reply{Code: "SignatureDoesNotMatch", clockAhead: time.Minute}, "the signature does not match"},
		{Reply{Code: "RequestTimeTooSkewed"}, "the broker's clock is too far from AWS's"},
		{Reply{Code: "RequestExpired", clockAhead: -20 * time.Minute}, "the broker's clock is 20m0s behind AWS's"},
		{Reply{Code: "RequestExpired", clockAhead: time.Second}, "they have expired"},
		{Reply{Code: "ExpiredTokenException"}, "they have expired"},
		{Reply{Code: "InvalidClientTokenId"}, "AWS does not know them"},
	} {
		if cause, _ := c.reply.CredentialFault(""); cause != c.cause {
			t.Errorf("%+v: got %q, want %q", c.reply, cause, c.cause)
		}
	}
}
