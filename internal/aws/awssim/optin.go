package awssim

import (
	"slices"
)

// optInRegions are some of the regions that an account must enable before it can use them.
var optInRegions = []Region{"af-south-1", "ap-east-1", "eu-south-1", "il-central-1", "me-south-1"}

// EnableRegion enables an opt-in region in an account.
func (s *Sim) EnableRegion(account AccountID, region Region) {
	s.lock()
	defer s.mu.Unlock()
	s.in(scope{account, region}).enabled = true
}

// hasEnabled reports whether the account can use the region.
func (s *Sim) hasEnabled(account AccountID, region Region) bool {
	return !slices.Contains(optInRegions, region) || s.in(scope{account, region}).enabled
}
