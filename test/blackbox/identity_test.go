package blackbox

import (
	"crypto/tls"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/tgbroker/tgbroker/internal/authn/authntest"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
	"github.com/tgbroker/tgbroker/test/rig"
)

var somePod = authntest.Pod{Namespace: "shop", ServiceAccount: "web", Name: "web-0"}

func TestWhoAmI(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		w.Start(rig.Config{})
		pod := w.Connect(rig.PodTokens(w.Blue, somePod), "10.0.1.5")
		me, err := pod.API.WhoAmI(pod.Context(), &pb.WhoAmIRequest{})
		rig.Must(w.T, err)
		rig.Equal(w.T, "who", []string{me.GetPrincipal(), me.GetPod(), me.GetPeerAddress()}, []string{webPrincipal, "web-0", "10.0.1.5:40000"})
		rig.Equal(w.T, "grants", len(me.GetGrants()), 1)
		rig.Equal(w.T, "actions", me.GetGrants()[0].GetActions(), []string{"register", "list"})
	})
}

func TestABadTokenIsToldWhy(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		w.Start(rig.Config{})
		for says, token := range map[string]string{
			"authorization": "",
			"expired":       w.Blue.PodToken(somePod, authntest.Claims{"exp": time.Now().Add(-time.Minute)}),
			"audience":      w.Blue.PodToken(somePod, authntest.Claims{"aud": "sts.amazonaws.com"}),
			"issuer":        authntest.NewIssuer("https://127.0.0.1:1").PodToken(somePod),
			"key":           authntest.NewIssuer(w.Blue.URL()).PodToken(somePod),
			"16":            strings.Repeat("x", 17<<10),
		} {
			w.Bearer(token).Register(w.Web.ARN(), "10.0.1.5").WantError("CALLER_UNVERIFIED", says)
		}
		rig.Equal(w.T, "AWS calls", w.Calls(), 0)
	})
}

func TestKeyRotation(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		w.Start(rig.Config{})
		old := w.Pod("old")
		old.Register(w.Web.ARN(), "10.0.1.5").Want("REGISTERED")
		w.Blue.Rotate()
		fresh := w.Pod("new")
		rig.Together(20, func(i int) { fresh.Register(w.Web.ARN(), rig.IP(i)).Want("REGISTERED") })
		rig.Equal(w.T, "key fetches", w.Blue.Fetches(), 2)

		w.Blue.Set(authntest.Down)
		w.Blue.Rotate()
		rig.Pass(20 * time.Minute)
		w.Pod("newest").TryList(w.Web.ARN()).WantError("ISSUER_UNREACHABLE")
		old.Deregister(w.Web.ARN(), "10.0.1.5").Want("DEREGISTERED")
	})
}

func TestAnIssuerThatIsDownIsNoDenialAndFailsAlone(t *testing.T) {
	for _, condition := range []authntest.Condition{authntest.Down, authntest.Silent} {
		rig.Run(t, func(w *rig.World) {
			w.Blue.Set(condition)
			w.Start(rig.Config{})
			pod := w.Pod("a").Within(3 * time.Second)
			pod.Register(w.Web.ARN(), "10.0.1.5").WantError("ISSUER_UNREACHABLE", w.Blue.URL())
			w.PodOf(w.Green, somePod).Register(w.Web.ARN(), "10.0.1.6").Want("REGISTERED")
			w.Blue.Set(authntest.Up)
			rig.Pass(10 * time.Second)
			pod.Register(w.Web.ARN(), "10.0.1.5").Want("REGISTERED")
		})
	}
}

func TestTLSWithClientCertificatesAndReload(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		install := func(ca *authntest.CA) {
			server := ca.Server("broker.example")
			rig.WriteFile(w.T, w.Dir, "tls.crt", server.CertPEM)
			rig.WriteFile(w.T, w.Dir, "tls.key", server.KeyPEM)
			rig.WriteFile(w.T, w.Dir, "ca.crt", ca.PEM())
		}
		connect := func(trusted *authntest.CA, token string, certificates ...tls.Certificate) *rig.Client {
			return w.Connect(rig.Fixed(token), "127.0.0.1", grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: trusted.Pool(), Certificates: certificates})))
		}
		first, second := authntest.NewCA("first"), authntest.NewCA("second")
		install(first)
		w.Start(rig.Config{TLS: "{certFile: tls.crt, keyFile: tls.key, clientCAFile: ca.crt}", Grants: `
  - {name: mesh, callers: ["cert:spiffe://example.org/web"], actions: [register], targetGroups: ["*"], cidrs: [10.0.0.0/8]}`})
		mesh := connect(first, "", first.Client("spiffe://example.org/web").TLS())
		mesh.Register(w.Web.ARN(), "10.0.1.5").Want("REGISTERED")
		connect(first, "", second.Client("spiffe://example.org/web").TLS()).TryWhoAmI().WantError("CALLER_UNVERIFIED", "certificate")
		byToken := connect(first, rig.OperatorToken)
		byToken.TryWhoAmI().Want()

		install(second)
		rig.Pass(2 * time.Second)
		connect(second, rig.OperatorToken).TryWhoAmI().Want()
		byToken.TryWhoAmI().Want()
		mesh.TryWhoAmI().WantError("CALLER_UNVERIFIED", "certificate")
		rig.AtMost(w.T, "now, against the certificate's expiry", float64(time.Now().Unix()), w.Metric("tgbroker_tls_certificate_expiry_timestamp_seconds"))
	})
}
