package controller

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tgbroker/tgbroker/client"
)

// reason is that of a condition or an event: one of these, or the broker's own.
type reason string

const (
	synced                reason = "Synced"
	pending               reason = "Pending"
	notManaged            reason = "NotManaged"
	invalidSpec           reason = "InvalidSpec"
	groupMismatch         reason = "TargetGroupMismatch"
	serviceUnusable       reason = "ServiceUnusable"
	serviceAccountMissing reason = "ServiceAccountMissing"
	namespaceTerminating  reason = "NamespaceTerminating"
	kubernetesFailed      reason = "KubernetesFailed"
	brokerUnreachable     reason = "BrokerUnreachable"
)

// fault is why a binding is not as it should be.
type fault struct {
	reason  reason
	message string
	// passing means that it may end with nothing changed.
	passing bool
}

func (f *fault) Error() string { return f.message }

func faultf(why reason, format string, args ...any) *fault {
	return &fault{reason: why, message: fmt.Sprintf(format, args...)}
}

// kubernetesFault is a failure of the API server or of the controller's own permissions. It never means "none".
func kubernetesFault(doing string, err error) *fault {
	return &fault{reason: kubernetesFailed, passing: true,
		message: fmt.Sprintf("the controller cannot %s, so it leaves the targets as they are: %v. If this lasts, check its RBAC and its log", doing, err)}
}

// asFault takes a fault, or an error from the broker's client. It passes nil through.
func asFault(err error) *fault {
	if f, is := errors.AsType[*fault](err); is || err == nil {
		return f
	}
	f := &fault{reason: reason(client.ReasonOf(err)), message: status.Convert(err).Message(), passing: client.Retryable(err)}
	if f.reason == "" {
		f.reason, f.passing = brokerUnreachable, true
	}
	if status.Code(err) == codes.Unimplemented {
		f.message += ": upgrade the broker"
	}
	return f
}
