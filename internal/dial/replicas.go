package dial

import (
	"context"
	"errors"
	"net"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

// expand replaces each name that has several addresses, such as a headless
// Service's, by those. names has the name that each came from.
func expand(ctx context.Context, given []string) (addresses []string, names map[string]string) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	names = map[string]string{}
	for _, name := range given {
		var hosts []string
		host, port, _ := net.SplitHostPort(name)
		if host != "" && host != "localhost" {
			hosts, _ = net.DefaultResolver.LookupHost(ctx, host) // A failure shows when the name is dialed.
		}
		if len(hosts) < 2 {
			addresses, names[name] = append(addresses, name), name
			continue
		}
		for _, host := range hosts {
			address := net.JoinHostPort(host, port)
			addresses, names[address] = append(addresses, address), name
		}
	}
	return addresses, names
}

var errStandby = errors.New("it is a standby (NOT_ACTIVE); if all are, a takeover is under way or their store is down, so retry")

// refuseStandby fails only for a replica that says that it is one.
func refuseStandby(ctx context.Context, conn *grpc.ClientConn) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if reply, _ := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{}); reply.GetStatus() == healthpb.HealthCheckResponse_NOT_SERVING {
		return errStandby
	}
	return ctx.Err()
}
