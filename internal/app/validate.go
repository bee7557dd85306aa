package app

import "github.com/tgbroker/tgbroker/internal/config"

// Summary counts what a valid configuration holds.
type Summary struct {
	Accounts, Issuers, Tokens, Grants int
	Warnings                          []string
}

// Validate checks a configuration as Start would, and touches neither the store nor the network.
func Validate(path string) (Summary, error) {
	cfg, err := config.Load(path)
	if err != nil {
		return Summary{}, err
	}
	return Summary{
		Accounts: len(cfg.Accounts), Issuers: len(cfg.Identities.Issuers), Tokens: len(cfg.Identities.Tokens),
		Grants: len(cfg.Policy.Grants), Warnings: cfg.Warnings,
	}, nil
}
