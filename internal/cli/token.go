package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/tgbroker/tgbroker/internal/authn"
)

const tokenExample = `  (umask 077; broker token new oncall > oncall.token)`

func newToken(out *printer) *cobra.Command {
	create := &cobra.Command{
		Use:   "new NAME",
		Short: "Make a static token, and the configuration entry for it",
		Long: `Make a static token for the principal token:NAME. The token goes to standard output,
and is kept nowhere. The entry for identities.tokens goes to standard error.`,
		Example:           tokenExample,
		Args:              wantArgs("NAME"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(_ *cobra.Command, args []string) error { return printNewToken(out, args[0]) },
	}
	out.addFlag(create)
	cmd := newParent(&cobra.Command{Use: "token", Short: "Make static tokens", Example: tokenExample})
	cmd.AddCommand(create)
	return cmd
}

type tokenReport struct {
	Name   string `json:"name"`
	Token  string `json:"token"`
	SHA256 string `json:"sha256"`
}

func printNewToken(out *printer, name string) error {
	if err := authn.CheckName(name); err != nil {
		return usageError{err}
	}
	yamlName, err := yaml.Marshal(name)
	if err != nil {
		return err
	}
	token, digest := authn.NewToken()
	if err := report(out, tokenReport{Name: name, Token: string(token), SHA256: digest}, string(token)); err != nil {
		return err
	}
	if out.format == formatTable {
		out.notice("# Add this under identities.tokens in the broker's configuration:")
		out.notice(fmt.Sprintf("- {name: %s, sha256: %s}", strings.TrimSpace(string(yamlName)), digest))
	}
	return nil
}
