package main

import (
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

func TestWithoutAnAccountAndAYesNoCallIsMade(t *testing.T) {
	const where = "--account 222222222222 --region us-east-1 "
	for args, says := range map[string]string{
		"":                                      "--account",
		"--yes --region us-east-1":              "--account",
		"--yes --account 222222222222":          "--region",
		"--yes --region us-east-1 --account 22": "--account",
		where:                                   "A VPC, 10.213.0.0/16",
		where + "--yes=false":                   "Add --yes",
		where + "yes":                           "is not a flag",
		where + "--remove 0123456789ab":         "Add --yes",
		where + "--yes --remove=":               "is not a run's id",
		where + "--yes --remove *":              "is not a run's id",
		where + "--yes --organization ours":     "--organization",
		where + "--yes --patience 0s":           "--patience",
	} {
		t.Run(args, func(t *testing.T) {
			inSandbox(t, func(b *sandbox) {
				b.wantExit(b.runUntil(b.Context(), strings.Fields(args)...), exitRefused)
				rig.Contains(b, b.out.String(), says)
				rig.Equal(b, "calls", b.sim.Count(awssim.Filter{}), 0)
			})
		})
	}
}

func TestCredentialsOfAnotherAccountAreOnlyIdentified(t *testing.T) {
	for _, more := range [][]string{nil, {"--remove", "0123456789ab"}} {
		inSandbox(t, func(b *sandbox) {
			b.keys = b.sim.AddUser(awssim.UserSpec{Account: "999999999999"}).Keys()
			b.run(exitRefused, more...)
			rig.Contains(b, b.out.String(), "the credentials are of account 999999999999, not of 222222222222")
			rig.Equal(b, "calls", b.sim.Count(awssim.Filter{}), 1)
			rig.Equal(b, "calls of GetCallerIdentity", b.sim.Count(awssim.Filter{Action: awssim.GetCallerIdentity}), 1)
		})
	}
}

func TestTheRootUserIsRefused(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.reword(":user/tester", ":root")
		b.run(exitRefused)
		rig.Contains(b, b.out.String(), "root user")
		rig.Equal(b, "calls", b.sim.Count(awssim.Filter{}), 1)
	})
}

func TestARunAgainstLoopbackFetchesNoKeysFromElsewhere(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.sim.EnableFederation(account, "https://issuer.example") // The network in memory has no such name.
		b.only("token")
		b.run(exitUnfinished)
		rig.Contains(b, b.out.String(), "does not fetch keys from https://issuer.example")
	})
}
