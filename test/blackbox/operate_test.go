package blackbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/test/rig"
)

func TestABadReloadKeepsTheOldConfiguration(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		w.Start(rig.Config{})
		w.Reload(rig.Config{Grants: rig.OperatorGrant, Extra: "resyncIntervall: 5s"})
		w.Pod("a").Register(w.Web.ARN(), "10.0.1.5").Want("REGISTERED")
		rig.Contains(w.T, w.Log.String(), "rejected the configuration", "resyncIntervall")
		rig.Pass(time.Minute)
		rig.Equal(w.T, "rejections", w.Metric("tgbroker_config_reloads_total", `result="error"`), 1)
		rig.Equal(w.T, "last reload", w.Metric("tgbroker_config_last_reload_successful"), 0)

		w.Reload(rig.Config{Grants: rig.OperatorGrant, Extra: "store: elsewhere.db"})
		w.Pod("a").Register(w.Web.ARN(), "10.0.1.6").WantError("POLICY_DENIED")
		rig.Contains(w.T, w.Log.String(), "needs a restart")
		rig.Equal(w.T, "last reload", w.Metric("tgbroker_config_last_reload_successful"), 1)
	})
}

func TestAStoreInUseOrDamagedIsRefusedAndLeftAsItWas(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		w.Start(rig.Config{})
		w.Pod("a").Register(w.Web.ARN(), "10.0.1.5").Want("REGISTERED")
		rig.Contains(w.T, fmt.Sprint(w.TryStart()), "broker.db", "another broker")
		w.Pod("a").Register(w.Web.ARN(), "10.0.1.6").Want("REGISTERED")
		w.Stop()

		path := filepath.Join(w.Dir, "broker.db")
		whole, err := os.ReadFile(path)
		rig.Must(w.T, err)
		damaged := whole[:len(whole)/2]
		rig.WriteFile(w.T, w.Dir, "broker.db", damaged)
		rig.Contains(w.T, fmt.Sprint(w.TryStart()), "broker.db", "damaged")
		after, err := os.ReadFile(path)
		rig.Must(w.T, err)
		rig.Equal(w.T, "the file is unchanged", string(after) == string(damaged), true)
	})
}

func TestMetricsFollowACall(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		w.Start(rig.Config{})
		w.Pod("a").Register(w.Web.ARN(), "10.0.1.5", "10.0.1.6").Want("REGISTERED")
		w.Bearer("").TryWhoAmI().WantError("CALLER_UNVERIFIED")
		rig.Pass(10 * time.Second)
		for series, want := range map[string]float64{
			`rpcs_total method="Register" code="OK"`:                                                  1,
			`rpcs_total method="WhoAmI" reason="CALLER_UNVERIFIED"`:                                   1,
			`aws_calls_total account="222222222222" region="us-east-1" action="RegisterTargets" "ok"`: 1,
			`credential_lookups_total "miss"`:                                                         1,
			`credential_refreshes_total "ok"`:                                                         1,
			`credential_expiry_seconds account="222222222222"`:                                        3590,
			`batch_size_sum kind="register"`:                                                          2,
			`queue_wait_seconds_count`:                                                                2,
			`queue_depth account="222222222222"`:                                                      0,
			`claims state="held"`:                                                                     2,
		} {
			parts := strings.Fields(series)
			rig.Equal(w.T, series, w.Metric("tgbroker_"+parts[0], parts[1:]...), want)
		}
	})
}

func TestCallersCannotInventSeries(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		w.Start(rig.Config{Accounts: rig.DefaultAccounts + "\n  - {id: \"*\", roleArn: \"arn:aws:iam::{account}:role/tgbroker\"}"})
		operator := w.Operator()
		invent := func(from, to int) (series int) {
			for i := from; i < to; i++ {
				operator.TryList(fmt.Sprintf("9%011d/us-east-%d/group-%d", i, i%99, i)).WantError("ASSUME_ROLE_DENIED")
			}
			_, page := w.Admin("/metrics")
			return strings.Count(page, "\ntgbroker_aws_calls_total")
		}
		rig.Equal(w.T, "series after 120 and after 200 accounts", invent(0, 120), invent(120, 200))
		operator.Register(w.Web.ARN(), "10.0.1.5").Want("REGISTERED")
		rig.Equal(w.T, "a real account's writes", w.Metric("tgbroker_aws_calls_total", rig.Shop, "RegisterTargets"), 1)
	})
}
